//! The links with the most human clicks.

use fxhash::FxHashMap;
use onehop_model::{AccountId, DomainId, LinkId, OTHER};

use super::counts::{Breakdown, commonest};
use super::rollups::LINKS;
use super::{Period, StatsSubject};
use crate::query::column;
use crate::{Error, Store};

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct TopLink {
    pub id: LinkId,
    pub domain: DomainId,
    pub code: String,
    pub title: Option<String>,
    pub human: i64,
}

impl Store {
    /// Of an account's links, or of those with a tag. Recipients' links are left out.
    pub async fn top_links(
        &self,
        account: AccountId,
        tag: Option<&str>,
        period: Period,
        limit: usize,
    ) -> Result<Vec<TopLink>, Error> {
        let mut connection = self.connection().await?;
        let transaction = connection.transaction().await?;
        let db = transaction.db();
        let state = db.read_clicks().await?;
        let (range, mut humans) = (period.minutes(), FxHashMap::<i64, i64>::default());
        let subject =
            tag.map_or(StatsSubject::Account(account), |tag| StatsSubject::Tag(account, tag.to_owned()));
        let mut sources = db.sources(&subject, state.retired_before).await?;

        let mut is_exact = false;
        if tag.is_none() {
            // An account's roll-ups name their commonest links. Where they left
            // some out, they only propose candidates, which are then counted.
            let ([selection, _], mut named) = (sources.select(&[range.start, range.end]), [Breakdown::new()]);
            db.add_rolled_up_breakdowns(&selection, &[LINKS], &mut named).await?;
            let [named] = named;
            is_exact = !named.contains_key(OTHER);
            let named = commonest(named, 2 * limit).into_iter();
            humans.extend(named.filter_map(|(link, count)| Some((link.parse::<i64>().ok()?, count))));
            if !is_exact {
                let candidates: Vec<_> = humans.drain().map(|(link, _)| LinkId(link)).collect();
                sources = db.sources_of(&candidates, state.retired_before).await?;
            }
        }
        let quiet = column(&sources.quiet, |link| link.id);
        if !is_exact && period.from.is_none() && period.to.is_none() {
            let busy = column(&sources.rolled_up, |link| LinkId(link.id));
            humans.extend(db.humans_ever(&[busy, quiet].concat()).await?);
        } else if !is_exact {
            let detail = self.detail(db, state)?;
            let mut parts = detail.humans_by_link(&quiet, sources.snapped(range.clone())).await?;
            for selection in sources.select(&[range.start, range.end]) {
                parts.extend(db.rolled_up_humans(&selection).await?);
            }
            parts.into_iter().for_each(|(link, count)| *humans.entry(link).or_default() += count);
        }

        let mut top: Vec<_> = humans.into_iter().filter(|(_, count)| *count > 0).collect();
        top.sort_unstable_by_key(|&(link, count)| (-count, link));
        top.truncate(limit);
        let sql = "
            SELECT id, domain_id, coalesce(spelling, code), human, title FROM unnest($1, $2) AS top (id, human) JOIN links USING (id)
            ORDER BY human DESC, id";
        let rows = db.all(sql, &[&column(&top, |link| link.0), &column(&top, |link| link.1)]).await?;
        let link = |row: &tokio_postgres::Row| TopLink {
            id: LinkId(row.get(0)),
            domain: DomainId(row.get(1)),
            code: row.get(2),
            human: row.get(3),
            title: row.get(4),
        };
        Ok(rows.iter().map(link).collect())
    }
}
