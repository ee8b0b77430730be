//! What an operator waits for and pays for: restarts, builds, edits and memory.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use onehop_bench::visitor::Visitor;
use onehop_bench::{Onehop, links, wait_until};
use serde_json::json;

use crate::Options;
use crate::field::{Field, Server};
use crate::figures::{Figures, Measure};
use crate::workloads::idle_visitors;

pub(crate) fn measure(field: &mut Field, options: &Options, figures: &mut Figures) -> Result<()> {
    eprintln!("Restarts, builds, edits and memory");
    for _ in 0..options.rounds().min(3) {
        figures.add(Measure::RestartMs, Server::Onehop, milliseconds(field.onehop.restart()?));
        figures.add(Measure::RestartMs, Server::Haproxy, milliseconds(field.haproxy.restart()?));
    }

    // The process is new, so no memory that earlier connections freed can hide the cost.
    let before = field.onehop.process().own_memory_bytes()?;
    let visitors = idle_visitors(field, Server::Onehop)?;
    let growth = field.onehop.process().own_memory_bytes()?.saturating_sub(before);
    figures.add(Measure::IdleConnectionBytes, Server::Onehop, growth as f64 / visitors.len() as f64);
    drop(visitors);
    field.onehop.wait_for_clicks()?;

    let edits = if options.quick { 100 } else { 500 };
    build_and_edit(&field.onehop, Server::Onehop, edits, figures)?;
    if let Some(large) = &mut field.large {
        figures.add(Measure::RestartMs, Server::Large, milliseconds(large.restart()?));
        build_and_edit(large, Server::Large, edits, figures)?;
    }
    Ok(())
}

fn build_and_edit(onehop: &Onehop, server: Server, edits: u64, figures: &mut Figures) -> Result<()> {
    let (api, time) = (onehop.api(), onehop.rebuild()?);
    let records = api.metric("onehop_view_records")?;
    let own_bytes: f64 =
        onehop.sql("SELECT sum(octet_length(code) + octet_length(destination)) FROM links")?.parse()?;
    figures.add(Measure::BuiltPerSecond, server, records / time.as_secs_f64());
    figures.add(Measure::SpareBytesPerLink, server, (api.metric("onehop_view_bytes")? - own_bytes) / records);

    // A link of its own, so that the others stay as the load expects them.
    let link = api.call("POST", "/urls", Some(&json!({ "original_url": "https://example.com/" })))?;
    let code = link["code"].as_str().context("the new link has no code")?;
    let mut visitor = Visitor::connect(onehop.address())?;
    for number in 0..edits {
        let (edit, start) = (json!({ "original_url": links::destination(number) }), Instant::now());
        api.call("PATCH", &format!("/urls/{code}"), Some(&edit))?;
        wait_until("the edit is served", || visitor.ask(code, |answer| answer.check(number).is_ok()))?;
        figures.add(Measure::EditMs, server, milliseconds(start.elapsed()));
    }
    onehop.wait_for_clicks()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
