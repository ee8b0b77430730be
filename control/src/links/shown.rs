//! A link in an answer, and what a visitor of it would get.

use std::collections::{HashMap, HashSet};

use axum::http::StatusCode;
use onehop_model::{AccountId, Blocklist, Domain, DomainId, Outcome, UnixMillis};
use onehop_store::{Db, DomainRow, LinkRow};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domains::short_url;
use crate::screen::Screen;
use crate::target::{self, ShownTarget};
use crate::values::Time;
use crate::{Api, Problem};

#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct Link {
    pub(crate) code: String,
    /// Null for the default domain.
    pub(crate) domain: Option<String>,
    pub(crate) short_url: String,
    #[serde(flatten)]
    #[schema(inline)]
    pub(crate) target: ShownTarget,
    pub(crate) redirect_status: u16,
    pub(crate) title: Option<String>,
    pub(crate) tags: Vec<String>,
    pub(crate) account: i32,
    /// The campaign, if this is a recipient's link.
    pub(crate) campaign: Option<i32>,
    pub(crate) state: LinkState,
    /// All its clicks, whoever made them.
    pub(crate) clicks: i64,
    pub(crate) created_at: Time,
    pub(crate) deleted_at: Option<Time>,
    /// Why the operator blocked it.
    pub(crate) blocked_reason: Option<String>,
    /// In the answer to a write: there is a healthy node, and all of them serve the write.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub(crate) live: Option<bool>,
}

/// Only an `active` link sends visitors to its destination.
#[derive(Clone, Copy, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LinkState {
    Active,
    Scheduled,
    Expired,
    Paused,
    Deleted,
    /// By the operator, or by the blocklist.
    Blocked,
    /// Its account is.
    Suspended,
    /// Its domain is.
    Retired,
}

/// What a visitor would get now.
#[derive(Serialize, ToSchema)]
pub(crate) struct Resolution {
    status: u16,
    location: Option<String>,
}

/// All else that decides how some links answer.
pub(crate) struct Surroundings {
    domains: HashMap<DomainId, DomainRow>,
    suspended: Vec<AccountId>,
    blocklist: Blocklist,
    now: UnixMillis,
}

impl Link {
    pub(crate) async fn of(api: &Api, db: Db<'_>, row: LinkRow) -> Result<Self, Problem> {
        Ok(Surroundings::load(db, &[&row]).await?.link(api, row))
    }
}

impl Surroundings {
    pub(crate) async fn load(db: Db<'_>, links: &[&LinkRow]) -> Result<Self, Problem> {
        let domains = Vec::from_iter(links.iter().map(|link| link.domain).collect::<HashSet<_>>());
        let accounts = Vec::from_iter(links.iter().map(|link| link.account).collect::<HashSet<_>>());
        let (domains, suspended) =
            tokio::try_join!(db.domains_with_ids(&domains), db.suspended_among(&accounts))?;
        let urls: Vec<_> =
            (links.iter().flat_map(|link| target::urls(&link.fields.target)).map(|(_, url)| url))
                .chain(domains.iter().filter_map(|domain| domain.fields.fallback_url.as_deref()))
                .collect();
        let blocklist = Screen::load(db, &urls).await?.blocklist;
        let domains = domains.into_iter().map(|domain| (domain.id, domain)).collect();
        Ok(Self { domains, suspended, blocklist, now: UnixMillis::now() })
    }

    pub(crate) fn link(&self, api: &Api, row: LinkRow) -> Link {
        let (domain, state) = (&self.domains[&row.domain], self.state(&row));
        Link {
            domain: domain.host.clone(),
            short_url: short_url(&api.origin(domain), &row.code),
            code: row.code,
            target: row.fields.target.into(),
            redirect_status: row.fields.status as u16,
            title: row.fields.title,
            tags: row.fields.tags,
            account: row.account.0,
            campaign: row.campaign.map(|id| id.0),
            state,
            clicks: row.clicks,
            created_at: row.created_at.into(),
            deleted_at: row.deleted_at.map(Time::from),
            blocked_reason: row.blocked_reason,
            live: None,
        }
    }

    pub(super) fn resolve(&self, row: &LinkRow) -> Resolution {
        let (own, shared) = (&row.fields.target, &self.domains[&row.domain].fields);
        let usable = |url: &Option<String>| {
            url.as_deref().map(str::as_bytes).filter(|url| !self.blocklist.covers(url)).map(Box::from)
        };
        let domain = Domain { fallback_url: usable(&shared.fallback_url), ..Domain::plain(row.domain) };
        let link = onehop_model::Link {
            fallback: own.fallback_url.as_deref().map(str::as_bytes),
            schedule: target::schedule(own),
            ..onehop_model::Link::plain(row.id, &[])
        };
        let outcome = match self.why_off(row) {
            Some(_) => Outcome::Gone,
            None => Outcome::of_link(&link, &domain, None, self.now),
        };
        let (status, location) = match outcome {
            Outcome::Destination => (row.fields.status as u16, Some(own.destination.clone())),
            Outcome::Fallback(url) => (StatusCode::FOUND.into(), Some(String::from_utf8_lossy(url).into())),
            Outcome::NotFound => (StatusCode::NOT_FOUND.into(), None),
            Outcome::Gone => (StatusCode::GONE.into(), None),
        };
        Resolution { status, location }
    }

    fn state(&self, row: &LinkRow) -> LinkState {
        let schedule = target::schedule(&row.fields.target);
        self.why_off(row).unwrap_or(match () {
            () if schedule.has_expired(self.now) => LinkState::Expired,
            () if !schedule.has_started(self.now) => LinkState::Scheduled,
            () => LinkState::Active,
        })
    }

    /// Why it answers 410, whatever its schedule and fallbacks.
    fn why_off(&self, row: &LinkRow) -> Option<LinkState> {
        let is_listed =
            target::urls(&row.fields.target).iter().any(|(_, url)| self.blocklist.covers(url.as_bytes()));
        let reasons = [
            (row.deleted_at.is_some(), LinkState::Deleted),
            (row.blocked_reason.is_some() || is_listed, LinkState::Blocked),
            (self.suspended.contains(&row.account), LinkState::Suspended),
            (self.domains[&row.domain].fields.retired, LinkState::Retired),
        ];
        reasons.into_iter().find_map(|(holds, state)| holds.then_some(state))
    }
}
