//! Telling the database which change this node serves. Writes wait for that.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use onehop_store::{DatabaseUrl, Error, NodeReport, Store};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use crate::keeper::Keeper;

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// A stopping node tries for this long to strike itself off, so that writes need not wait for it.
pub(crate) const FAREWELL_WITHIN: Duration = Duration::from_millis(500);

pub(crate) async fn run(
    keeper: Arc<Keeper>,
    url: DatabaseUrl,
    node: NodeReport,
    clicks_lost: impl Fn() -> u64,
    reported: Arc<Notify>,
    stopped: oneshot::Receiver<()>,
) {
    let (store, mut serves) = (Store::new(&url, 1), keeper.serves.subscribe());
    // During an upgrade both processes answer visitors, so writes must wait for both.
    let successor = NodeReport { place: format!("{} (successor)", node.place), ..node.clone() };
    let has_predecessor = || keeper.has_predecessor.load(Ordering::Relaxed);
    let report = async {
        let mut is_successor_listed = true;
        let mut reported_at = None::<Instant>;
        loop {
            let place = *serves.borrow_and_update();
            let sent = async {
                let Some((installation, cursor)) = place else { return Ok(()) };
                let (connection, is_successor) = (store.connection().await?, has_predecessor());
                let row = if is_successor { &successor } else { &node };
                if reported_at.is_some_and(|time| time.elapsed() > 2 * REPORT_EVERY) {
                    connection.db().expect_nodes_back().await?;
                }
                connection.db().report_node(row, installation, cursor, clicks_lost()).await?;
                reported_at = Some(Instant::now());
                if is_successor_listed && !is_successor {
                    connection.db().remove_node(&successor).await?;
                    is_successor_listed = false;
                }
                reported.notify_one();
                Ok::<_, Error>(())
            };
            // The follower logs what is wrong with the database, so a failure needs no word here.
            let wait = if sent.await.is_ok() { REPORT_EVERY } else { REPORT_EVERY / 10 };
            let _ = timeout(wait, serves.changed()).await;
        }
    };
    tokio::select! {
        () = report => {}
        _ = stopped => {}
    }
    let row = if has_predecessor() { &successor } else { &node };
    let farewell = async { Ok::<_, Error>(store.connection().await?.db().remove_node(row).await) };
    let _ = timeout(FAREWELL_WITHIN, farewell).await;
}
