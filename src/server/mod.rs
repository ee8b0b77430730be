//! Starting and stopping a server.
//!
//! Redirects start first and depend on nothing else: a node that has a view
//! serves it before the database is even looked at.

mod admin;
mod banner;
mod database;
mod descriptors;
mod metrics;
mod node;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use onehop_store::{DatabaseUrl, Store};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::config::Config;
use crate::cores::Placement;
use crate::data_dir::DataDir;
pub(crate) use database::Database;
use node::Node;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Role {
    Up,
    Proxy,
    Control,
}

/// Enough for the API's peak, and few enough that several processes fit Postgres's default of 100.
const API_CONNECTIONS: usize = 16;
/// How long a stopping server waits for API requests that are under way.
const API_GRACE: Duration = Duration::from_secs(3);

pub(crate) fn run(role: Role, config: &Config) -> anyhow::Result<()> {
    let (external, schemes) = (config.storage.database_url()?, config.schemes()?);
    if external.is_none() && role != Role::Up {
        bail!("this command needs --database-url; for an embedded Postgres, run `onehop up`");
    }
    let placement = Placement::choose(config)?;
    if role != Role::Control || config.background_cores.is_some() {
        placement.background.confine_this_thread()?;
    }
    let descriptors = descriptors::prepare()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_name("control").build()?;
    let _context = runtime.enter();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });

    // Locals are dropped from last to first: the node ships its last clicks,
    // then the embedded Postgres stops, and only then is the folder free.
    let folder = DataDir::create(&config.storage.data_dir)?;
    let _lock = (role != Role::Control).then(|| folder.lock()).transpose()?;
    let database;
    let default_admin = (Ipv4Addr::LOCALHOST, if role == Role::Proxy { 8082 } else { 8081 }).into();
    let admin_address = config.admin_listen.unwrap_or(default_admin);
    let mut node =
        (role != Role::Control).then(|| Node::start(config, &folder, &placement, descriptors)).transpose()?;
    let admin = TcpListener::bind(admin_address)
        .map_err(|cause| cannot_listen(admin_address, &cause, "--admin-listen"))?;
    let admin_url = web_address(admin.local_addr()?);

    database = Database::open(external, &folder)?;
    let url: DatabaseUrl = database.url();
    let store = Store::new(&url, API_CONNECTIONS);
    let start = async {
        let has_view = node.as_ref().is_some_and(Node::has_view);
        let key_path = (role != Role::Proxy).then(|| folder.admin_key());
        let is_reachable = database.prepare(&store, key_path, has_view).await?;
        if let Some(node) = &mut node {
            node.connect(&url, config, &folder)?;
            if is_reachable {
                node.settle().await;
            }
        }
        anyhow::Ok(())
    };
    let stopped_early = runtime.block_on(async {
        tokio::select! {
            started = start => started.map(|()| false),
            () = &mut stop => Ok(true),
        }
    })?;
    if stopped_early {
        return Ok(());
    }

    let listen = node.as_ref().map_or(config.listen[0], |node| node.addresses()[0]);
    let public_url = config
        .public_url
        .clone()
        .map_or_else(|| web_address(listen).parse(), Ok)
        .map_err(anyhow::Error::msg)?;
    let mut routes = admin::routes(node.as_ref().map(Node::readings), store.clone());
    if role != Role::Proxy {
        let (default_ttl, web_risk) = (config.default_ttl, config.web_risk());
        let settings = onehop_control::Settings {
            public_url,
            schemes,
            default_ttl,
            web_risk,
            click_retention_days: config.click_retention,
        };
        routes = routes.merge(onehop_control::router(store, settings));
        // Clients fall back to the default address, so a full disk need not stop the server here.
        let _ = std::fs::write(folder.admin_url(), format!("{admin_url}\n"));
    }
    admin.set_nonblocking(true)?;
    let (begin_shutdown, shutdown) = oneshot::channel::<()>();
    let server = axum::serve(tokio::net::TcpListener::from_std(admin)?, routes);
    let server = tokio::spawn(server.with_graceful_shutdown(async { drop(shutdown.await) }).into_future());
    banner::print(role, config, &folder, node.as_ref().map(|node| (node, &placement)), &admin_url, &database);

    runtime.block_on(async {
        stop.await;
        drop(begin_shutdown);
        timeout(API_GRACE, server).await.unwrap_or(Ok(Ok(())))?.context("the admin port failed")
    })
}

/// The URL at which a client on this machine reaches a listener.
fn web_address(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("http://{address}")
}

fn cannot_listen(address: SocketAddr, cause: &io::Error, flag: &str) -> anyhow::Error {
    let remedy = match cause.kind() {
        io::ErrorKind::AddrInUse => {
            format!("stop the program that has the port, or choose another with {flag}")
        }
        io::ErrorKind::PermissionDenied => {
            format!("a port below 1024 needs CAP_NET_BIND_SERVICE; grant it, or change {flag}")
        }
        _ => format!("give {flag} an address of this machine"),
    };
    anyhow!("cannot listen on {address}: {cause}; {remedy}")
}
