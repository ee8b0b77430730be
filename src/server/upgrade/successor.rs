//! The running process's side of an upgrade.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::unistd::Uid;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::{Offer, READY, Role, Title, VERSION, YOURS};
use crate::server::node::Node;
use crate::server::systemd;

/// Enough to rebuild a view of some hundred million links, as a new format needs.
const READY_WITHIN: Duration = Duration::from_secs(20 * 60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Returns once another process has taken over, and only then.
pub(in crate::server) async fn await_successor(
    role: Role,
    title: &Title,
    node: &Node,
    admin: &[&TcpListener],
) -> io::Result<()> {
    let Some(door) = &title.door else { return std::future::pending().await };
    door.set_nonblocking(true)?;
    let listeners = node.listeners().sockets().chain(admin.iter().copied()).map(AsFd::as_fd);
    let descriptors: Vec<_> = [title.lock.as_fd(), door.as_fd()].into_iter().chain(listeners).collect();
    let door = UnixListener::from_std(door.try_clone()?)?;
    loop {
        let Ok((mut stream, _)) = door.accept().await else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        node.allow_commits(false);
        let offer = Offer {
            version: VERSION,
            role,
            sockets_are_systemds: node.listeners().outlive_us(),
            standing: node.standing(),
        };
        match hand_over(&mut stream, &offer, &descriptors).await {
            Ok(()) => {
                // The successor waits for it to close, which must not be before this process has ended.
                std::mem::forget(stream);
                return Ok(());
            }
            Err(error) => tracing::warn!("an upgrade failed, and this process goes on: {error}"),
        }
        drop(stream);
        node.resume();
    }
}

async fn hand_over(
    stream: &mut UnixStream,
    offer: &Offer,
    descriptors: &[BorrowedFd<'_>],
) -> anyhow::Result<()> {
    let peer = stream.peer_cred()?;
    // Root too would leave files that this user could not write at the next start.
    ensure!(peer.uid() == Uid::effective().as_raw(), "the new process must run as the same user");
    let process = peer.pid().unwrap_or_default().unsigned_abs();
    tracing::info!(process, "a new process is starting up beside this one");
    let exchange = async {
        for descriptor in descriptors {
            stream.async_io(Interest::WRITABLE, || send(stream.as_fd(), *descriptor)).await?;
        }
        stream.write_all(format!("{}\n", serde_json::to_string(offer)?).as_bytes()).await?;
        stream.read_u8().await
    };
    let word = timeout(READY_WITHIN, exchange).await.context("the new process took too long")?;
    ensure!(word.is_ok_and(|word| word == READY), "the new process ended before it was ready");
    stream.write_u8(YOURS).await.context("the new process has ended")?;
    systemd::succeeded_by(process);
    tracing::info!(process, "the new process has taken over; finishing this one's connections and clicks");
    Ok(())
}

fn send(stream: BorrowedFd<'_>, descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let (rights, mut space) = ([descriptor], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&rights));
    Ok(sendmsg(stream, &[IoSlice::new(b" ")], &mut extras, SendFlags::NOSIGNAL).map(drop)?)
}
