//! The route that writes every link of an account, in a form that an import reads back.

use std::collections::{HashMap, HashSet};

use axum::extract::State;
use axum::response::Response;
use futures_util::stream;
use indexmap::IndexMap;
use onehop_model::{AccountId, DomainId};
use onehop_store::{DomainRow, LinkRow, Page};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::auth::Reader;
use crate::campaigns::Compiled;
use crate::domains::short_url;
use crate::extract::Query;
use crate::files::{CSV, NDJSON, csv_writer, download};
use crate::values::Time;
use crate::{App, Problem};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Options {
    /// By default, `csv`.
    #[param(inline)]
    format: Format,
    /// For the operator: whose links to export.
    account: Option<i32>,
}

#[derive(Clone, Copy, Default, Deserialize, Eq, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Csv,
    Ndjson,
}

struct Export {
    api: App,
    account: AccountId,
    format: Format,
    next: Next,
}

/// The plain links come first, then those of each campaign.
enum Next {
    Links { after: Option<i64> },
    Campaign { before: Option<i64> },
    Recipients { campaign: Box<Compiled>, after: Option<String> },
}

/// Bounds a page of the longest URLs to about 64 MiB.
const LINKS_A_PAGE: i64 = 1000;
const COLUMNS: [&str; 21] = [
    "short_url",
    "domain",
    "code",
    "original_url",
    "title",
    "tags",
    "created_at",
    "clicks",
    "starts_at",
    "expires_at",
    "fallback_url",
    "redirect_status",
    "forward_query",
    "utm_source",
    "utm_medium",
    "utm_campaign",
    "utm_term",
    "utm_content",
    "deleted_at",
    "blocked_reason",
    "campaign",
];

/// Export every link of the account
///
/// Deleted links are included, so that their codes stay taken. A recipient's link is written as a plain one.
#[utoipa::path(get, path = "/export", tag = "import", security(("key" = ["read"])), params(Options),
    responses((status = 200, content(("text/csv"), ("application/x-ndjson"))), (status = 404, description = "There is no such account.")))]
pub(crate) async fn export_links(
    State(api): State<App>,
    caller: Reader,
    Query(Options { format, account }): Query<Options>,
) -> Result<Response, Problem> {
    let account = caller.account_with_id(api.store.connection().await?.db(), account).await?.id;
    let export = Export { api, account, format, next: Next::Links { after: None } };
    let pages =
        stream::try_unfold(export, async |mut export| Ok(export.page().await?.map(|page| (page, export))));
    download("links", if format == Format::Csv { CSV } else { NDJSON }, pages).await
}

impl Export {
    async fn page(&mut self) -> Result<Option<Vec<u8>>, Problem> {
        let connection = self.api.store.connection().await?;
        let (db, is_first) = (connection.db(), matches!(self.next, Next::Links { after: None }));
        let links;
        (links, self.next) = match &self.next {
            Next::Links { after } => {
                let links =
                    db.links_of_account(self.account, Page { after: *after, limit: LINKS_A_PAGE }).await?;
                let next = links
                    .last()
                    .map_or(Next::Campaign { before: None }, |last| Next::Links { after: Some(last.id.0) });
                (links, next)
            }
            Next::Campaign { before } => {
                match db.campaigns(self.account, None, Page { after: *before, limit: 1 }).await?.pop() {
                    Some(row) => {
                        (Vec::new(), Next::Recipients { campaign: Compiled::new(row).into(), after: None })
                    }
                    None => return Ok(None),
                }
            }
            Next::Recipients { campaign, after } => {
                let (mut links, after) =
                    db.links_of_campaign(campaign.row.id, after.as_deref(), LINKS_A_PAGE).await?;
                links.iter_mut().for_each(|link| campaign.flatten(link));
                match after {
                    Some(_) => (links, Next::Recipients { campaign: campaign.clone(), after }),
                    None => (links, Next::Campaign { before: Some(campaign.row.id.0.into()) }),
                }
            }
        };
        let ids = Vec::from_iter(links.iter().map(|link| link.domain).collect::<HashSet<_>>());
        let domains: HashMap<DomainId, _> =
            db.domains_with_ids(&ids).await?.into_iter().map(|row| (row.id, row)).collect();
        let rows = links.into_iter().map(|link| self.values(&domains[&link.domain], link));
        Ok(Some(match self.format {
            Format::Csv => csv_writer(b',', |out| {
                is_first.then(|| out.row(COLUMNS));
                rows.for_each(|values| out.row(values.iter().map(text)));
            }),
            Format::Ndjson => {
                let line = |values: [Value; _]| {
                    serde_json::to_vec(&IndexMap::<_, _>::from_iter(COLUMNS.into_iter().zip(values)))
                };
                rows.flat_map(|values| line(values).unwrap_or_default().into_iter().chain([b'\n'])).collect()
            }
        }))
    }

    fn values(&self, domain: &DomainRow, link: LinkRow) -> [Value; COLUMNS.len()] {
        let (target, time) = (link.fields.target, |time: Option<_>| json!(time.map(Time::from)));
        let [source, medium, campaign, term, content] = target.utm.map(Value::from);
        [
            short_url(&self.api.origin(domain), &link.code).into(),
            domain.host.as_deref().unwrap_or("default").into(),
            link.code.into(),
            target.original_url.into(),
            link.fields.title.into(),
            link.fields.tags.into(),
            time(Some(link.created_at)),
            link.clicks.into(),
            time(target.starts_at),
            time(target.expires_at),
            target.fallback_url.into(),
            (link.fields.status as u16).into(),
            target.forward_query.into(),
            source,
            medium,
            campaign,
            term,
            content,
            time(link.deleted_at),
            link.blocked_reason.into(),
            link.campaign.map(|id| id.0).into(),
        ]
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(tags) => Vec::from_iter(tags.iter().map(text)).join("|"),
        other => other.to_string(),
    }
}
