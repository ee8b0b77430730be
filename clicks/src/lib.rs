//! From click records to stored counts.
//!
//! The drain empties the workers' rings, classifies the clicks and appends them
//! to the spool in batches. The shipper stores them at the database's pace, each exactly once.

#![forbid(unsafe_code)]

mod batch;
mod batcher;
mod classify;
mod drain;
mod ship;
mod spool;
mod unknown;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use onehop_model::Ring;
use onehop_store::Store;

use classify::KeyFile;
pub use classify::{Geo, GeoError, classify_agent};
use spool::Spool;
use unknown::UnknownCodes;

pub struct Settings {
    /// A folder. The caller holds its lock.
    pub spool: PathBuf,
    pub max_spool_bytes: u64,
    /// Where to keep the daily keys under which addresses are hashed.
    pub key_file: PathBuf,
    pub geo: Option<Geo>,
}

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
    keys: Arc<KeyFile>,
    unknown: Mutex<UnknownCodes>,
    stopping: AtomicBool,
    /// Set when the drain has nothing more for the spool.
    drained: AtomicBool,
    lost: AtomicU64,
    stored: AtomicU64,
}

/// How long a stopping node waits for the database. What is not shipped by then stays in the spool.
const LAST_SHIPMENT_WITHIN: Duration = Duration::from_secs(3);

impl Clicks {
    /// Starts to drain `rings` into the spool.
    pub fn start(rings: &[Arc<Ring>], settings: Settings) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            rings: rings.to_vec(),
            spool: Spool::open(&settings.spool, settings.max_spool_bytes)?,
            keys: Arc::new(KeyFile::open(settings.key_file)),
            unknown: Mutex::default(),
            stopping: AtomicBool::new(false),
            drained: AtomicBool::new(false),
            lost: AtomicU64::new(0),
            stored: AtomicU64::new(0),
        });
        let drain = spawn("drain", &shared, |shared| drain::run(shared, settings.geo))?;
        // A sync can take long enough to fill a ring, so the drain does not wait for it.
        spawn("spool-sync", &shared, |shared| {
            while !shared.stopping.load(Relaxed) {
                thread::sleep(spool::SYNC_EVERY);
                shared.spool.sync();
            }
        })?;
        Ok(Self { shared, drain: Some(drain), shipped: None })
    }

    /// Ships from now on, through any failure of the database. Nothing else may use `store`.
    pub fn ship_to(&mut self, store: Store) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (finished, shipped) = mpsc::channel::<()>();
        spawn("shipper", &self.shared, move |shared| {
            runtime.block_on(ship::run(shared, store));
            drop(finished);
        })?;
        self.shipped = Some(shipped);
        Ok(())
    }

    /// Ships also what other processes left in the spool. None of them may be running.
    pub fn adopt_spool(&self) -> io::Result<()> {
        self.shared.spool.adopt()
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
    fn unknown(&self) -> MutexGuard<'_, UnknownCodes> {
        self.unknown.lock().unwrap_or_else(PoisonError::into_inner)
    }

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
