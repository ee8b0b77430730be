//! Bringing the schema up to date.

use crate::{Error, Store};

refinery::embed_migrations!("migrations");

const HISTORY_TABLE: &str = "onehop_migrations";
/// "onehop" in ASCII.
const MIGRATION_LOCK: i64 = 0x6F6E_6568_6F70;
/// The first with `gen_random_uuid` built in.
const OLDEST_SERVER: i32 = 13;

/// Whether the schema has an object of this kind, such as `TABLE`, and name.
pub(crate) fn creates(kind: &str, name: &str) -> bool {
    let statements = [' ', '(', '\n'].map(|end| format!(" {kind} {name}{end}"));
    let runner = migrations::runner();
    let mut scripts = runner.get_migrations().iter().filter_map(refinery::Migration::sql);
    name == HISTORY_TABLE || scripts.any(|sql| statements.iter().any(|statement| sql.contains(statement)))
}

impl Store {
    /// Any number of processes may do this at once. It needs two connections.
    pub async fn migrate(&self) -> Result<(), Error> {
        // The lock belongs to a transaction, since behind PgBouncer there is no session to hold it.
        let mut holder = self.connection().await?;
        let lock = holder.transaction().await?;
        let sql = "SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding')
                   FROM pg_advisory_xact_lock($1)";
        let row = lock.db().one(sql, &[&MIGRATION_LOCK]).await?;
        let (version, encoding): (i32, &str) = (row.get(0), row.get(1));
        if version < OLDEST_SERVER {
            return Err(Error::Migration(format!("it is Postgres {version}; use {OLDEST_SERVER} or later")));
        }
        if encoding != "UTF8" {
            return Err(Error::Migration(format!(
                "its encoding is {encoding}; create it with ENCODING 'UTF8'"
            )));
        }

        let mut connection = self.connection().await?;
        // A later release may have been here already. Its schema still serves this one.
        let mut runner = migrations::runner().set_abort_missing(false).set_grouped(true);
        runner.set_migration_table_name(HISTORY_TABLE);
        if let Err(error) = runner.run_async(&mut **connection.0).await {
            let reply =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            return Err(Error::Migration(reply.unwrap_or(&error).to_string().replace('\n', " ")));
        }
        lock.commit().await
    }
}
