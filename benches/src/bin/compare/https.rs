//! HTTPS: the CPU of a click with a full handshake, and what a burst of those does to established connections.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use onehop_bench::visitor::Visitor;
use onehop_bench::{machine, wait_until};

use crate::Options;
use crate::field::{Field, Server};
use crate::figures::{Figures, Measure};
use crate::workloads::interleaved;

pub(crate) const SERVERS: [Server; 3] = [Server::Onehop, Server::Nginx, Server::Haproxy];
/// For each load core.
const HANDSHAKES_AT_ONCE: usize = 16;
/// For each worker.
const ESTABLISHED: usize = 4;
/// Between the established connections' requests.
const GAP: Duration = Duration::from_millis(1);

pub(crate) fn measure(field: &Field, options: &Options, figures: &mut Figures) -> Result<()> {
    eprintln!("HTTPS");
    let (time, links) = (options.round_time(), options.links);
    let cores = [&field.cores.server[..], &field.cores.load].concat();
    for server in SERVERS {
        burst(field, field.tls_address(server), links, time / 10)?;
    }
    for server in interleaved(&SERVERS, options.rounds()) {
        wait_until("the next round", || Ok(true))?;
        let (address, before) = (field.tls_address(server), field.cpu(server)?);
        let clicks = burst(field, address, links, time)? as f64;
        figures.add(
            Measure::HandshakeCpu,
            server,
            (field.cpu(server)? - before).as_secs_f64() * 1e6 / clicks,
        );
        field.onehop.wait_for_clicks()?;

        let visitors = (0..ESTABLISHED * field.cores.server.len()).map(|_| {
            let mut visitor = Visitor::connect_tls(address, &field.identity)?;
            visitor.click(0).map(|()| visitor)
        });
        let visitors = visitors.collect::<Result<_>>()?;
        let (clicks, latency_ns) = machine::keeping_awake(&cores, || {
            thread::scope(|scope| {
                let established = scope.spawn(|| steady(field, visitors, links, time));
                (burst(field, address, links, time), established.join().expect("a load thread panicked"))
            })
        });
        figures.add(Measure::HandshakeRate, server, clicks? as f64 / time.as_secs_f64());
        figures.add(Measure::P99AmongHandshakes, server, latency_ns?.value_at_quantile(0.99) as f64 / 1e3);
        field.onehop.wait_for_clicks()?;
    }
    Ok(())
}

/// Clicks as fast as it can, each on a new connection. Returns how often.
fn burst(field: &Field, address: SocketAddr, links: u64, time: Duration) -> Result<u64> {
    let end = Instant::now() + time;
    let click_on = |core| {
        pin(core)?;
        let mut clicks = 0;
        while Instant::now() < end {
            Visitor::connect_tls(address, &field.identity)?.click_and_leave(fastrand::u64(..links))?;
            clicks += 1;
        }
        Ok(clicks)
    };
    thread::scope(|scope| {
        let cores = field.cores.load.repeat(HANDSHAKES_AT_ONCE);
        let threads: Vec<_> = cores.into_iter().map(|core| scope.spawn(move || click_on(core))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a load thread panicked")).sum()
    })
}

/// Clicks at a fixed rate on open connections. Latency counts from when each was due.
fn steady(
    field: &Field,
    mut visitors: Vec<Visitor<impl Read + Write>>,
    links: u64,
    time: Duration,
) -> Result<Histogram<u64>> {
    pin(field.cores.load[0])?;
    machine::run_at_once();
    let (mut latency_ns, end) = (Histogram::new(3)?, Instant::now() + time);
    let (mut due, count) = (Instant::now(), visitors.len());
    for turn in 0.. {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        visitors[turn % count].click(fastrand::u64(..links))?;
        latency_ns.record(due.elapsed().as_nanos() as u64)?;
        due += GAP;
        if due > end {
            break;
        }
    }
    Ok(latency_ns)
}

fn pin(id: usize) -> Result<()> {
    ensure!(core_affinity::set_for_current(core_affinity::CoreId { id }), "cannot run on core {id}");
    Ok(())
}
