//! Which change each redirect node serves.

use jiff::Timestamp;

use crate::query::Param;
use crate::{Db, Error};

/// How a node introduces itself.
#[derive(Clone, Debug)]
pub struct NodeReport {
    /// The machine and the data folder. A restarted node takes over its old row by it.
    pub place: String,
    pub name: String,
    pub version: String,
}

pub struct NodeRow {
    pub name: String,
    pub version: String,
    pub seen_at: Timestamp,
    pub is_healthy: bool,
    /// The age of the oldest change that it does not serve. `None` if its view is not one of this log.
    pub lag_seconds: Option<f64>,
    pub clicks_lost: i64,
}

/// What the healthy nodes have in common.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Served {
    /// The last change that all of them serve, or `None` if there is no healthy node.
    pub through: Option<i64>,
}

/// Nodes report every second. One that has missed three reports no longer delays writes.
const IS_HEALTHY: &str = "seen_at > now() - interval '4 seconds'";

impl Db<'_> {
    /// `serves` is the node's cursor. A cursor that is not in this log counts as serving none of it.
    pub async fn report_node(
        self,
        node: &NodeReport,
        installation: onehop_model::Installation,
        serves: onehop_model::Cursor,
        clicks_lost: u64,
    ) -> Result<(), Error> {
        let sql = "
            INSERT INTO nodes (place, name, version, seen_at, number, clicks_lost)
            SELECT $1, $2, $3, now(), coalesce((SELECT number FROM changes WHERE number = $5 AND token = $6), -1), $7
            FROM installation, set_config('synchronous_commit', 'off', true) WHERE id = $4
            ON CONFLICT (place) DO UPDATE
            SET (name, version, seen_at, number, clicks_lost) =
                (excluded.name, excluded.version, excluded.seen_at, excluded.number, excluded.clicks_lost)";
        let values: &[&dyn Param] = &[
            &node.place,
            &node.name,
            &node.version,
            &installation.0,
            &serves.number,
            &serves.token,
            &clicks_lost.cast_signed(),
        ];
        self.run(sql, values).await?;
        Ok(())
    }

    /// For a node that reaches the database again. If no node could, the others that were healthy count
    /// as such for a few seconds more: a write must not pass for live because one node came back first.
    pub async fn expect_nodes_back(self) -> Result<(), Error> {
        let sql = "
            UPDATE nodes SET seen_at = now() WHERE place IN (
                SELECT place FROM nodes, (SELECT max(seen_at) AS at FROM nodes) AS last
                WHERE last.at < now() - interval '2 seconds' AND seen_at > last.at - interval '2 seconds'
                FOR UPDATE OF nodes SKIP LOCKED)";
        self.run(sql, &[]).await.map(drop)
    }

    pub async fn remove_node(self, node: &NodeReport) -> Result<(), Error> {
        self.run("DELETE FROM nodes WHERE place = $1", &[&node.place]).await?;
        Ok(())
    }

    pub async fn served(self) -> Result<Served, Error> {
        let sql = format!("SELECT min(number) FROM nodes WHERE {IS_HEALTHY}");
        Ok(Served { through: self.one(&sql, &[]).await?.get(0) })
    }

    pub async fn nodes(self) -> Result<Vec<NodeRow>, Error> {
        let sql = format!(
            "SELECT name, version, seen_at, {IS_HEALTHY}, CASE WHEN number >= 0 THEN coalesce((
                 SELECT greatest(extract(epoch FROM clock_timestamp() - logged_at), 0) FROM changes
                 WHERE number > nodes.number ORDER BY number LIMIT 1
             ), 0)::float8 END, clicks_lost
             FROM nodes ORDER BY name, place"
        );
        let read = |row: &tokio_postgres::Row| NodeRow {
            name: row.get(0),
            version: row.get(1),
            seen_at: row.get(2),
            is_healthy: row.get(3),
            lag_seconds: row.get(4),
            clicks_lost: row.get(5),
        };
        Ok(self.all(&sql, &[]).await?.iter().map(read).collect())
    }

    pub async fn forget_dead_nodes(self) -> Result<(), Error> {
        Ok(self.0.batch_execute("DELETE FROM nodes WHERE seen_at < now() - interval '7 days'").await?)
    }
}
