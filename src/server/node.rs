//! A redirect node: workers, loader and click path, wired together.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use onehop_clicks::{Clicks, Geo};
use onehop_loader::{Following, Loader};
use onehop_proxy::{Driver, Listeners, Settings, Timeouts, TrustedProxies, Workers};
use onehop_snapshot::Publisher;
use onehop_store::{DatabaseUrl, NodeReport, Store};

use super::metrics::Readings;
use crate::config::Config;
use crate::cores::Placement;
use crate::data_dir::{self, DataDir};

/// Its parts stop in the order of these fields, so that no click is left in a ring.
pub(super) struct Node {
    workers: Workers,
    following: Option<Following>,
    clicks: Clicks,
    loader: Loader,
    views: Arc<Publisher>,
    driver: Driver,
    addresses: Vec<SocketAddr>,
}

/// A first view of a few million links is ready by then. For a larger one, start-up goes on without it.
const SETTLE_WITHIN: Duration = Duration::from_secs(5);

impl Node {
    /// Starts to serve the folder's last view, if it has one.
    pub(super) fn start(
        config: &Config,
        folder: &DataDir,
        placement: &Placement,
        descriptors: u64,
    ) -> anyhow::Result<Self> {
        let settings = Settings {
            cores: placement.workers.0.clone(),
            driver: Driver::detect(config.driver).map_err(with_remedy)?,
            timeouts: Timeouts { idle: config.idle_timeout, slow: config.slow_timeout },
            ring_bytes: config.ring_size.try_into()?,
            max_connections: descriptors.try_into()?,
            trusted_proxies: TrustedProxies::new(&config.trusted_proxy),
        };
        let geo = config.geoip.as_deref().map(Geo::open).transpose();
        let clicks = onehop_clicks::Settings {
            spool: folder.spool(),
            max_spool_bytes: config.spool_size,
            key_file: folder.path().join("visitor-keys"),
            geo: geo.map_err(|error| anyhow!("{error}; give --geoip an unpacked .mmdb file"))?,
        };
        let listeners = Listeners::bind(&config.listen, settings.cores.len()).map_err(with_remedy)?;
        let (addresses, views) = (listeners.addresses().to_vec(), Arc::<Publisher>::default());
        let loader = Loader::open(folder.snapshots(), views.clone());
        let workers = Workers::start(&settings, listeners, &views).map_err(with_remedy)?;
        let clicks = Clicks::start(workers.rings(), clicks)
            .map_err(|cause| data_dir::unwritable(&folder.spool(), &cause))?;
        Ok(Self { workers, following: None, clicks, loader, views, driver: settings.driver, addresses })
    }

    /// Starts to follow the database and to ship clicks to it.
    pub(super) fn connect(
        &mut self,
        url: &DatabaseUrl,
        config: &Config,
        folder: &DataDir,
    ) -> anyhow::Result<()> {
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let report = NodeReport {
            place: format!("{host}:{}", folder.path().display()),
            name: config.node_name.clone().unwrap_or(host),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let clicks = self.clicks.gauges();
        self.following = Some(self.loader.follow(url.clone(), report, move || clicks.lost())?);
        Ok(self.clicks.ship_to(Store::new(url, 1))?)
    }

    /// Waits until the database knows of this node, so that the first link that is created waits for it.
    pub(super) async fn settle(&self) {
        if let Some(following) = &self.following {
            let _ = tokio::time::timeout(SETTLE_WITHIN, following.reported()).await;
        }
    }

    pub(super) fn has_view(&self) -> bool {
        self.views.current().is_some()
    }

    pub(super) fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    pub(super) fn driver(&self) -> &Driver {
        &self.driver
    }

    pub(super) fn readings(&self) -> Readings {
        Readings {
            driver: self.driver.name(),
            counters: self.workers.counters().to_vec(),
            views: self.views.clone(),
            clicks: self.clicks.gauges(),
        }
    }
}

fn with_remedy(error: onehop_proxy::Error) -> anyhow::Error {
    use onehop_proxy::Error::{Listen, NoIoUring, Pin, Start};
    match &error {
        Listen { address, cause } => super::cannot_listen(*address, cause, "--listen"),
        NoIoUring(_) => anyhow!("{error}, or use --driver auto"),
        Pin(_) => anyhow!("{error}; change --cores"),
        Start(_) => anyhow!("{error}; try fewer --workers, or --driver epoll"),
    }
}
