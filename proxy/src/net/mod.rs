//! The shell around the state machine: listeners, worker threads, and connections.

mod accept;
mod batch;
mod channel;
mod connection;
mod deadlines;
mod driver;
mod listeners;
mod preamble;
mod sender;
mod socket;
mod turns;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use crossbeam::atomic::AtomicCell;
use onehop_model::Ring;
use onehop_snapshot::Publisher;
use rustls::ServerConfig;

use crate::http::Scanners;
use crate::{Counters, Recorder, Responder, TrustedProxies};
pub use deadlines::Timeouts;
pub use driver::{Driver, DriverChoice};
pub use listeners::{Inherited, Listeners};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, is_tls: bool, cause: io::Error },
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
    /// For each worker: those in the middle of a handshake, a head or an answer.
    pub max_slow_connections: usize,
    /// For each address.
    pub unknown_codes_per_minute: Option<NonZeroU16>,
    pub trusted_proxies: TrustedProxies,
    /// Whether trusted proxies start each connection with a PROXY preamble.
    pub proxy_protocol: bool,
    /// It must be there if any listener is for TLS.
    pub tls: Option<Arc<ServerConfig>>,
}

/// How the workers end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ending {
    /// Finish the requests under way, close all connections, and refuse new ones.
    Stop,
    /// Leave the sockets to another process, and let each connection end in good order.
    Retire,
}

/// The workers. Dropping this ends them, and waits until their clicks are in the rings.
pub struct Workers {
    /// How they will end when dropped.
    pub ending: Ending,
    ordered: Arc<AtomicCell<Option<Ending>>>,
    /// A message lets a worker begin.
    gates: Vec<mpsc::Sender<()>>,
    listeners: Listeners,
    threads: Vec<JoinHandle<()>>,
    rings: Vec<Arc<Ring>>,
    counters: Vec<Arc<Counters>>,
}

impl Workers {
    /// Returns once every worker is ready to `accept`.
    pub fn start(settings: &Settings, listeners: Listeners, views: &Publisher) -> Result<Self, Error> {
        let mut workers = Self {
            // Until the caller says otherwise, the sockets may be another process's.
            ending: Ending::Retire,
            ordered: Arc::default(),
            gates: Vec::new(),
            listeners,
            threads: Vec::new(),
            rings: Vec::new(),
            counters: Vec::new(),
        };
        let scanners = settings.unknown_codes_per_minute.map(|limit| Arc::new(Scanners::new(limit)));
        let (started, starts) = mpsc::channel();
        for (number, &core) in settings.cores.iter().enumerate() {
            let sockets = workers.listeners.of_worker(number, settings.cores.len()).map_err(Error::Start)?;
            let (settings, views, started) = (settings.clone(), views.subscribe(), started.clone());
            let (ending, counters, scanners) =
                (workers.ordered.clone(), Arc::<Counters>::default(), scanners.clone());
            let (gate, opened) = mpsc::channel();
            workers.gates.push(gate);
            workers.counters.push(counters.clone());
            let run = move || {
                // Pinned first, so that the worker's memory comes from its own NUMA node.
                if !core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
                    return drop(started.send(Err(Error::Pin(core))));
                }
                let ring = Arc::new(Ring::new(settings.ring_bytes));
                let responder = Responder::new(views, Recorder::new(ring.clone()), counters.clone())
                    .trusting(settings.trusted_proxies.clone())
                    .limiting(scanners);
                let worker = worker::Worker::new(responder, counters, &settings);
                worker.run(sockets, settings.tls, &ending, move |result| {
                    drop(started.send(result.map(|()| ring).map_err(Error::Start)));
                    opened.recv().is_ok()
                });
            };
            let thread = thread::Builder::new().name(format!("worker-{number}")).spawn(run);
            workers.threads.push(thread.map_err(Error::Start)?);
        }
        workers.rings = starts.iter().take(workers.threads.len()).collect::<Result<_, _>>()?;
        Ok(workers)
    }

    pub fn accept(&mut self) {
        self.gates.drain(..).for_each(|gate| _ = gate.send(()));
    }

    /// Has them begin to end now.
    pub fn end(&self) {
        self.ordered.store(Some(self.ending));
    }

    pub fn listeners(&self) -> &Listeners {
        &self.listeners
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
        self.end();
        self.gates.clear();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        if self.ending == Ending::Stop {
            self.listeners.refuse();
        }
    }
}
