//! The single clicks, and the questions that only they can answer.
//!
//! Its SQL holds no text from outside, only numbers, so it needs no parameters.

mod postgres;

use std::fmt::Display;
use std::ops::Range;

use onehop_model::{Agent, Class, Country, LinkId, Traits, UnixMillis};
use tokio_postgres::Row;

use super::calendar::time_of;
use super::spans::DAY;
use super::state::State;
use super::{ClickCounts, ClickFilter, Dimension};
use crate::{Db, Error, Store};

#[derive(Clone, Copy, Debug)]
pub(super) struct StoredClick<'a> {
    pub(super) id: i64,
    pub(super) at: UnixMillis,
    pub(super) link: LinkId,
    pub(super) account: i32,
    /// 0 for none.
    pub(super) campaign: i32,
    pub(super) count: u32,
    pub(super) traits: Traits<'a>,
}

/// The detail as one transaction sees it.
pub(super) struct Detail<'a> {
    db: Db<'a>,
    state: State,
}

/// The answer to a query. Each value is a whole number or text.
pub(super) struct Table(Vec<Row>);

const HUMAN: u8 = Class::Human as u8;
const MILLISECOND: &str = "round(date_part('epoch', at) * 1000)::bigint";
const MINUTE: &str = "floor(date_part('epoch', at) / 60)::bigint";
const FALLBACK: &str = "fallback::integer";

impl Store {
    pub(super) async fn detail<'a>(&'a self, db: Db<'a>, state: State) -> Result<Detail<'a>, Error> {
        Ok(Detail { db, state })
    }
}

