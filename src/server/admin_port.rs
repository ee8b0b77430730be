//! The admin port's listeners and connections, plain and TLS.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::map_request;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use onehop_proxy::Inherited;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{Role, cannot_listen};
use crate::config::Config;

pub(super) struct AdminPort {
    pub(super) plain: TcpListener,
    pub(super) tls: Option<TcpListener>,
    /// Every task holds a receiver.
    closing: watch::Sender<bool>,
}

/// For each listener. More wait in its queue, so that they cannot take the visitors' descriptors.
const MAX_CONNECTIONS: usize = 400;
/// For a handshake, and for the next request's head.
const HEAD_WITHIN: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);
/// How long a stopping server waits for API requests that are under way.
const GRACE: Duration = Duration::from_secs(3);

impl AdminPort {
    pub(super) fn open(role: Role, config: &Config, inherited: &mut Inherited) -> anyhow::Result<Self> {
        let mut open = |address: SocketAddr, flag| {
            let listener = inherited.take(address).pop().map_or_else(|| TcpListener::bind(address), Ok);
            listener.map_err(|cause| cannot_listen(address, &cause, flag))
        };
        let default = (Ipv4Addr::LOCALHOST, if role == Role::Proxy { 8082 } else { 8081 }).into();
        Ok(Self {
            plain: open(config.admin_listen.unwrap_or(default), "--admin-listen")?,
            tls: config
                .tls
                .admin_tls_listen
                .map(|address| open(address, "--admin-tls-listen"))
                .transpose()?,
            closing: watch::Sender::new(false),
        })
    }

    pub(super) fn sockets(&self) -> Vec<&TcpListener> {
        [&self.plain].into_iter().chain(&self.tls).collect()
    }

    pub(super) fn serve(&self, routes: Router, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
        if let Some((listener, config)) = self.tls.as_ref().zip(tls) {
            // Routes learn of TLS as they would from a proxy that had ended it.
            let mark = async |mut request: Request| {
                request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static("https"));
                request
            };
            self.spawn(listener, routes.clone().layer(map_request(mark)), Some(config.into()))?;
        }
        self.spawn(&self.plain, routes, None)
    }

    /// Stops accepting, and waits a while for the requests under way.
    pub(super) async fn close(&self) {
        self.closing.send_replace(true);
        let _ = timeout(GRACE, self.closing.closed()).await;
    }

    fn spawn(&self, listener: &TcpListener, routes: Router, tls: Option<TlsAcceptor>) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener.try_clone()?)?;
        let (mut closed, closing) = (self.closing.subscribe(), self.closing.subscribe());
        let accept = async move {
            let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
            while let Ok(place) = room.clone().acquire_owned().await {
                let Ok((stream, _)) = listener.accept().await else {
                    sleep(PAUSE_AFTER_FAILURE).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let (routes, tls, closing) = (routes.clone(), tls.clone(), closing.clone());
                tokio::spawn(async move {
                    match tls {
                        None => answer(stream, routes, closing).await,
                        Some(tls) => {
                            if let Ok(Ok(stream)) = timeout(HEAD_WITHIN, tls.accept(stream)).await {
                                answer(stream, routes, closing).await;
                            }
                        }
                    }
                    drop(place);
                });
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                () = accept => {}
                _ = closed.changed() => {}
            }
        });
        Ok(())
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: Router,
    mut closing: watch::Receiver<bool>,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    tokio::select! {
        _ = &mut connection => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
