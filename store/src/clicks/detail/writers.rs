//! Exactly once in ClickHouse, which has no transactions: Postgres says which of its rows count.
//!
//! Rows go to ClickHouse before their shipment commits. Each names its *writer*, a run of
//! shipments that all committed, and Postgres keeps the last id that each writer committed. After
//! any failure a process goes on as a new writer. So the rows of an attempt that failed, even
//! ones that arrive late, or that a restored Postgres never heard of, are past their writer's last id.
//!
//! Readers leave those out. A job deletes them, and can then forget the old writers.

use onehop_model::UnixMillis;
use uuid::Uuid;

use super::clickhouse::Order;
use super::list;
use crate::{Db, Error, Store};

#[derive(Clone, Copy)]
pub(crate) struct Writer {
    pub(super) id: i64,
    last_id: i64,
}

/// No insert is under way for this long.
const SETTLED_AFTER_MS: u64 = 3_600_000;
const ERASED_AT_ONCE: i64 = 10_000;

impl Store {
    /// Deletes from ClickHouse the clicks of erased recipients, and the rows that never counted.
    pub async fn sweep_clickhouse(&self, now: UnixMillis) -> Result<(), Error> {
        let (state, committed) = {
            let mut connection = self.connection().await?;
            let transaction = connection.transaction().await?;
            // With no shipment under way, a row up to the last id that has not committed never will.
            (transaction.db().lock_clicks().await?, transaction.db().committed_rows().await?)
        };
        if !state.is_in_clickhouse {
            return Ok(());
        }
        let tables = self.tables(state)?;
        loop {
            let sql = "SELECT ARRAY(SELECT link_id FROM erased_clicks LIMIT $1)";
            let links: Vec<i64> = self.connection().await?.db().one(sql, &[&ERASED_AT_ONCE]).await?.get(0);
            if links.is_empty() {
                break;
            }
            tables.delete(Order::Link, &format!("link_id IN ({})", list(&links))).await?;
            self.connection()
                .await?
                .db()
                .run("DELETE FROM erased_clicks WHERE link_id = ANY($1)", &[&links])
                .await?;
        }

        let settled = state.last_id.min(now.0.saturating_sub(SETTLED_AFTER_MS).cast_signed() * 1000);
        tables
            .delete(Order::Id, &format!("id > {} AND id <= {settled} AND NOT {committed}", state.settled_id))
            .await?;
        let mut connection = self.connection().await?;
        let transaction = connection.transaction().await?;
        transaction.db().lock_clicks().await?;
        let sql = "
            WITH forgotten AS (DELETE FROM click_writers WHERE last_id <= $1)
            UPDATE click_state SET settled_id = greatest(settled_id, $1)";
        transaction.db().run(sql, &[&settled]).await?;
        transaction.commit().await
    }
}

impl Writer {
    pub(super) fn new() -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self { id: ((high ^ low) >> 1).cast_signed(), last_id: 0 }
    }
}

impl Db<'_> {
    /// Makes rows up to `last_id` count once this commits. Returns the writer that they must name.
    pub(super) async fn advance_writer(self, writer: Option<Writer>, last_id: i64) -> Result<Writer, Error> {
        let sql = "UPDATE click_writers SET last_id = $3 WHERE (id, last_id) = ($1, $2)";
        match writer {
            Some(writer) if self.run(sql, &[&writer.id, &writer.last_id, &last_id]).await? > 0 => {
                Ok(Writer { last_id, ..writer })
            }
            _ => self.add_writer(Writer::new(), last_id).await,
        }
    }

    pub(super) async fn add_writer(self, writer: Writer, last_id: i64) -> Result<Writer, Error> {
        self.run("INSERT INTO click_writers (id, last_id) VALUES ($1, $2)", &[&writer.id, &last_id]).await?;
        Ok(Writer { last_id, ..writer })
    }

    /// A condition for ClickHouse.
    pub(super) async fn committed_rows(self) -> Result<String, Error> {
        let sql = "
            SELECT concat('(id <= ', settled_id, (
                SELECT string_agg(format(' OR writer = %s AND id <= %s', id, last_id), '') FROM click_writers
            ), ')') FROM click_state";
        Ok(self.one(sql, &[]).await?.get(0))
    }
}
