//! Uploading recipients, retargeting them, and redirecting them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onehop_bench::load::{Load, Pace};
use onehop_bench::machine::Cores;
use onehop_bench::visitor::Visitor;
use onehop_bench::{Api, Onehop, links, scratch_folder, wait_until};
use serde_json::{Value, json};

use crate::creations;
use crate::times::Times;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    recipients: u64,
    /// Each has a new server, one upload and one bare COPY.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Then upload this many times as many, and retarget those. 0 leaves that out.
    #[arg(long, default_value_t = 10)]
    larger: u64,
}

/// The links that visitors ask for meanwhile.
const BYSTANDERS: u64 = 1000;
const CPU_ROUNDS: usize = 9;

pub(crate) fn run(options: &Options) -> Result<()> {
    let (scratch, count) = (scratch_folder()?, options.recipients);
    let (file, rows) = (scratch.path().join("recipients.csv"), scratch.path().join("rows.tsv"));
    write_recipients(&file, count)?;
    let (mut uploads, mut copies) = (Times::default(), Times::default());
    for _ in 0..options.rounds {
        let onehop = upload(&file, count, &mut uploads)?.0;
        // The same rows, with their codes, into a table with the same indexes and no triggers.
        let (columns, rows) = (
            "domain_id, account_id, campaign_id, created_by, code, destination, ref, fields",
            rows.display(),
        );
        onehop.sql(&format!(
            "\\copy (SELECT {columns} FROM links WHERE campaign_id = 1 ORDER BY id) TO '{rows}'"
        ))?;
        drop(onehop);
        let onehop = server()?;
        onehop.sql("CREATE TABLE bare (LIKE links INCLUDING ALL)")?;
        let copy = || copies.take(|| onehop.sql(&format!("\\copy bare ({columns}) FROM '{rows}'")));
        among_others(&onehop, || onehop.api(), copy)?;
        println!(
            "  A bare COPY of the same rows: {:.1} s",
            copies.0.last().context("no time")?.as_secs_f64()
        );
    }
    println!(
        "Upload over bare COPY, by their medians: {:.2}×\n",
        uploads.quantile(0.5) / copies.quantile(0.5)
    );
    redirect_cost(count)?;

    if options.larger > 0 {
        let (count, mut larger) = (count * options.larger, Times::default());
        write_recipients(&file, count)?;
        let (onehop, code) = upload(&file, count, &mut larger)?;
        println!("  Over the smaller upload: {:.1}×", larger.quantile(0.5) / uploads.quantile(0.5));
        retarget(&onehop, &code)?;
    }
    Ok(())
}

/// Phone numbers in no order, each with a coupon.
fn write_recipients(path: &Path, count: u64) -> Result<()> {
    use std::io::Write;
    let mut out = std::io::BufWriter::new(File::create(path)?);
    writeln!(out, "ref,coupon")?;
    for number in 0..count {
        writeln!(out, "+849{:08},{}", (number + 1) * 61_803_399 % 100_000_000, links::code(number))?;
    }
    Ok(out.flush()?)
}

fn server() -> Result<Onehop> {
    let mut onehop = Onehop::start(&crate::onehop_flags()?.each_ref().map(String::as_str))?;
    onehop.load_searchable_links(BYSTANDERS)?;
    Ok(onehop)
}

/// Returns the server, and the last recipient's code.
fn upload(file: &Path, count: u64, times: &mut Times) -> Result<(Onehop, String)> {
    let onehop = server()?;
    // A process of its own, so that its memory can be told from the node's.
    let (control, address) = onehop.second_control()?;
    let api = || Api::new(address, onehop.key());
    let campaign =
        json!({"name": "Blast", "original_url": "https://shop.example.com/sale?u={ref}&c={coupon}"});
    api().call("POST", "/campaigns", Some(&campaign))?;
    let send = || {
        let (mut rows, mut last) = (0, String::new());
        for line in
            BufReader::new(api().upload("/campaigns/1/recipients", File::open(file)?)?).lines().skip(1)
        {
            (rows, last) = (rows + 1, line?);
            ensure!(last.ends_with(','), "a row was refused: {last}");
        }
        ensure!(rows == count, "{rows} of {count} rows came back");
        let code = last.trim_end_matches(',').rsplit('/').next().unwrap_or_default().to_owned();
        let mut visitor = Visitor::connect(onehop.address())?;
        wait_until("the last link is served", || visitor.ask(&code, |answer| answer.status == 302))?;
        Ok(code)
    };
    let (code, creations, redirects) = among_others(&onehop, api, || times.take(send))?;
    println!(
        "{count} recipients uploaded and live: {:.1} s",
        times.0.last().context("no time")?.as_secs_f64()
    );
    println!("  The control process's peak memory: {} MB", control.peak_memory_bytes()? / 1_000_000);
    println!("  Meanwhile, {redirects} redirects were right, and 20 creations/s took: {creations}");
    Ok((onehop, code))
}

