//! How long stats take, and how soon a click is in them.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use onehop_bench::visitor::Visitor;
use onehop_bench::{links, print_head, print_row, spread, wait_until};

use crate::Options;
use crate::history::{BUSIEST, TAG};
use crate::site::{NAMES, Site};
use crate::traffic::Traffic;

pub(crate) fn answer_times(sites: &[Site; 2], options: &Options) -> Result<()> {
    let sql = |statement| sites[0].onehop.sql(statement);
    let quiet = sites[0].busiest_without_rollups()?;
    let day = sql("SELECT created_at::date - 30 FROM campaigns")?;
    let middle =
        sql("SELECT id FROM clicks WHERE at >= (SELECT created_at::date - 30 FROM campaigns) LIMIT 1")?;
    let mut questions = Vec::new();
    for (subject, path) in [
        ("Busiest link", format!("/urls/{}/stats?", links::code(BUSIEST))),
        ("Campaign", "/campaigns/1/stats?".into()),
        ("Account", "/stats?".into()),
        ("Busiest link without roll-ups", format!("/urls/{quiet}/stats?")),
        ("Tag of 100 links", format!("/stats?tag={TAG}&")),
    ] {
        for (question, query) in [
            ("by day", "interval=day".into()),
            ("by day in New York, with referrers", "tz=America/New_York&by=referrer".into()),
            ("by hour in Kolkata, with countries", "interval=hour&tz=Asia/Kolkata&by=country".into()),
            ("one day by minute", format!("interval=minute&from={day}&to={day}")),
        ] {
            questions.push((format!("{subject}, {question}"), format!("{path}{query}")));
        }
    }
    questions.push(("Top links".into(), "/stats/top".into()));
    questions.push(("1,000 clicks from the middle of the feed".into(), format!("/clicks?cursor={middle}")));

    print_head("Milliseconds to answer", &NAMES);
    let apis = sites.each_ref().map(|site| site.onehop.api());
    for (name, path) in questions {
        let (mut times, mut answers) = ([const { Vec::new() }; 2], Vec::new());
        for site in (0..2).cycle().take(2 * usize::from(2 * options.rounds + 1)) {
            let start = Instant::now();
            let mut answer = apis[site].call("GET", &path, None)?;
            times[site].push(start.elapsed().as_secs_f64() * 1e3);
            answers.push(["total", "human", "unique"].map(|name| answer[name].take()));
        }
        // Other parts add clicks, and to each store its own.
        ensure!(answers[0] == answers[1] || !path.contains("&to="), "the stores disagree on {path}");
        print_row(&name, times.map(|times| spread(&times, 0)));
    }
    Ok(())
}

/// From a redirect until its link's stats count it, beside other traffic.
pub(crate) fn delay(sites: &[Site; 2], options: &Options) -> Result<()> {
    let traffic = Traffic { clicks: 20_000, per_second: 1000, links: options.links - 1, variety: 1000 };
    let (probe, mut delays) = (options.links - 1, [const { Vec::new() }; 2]);
    let path = format!("/urls/{}/stats", links::code(probe));
    for (site, delays) in sites.iter().zip(&mut delays) {
        let (api, address) = (site.onehop.api(), site.onehop.address());
        let total = || api.call("GET", &path, None)?["total"].as_u64().context("the stats have no total");
        thread::scope(|scope| {
            let others = scope.spawn(|| traffic.run(address));
            while !others.is_finished() {
                // So that the probes fall anywhere between two shipments.
                thread::sleep(Duration::from_millis(fastrand::u64(..700)));
                let (before, start) = (total()?, Instant::now());
                Visitor::connect(address)?.click(probe)?;
                wait_until("the click is counted", || Ok(total()? > before))?;
                delays.push(start.elapsed().as_secs_f64());
            }
            others.join().expect("the traffic panicked")
        })?;
        site.settle()?;
    }
    print_head("Among 1,000 clicks a second", &NAMES);
    print_row("Seconds until a click is in the stats", delays.map(|delays| spread(&delays, 2)));
    Ok(())
}
