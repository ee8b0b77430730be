//! All the servers of one run, started with the same links on the same cores.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use onehop_bench::Onehop;
use onehop_bench::load::{Load, Outcome};
use onehop_bench::machine::{self, Cores};

use crate::Options;
use crate::peers::Peer;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Server {
    Onehop,
    /// onehop with `--large-links`.
    Large,
    Floor,
    Nginx,
    LoggingNginx,
    Haproxy,
}

pub(crate) struct Field {
    pub(crate) cores: Cores,
    pub(crate) onehop: Onehop,
    pub(crate) large: Option<Onehop>,
    pub(crate) haproxy: Peer,
    floor: Peer,
    nginx: Peer,
    logging_nginx: SocketAddr,
    links: u64,
    large_links: u64,
}

/// What one round cost a server.
pub(crate) struct Round {
    pub(crate) outcome: Outcome,
    /// Of the threads that answer.
    pub(crate) cpu: Duration,
    /// For onehop, until the round's last click was stored: its whole process, and its Postgres.
    pub(crate) behind: Option<(Duration, Duration)>,
}

impl Server {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Onehop => "onehop",
            Self::Large => "onehop, large set",
            Self::Floor => "floor",
            Self::Nginx => "nginx",
            Self::LoggingNginx => "nginx, access log",
            Self::Haproxy => "HAProxy",
        }
    }
}

impl Field {
    pub(crate) fn start(options: &Options, cores: Cores) -> Result<Self> {
        let (links, large_links) = (options.links, options.large_links());
        let onehop = start_onehop(options, &cores, links)?;
        let large = (large_links > 0).then(|| start_onehop(options, &cores, large_links)).transpose()?;
        eprintln!("Starting the floor, nginx and HAProxy");
        let (floor, haproxy) = (Peer::floor(links, &cores)?, Peer::haproxy(links, &cores)?);
        let (nginx, logging_nginx) = Peer::nginx(links, &cores)?;
        // The peers' files would otherwise be written out during some round.
        nix::unistd::sync();
        Ok(Self { cores, onehop, large, haproxy, floor, nginx, logging_nginx, links, large_links })
    }

    pub(crate) fn address(&self, server: Server) -> SocketAddr {
        match server {
            Server::Onehop => self.onehop.address(),
            Server::Large => self.large.as_ref().expect("it is asked for only if it runs").address(),
            Server::Floor => self.floor.address,
            Server::Nginx => self.nginx.address,
            Server::LoggingNginx => self.logging_nginx,
            Server::Haproxy => self.haproxy.address,
        }
    }

    /// Runs one round over all of the server's links. When it returns, the server has nothing left to do.
    pub(crate) fn round(&self, server: Server, load: Load) -> Result<Round> {
        self.round_then(server, load, || {})
    }

    /// Like `round`, and calls `load_ended` before it waits for the clicks to be stored.
    pub(crate) fn round_then(&self, server: Server, load: Load, load_ended: impl FnOnce()) -> Result<Round> {
        let links = if server == Server::Large { self.large_links } else { self.links };
        let behind = |onehop: &Onehop| (onehop.process().cpu(), onehop.process().descendants_cpu());
        let onehop = self.as_onehop(server);
        let (behind_before, before) = (onehop.map(behind), self.cpu(server)?);
        let outcome =
            Load { links, ..load }.run(self.address(server), &self.cores.load).context(server.name())?;
        let cpu = self.cpu(server)? - before;
        load_ended();
        onehop.map(Onehop::wait_for_clicks).transpose()?;
        let behind = onehop.map(behind).zip(behind_before);
        let behind = behind.map(|(after, before)| (after.0 - before.0, after.1.saturating_sub(before.1)));
        Ok(Round { outcome, cpu, behind })
    }

    /// Where onehop's other work has no core of its own, the load goes first, or it would time its
    /// own wait for Postgres. The drain keeps its priority: it must keep up with the workers.
    pub(crate) fn put_load_first(&self) {
        for process in [Some(&self.onehop), self.large.as_ref()].into_iter().flatten().map(Onehop::process) {
            if self.cores.background_shares_load() {
                let others = process
                    .threads()
                    .into_iter()
                    .filter(|(_, name)| name != "drain" && !name.starts_with("worker-"));
                others.map(|(id, _)| id).chain(process.descendants()).for_each(machine::run_when_idle);
            }
        }
    }

    fn as_onehop(&self, server: Server) -> Option<&Onehop> {
        match server {
            Server::Onehop => Some(&self.onehop),
            Server::Large => self.large.as_ref(),
            _ => None,
        }
    }

    fn cpu(&self, server: Server) -> Result<Duration> {
        match (self.as_onehop(server), server) {
            (Some(onehop), _) => onehop.process().threads_cpu("worker-"),
            (_, Server::Floor) => Ok(self.floor.process.cpu()),
            (_, Server::Haproxy) => Ok(self.haproxy.process.cpu()),
            _ => Ok(self.nginx.process.descendants_cpu()),
        }
    }
}

fn start_onehop(options: &Options, cores: &Cores, links: u64) -> Result<Onehop> {
    eprintln!("Loading {links} links into onehop");
    let [server, background] = cores.onehop_flags();
    let flags = [&*server, &background, "--driver", &options.driver];
    let mut onehop = match &options.keep {
        Some(folder) => Onehop::start_in(&folder.join(format!("{links}-links")), &flags),
        None => Onehop::start(&flags),
    }?;
    onehop.load_links(links)?;
    Ok(onehop)
}
