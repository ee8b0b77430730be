//! The single clicks, and the questions that only they can answer, of Postgres or ClickHouse.
//!
//! Its SQL holds no text from outside, only numbers, so it needs no parameters.

mod clickhouse;
mod moving;
mod postgres;
mod table;
mod writers;

use std::fmt::Display;
use std::ops::Range;

use onehop_model::{Class, LinkId, Traits, UnixMillis};

use super::ClickFilter;
use super::spans::DAY;
use super::state::State;
use crate::{Db, Error, Store};
use clickhouse::{Order, Tables};
use table::Table;
pub(crate) use writers::Writer;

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
    clickhouse: Option<Tables<'a>>,
    sql: &'static Dialect,
}

/// The expressions that the two stores write differently.
struct Dialect {
    millisecond: &'static str,
    fallback: &'static str,
    during: fn(Range<i32>) -> String,
}

const HUMAN: u8 = Class::Human as u8;
/// Postgres indexes many clicks a third faster when they come link by link. Fewer keep their order in the feed.
const SORT_FROM_CLICKS: usize = 5000;

impl Store {
    pub(super) fn detail<'a>(&'a self, db: Db<'a>, state: State) -> Result<Detail<'a>, Error> {
        Ok(match state.is_in_clickhouse {
            true => Detail { db, state, clickhouse: Some(self.tables(state)?), sql: &clickhouse::DIALECT },
            false => Detail { db, state, clickhouse: None, sql: &postgres::DIALECT },
        })
    }
}

