//! The lock that puts all writers of clicks in one order, and the few numbers that it guards.

use onehop_model::{Installation, LinkId};

use crate::{Db, Error};

#[derive(Clone, Copy, Debug)]
pub(super) struct State {
    pub(super) installation: Installation,
    pub(super) last_id: i64,
    /// Of the days before this one, stats know only whole days.
    pub(super) retired_before: i32,
    /// Detail before this day and link is in the links' roll-ups, and is no longer read.
    pub(super) folded: (i32, LinkId),
    pub(super) is_in_clickhouse: bool,
    /// Every row of ClickHouse up to this id counts.
    pub(super) settled_id: i64,
}

/// "hops" in ASCII. It fits `pg_locks.objid`.
const LOCK: i64 = 0x686F_7073;

impl Db<'_> {
    pub(super) async fn click_state(self) -> Result<State, Error> {
        let sql = "SELECT last_id, retired_before, folded_day, folded_link, in_clickhouse, settled_id, id FROM click_state, installation";
        let row = self.one(sql, &[]).await?;
        Ok(State {
            last_id: row.get(0),
            retired_before: row.get(1),
            folded: (row.get(2), LinkId(row.get(3))),
            is_in_clickhouse: row.get(4),
            settled_id: row.get(5),
            installation: Installation(row.get(6)),
        })
    }

    pub(crate) async fn has_clicks_in_clickhouse(self) -> Result<bool, Error> {
        Ok(self.one("SELECT in_clickhouse FROM click_state", &[]).await?.get(0))
    }

    /// Waits for its turn, and keeps it until the transaction ends.
    pub(super) async fn lock_clicks(self) -> Result<State, Error> {
        let sql = format!(
            "SET LOCAL jit = off; SET LOCAL lock_timeout = '20s'; SELECT pg_advisory_xact_lock({LOCK})"
        );
        self.0.batch_execute(&sql).await?;
        self.click_state().await
    }

    /// Ends the session of a node that froze or vanished in its turn, and so holds up all others.
    pub(super) async fn evict_stalled_writer(self) -> Result<(), Error> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE locktype = 'advisory' AND (classid, objid) = (0, {LOCK}) AND granted
               AND (datname, usename) = (current_database(), session_user)
               AND wait_event_type = 'Client' AND state_change < now() - interval '15 seconds'"
        );
        Ok(self.0.batch_execute(&sql).await?)
    }

    /// Makes the rest of a new transaction see one moment, so that its figures add up.
    pub(super) async fn read_clicks(self) -> Result<State, Error> {
        let sql = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off";
        self.0.batch_execute(sql).await?;
        self.click_state().await
    }
}
