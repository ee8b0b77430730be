//! Moving the detail from Postgres to ClickHouse, while clicks keep coming.
//!
//! All of a move's rows name one writer, which commits at its end. So until then nothing
//! has changed, and a move that was cut short leaves only rows that never count.

use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};

use super::clickhouse::Tables;
use super::postgres::DIALECT;
use super::table::Table;
use super::writers::Writer;
use crate::query::Lock;
use crate::{Db, Error, Store};

const CLICKS_IN_INSERT: usize = 100_000;
/// New clicks wait while this many are copied: for about a second.
const LAST_ROUND_CLICKS: u64 = 100_000;

impl Store {
    /// Prepares the ClickHouse that this store was given, and starts to use it unless Postgres
    /// has so much detail that moving it takes a while. Returns whether it is in use.
    pub async fn adopt_clickhouse(&self) -> Result<bool, Error> {
        let state = self.connection().await?.db().click_state().await?;
        if state.is_in_clickhouse {
            // Links do not need it, so its absence must not keep the API from starting.
            if let Err(error) = self.tables(state)?.create().await {
                tracing::warn!("{error}");
            }
            return Ok(true);
        }
        let sql = format!("SELECT FROM clicks OFFSET {LAST_ROUND_CLICKS} LIMIT 1");
        let is_little = self.connection().await?.db().maybe(&sql, &[]).await?.is_none();
        if is_little {
            self.move_clicks(|_| {}).await?;
        }
        Ok(is_little)
    }

    /// Returns how many rows it moved, or `None` if the detail is in ClickHouse already. It needs two connections.
    pub async fn move_clicks(&self, mut progress: impl FnMut(u64)) -> Result<Option<u64>, Error> {
        let mut holder = self.connection().await?;
        let turn = holder.transaction().await?;
        turn.db().0.batch_execute("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        turn.db().lock(Lock::MoveClicks, 0).await?;
        let mut connection = self.connection().await?;
        let state = connection.db().click_state().await?;
        if state.is_in_clickhouse {
            return Ok(None);
        }
        let (tables, writer) = (self.tables(state)?, Writer::new());
        tables.create().await?;

        // Each round copies what came during the one before.
        let (mut copied_through, mut moved, mut is_last) = (0, 0, false);
        loop {
            let transaction = connection.transaction().await?;
            let (db, before) = (transaction.db(), moved);
            let state = if is_last { db.lock_clicks().await? } else { db.read_clicks().await? };
            let count = |rows| {
                moved += rows;
                progress(moved);
            };
            copy(db, copied_through, &tables, writer, count).await?;
            if is_last {
                db.add_writer(writer, state.last_id).await?;
                db.run("UPDATE click_state SET in_clickhouse = true", &[]).await?;
                transaction.commit().await?;
                break;
            }
            (copied_through, is_last) = (state.last_id, moved - before <= LAST_ROUND_CLICKS);
        }
        // If a reader is in the way, the job that retires clicks does this later.
        let _ = self.drop_unread_days(&mut connection).await;
        Ok(Some(moved))
    }
}

async fn copy(
    db: Db<'_>,
    after: i64,
    tables: &Tables<'_>,
    writer: Writer,
    mut count: impl FnMut(u64),
) -> Result<(), Error> {
    db.0.batch_execute("SET LOCAL statement_timeout = 0").await?;
    // The accounts let a later round use the index.
    let filter = format!("WHERE account_id = ANY(ARRAY(SELECT id FROM accounts)) AND id > {after}");
    let sql = format!("SELECT {} FROM clicks {}", DIALECT.columns(), if after > 0 { &filter } else { "" });
    let rows = db.0.query_typed_raw(&sql, std::iter::empty::<(i32, _)>()).await?;
    let mut chunks = pin!(rows.chunks(CLICKS_IN_INSERT).map(Result::from_iter));
    while let Some(rows) = chunks.try_next().await? {
        let table = Table::Postgres(rows);
        let clicks: Vec<_> = table.clicks().collect();
        tables.append(writer.id, &clicks).await?;
        count(clicks.len() as u64);
    }
    Ok(())
}