impl Detail<'_> {
    /// Numbers the clicks and stores them. The caller holds the lock. Once it has
    /// committed, and only then, it may pass the `writer` that this leaves to the next call.
    pub(super) async fn append(
        &self,
        clicks: &mut [StoredClick<'_>],
        writer: &mut Option<Writer>,
    ) -> Result<(), Error> {
        if clicks.is_empty() {
            return Ok(());
        }
        if self.clickhouse.is_none() && clicks.len() >= SORT_FROM_CLICKS {
            clicks.sort_by_cached_key(|click| (click.at.minute(), click.link));
        }
        // Ids keep up with the clock, so that a database restored from a backup gives out none a second time.
        let sql = "
            UPDATE click_state SET last_id = greatest(last_id, (date_part('epoch', clock_timestamp()) * 1e6)::bigint) + $1
            RETURNING last_id";
        let last: i64 = self.db.one(sql, &[&(clicks.len() as i64)]).await?.get(0);
        clicks.iter_mut().rev().zip(0..).for_each(|(click, before)| click.id = last - before);
        match &self.clickhouse {
            Some(tables) => {
                let writer = writer.insert(self.db.advance_writer(*writer, last).await?);
                tables.append(writer.id, clicks).await
            }
            None => postgres::append(self.db, clicks).await,
        }
    }

    pub(super) async fn check_reachable(&self) -> Result<(), Error> {
        if let Some(tables) = &self.clickhouse {
            tables.days(0..0).await?;
        }
        Ok(())
    }

    pub(super) async fn humans_by_link(
        &self,
        links: &[LinkId],
        minutes: Range<i32>,
    ) -> Result<Vec<(i64, i64)>, Error> {
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let within = self.of(links, minutes).await?;
        let table = self
            .select(&format!("SELECT link_id, count(*) {within} AND class = {HUMAN} GROUP BY link_id"))
            .await?;
        Ok(table.rows().map(|row| (row.number(0), row.number(1))).collect())
    }

    pub(super) async fn clicks_of(&self, links: &[LinkId], minutes: Range<i32>) -> Result<Table, Error> {
        if links.is_empty() {
            return Ok(Table::EMPTY);
        }
        self.select(&format!("SELECT {} {}", self.sql.columns(), self.of(links, minutes).await?)).await
    }

    pub(super) async fn feed(&self, filter: &ClickFilter, after: i64, limit: usize) -> Result<Table, Error> {
        let order = if filter.link.is_some() { Order::Link } else { Order::Id };
        let mut conditions = vec![
            self.rows(order).await?,
            format!("account_id = {}", filter.account.0),
            (self.sql.during)(filter.period.minutes()),
        ];
        conditions.extend(filter.campaign.map(|campaign| format!("campaign_id = {}", campaign.0)));
        conditions.extend(filter.link.map(|link| format!("link_id = {}", link.0)));
        conditions.extend(filter.class.map(|class| format!("class = {}", class as u8)));
        let ids = after.saturating_add(1)..self.state.last_id + 1;
        self.first(&self.sql.columns(), &conditions.join(" AND "), "id", ids, "", limit).await
    }

    /// The first links with clicks on `day` that are not folded yet, and how many rows each has.
    pub(super) async fn links_of_day(&self, day: i32, limit: usize) -> Result<Vec<(LinkId, i64)>, Error> {
        let (_, first) = self.state.folded.max((day, LinkId(i64::MIN + 1)));
        let rows = format!(
            "{} AND {}",
            self.rows(Order::Link).await?,
            (self.sql.during)(day * DAY..(day + 1) * DAY)
        );
        let table = self
            .first("link_id, count(*)", &rows, "link_id", first.0..i64::MAX, "GROUP BY link_id", limit)
            .await?;
        Ok(table.rows().map(|row| (LinkId(row.number(0)), row.number(1))).collect())
    }

    /// Those of `days` that have a partition.
    pub(super) async fn days(&self, days: Range<i32>) -> Result<Vec<i32>, Error> {
        match &self.clickhouse {
            Some(tables) => tables.days(days).await,
            None => Ok(postgres::days(self.db).await?.into_iter().filter(|day| days.contains(day)).collect()),
        }
    }

    /// Drops the days that are folded, and all that a move to ClickHouse has left in Postgres.
    pub(super) async fn drop_unread_days(&self) -> Result<(), Error> {
        let (folded_before, _) = self.state.folded;
        if let Some(tables) = &self.clickhouse {
            tables.drop_days_before(folded_before).await?;
        }
        for day in postgres::days(self.db).await? {
            if day < folded_before || self.clickhouse.is_some() {
                postgres::drop_day(self.db, day).await?;
            }
        }
        Ok(())
    }

    /// The first `limit` of `rows` in the order of `key`, which lies in `keys`.
    async fn first(
        &self,
        columns: &str,
        rows: &str,
        key: &str,
        keys: Range<i64>,
        grouping: &str,
        limit: usize,
    ) -> Result<Table, Error> {
        let within =
            |keys: Range<i64>| format!("{rows} AND {key} >= {} AND {key} < {}", keys.start, keys.end);
        let sql = |keys, limit| {
            format!("SELECT {columns} {} {grouping} ORDER BY {key} LIMIT {limit}", within(keys))
        };
        let least = |keys| format!("SELECT min({key}) {} HAVING count(*) > 0", within(keys));
        match &self.clickhouse {
            Some(tables) => tables.in_windows(keys, limit, sql, least).await.map(Table::ClickHouse),
            None => self.select(&sql(keys, limit)).await,
        }
    }

    /// `FROM … WHERE …` for the clicks of `links` that are not in their roll-ups.
    async fn of(&self, links: &[LinkId], minutes: Range<i32>) -> Result<String, Error> {
        let ((day, link), during) = (self.state.folded, self.sql.during);
        Ok(format!(
            "{} AND link_id IN ({}) AND {} AND (link_id >= {} OR {})",
            self.rows(Order::Link).await?,
            list(links.iter().map(|link| link.0)),
            during(minutes.start.max(day * DAY)..minutes.end),
            link.0.max(i64::MIN + 1),
            during((day + 1) * DAY..minutes.end),
        ))
    }

    /// `FROM … WHERE …` for all the clicks that this transaction sees.
    async fn rows(&self, order: Order) -> Result<String, Error> {
        Ok(match &self.clickhouse {
            Some(tables) => format!("FROM {} WHERE {}", tables.name(order), self.db.committed_rows().await?),
            None => "FROM clicks WHERE true".into(),
        })
    }

    async fn select(&self, sql: &str) -> Result<Table, Error> {
        match &self.clickhouse {
            Some(tables) => tables.server.run(sql).await.map(Table::ClickHouse),
            None => self.db.all(sql, &[]).await.map(Table::Postgres),
        }
    }
}

impl Dialect {
    /// Of a whole click.
    fn columns(&self) -> String {
        let Self { millisecond, fallback, .. } = self;
        format!(
            "id, {millisecond}, link_id, visitor, account_id, campaign_id, count, class, device, os, browser, {fallback}, country, referrer"
        )
    }
}

fn list(numbers: impl IntoIterator<Item = impl Display>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}
