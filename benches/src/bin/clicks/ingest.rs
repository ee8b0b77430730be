//! How fast a burst is stored, and in how much memory.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use onehop_bench::{Onehop, print_head, print_row, spread, wait_until};

use crate::Options;
use crate::site::{NAMES, Site};
use crate::traffic::Traffic;

/// About what a segment of the spool holds, and so one of onehop's transactions.
const ROWS_IN_BATCH: u64 = 70_000;

pub(crate) fn rates(sites: &[Site; 2], options: &Options) -> Result<()> {
    let burst = Traffic { clicks: options.links, per_second: 200_000, links: options.links, variety: 1000 };
    let mut seconds = [const { Vec::new() }; 3];
    // A vacuum of these tables would fall into onehop's next round.
    sites[0].onehop.sql(
        "DROP TABLE IF EXISTS bare_clicks, bare_totals;
         CREATE TABLE bare_clicks (LIKE clicks INCLUDING INDEXES) WITH (autovacuum_enabled = off);
         CREATE TABLE bare_totals (link_id bigint PRIMARY KEY, total bigint) WITH (fillfactor = 70, autovacuum_enabled = off);
         INSERT INTO bare_totals SELECT link_id, 0 FROM link_totals;
         CHECKPOINT",
    )?;
    for _ in 0..options.rounds {
        let after = sites[0].onehop.sql("SELECT last_id FROM click_state")?;
        for (site, seconds) in sites.iter().zip(&mut seconds) {
            let (before, start) = (site.count("human")?, Instant::now());
            burst.run(site.onehop.address())?;
            site.onehop.wait_for_clicks()?;
            seconds.push(start.elapsed().as_secs_f64());
            let stored = site.count("human")? - before;
            ensure!(
                stored == burst.clicks,
                "{stored} of {} clicks were stored with their detail",
                burst.clicks
            );
            site.settle()?;
        }
        seconds[2].push(bare(&sites[0].onehop, &after, burst.clicks)?);
    }
    print_head(
        "A burst, from its first request until all is stored",
        &[NAMES[0], NAMES[1], "Bare COPY and upsert"],
    );
    // Only the first round meets links that have never been clicked.
    for (name, rounds) in [("First round", 0..1), ("All rounds", 0..seconds[2].len())] {
        let each = |figure: &dyn Fn(f64, f64) -> f64, decimals| {
            seconds.each_ref().map(|own| {
                spread(&Vec::from_iter(rounds.clone().map(|n| figure(own[n], seconds[2][n]))), decimals)
            })
        };
        let rates = each(&|own, _| burst.clicks as f64 / own / 1e3, 0);
        print_row(&format!("{name}: thousand clicks a second"), rates);
        print_row(&format!("{name}: time, against bare"), each(&|own, bare| own / bare, 2));
    }
    Ok(())
}

/// The process's peak during each of three floods, in which every request has a new agent and referrer.
pub(crate) fn memory(site: &Site, options: &Options) -> Result<()> {
    let (onehop, mut peaks) = (&site.onehop, Vec::new());
    let sizes = [options.links / 4, options.links / 2, options.links * 2];
    for clicks in sizes {
        let flood = Traffic { clicks, per_second: 100_000, links: options.links, variety: u64::MAX };
        let mut peak = 0;
        thread::scope(|scope| {
            let run = scope.spawn(|| flood.run(onehop.address()).and_then(|()| onehop.wait_for_clicks()));
            wait_until("the flood is stored", || {
                peak = peak.max(onehop.process().own_memory_bytes()?);
                Ok(run.is_finished())
            })?;
            run.join().expect("the flood panicked")
        })?;
        peaks.push(Some(format!("{:.0}", peak as f64 / 1e6)));
    }
    print_head("Requests, each with a new agent and referrer", &sizes);
    print_row("Peak memory, MB", peaks);
    Ok(())
}

/// The seconds that Postgres alone needs for the clicks after the id `after`: it copies them
/// from files into a table like onehop's, and adds one number to each link's total.
fn bare(onehop: &Onehop, after: &str, clicks: u64) -> Result<f64> {
    let batches = 0..clicks.div_ceil(ROWS_IN_BATCH);
    // A backend's working folder is the data folder.
    let file = |batch| format!("/proc/self/cwd/bare-{batch}");
    let mut prepare = format!(
        "CREATE TEMPORARY TABLE burst AS
             SELECT clicks AS click, (row_number() OVER (ORDER BY id) - 1) / {ROWS_IN_BATCH} AS batch
             FROM clicks WHERE account_id = 1 AND id > {after};
         DROP TABLE IF EXISTS bare_links;
         CREATE TABLE bare_links WITH (autovacuum_enabled = off) AS
             SELECT batch, array_agg((click).link_id ORDER BY (click).link_id) AS ids FROM burst GROUP BY batch;"
    );
    let mut store = String::new();
    for batch in batches.clone() {
        let file = file(batch);
        prepare +=
            &format!("COPY (SELECT (click).* FROM burst WHERE batch = {batch}) TO '{file}' (FORMAT binary);");
        store += &format!(
            "BEGIN; COPY bare_clicks FROM '{file}' (FORMAT binary);
             INSERT INTO bare_totals SELECT unnest(ids), 1 FROM bare_links WHERE batch = {batch}
             ON CONFLICT (link_id) DO UPDATE SET total = bare_totals.total + excluded.total; COMMIT;"
        );
    }
    onehop.sql(&prepare)?;
    onehop.sql("CHECKPOINT")?;
    let start = Instant::now();
    onehop.sql(&store)?;
    let seconds = start.elapsed().as_secs_f64();
    onehop.sql("CHECKPOINT").map(|_| seconds)
}
