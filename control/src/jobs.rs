//! Housekeeping. Each job is safe to run from any number of processes.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onehop_store::{Error, Store};

const RUN_EVERY: Duration = Duration::from_secs(600);
/// A node that was away for longer rebuilds its view from all the links.
const KEEP_CHANGES: SignedDuration = SignedDuration::from_hours(24);
const TIDY_SEARCH_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn start(store: &Store) {
    tokio::spawn(keep_house(store.clone()));
    tokio::spawn(tidy_search(store.clone()));
}

async fn tidy_search(store: Store) {
    loop {
        tokio::time::sleep(TIDY_SEARCH_EVERY).await;
        // If this keeps failing, Postgres does the same work itself when the list is full.
        let _ = async { store.connection().await?.db().tidy_search_index().await }.await;
    }
}

async fn keep_house(store: Store) {
    loop {
        tokio::time::sleep(RUN_EVERY).await;
        if let Err(error) = tidy(&store).await {
            tracing::warn!("housekeeping failed, and will be tried again: {error}");
        }
    }
}

async fn tidy(store: &Store) -> Result<(), Error> {
    let connection = store.connection().await?;
    connection.db().prune_changes(Timestamp::now() - KEEP_CHANGES).await?;
    connection.db().forget_stale_replies().await?;
    connection.db().forget_dead_nodes().await
}
