//! The server's database, embedded or external, and making it ready for use.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use onehop_control::{OperatorKeyError, ensure_operator_key};
use onehop_model::Installation;
use onehop_store::{DatabaseUrl, Embedded, Store};
use tokio::time::{sleep, timeout};

use crate::data_dir::DataDir;

pub(crate) enum Database {
    External(Box<DatabaseUrl>),
    Embedded(Embedded),
}

/// A node that has a view holds its admin port back for no longer than this.
const WAIT_WITH_VIEW: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_millis(500);

impl Database {
    /// Starts the embedded Postgres, unless there is an external one. The caller holds the folder's lock.
    pub(crate) fn open(external: Option<DatabaseUrl>, folder: &DataDir) -> anyhow::Result<Self> {
        Ok(match external {
            Some(url) => Self::External(url.into()),
            None => Self::Embedded(Embedded::start(&folder.postgres())?),
        })
    }

    pub(crate) fn url(&self) -> DatabaseUrl {
        match self {
            Self::External(url) => (**url).clone(),
            Self::Embedded(postgres) => postgres.url(),
        }
    }

    /// Waits for the embedded Postgres to start.
    pub(crate) async fn ready(&self) -> anyhow::Result<()> {
        match self {
            Self::External(_) => Ok(()),
            Self::Embedded(postgres) => Ok(postgres.ready().await?),
        }
    }

    /// Reaches the database. Given where to put the operator key, it migrates it too.
    /// Returns its installation, if it can be used now.
    ///
    /// A failure ends the server, unless it `has_view`: links that are out in the
    /// world must keep working, so then this goes on trying in the background.
    pub(super) async fn prepare(
        &self,
        store: &Store,
        key_path: Option<PathBuf>,
        has_view: bool,
    ) -> anyhow::Result<Option<Installation>> {
        let attempt = async {
            self.ready().await?;
            prepare(store, key_path.as_ref()).await.map_err(|error| self.with_remedy(error))
        };
        if !has_view {
            return attempt.await;
        }
        match timeout(WAIT_WITH_VIEW, attempt).await {
            Ok(Ok(installation)) => return Ok(installation),
            Ok(Err(error)) => tracing::warn!("serving the last view without the database: {error}"),
            Err(_) => tracing::warn!("serving the last view until the database answers"),
        }
        let store = store.clone();
        tokio::spawn(async move {
            while prepare(&store, key_path.as_ref()).await.is_err() {
                sleep(RETRY_EVERY).await;
            }
        });
        Ok(None)
    }

    fn with_remedy(&self, error: OperatorKeyError) -> anyhow::Error {
        match (self, &error) {
            (_, OperatorKeyError::Store(onehop_store::Error::ClickHouse(_))) => {
                anyhow!("{error}; check --clickhouse-url")
            }
            (Self::External(url), OperatorKeyError::Store(_)) => {
                anyhow!("{error}; check --database-url, which names the database {url}")
            }
            _ => error.into(),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::External(url) => url.fmt(f),
            Self::Embedded(_) => f.write_str("embedded Postgres"),
        }
    }
}

/// `None` if the database is not migrated. A node may start before the `control` that will do that.
async fn prepare(
    store: &Store,
    key_path: Option<&PathBuf>,
) -> Result<Option<Installation>, OperatorKeyError> {
    if let Some(path) = key_path {
        store.migrate().await?;
        ensure_operator_key(store, path).await?;
        if store.has_clickhouse() && !store.adopt_clickhouse().await? {
            tracing::warn!(
                "single clicks go to Postgres until `onehop move-clicks` has moved those that are there"
            );
        }
    }
    match store.connection().await?.db().installation().await {
        Err(onehop_store::Error::NotMigrated) => Ok(None),
        other => Ok(Some(other?)),
    }
}
