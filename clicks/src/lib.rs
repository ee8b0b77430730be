//! From click records to stored counts.
//!
//! The drain empties the workers' rings into batches and appends them to the
//! spool. The shipper stores them at the database's pace, each exactly once.

#![forbid(unsafe_code)]

mod batch;
mod batcher;
mod drain;
mod ship;
mod spool;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use onehop_model::Ring;
use onehop_store::DatabaseUrl;

use spool::Spool;

/// The running click path. Stop the workers first: dropping this then moves
/// every click that is left into the spool, and ships what it can in a moment.
pub struct Clicks {
    shared: Arc<Shared>,
    drain: Option<JoinHandle<()>>,
    shipped: Option<mpsc::Receiver<()>>,
}

/// Readings of the click path.
#[derive(Clone)]
pub struct Gauges(Arc<Shared>);

struct Shared {
    rings: Vec<Arc<Ring>>,
    spool: Spool,
    stopping: AtomicBool,
    /// Set when the drain has nothing more for the spool.
    drained: AtomicBool,
    lost: AtomicU64,
    stored: AtomicU64,
}

/// How long a stopping node waits for the database. What is not shipped by then stays in the spool.
const LAST_SHIPMENT_WITHIN: Duration = Duration::from_secs(3);

impl Clicks {
    /// Starts to drain `rings` into the spool in `folder`, whose lock the caller holds.
    pub fn start(rings: &[Arc<Ring>], folder: &Path, max_spool_bytes: u64) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            rings: rings.to_vec(),
            spool: Spool::open(folder, max_spool_bytes)?,
            stopping: AtomicBool::new(false),
            drained: AtomicBool::new(false),
            lost: AtomicU64::new(0),
            stored: AtomicU64::new(0),
        });
        let drain = spawn("drain", &shared, drain::run)?;
        // A sync can take long enough to fill a ring, so the drain does not wait for it.
        spawn("spool-sync", &shared, |shared| {
            while !shared.stopping.load(Relaxed) {
                thread::sleep(spool::SYNC_EVERY);
                shared.spool.sync();
            }
        })?;
        Ok(Self { shared, drain: Some(drain), shipped: None })
    }

    /// Ships to `url` from now on, through any failure of the database.
    pub fn ship_to(&mut self, url: DatabaseUrl) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (finished, shipped) = mpsc::channel::<()>();
        spawn("shipper", &self.shared, move |shared| {
            runtime.block_on(ship::run(shared, &url));
            drop(finished);
        })?;
        self.shipped = Some(shipped);
        Ok(())
    }

    pub fn gauges(&self) -> Gauges {
        Gauges(self.shared.clone())
    }
}

impl Drop for Clicks {
    fn drop(&mut self) {
        let deadline = Instant::now() + LAST_SHIPMENT_WITHIN;
        self.shared.stopping.store(true, Relaxed);
        self.drain.take().map(JoinHandle::join);
        self.shared.spool.sync();
        if let Some(shipped) = &self.shipped {
            let _ = shipped.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        if let Some(held) = self.shared.spool.held() {
            self.shared.lose(held.clicks, "the spool and the database could not take them before the end");
        }
    }
}

impl Gauges {
    /// Clicks that this process stored in the database.
    pub fn stored(&self) -> u64 {
        self.0.stored.load(Relaxed)
    }

    /// Clicks that this process knows will never be counted.
    pub fn lost(&self) -> u64 {
        self.0.lost.load(Relaxed) + self.0.rings.iter().map(|ring| ring.lost()).sum::<u64>()
    }

    pub fn ring_bytes(&self) -> u64 {
        self.0.rings.iter().map(|ring| ring.waiting_bytes() as u64).sum()
    }

    pub fn spool_bytes(&self) -> u64 {
        self.0.spool.bytes()
    }
}

impl Shared {
    fn lose(&self, clicks: u64, why: &str) {
        if clicks > 0 {
            self.lost.fetch_add(clicks, Relaxed);
            tracing::error!("{clicks} clicks are lost: {why}");
        }
    }
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    run: impl FnOnce(&Shared) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let shared = shared.clone();
    thread::Builder::new().name(name.into()).spawn(move || run(&shared))
}
