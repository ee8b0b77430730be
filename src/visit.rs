//! How an operator's tool reaches the database itself, whether or not its server is running.

use anyhow::bail;
use onehop_store::{DatabaseUrl, Embedded};
use tokio::runtime::Runtime;

use crate::config::Storage;
use crate::data_dir::{DataDir, Lock};
use crate::server::Database;

/// An embedded Postgres that was started for the visit stops when this is dropped.
pub(crate) struct Visit {
    database: Database,
    _lock: Option<Lock>,
    pub(crate) runtime: Runtime,
}

impl Visit {
    pub(crate) fn to_existing(storage: &Storage) -> anyhow::Result<Self> {
        if storage.database_url()?.is_none() && !DataDir::at(&storage.data_dir).postgres().exists() {
            bail!(
                "{} holds no database; give the server's --data-dir or --database-url",
                storage.data_dir.display()
            );
        }
        Self::to_new_or_existing(storage)
    }

    pub(crate) fn to_new_or_existing(storage: &Storage) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        if let Some(url) = storage.database_url()? {
            return Ok(Self { database: Database::External(url.into()), _lock: None, runtime });
        }
        let folder = DataDir::create(&storage.data_dir)?;
        let Some(lock) = folder.try_lock()? else {
            if !folder.postgres().exists() {
                bail!(
                    "the server in {} has an external database; give its --database-url",
                    folder.path().display()
                );
            }
            return Ok(Self {
                database: Database::Embedded(Embedded::attach(&folder.postgres())?),
                _lock: None,
                runtime,
            });
        };
        let visit = Self { database: Database::open(None, &folder)?, _lock: Some(lock), runtime };
        visit.runtime.block_on(visit.database.ready())?;
        Ok(visit)
    }

    pub(crate) fn url(&self) -> DatabaseUrl {
        self.database.url()
    }

    pub(crate) fn is_embedded(&self) -> bool {
        matches!(self.database, Database::Embedded(_))
    }
}
