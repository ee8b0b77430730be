//! Latency at fixed rates, on a quiet onehop and on one that is creating links and merging layers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use onehop_bench::load::{Load, Pace};
use onehop_bench::{Api, links, machine, wait_until};
use serde_json::{Value, json};

use crate::Options;
use crate::field::{Field, Round, Server};
use crate::figures::{Figures, Measure};
use crate::workloads::{CONNECTIONS, RIVALS, interleaved};

pub(crate) const RATES: [u64; 2] = [20_000, 50_000];
pub(crate) const PER_MILLES: [u16; 3] = [500, 990, 999];
/// The floor has no part in the creations, so it shows what they cost the load, whose core they may share.
pub(crate) const BESIDE_CREATIONS: [Server; 2] = [Server::Onehop, Server::Floor];
/// Each batch becomes a layer, and about every second layer starts a merge.
const LINKS_PER_BATCH: u64 = 20;

pub(crate) fn measure(field: &Field, options: &Options, figures: &mut Figures) -> Result<()> {
    let cores = [&field.cores.server[..], &field.cores.load].concat();
    for rate in RATES {
        eprintln!("Latency at {rate} requests/s");
        let load = Load {
            pace: Pace::Rate { per_second: rate / field.cores.load.len() as u64 },
            connections: CONNECTIONS,
            links: 1,
            unknown_percent: 0,
            time: options.round_time(),
            max_requests: u64::MAX,
        };
        for server in interleaved(&RIVALS, options.rounds() * if options.quick { 1 } else { 3 }) {
            wait_until("the next round", || Ok(true))?;
            let mut note = |round: Round, busy| {
                for per_mille in PER_MILLES {
                    let nanoseconds = round.outcome.latency_ns.value_at_quantile(f64::from(per_mille) / 1e3);
                    figures.add(Measure::Latency { rate, busy, per_mille }, server, nanoseconds as f64 / 1e3);
                }
            };
            note(field.round_with(server, load, &cores, || {})?, false);
            if BESIDE_CREATIONS.contains(&server) {
                let (round, created) = while_creating(field, server, load)?;
                note(round, true);
                figures.add(Measure::Created { rate }, server, created as f64);
            }
        }
    }
    Ok(())
}

/// Returns too how many links were created, and served, before the load ended.
fn while_creating(field: &Field, server: Server, load: Load) -> Result<(Round, u64)> {
    let (api, stop) = (field.onehop.api(), AtomicBool::new(false));
    thread::scope(|scope| {
        let creating = scope.spawn(|| {
            // This thread is one more piece of background work.
            core_affinity::set_for_current(core_affinity::CoreId { id: field.cores.background[0] });
            machine::run_when_idle(nix::unistd::gettid().as_raw().cast_unsigned());
            create_until(&api, &stop)
        });
        // Keeping a background core awake would starve the creations.
        let mut awake = [&field.cores.server[..], &field.cores.load].concat();
        awake.retain(|core| !field.cores.background.contains(core));
        let round = field.round_with(server, load, &awake, || stop.store(true, Relaxed));
        stop.store(true, Relaxed);
        Ok((round?, creating.join().expect("the creating thread panicked")?))
    })
}

fn create_until(api: &Api, stop: &AtomicBool) -> Result<u64> {
    let batch: Value =
        (0..LINKS_PER_BATCH).map(|n| json!({ "original_url": links::destination(n) })).collect();
    let mut created = 0;
    loop {
        api.call("POST", "/urls/batch", Some(&batch))?;
        if stop.load(Relaxed) {
            return Ok(created);
        }
        created += LINKS_PER_BATCH;
    }
}
