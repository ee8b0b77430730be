//! What a visitor gets for a code. The workers and the API both ask here, so they cannot disagree.

use crate::{Campaign, Domain, Link, UnixMillis};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome<'a> {
    /// A redirect to the link's destination, with the link's status.
    Destination,
    /// A 302 to this URL.
    Fallback(&'a [u8]),
    NotFound,
    Gone,
}

impl<'a> Outcome<'a> {
    /// For a code that the domain does not have.
    pub fn of_unknown(domain: &'a Domain) -> Self {
        match &domain.fallback_url {
            _ if domain.retired => Self::Gone,
            Some(url) => Self::Fallback(url),
            None => Self::NotFound,
        }
    }

    /// For a link that is not deleted or blocked, and whose account and campaign are not turned off.
    #[inline]
    pub fn of_link(
        link: &Link<'a>,
        domain: &'a Domain,
        campaign: Option<&'a Campaign>,
        now: UnixMillis,
    ) -> Self {
        if domain.retired {
            return Self::Gone;
        }
        let schedules = [link.schedule, campaign.map(|campaign| campaign.schedule).unwrap_or_default()];
        if schedules.iter().any(|schedule| schedule.has_expired(now)) || campaign.is_some_and(|c| c.paused) {
            let shared = campaign.and_then(|campaign| campaign.fallback_url.as_deref());
            return link
                .fallback
                .or(shared)
                .or(domain.fallback_url.as_deref())
                .map_or(Self::Gone, Self::Fallback);
        }
        if schedules.iter().all(|schedule| schedule.has_started(now)) {
            Self::Destination
        } else {
            Self::of_unknown(domain)
        }
    }
}
