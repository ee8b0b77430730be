//! Single clicks, in the order in which they were committed.

use fxhash::FxHashMap;
use jiff::Timestamp;
use onehop_model::{AccountId, Agent, CampaignId, Class, Country, DomainId, LinkId};

use super::Period;
use crate::query::column;
use crate::{Error, Store};

#[derive(Clone, Debug)]
pub struct ClickFilter {
    pub account: AccountId,
    pub campaign: Option<CampaignId>,
    pub link: Option<LinkId>,
    pub class: Option<Class>,
    pub period: Period,
}

#[derive(Clone, Debug)]
pub struct ClickPage {
    pub clicks: Vec<FeedClick>,
    /// Where to go on. No click will ever be stored at or before it.
    pub cursor: i64,
    /// Whether there were more clicks than the limit.
    pub has_more: bool,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct FeedClick {
    pub id: i64,
    pub at: Timestamp,
    pub domain: DomainId,
    pub code: String,
    pub campaign: Option<CampaignId>,
    /// The recipient's id.
    pub reference: Option<String>,
    pub count: u32,
    pub agent: Agent,
    pub country: Country,
    pub referrer: String,
    pub is_fallback: bool,
}

impl Store {
    /// The first `limit` clicks after the one with the id `after`.
    pub async fn click_feed(
        &self,
        filter: &ClickFilter,
        after: i64,
        limit: usize,
    ) -> Result<ClickPage, Error> {
        let mut connection = self.connection().await?;
        let transaction = connection.transaction().await?;
        let db = transaction.db();
        let state = db.read_clicks().await?;
        let rows = self.detail(db, state)?.feed(filter, after, limit + 1).await?;
        let mut clicks: Vec<_> = rows.clicks().collect();
        let has_more = clicks.len() > limit;
        clicks.truncate(limit);
        let cursor = clicks.last().filter(|_| has_more).map_or(state.last_id.max(after), |last| last.id);

        let sql = "SELECT id, domain_id, coalesce(spelling, code), ref FROM links WHERE id = ANY($1) AND account_id = $2 AND erased_at IS NULL";
        let links = db.all(sql, &[&column(&clicks, |click| click.link.0), &filter.account.0]).await?;
        let links: FxHashMap<_, _> = links.iter().map(|row| (LinkId(row.get(0)), row)).collect();
        let clicks = clicks.iter().filter_map(|click| {
            let link = links.get(&click.link)?;
            Some(FeedClick {
                id: click.id,
                at: Timestamp::from_millisecond(click.at.0.cast_signed()).ok()?,
                domain: DomainId(link.get(1)),
                code: link.get(2),
                campaign: (click.campaign != 0).then_some(CampaignId(click.campaign)),
                reference: link.get(3),
                count: click.count,
                agent: click.traits.agent,
                country: click.traits.country,
                referrer: click.traits.referrer.to_owned(),
                is_fallback: click.traits.is_fallback,
            })
        });
        Ok(ClickPage { clicks: clicks.collect(), cursor, has_more })
    }
}
