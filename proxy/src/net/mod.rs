//! The shell around the state machine: listeners, worker threads, and connections.

mod accept;
mod batch;
mod connection;
mod deadlines;
mod driver;
mod listeners;
mod sender;
mod socket;
mod turns;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use onehop_model::Ring;
use onehop_snapshot::Publisher;

use crate::{Counters, Recorder, Responder, TrustedProxies};
pub use deadlines::Timeouts;
pub use driver::{Driver, DriverChoice};
pub use listeners::Listeners;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("io_uring is not available: {0}")]
    NoIoUring(String),
    #[error("cannot pin a worker to core {0}: it is offline, or outside this process's cpuset")]
    Pin(usize),
    #[error("cannot start a worker: {0}")]
    Start(io::Error),
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// One worker runs on each. A core may be named more than once.
    pub cores: Vec<usize>,
    pub driver: Driver,
    pub timeouts: Timeouts,
    /// For each worker.
    pub ring_bytes: usize,
    /// For all workers together. Past it, the longest idle connections are closed.
    pub max_connections: usize,
    pub trusted_proxies: TrustedProxies,
}

/// The running workers. Dropping this stops them, and waits until their clicks are in the rings.
pub struct Workers {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    rings: Vec<Arc<Ring>>,
    counters: Vec<Arc<Counters>>,
}

impl Workers {
    /// Returns once every worker is accepting. `listeners` must have been bound for as many workers.
    pub fn start(settings: &Settings, listeners: Listeners, views: &Publisher) -> Result<Self, Error> {
        let mut workers =
            Self { stop: Arc::default(), threads: Vec::new(), rings: Vec::new(), counters: Vec::new() };
        let (started, starts) = mpsc::channel();
        for (number, (&core, sockets)) in settings.cores.iter().zip(listeners.into_sockets()).enumerate() {
            let (settings, views, started) = (settings.clone(), views.subscribe(), started.clone());
            let (stop, counters) = (workers.stop.clone(), Arc::<Counters>::default());
            workers.counters.push(counters.clone());
            let run = move || {
                // Pinned first, so that the worker's memory comes from its own NUMA node.
                if !core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
                    return drop(started.send(Err(Error::Pin(core))));
                }
                let ring = Arc::new(Ring::new(settings.ring_bytes));
                let responder = Responder::new(views, Recorder::new(ring.clone()), counters.clone())
                    .trusting(settings.trusted_proxies.clone());
                let worker = worker::Worker::new(responder, counters, &settings);
                worker.run(sockets, &stop, move |result| {
                    drop(started.send(result.map(|()| ring).map_err(Error::Start)))
                });
            };
            let thread = thread::Builder::new().name(format!("worker-{number}")).spawn(run);
            workers.threads.push(thread.map_err(Error::Start)?);
        }
        drop(started);
        workers.rings = starts.iter().take(workers.threads.len()).collect::<Result<_, _>>()?;
        Ok(workers)
    }

    pub fn rings(&self) -> &[Arc<Ring>] {
        &self.rings
    }

    pub fn counters(&self) -> &[Arc<Counters>] {
        &self.counters
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
