//! Pools, connections and transactions. The queries are methods of [`Db`], each in its subject's module.

use std::time::Duration;

use deadpool_postgres::{Manager, Pool, Runtime};
use tokio_postgres::Client;

use crate::{DatabaseUrl, Error};

/// A pool of connections. They run on the tokio runtime that first asks for
/// them, so a thread with a runtime of its own makes a store of its own.
#[derive(Clone)]
pub struct Store {
    pool: Pool,
    pub(crate) url: DatabaseUrl,
}

pub struct Connection(pub(crate) deadpool_postgres::Object);

/// Dropping it rolls it back.
pub struct Transaction<'a>(deadpool_postgres::Transaction<'a>);

/// Where queries run: a connection, or a transaction.
#[derive(Clone, Copy)]
pub struct Db<'a>(pub(crate) &'a Client);

/// For a free connection, and again for a new one's handshake.
const PATIENCE: Duration = Duration::from_secs(10);

impl Store {
    /// Connects only when a connection is needed.
    pub fn new(url: &DatabaseUrl, connections: usize) -> Self {
        let pool = Pool::builder(Manager::new(url.config.clone(), url.tls.clone()))
            .max_size(connections)
            .runtime(Runtime::Tokio1)
            .wait_timeout(Some(PATIENCE))
            .create_timeout(Some(PATIENCE))
            .build()
            .expect("building fails only without a runtime");
        Self { pool, url: url.clone() }
    }

    /// Asks the server something, on a connection that is not the pool's.
    pub async fn knock(&self) -> Result<(), Error> {
        Self::new(&self.url, 1).connection().await?.db().run("SELECT", &[]).await.map(drop)
    }

    pub async fn connection(&self) -> Result<Connection, Error> {
        Ok(Connection(self.pool.get().await?))
    }
}

impl Connection {
    pub fn db(&self) -> Db<'_> {
        Db(&self.0)
    }

    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        // Named, because a server whose default is stricter would fail on the change counter.
        let builder =
            self.0.build_transaction().isolation_level(tokio_postgres::IsolationLevel::ReadCommitted);
        Ok(Transaction(builder.start().await?))
    }
}

impl Transaction<'_> {
    pub fn db(&self) -> Db<'_> {
        Db(self.0.client())
    }

    pub async fn commit(self) -> Result<(), Error> {
        Ok(self.0.commit().await?)
    }
}