/// Runs `work` while links are created and visited. Returns the creations' times and the number of redirects.
fn among_others<T>(
    onehop: &Onehop,
    api: impl Fn() -> Api + Send + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Times, u64)> {
    let (is_over, address) = (AtomicBool::new(false), onehop.address());
    let visit = || {
        let (mut visitor, mut visits) = (Visitor::connect(address)?, 0);
        while !is_over.load(Relaxed) {
            visitor.click(visits % BYSTANDERS)?;
            visits += 1;
            thread::sleep(Duration::from_millis(2));
        }
        anyhow::Ok(visits)
    };
    thread::scope(|scope| {
        let creations = scope.spawn(|| creations::at_rate(20, api, address, || !is_over.load(Relaxed)));
        let visits = scope.spawn(visit);
        let outcome = work();
        is_over.store(true, Relaxed);
        Ok((outcome?, creations.join().expect("it panicked")?, visits.join().expect("it panicked")?))
    })
}

/// Each is timed from the request until a visitor gets the new answer.
fn retarget(onehop: &Onehop, code: &str) -> Result<()> {
    let (api, mut visitor) = (onehop.api(), Visitor::connect(onehop.address())?);
    let (mut retargets, mut pauses) = (Times::default(), Times::default());
    let mut change = |edit: Value, location: &str| {
        api.call("PATCH", "/campaigns/1", Some(&edit))?;
        wait_until("the edit is served", || {
            visitor.ask(code, |answer| answer.location.starts_with(location.as_bytes()))
        })
    };
    for number in 0..100 {
        let url = format!("https://shop.example.com/{number}?c=");
        retargets
            .take(|| change(json!({"original_url": format!("{url}{{coupon}}"), "paused": false}), &url))?;
        let fallback = "https://shop.example.com/paused";
        pauses.take(|| change(json!({"paused": true, "fallback_url": fallback}), fallback))?;
    }
    println!("  A retarget: {retargets}\n  A pause: {pauses}");
    Ok(())
}

/// Two servers give the same answers: one from plain links, and one from a template.
fn redirect_cost(count: u64) -> Result<()> {
    let cores = Cores::for_workers(1)?;
    let flags = cores.onehop_flags();
    let start = || Onehop::start(&flags.each_ref().map(String::as_str));
    let (mut plain, campaign) = (start()?, start()?);
    plain.load_links(count)?;
    let template = links::destination(0).replace("/0?", "/{item}?");
    campaign.api().call("POST", "/campaigns", Some(&json!({"name": "Blast", "original_url": template})))?;
    let row = |number| format!("1\t{}\t\t+849{number:08}\t{{{number}}}", links::code(number));
    campaign.copy("links (campaign_id, code, destination, ref, fields)", (0..count).map(row))?;
    campaign.sql("VACUUM (ANALYZE) links")?;
    campaign.rebuild()?;
    let bytes = campaign.api().metric("onehop_view_bytes")? / count as f64;
    println!("A recipient with a 12-byte ref and one short field: {bytes:.1} bytes of snapshot");

    let (pace, time) = (Pace::KeepAlive { depth: 1 }, Duration::from_secs(1));
    let load = Load { pace, connections: 64, links: count, unknown_percent: 0, time, max_requests: 100_000 };
    let cost = |onehop: &Onehop| {
        let before = onehop.process().threads_cpu("worker-")?;
        let requests = load.run(onehop.address(), &cores.load)?.requests;
        let used = onehop.process().threads_cpu("worker-")? - before;
        onehop.wait_for_clicks().map(|()| used.as_secs_f64() / requests as f64)
    };
    let mut ratios =
        (0..CPU_ROUNDS).map(|_| Ok(cost(&campaign)? / cost(&plain)?)).collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    let [least, median, most] = [0, CPU_ROUNDS / 2, CPU_ROUNDS - 1].map(|place| ratios[place]);
    println!("  Its worker CPU over a plain link's, keep-alive: {median:.2}× ({least:.2}–{most:.2})\n");
    Ok(())
}