impl Detail<'_> {
    /// Numbers the clicks and stores them. The caller holds the lock.
    pub(super) async fn append(&self, clicks: &mut [StoredClick<'_>]) -> Result<(), Error> {
        if clicks.is_empty() {
            return Ok(());
        }
        // Ids keep up with the clock, so that a database restored from a backup gives out none a second time.
        let sql = "
            UPDATE click_state SET last_id = greatest(last_id, (date_part('epoch', clock_timestamp()) * 1e6)::bigint) + $1
            RETURNING last_id - $1 + 1";
        let first: i64 = self.db.one(sql, &[&(clicks.len() as i64)]).await?.get(0);
        clicks.iter_mut().zip(first..).for_each(|(click, id)| click.id = id);
        postgres::append(self.db, clicks).await
    }

    /// The counts of `links` for each minute. A minute may come more than once.
    pub(super) async fn counts(
        &self,
        links: &[LinkId],
        minutes: Range<i32>,
    ) -> Result<Vec<(i32, ClickCounts)>, Error> {
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let (within, whole_days) =
            (self.of(links, minutes.clone()), self.of(links, minutes.start / DAY * DAY..minutes.end));
        let sql = format!(
            "SELECT {MINUTE} AS m, class, sum(count)::bigint FROM clicks WHERE {within} GROUP BY m, class"
        );
        let by_class = self.select(&sql).await?;
        let sql = format!(
            "SELECT m, count(*) FROM (
                 SELECT min({MINUTE}) AS m FROM clicks WHERE {whole_days} AND class = {HUMAN} GROUP BY visitor, {MINUTE} / {DAY}
             ) AS firsts WHERE m >= {} GROUP BY m",
            minutes.start
        );
        let firsts = self.select(&sql).await?;
        let by_class = by_class.rows().map(|row| {
            let mut counts = ClickCounts::default();
            counts.add(Class::from_number(row.number(1) as u8), row.number(2));
            (row.number(0) as i32, counts)
        });
        let firsts = firsts
            .rows()
            .map(|row| (row.number(0) as i32, ClickCounts { unique: row.number(1), ..Default::default() }));
        Ok(by_class.chain(firsts).collect())
    }

    /// The human clicks of `links` for each stored value.
    pub(super) async fn breakdown(
        &self,
        links: &[LinkId],
        minutes: Range<i32>,
        dimension: Dimension,
    ) -> Result<Vec<(String, i64)>, Error> {
        let table = self.humans_by(&format!("{}::text", dimension.name()), links, minutes).await?;
        Ok(table.rows().map(|row| (row.text(0).to_owned(), row.number(1))).collect())
    }

    pub(super) async fn humans_by_link(
        &self,
        links: &[LinkId],
        minutes: Range<i32>,
    ) -> Result<Vec<(i64, i64)>, Error> {
        let table = self.humans_by("link_id", links, minutes).await?;
        Ok(table.rows().map(|row| (row.number(0), row.number(1))).collect())
    }

    pub(super) async fn clicks_of(&self, links: &[LinkId], minutes: Range<i32>) -> Result<Table, Error> {
        match links {
            [] => Ok(Table(Vec::new())),
            _ => self.clicks(&self.of(links, minutes)).await,
        }
    }

    pub(super) async fn feed(&self, filter: &ClickFilter, after: i64, limit: usize) -> Result<Table, Error> {
        let mut conditions = vec![
            format!("account_id = {} AND id > {after}", filter.account.0),
            during(filter.period.minutes()),
        ];
        conditions.extend(filter.campaign.map(|campaign| format!("campaign_id = {}", campaign.0)));
        conditions.extend(filter.link.map(|link| format!("link_id = {}", link.0)));
        conditions.extend(filter.class.map(|class| format!("class = {}", class as u8)));
        self.clicks(&format!("{} ORDER BY id LIMIT {limit}", conditions.join(" AND "))).await
    }

    /// The first links with clicks on `day` that are not folded yet, and how many rows each has.
    pub(super) async fn links_of_day(&self, day: i32, limit: usize) -> Result<Vec<(LinkId, i64)>, Error> {
        let (_, first) = self.state.folded.max((day, LinkId(i64::MIN)));
        let sql = format!(
            "SELECT link_id, count(*) FROM clicks WHERE {} AND link_id >= {} GROUP BY link_id ORDER BY link_id LIMIT {limit}",
            during(day * DAY..(day + 1) * DAY),
            first.0.max(i64::MIN + 1),
        );
        Ok(self.select(&sql).await?.rows().map(|row| (LinkId(row.number(0)), row.number(1))).collect())
    }

    /// The days that have a partition.
    pub(super) async fn days(&self) -> Result<Vec<i32>, Error> {
        postgres::days(self.db).await
    }

    pub(super) async fn drop_folded_days(&self) -> Result<(), Error> {
        for day in self.days().await?.into_iter().filter(|day| *day < self.state.folded.0) {
            postgres::drop_day(self.db, day).await?;
        }
        Ok(())
    }

    async fn humans_by(&self, value: &str, links: &[LinkId], minutes: Range<i32>) -> Result<Table, Error> {
        if links.is_empty() {
            return Ok(Table(Vec::new()));
        }
        let within = self.of(links, minutes);
        self.select(&format!(
            "SELECT {value} AS v, count(*) FROM clicks WHERE {within} AND class = {HUMAN} GROUP BY v"
        ))
        .await
    }

    async fn clicks(&self, condition: &str) -> Result<Table, Error> {
        let sql = format!(
            "SELECT id, {MILLISECOND}, link_id, visitor, account_id, campaign_id, count, class, device, os, browser,
                    {FALLBACK}, country, referrer
             FROM clicks WHERE {condition}"
        );
        self.select(&sql).await
    }

    /// The clicks of `links` that are not in their roll-ups.
    fn of(&self, links: &[LinkId], minutes: Range<i32>) -> String {
        let (day, link) = self.state.folded;
        format!(
            "link_id IN ({}) AND {} AND (link_id >= {} OR {})",
            list(links.iter().map(|link| link.0)),
            during(minutes.start.max(day * DAY)..minutes.end),
            link.0.max(i64::MIN + 1),
            during((day + 1) * DAY..minutes.end),
        )
    }

    async fn select(&self, sql: &str) -> Result<Table, Error> {
        Ok(Table(self.db.all(sql, &[]).await?))
    }
}

#[derive(Clone, Copy)]
struct Values<'a>(&'a Row);

impl<'a> Values<'a> {
    fn number(self, place: usize) -> i64 {
        postgres::number(self.0, place)
    }

    fn text(self, place: usize) -> &'a str {
        self.0.get(place)
    }
}

impl Table {
    /// Of a query for whole clicks.
    pub(super) fn clicks(&self) -> impl Iterator<Item = StoredClick<'_>> {
        self.rows().map(|row| {
            let [id, at, link, visitor, account, campaign, count, class, device, os, browser, fallback] =
                std::array::from_fn(|place| row.number(place));
            let agent = Agent::from_numbers([class, device, os, browser].map(|number| number as u8));
            StoredClick {
                id,
                at: UnixMillis(at.cast_unsigned()),
                link: LinkId(link),
                account: account as i32,
                campaign: campaign as i32,
                count: count as u32,
                traits: Traits {
                    agent,
                    visitor: visitor.cast_unsigned(),
                    country: Country::new(row.text(12).as_bytes()),
                    referrer: row.text(13),
                    is_fallback: fallback != 0,
                },
            }
        })
    }

    fn rows(&self) -> impl Iterator<Item = Values<'_>> {
        self.0.iter().map(Values)
    }
}

fn during(minutes: Range<i32>) -> String {
    format!("at >= '{}' AND at < '{}'", time_of(minutes.start), time_of(minutes.end))
}

fn list(numbers: impl Iterator<Item = impl Display>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}
