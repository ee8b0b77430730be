//! Storing a shipment of clicks, all of it or nothing.

use std::ops::RangeInclusive;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use onehop_model::{ClassifiedClick, Installation, UnixMillis};
use uuid::Uuid;

use super::detail::{Detail, StoredClick, Writer};
use super::rollups::Owner;
use super::state::State;
use super::sums::{LinkSum, sum_by_link};
use super::tally::Tally;
use super::totals::{Standing, Totals};
use crate::query::column;
use crate::{Connection, Db, Error, Store};

/// The clicks of one or more consecutive batches of one process.
pub struct Shipment<'a> {
    pub installation: Installation,
    pub process: Uuid,
    pub sequences: RangeInclusive<i64>,
    pub clicks: &'a [ClassifiedClick<'a>],
}

/// Bounds the detail that one shipment reads back. Other links become busy with their next click.
const MOST_NEWLY_BUSY: usize = 16;

impl Store {
    /// Stores the clicks, unless any of the batches is stored already or this is another
    /// installation. Then it changes nothing and returns `None`. Otherwise it returns how many
    /// clicks named a link that the database does not have, as happens after a restore.
    pub async fn store_clicks(&self, shipment: &Shipment<'_>) -> Result<Option<u64>, Error> {
        let mut connection = self.connection().await?;
        let stored = self.store_on(&mut connection, shipment).await;
        if stored.is_err() {
            let _ = connection.db().evict_stalled_writer().await;
        }
        stored
    }

    async fn store_on(
        &self,
        connection: &mut Connection,
        shipment: &Shipment<'_>,
    ) -> Result<Option<u64>, Error> {
        let (sums, sum_of_click) = sum_by_link(shipment.clicks);
        let transaction = connection.transaction().await?;
        let db = transaction.db();
        // The spool is deleted after this commit, so it must be durable whatever the server's default.
        let sql = "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";
        db.0.batch_execute(sql).await?;
        let state = db.lock_clicks().await?;
        if !db.claim(shipment).await? {
            return Ok(None);
        }
        let detail = self.detail(db, state)?;
        let mut writer = self.writer().take();
        if writer.is_none() {
            // The last attempt may have failed there, and each one leaves dead rows in Postgres.
            detail.check_reachable().await?;
        }

        let mut totals = db.add_to_totals(&sums).await?;
        db.mark_busy(&detail, state, &sums, &mut totals).await?;

        let (mut tally, mut unmatched) = (Tally::new(state.retired_before), 0);
        let mut rows = Vec::with_capacity(shipment.clicks.len());
        for (click, &place) in shipment.clicks.iter().zip(&sum_of_click) {
            let Some(Totals { account, campaign, standing, .. }) = totals[place as usize] else {
                unmatched += u64::from(click.count);
                continue;
            };
            let ClassifiedClick { link, at, count, traits, .. } = *click;
            let row =
                StoredClick { id: 0, at: at.min(UnixMillis::LATEST), link, account, campaign, count, traits };
            tally.add(Owner::account(account), &row);
            if campaign != 0 {
                tally.add(Owner::campaign(campaign), &row);
            }
            if standing == Standing::Erased {
                continue;
            }
            let is_retired = at.day() < state.retired_before;
            if standing == Standing::Busy || is_retired {
                tally.add(Owner::link(link), &row);
            }
            if !is_retired {
                rows.push(row);
            }
        }
        db.add_to_rollups(tally).await?;
        detail.append(&mut rows, &mut writer).await?;
        transaction.commit().await?;
        *self.writer() = writer;
        Ok(Some(unmatched))
    }

    /// How long a node should gather clicks between shipments. ClickHouse makes files of each insert.
    pub fn pause_between_shipments(&self) -> Duration {
        Duration::from_millis(if self.writer().is_some() { 700 } else { 100 })
    }

    fn writer(&self) -> MutexGuard<'_, Option<Writer>> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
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

    async fn claim(self, shipment: &Shipment<'_>) -> Result<bool, Error> {
        let sql = "
            INSERT INTO click_sources (process, sequence) SELECT $2, $4 FROM installation WHERE id = $1
            ON CONFLICT (process) DO UPDATE SET sequence = $4 WHERE click_sources.sequence < $3";
        let (first, last) = (*shipment.sequences.start(), *shipment.sequences.end());
        Ok(self.run(sql, &[&shipment.installation.0, &shipment.process, &first, &last]).await? > 0)
    }

    /// Gives roll-ups to the links that now have enough clicks, the busiest first.
    async fn mark_busy(
        self,
        detail: &Detail<'_>,
        state: State,
        sums: &[LinkSum<'_>],
        totals: &mut [Option<Totals>],
    ) -> Result<(), Error> {
        let mut due = Vec::new();
        for (sum, totals) in sums.iter().zip(totals).filter_map(|(sum, totals)| Some((sum, totals.as_mut()?)))
        {
            if let Standing::Due(clicks) = totals.standing {
                due.push((clicks, sum.link, totals));
            }
        }
        due.sort_by_key(|(clicks, ..)| -clicks);
        due.truncate(MOST_NEWLY_BUSY);
        if !due.is_empty() {
            let links = column(&due, |(_, link, _)| *link);
            self.fold(detail, state, &links, 0..i32::MAX).await?;
            self.set_busy(&links).await?;
        }
        due.into_iter().for_each(|(.., totals)| totals.standing = Standing::Busy);
        Ok(())
    }
}
