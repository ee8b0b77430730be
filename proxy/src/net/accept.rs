//! Taking new connections.
//!
//! A connection arrives with its request (see `defer_accept`), so it is answered
//! on the spot. Only one that stays open gets a task.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use monoio::net::{TcpListener, TcpStream};
use monoio::time::sleep;
use rustls::ServerConfig;

use super::channel::Channel;
use super::connection::Connection;
use super::turns::Turn;
use super::worker::Worker;
use super::{Driver, socket};
use crate::Event;

/// After this many, the worker's other connections get their turn.
const ACCEPTS_AT_ONCE: usize = 16;
/// After a connection came alone, so many more are taken singly, which saves the call that asks how many wait.
const ASSUMED_ALONE: u8 = 7;
/// A handshake costs as much as dozens of redirects, which would all wait behind a run of them.
const HANDSHAKES_AT_ONCE: usize = 1;
/// Time for descriptors or memory to come free. Retrying at once would spin.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(5);

pub(super) async fn run(worker: Rc<Worker>, listener: TcpListener, tls: Option<Arc<ServerConfig>>) {
    let (mut turn, mut alone) = (Turn::default(), 0);
    loop {
        let ready = worker.turns.wait(&mut turn, pin!(listener.readable(false))).await;
        if worker.is_retiring.get() {
            return;
        }
        let count = match tls {
            Some(_) => HANDSHAKES_AT_ONCE,
            None if alone > 0 => {
                alone -= 1;
                1
            }
            None => {
                // Where the kernel does not tell, accepting goes on until it fails.
                let queued = socket::queued(listener.as_raw_fd()).unwrap_or(usize::MAX);
                alone = if queued == 1 { ASSUMED_ALONE } else { 0 };
                queued.min(ACCEPTS_AT_ONCE)
            }
        };
        let failure =
            ready.and_then(|()| (0..count).try_for_each(|_| accept(&worker, &listener, tls.as_ref())));
        match failure.err().and_then(|error| error.raw_os_error()) {
            None | Some(libc::EAGAIN | libc::ECONNABORTED | libc::EINTR) => {}
            Some(errno) => {
                worker.counters.note(Event::FailedAccept);
                if matches!(errno, libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) {
                    (0..ACCEPTS_AT_ONCE).for_each(|_| worker.make_room());
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

#[inline]
fn accept(worker: &Rc<Worker>, listener: &TcpListener, tls: Option<&Arc<ServerConfig>>) -> io::Result<()> {
    let (stream, peer) = socket::accept(listener.as_raw_fd(), matches!(worker.driver, Driver::Epoll { .. }))?;
    let has_preamble = worker.preamble_from.as_ref().is_some_and(|trusted| trusted.contains(peer));
    let mut channel = Channel::new(peer, has_preamble);
    tls.map_or(Ok(()), |config| channel.start_tls(config)).map_err(io::Error::other)?;
    let Some(pending) = worker.receive(stream.as_raw_fd(), &mut channel) else { return Ok(()) };
    if worker.deadlines.borrow().len() >= worker.max_connections {
        worker.make_room();
    }
    let connection = Connection::new(worker.clone(), TcpStream::from_std(stream)?, channel, &pending);
    drop(monoio::spawn(connection.run(pending)));
    Ok(())
}
