//! Taking new connections.
//!
//! A connection arrives with its request (see `defer_accept`), so it is answered
//! on the spot. Only one that stays open gets a task.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use monoio::net::{TcpListener, TcpStream};
use monoio::time::sleep;

use super::connection::Connection;
use super::turns::Turn;
use super::worker::Worker;
use super::{Driver, socket};
use crate::Session;

/// After this many, the worker's other connections get their turn.
const ACCEPTS_AT_ONCE: usize = 16;
/// Time for descriptors or memory to come free. Retrying at once would spin.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(5);

pub(super) async fn run(worker: Rc<Worker>, listener: TcpListener) {
    let mut turn = Turn::default();
    loop {
        let ready = worker.turns.wait(&mut turn, pin!(listener.readable(false))).await;
        // Where the kernel does not tell, accepting goes on until it fails.
        let count = socket::queued(listener.as_raw_fd()).unwrap_or(usize::MAX).min(ACCEPTS_AT_ONCE);
        let failure = ready.and_then(|()| (0..count).try_for_each(|_| accept(&worker, &listener)));
        match failure.err().and_then(|error| error.raw_os_error()) {
            None | Some(libc::EAGAIN | libc::ECONNABORTED | libc::EINTR) => {}
            Some(errno) => {
                if matches!(errno, libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) {
                    (0..ACCEPTS_AT_ONCE).for_each(|_| worker.make_room());
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

#[inline]
fn accept(worker: &Rc<Worker>, listener: &TcpListener) -> io::Result<()> {
    let (stream, peer) = socket::accept(listener.as_raw_fd(), matches!(worker.driver, Driver::Epoll { .. }))?;
    let mut session = Session::new(peer);
    let Some(pending) = worker.receive(stream.as_raw_fd(), &mut session) else { return Ok(()) };
    if worker.deadlines.borrow().len() >= worker.max_connections {
        worker.make_room();
    }
    let connection = Connection::new(worker.clone(), TcpStream::from_std(stream)?, session, &pending);
    drop(monoio::spawn(connection.run(pending)));
    Ok(())
}
