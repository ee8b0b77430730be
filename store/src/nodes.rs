//! Which change each redirect node serves.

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
    ) -> Result<(), Error> {
        let sql = "
            INSERT INTO nodes (place, name, version, seen_at, number)
            SELECT $1, $2, $3, now(), coalesce((SELECT number FROM changes WHERE number = $5 AND token = $6), -1)
            FROM installation WHERE id = $4
            ON CONFLICT (place) DO UPDATE
            SET (name, version, seen_at, number) = (excluded.name, excluded.version, excluded.seen_at, excluded.number)";
        let values: &[&dyn Param] =
            &[&node.place, &node.name, &node.version, &installation.0, &serves.number, &serves.token];
        self.run(sql, values).await?;
        Ok(())
    }

    pub async fn remove_node(self, node: &NodeReport) -> Result<(), Error> {
        self.run("DELETE FROM nodes WHERE place = $1", &[&node.place]).await?;
        Ok(())
    }

    pub async fn served(self) -> Result<Served, Error> {
        let sql = format!("SELECT min(number) FROM nodes WHERE {IS_HEALTHY}");
        Ok(Served { through: self.one(&sql, &[]).await?.get(0) })
    }

    pub async fn forget_dead_nodes(self) -> Result<(), Error> {
        Ok(self.0.batch_execute("DELETE FROM nodes WHERE seen_at < now() - interval '7 days'").await?)
    }
}
