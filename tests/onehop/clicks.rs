//! Every click is counted once, whatever stops.

use std::fs;

use crate::harness::{Load, Postgres, Server, Visitor, wait_for, wait_until};

const REDIRECT: &str = "302 https://example.com/";

fn server_on(postgres: &Postgres, flags: &[&str]) -> Server {
    let server = Server::start(&[&["up", "--database-url", &postgres.url()], flags].concat());
    server.add("promo", "https://example.com/");
    server
}

fn total(server: &Server) -> serde_json::Value {
    server.api("GET /urls/promo/stats", serde_json::Value::Null).json["total"].take()
}

fn click(server: &Server, times: u64) {
    let mut visitor = Visitor::connect(server.address());
    (0..times).for_each(|_| assert_eq!(visitor.get("/promo"), REDIRECT));
}

#[test]
fn with_postgres_killed_no_redirect_fails_and_every_click_is_counted_once() {
    let mut postgres = Postgres::new();
    let mut server = server_on(&postgres, &["--workers=2"]);
    let load = Load::start(server.address(), "/promo", REDIRECT);
    wait_until(|| postgres.sql().total_clicks() > 0);
    postgres.kill();
    load.serve(3000);
    wait_for("503", || server.visit("/.well-known/onehop/health?max_lag=1"));
    server.api("GET /urls/promo", serde_json::Value::Null).assert_problem(503, "database");
    let mut served = load.finish();

    server.restart();
    assert_eq!(server.request("GET", "/readyz", &[], b"").status, 200);
    assert_eq!(server.visit("/.well-known/onehop/health"), "200");
    let load = Load::start(server.address(), "/promo", REDIRECT);
    load.serve(3000);
    postgres.start();
    wait_for("200", || server.visit("/.well-known/onehop/health?max_lag=1"));
    served += load.finish();

    wait_for(served, || postgres.sql().total_clicks());
    server.stop();
    assert_eq!(postgres.sql().total_clicks(), served);
}

#[test]
fn sigterm_moves_the_rings_into_the_spool_and_a_spool_shipped_twice_counts_once() {
    let mut postgres = Postgres::new();
    let mut server = server_on(&postgres, &[]);
    postgres.stop();
    click(&server, 500);
    server.stop();
    let spool = server.data().join("spool");
    let files: Vec<_> = fs::read_dir(&spool)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .map(|path| (fs::read(&path).unwrap(), path))
        .collect();

    postgres.start();
    for _ in 0..2 {
        for (bytes, path) in &files {
            // With a torn end, as a crash in the middle of a write leaves.
            fs::write(path, [bytes, &bytes[..70]].concat()).unwrap();
        }
        server.restart();
        wait_for(0, || fs::read_dir(&spool).unwrap().count());
        assert_eq!(postgres.sql().total_clicks(), 500);
        server.stop();
    }
}

#[test]
fn full_spool_and_full_ring_lose_no_total() {
    let mut postgres = Postgres::new();
    let server = server_on(&postgres, &["--spool-size=1MiB", "--ring-size=256KiB"]);
    postgres.stop();
    let mut visitor = Visitor::connect(server.address());
    let burst =
        format!("GET /promo HTTP/1.1\r\nHost: x\r\nUser-Agent: {}\r\n\r\n", "a".repeat(300)).repeat(100);
    let mut served = 0;
    while !server.log().contains("--spool-size") || served % 20_000 != 0 {
        visitor.send(&burst);
        (0..100).for_each(|_| assert_eq!(visitor.read(true).unwrap().status, 302));
        served += 100;
    }
    assert!(server.metric("spool_bytes") <= 1024.0 * 1024.0);
    postgres.start();
    wait_for(served, || postgres.sql().total_clicks());
    assert_eq!(server.metric("clicks_lost_total"), 0.0);
}

#[test]
fn clicks_reach_the_database_when_the_spool_cannot_be_written() {
    let server = Server::up();
    server.add("promo", "https://example.com/");
    fs::remove_dir(server.data().join("spool")).unwrap();
    for total in [100, 200] {
        click(&server, 100);
        wait_for(total, || server.sql().total_clicks());
    }
}

#[test]
fn embedded_postgres_is_restarted_when_killed_and_ends_with_a_killed_onehop() {
    let mut server = Server::up();
    let folder = server.data().join("postgres");
    server.add("promo", "https://example.com/");
    Postgres::kill_in(&folder);
    click(&server, 100);
    wait_for(100, || total(&server));

    server.kill();
    wait_for(None, || Postgres::process_in(&folder));
    server.restart();
    server.kill();
    server.restart();
    click(&server, 1);
    wait_for(101, || total(&server));
}
