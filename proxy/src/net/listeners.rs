//! The listening sockets: for each address, one for each worker.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

use super::{Error, socket};

#[derive(Debug)]
pub struct Listeners {
    addresses: Vec<SocketAddr>,
    by_worker: Vec<Vec<TcpListener>>,
}

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

impl Listeners {
    /// Fails if anything listens on one of the addresses, another onehop included.
    pub fn bind(addresses: &[SocketAddr], workers: usize) -> Result<Self, Error> {
        let mut listeners =
            Self { addresses: Vec::new(), by_worker: (0..workers).map(|_| Vec::new()).collect() };
        for &wanted in addresses {
            // `[::]` takes IPv4 as well, unless that is asked for separately.
            let only_v6 = addresses.iter().any(|other| other.is_ipv4() && other.port() == wanted.port());
            let mut address = wanted;
            for (worker, sockets) in listeners.by_worker.iter_mut().enumerate() {
                let bound = listen(address, only_v6, worker == 0)
                    .and_then(|socket| Ok((socket.local_addr()?, socket)));
                let (actual, socket) = bound.map_err(|cause| Error::Listen { address, cause })?;
                address = actual;
                sockets.push(socket);
            }
            listeners.addresses.push(address);
        }
        Ok(listeners)
    }

    /// The addresses, with the ports that the system chose for port 0.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    pub(super) fn into_sockets(self) -> Vec<Vec<TcpListener>> {
        self.by_worker
    }
}

fn listen(address: SocketAddr, only_v6: bool, is_first: bool) -> io::Result<TcpListener> {
    let listener = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        listener.set_only_v6(only_v6)?;
    }
    listener.set_reuse_address(true)?;
    // The first socket opens the port for sharing only once it holds it. With
    // SO_REUSEPORT set beforehand, a second instance would silently join us.
    listener.set_reuse_port(!is_first)?;
    listener.bind(&address.into())?;
    listener.listen(BACKLOG)?;
    listener.set_reuse_port(true)?;

    // Connections inherit these. `listen` resets the second, so they come after it.
    listener.set_tcp_nodelay(true)?;
    // The answer carries the request's ACK, which saves a packet.
    listener.set_tcp_quickack(false)?;
    socket::defer_accept(&listener)?;
    Ok(listener.into())
}
