//! Storing clicks exactly once, and reading the totals.

use std::ops::RangeInclusive;

use onehop_model::{DomainId, Installation, LinkId};
use uuid::Uuid;

use crate::query::{Param, column};
use crate::{Connection, Db, Error};

/// The counts of one or more consecutive batches of one process.
pub struct ClickBatch<'a> {
    pub installation: Installation,
    pub process: Uuid,
    pub sequences: RangeInclusive<i64>,
    pub counts: &'a [LinkCount<'a>],
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct LinkCount<'a> {
    pub link: LinkId,
    /// Since 1970-01-01 UTC.
    pub day: i32,
    pub domain: DomainId,
    pub code: &'a str,
    pub clicks: i64,
}

impl Connection {
    /// Adds the counts, unless any of the batches is stored already or this is another
    /// installation. Then it changes nothing and returns `None`. Otherwise it returns how many
    /// clicks named a link that the database does not have, as happens after a restore.
    pub async fn store_clicks(&mut self, batch: &ClickBatch<'_>) -> Result<Option<u64>, Error> {
        let transaction = self.transaction().await?;
        let db = transaction.db();
        // The spool is deleted after this commit, so it must be durable whatever the server's default.
        db.0.batch_execute(
            "SELECT set_config('synchronous_commit', 'local', true)
                 WHERE current_setting('synchronous_commit') = 'off'; SET LOCAL jit = off",
        )
        .await?;
        let sql = "
            INSERT INTO click_sources (process, sequence) SELECT $2, $4 FROM installation WHERE id = $1
            ON CONFLICT (process) DO UPDATE SET sequence = $4 WHERE click_sources.sequence < $3";
        let (first, last) = (*batch.sequences.start(), *batch.sequences.end());
        if db.run(sql, &[&batch.installation.0, &batch.process, &first, &last]).await? == 0 {
            return Ok(None);
        }
        // In key order, so that two nodes cannot deadlock.
        let sql = "
            WITH counted AS MATERIALIZED (
                SELECT id, day, clicks, (
                    SELECT account_id FROM links
                    WHERE id = given.id AND (domain_id, code) IS NOT DISTINCT FROM (given.domain_id, given.code)
                ) AS account_id
                FROM unnest($1, $2, $3, $4, $5) AS given (id, domain_id, code, clicks, day)
            ), matched AS NOT MATERIALIZED (
                SELECT * FROM counted WHERE account_id IS NOT NULL
            ), by_link AS (
                INSERT INTO link_totals (link_id, total) SELECT id, sum(clicks) FROM matched GROUP BY id ORDER BY id
                ON CONFLICT (link_id) DO UPDATE SET total = link_totals.total + excluded.total
            ), by_account AS (
                INSERT INTO daily_clicks (account_id, day, clicks)
                SELECT account_id, date '1970-01-01' + day, sum(clicks) FROM matched GROUP BY 1, day ORDER BY 1, 2
                ON CONFLICT (account_id, day) DO UPDATE SET clicks = daily_clicks.clicks + excluded.clicks
            )
            SELECT coalesce(sum(clicks), 0)::bigint FROM matched";
        let counts = batch.counts;
        let values: &[&dyn Param] = &[
            &column(counts, |count| count.link.0),
            &column(counts, |count| count.domain.0),
            &column(counts, |count| count.code),
            &column(counts, |count| count.clicks),
            &column(counts, |count| count.day),
        ];
        let matched: i64 = db.one(sql, values).await?.get(0);
        transaction.commit().await?;
        Ok(Some((counts.iter().map(|count| count.clicks).sum::<i64>() - matched).unsigned_abs()))
    }
}

impl Db<'_> {
    pub async fn installation(self) -> Result<Installation, Error> {
        Ok(Installation(self.one("SELECT id FROM installation", &[]).await?.get(0)))
    }

    /// The sequence number of the last batch that was stored from `process`.
    pub async fn last_stored_batch(self, process: Uuid) -> Result<Option<i64>, Error> {
        let sql = "SELECT sequence FROM click_sources WHERE process = $1";
        Ok(self.maybe(sql, &[&process]).await?.map(|row| row.get(0)))
    }

    pub async fn total_clicks(self, link: LinkId) -> Result<i64, Error> {
        let sql = "SELECT total FROM link_totals WHERE link_id = $1";
        Ok(self.maybe(sql, &[&link.0]).await?.map_or(0, |row| row.get(0)))
    }
}
