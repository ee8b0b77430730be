//! Detail in ClickHouse: the same rows in two tables, each with a partition for each UTC day.
//!
//! A table has one order, and stats need the clicks of a link while the feed needs the latest ones.
//! The SQL keeps to what version 18.16, which Debian ships, has in common with current ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};

use super::{Dialect, StoredClick, list};
use crate::clicks::spans::DAY;
use crate::clicks::state::State;
use crate::{ClickHouse, Error, Store};

pub(super) struct Tables<'a> {
    pub(super) server: &'a ClickHouse,
    /// It holds the installation's id, so that two of them never mix their clicks.
    prefix: String,
}

#[derive(Clone, Copy)]
pub(super) enum Order {
    Id,
    Link,
}

pub(super) const DIALECT: Dialect = Dialect {
    millisecond: "at_ms",
    fallback: "fallback",
    during: |Range { start, end }| {
        let [from, to] = [start, end].map(|minute| i64::from(minute) * 60_000);
        format!("day >= {} AND day <= {} AND at_ms >= {from} AND at_ms < {to}", start / DAY, end / DAY)
    },
};

const COLUMNS: &str = "
    id Int64, at_ms Int64, link_id Int64, visitor Int64, writer Int64, day Int32, account_id Int32, campaign_id Int32,
    count UInt32, class UInt8, device UInt8, os UInt8, browser UInt8, fallback UInt8, country String, referrer String";
/// Of click ids, about a quarter of a second.
const FIRST_WINDOW: i64 = 1 << 18;
const DELETED_WITHIN: Duration = Duration::from_secs(3600);

impl Store {
    pub(super) fn tables(&self, state: State) -> Result<Tables<'_>, Error> {
        let server = self.clickhouse.as_deref().ok_or(Error::NoClickHouse)?;
        let installation = state.installation.0.simple().to_string();
        Ok(Tables { server, prefix: format!("{}.onehop_{}", server.database(), &installation[..8]) })
    }
}

impl Tables<'_> {
    pub(super) fn name(&self, order: Order) -> String {
        format!(
            "{}_{}",
            self.prefix,
            match order {
                Order::Id => "feed_v1",
                Order::Link => "clicks_v1",
            }
        )
    }

    pub(super) async fn create(&self) -> Result<(), Error> {
        // A user who may not create databases is refused this even if it exists. If it does not, what follows says so.
        let _ = self.server.run(&format!("CREATE DATABASE IF NOT EXISTS {}", self.server.database())).await;
        // A link's clicks are a few rows in each day, and a granule is the least that is read.
        for (order, key, granule) in [(Order::Id, "account_id, id", 8192), (Order::Link, "link_id, id", 1024)]
        {
            let sql = format!(
                "CREATE TABLE IF NOT EXISTS {} ({COLUMNS}) ENGINE = MergeTree PARTITION BY day ORDER BY ({key})
                 SETTINGS index_granularity = {granule}",
                self.name(order)
            );
            self.server.run(&sql).await?;
        }
        Ok(())
    }

    /// Whatever fails, a row that is in the order of links is in the order of ids too.
    pub(super) async fn append(&self, writer: i64, clicks: &[StoredClick<'_>]) -> Result<(), Error> {
        // The server limits the partitions of one insert.
        let mut days = BTreeMap::<i32, Vec<u8>>::new();
        clicks.iter().for_each(|click| encode(writer, click, days.entry(click.at.day()).or_default()));
        for rows in days.into_values().map(Bytes::from) {
            self.server.insert(&self.name(Order::Id), rows.clone()).await?;
            self.server.insert(&self.name(Order::Link), rows).await?;
        }
        Ok(())
    }

    /// The first `limit` rows by some key. Old servers read every row that matches before
    /// they apply a limit, so this asks `first` for ever wider windows of `keys`.
    pub(super) async fn in_windows(
        &self,
        mut keys: Range<i64>,
        mut limit: usize,
        first: impl Fn(Range<i64>, usize) -> String,
        least: impl Fn(Range<i64>) -> String,
    ) -> Result<String, Error> {
        let (mut rows, mut width) = (String::new(), FIRST_WINDOW);
        while limit > 0 && !keys.is_empty() {
            let end = keys.start.saturating_add(width).min(keys.end);
            let found = self.server.run(&first(keys.start..end, limit)).await?;
            keys.start = end;
            if found.is_empty() && !keys.is_empty() {
                keys.start = self.server.run(&least(keys.clone())).await?.trim().parse().unwrap_or(keys.end);
            }
            (limit, width) = (limit.saturating_sub(found.lines().count()), width.saturating_mul(8));
            rows += &found;
        }
        Ok(rows)
    }

    pub(super) async fn days(&self, Range { start, end }: Range<i32>) -> Result<Vec<i32>, Error> {
        self.days_with(Order::Id, &format!("day >= {start} AND day < {end}")).await
    }

    pub(super) async fn drop_days_before(&self, end: i32) -> Result<(), Error> {
        for day in self.days(0..end).await? {
            for order in [Order::Link, Order::Id] {
                self.server.run(&format!("ALTER TABLE {} DROP PARTITION {day}", self.name(order))).await?;
            }
        }
        Ok(())
    }

    /// Returns once both tables are rid of the rows that meet `condition`. They
    /// are looked for in the table with the order `found_by`, which is why that goes last.
    pub(super) async fn delete(&self, found_by: Order, condition: &str) -> Result<(), Error> {
        let days = self.days_with(found_by, condition).await?;
        if days.is_empty() {
            return Ok(());
        }
        let condition = format!("day IN ({}) AND {condition}", list(days));
        let orders = match found_by {
            Order::Id => [Order::Link, Order::Id],
            Order::Link => [Order::Id, Order::Link],
        };
        for order in orders {
            let (table, since) = (self.name(order), Instant::now());
            self.server.run(&format!("ALTER TABLE {table} DELETE WHERE {condition}")).await?;
            while !self
                .server
                .run(&format!("SELECT 1 FROM {table} WHERE {condition} LIMIT 1"))
                .await?
                .is_empty()
            {
                if since.elapsed() > DELETED_WITHIN {
                    return Err(Error::ClickHouse(format!(
                        "{} has not deleted rows of {table}; see its system.mutations",
                        self.server
                    )));
                }
                tokio::time::sleep(since.elapsed().min(Duration::from_secs(30))).await;
            }
        }
        Ok(())
    }

    async fn days_with(&self, order: Order, condition: &str) -> Result<Vec<i32>, Error> {
        let sql = format!("SELECT day FROM {} WHERE {condition} GROUP BY day", self.name(order));
        Ok(self.server.run(&sql).await?.lines().filter_map(|day| day.parse().ok()).collect())
    }
}

/// [`COLUMNS`] in their order.
#[inline]
fn encode(writer: i64, click: &StoredClick<'_>, out: &mut Vec<u8>) {
    let traits = &click.traits;
    for number in [click.id, click.at.0.cast_signed(), click.link.0, traits.visitor.cast_signed(), writer] {
        out.put_i64_le(number);
    }
    for number in [click.at.day(), click.account, click.campaign, click.count.cast_signed()] {
        out.put_i32_le(number);
    }
    out.extend_from_slice(&traits.agent.numbers());
    out.push(traits.is_fallback.into());
    for text in [traits.country.as_str(), traits.referrer] {
        out.extend_from_slice(unsigned_varint::encode::usize(text.len(), &mut Default::default()));
        out.extend_from_slice(text.as_bytes());
    }
}
