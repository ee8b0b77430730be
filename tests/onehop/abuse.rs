//! The blocklist, and Web Risk.

use std::sync::{Arc, Mutex};

use axum::extract::RawQuery;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::harness::{Server, each, wait_for, wait_until};

const GOOD: &str = "https://example.com/";
const BAD: &str = "https://www.bad.example/login";

#[test]
fn blocklist_covers_every_url_that_a_visitor_can_be_sent_to() {
    let server = Server::up();
    server.add("direct", BAD);
    server.add("good", GOOD);
    server.ok("POST /urls", json!({"alias": "later", "original_url": GOOD, "fallback_url": BAD}));
    server.ok("PATCH /domains/default", json!({"root_url": BAD, "fallback_url": BAD}));
    let visits = || ["/direct", "/later", "/", "/unknown", "/good"].map(|path| server.visit(path));
    let before = visits();

    let entry = server.ok("POST /blocklist", json!({"pattern": "Bad.example"}));
    assert_eq!(visits(), ["410", "410", "200", "404", "302 https://example.com/"]);
    assert_eq!(server.ok("GET /urls/direct", Value::Null)["state"], "blocked");
    for (route, body) in [
        ("POST /urls", json!({"original_url": BAD})),
        ("POST /urls", json!({"original_url": GOOD, "fallback_url": BAD})),
        ("PATCH /urls/good", json!({"original_url": BAD})),
        ("PATCH /urls/good", json!({"fallback_url": BAD})),
        ("POST /domains", json!({"host": "go.example", "root_url": BAD})),
        ("PATCH /domains/default", json!({"fallback_url": "bad.example/other"})),
    ] {
        server.api(route, body).assert_problem(422, "blocklist");
    }
    server.ok(&format!("DELETE /blocklist/{}", entry["id"]), Value::Null);
    assert_eq!(visits(), before);

    server.ok("POST /blocklist", json!({"pattern": "www.bad.example/log"}));
    assert_eq!(server.visit("/direct"), "410");
    server.ok("PATCH /urls/direct", json!({"original_url": "https://www.bad.example/about"}));
    assert_eq!(server.visit("/direct"), "302 https://www.bad.example/about");
}

#[test]
fn owner_cannot_undo_the_operators_block() {
    let server = Server::up();
    let (_, key) = server.account(json!({"name": "Acme"}));
    server.ok_as(&key, "POST /urls", json!({"alias": "promo", "original_url": BAD}));
    server.ok("POST /urls/promo/block", json!({"reason": "Reported as phishing"}));
    server.ok_as(&key, "PATCH /urls/promo", json!({"original_url": GOOD}));
    server.ok_as(&key, "DELETE /urls/promo", Value::Null);
    let link = server.ok_as(&key, "POST /urls/promo/restore", Value::Null);
    assert_eq!((&link["blocked_reason"], &*server.visit("/promo")), (&json!("Reported as phishing"), "410"));
    server.ok("DELETE /urls/promo/block", Value::Null);
    assert_eq!(server.visit("/promo"), "302 https://example.com/");
}

#[test]
fn feed_is_loaded_once_and_its_bad_lines_are_named() {
    let server = Server::up();
    server.add("promo", BAD);
    let feed = "\u{FEFF}# hosts\r\n127.0.0.1 localhost\r\n0.0.0.0 bad.example\r\nno such host\r\nhttp://x.example/a\r\n";
    for (created, unchanged) in [(2, 0), (0, 2)] {
        let report = server.upload("/blocklist/import?reason=feed", feed).json;
        assert_eq!(
            [&report["created"], &report["unchanged"], &report["errors"][0]["line"]],
            [created, unchanged, 4]
        );
    }
    assert_eq!(server.visit("/promo"), "410");
    assert_eq!(each(&server.ok("GET /blocklist?q=x.ex", Value::Null), "pattern"), "http://x.example/a");
}

/// Answers as the Lookup API's reference says, after the failures that it is given.
#[derive(Default)]
struct StandIn {
    failures: Vec<(StatusCode, &'static str)>,
    is_listed: bool,
    judged: Vec<String>,
}

impl StandIn {
    fn answer(&mut self, headers: &HeaderMap, query: &str) -> (StatusCode, String) {
        let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let uri = pairs.iter().find(|(name, _)| name == "uri").unwrap().1.to_string();
        assert!(
            headers["x-goog-api-key"] == "secret-key" && query.contains("threatTypes=SOCIAL_ENGINEERING")
        );
        if let Some((status, body)) = self.failures.pop() {
            return (status, body.into());
        }
        let threat = json!({"threatTypes": ["SOCIAL_ENGINEERING"], "expireTime": jiff::Timestamp::now()});
        let verdict = if self.is_listed && uri == BAD { json!({"threat": threat}) } else { json!({}) };
        self.judged.push(uri);
        (StatusCode::OK, verdict.to_string())
    }
}

#[test]
fn web_risk_turns_a_link_off_after_errors_and_limits_and_on_again_when_it_is_clean() {
    let failures = vec![
        (StatusCode::OK, "<html>"),
        (StatusCode::TOO_MANY_REQUESTS, r#"{"error": {"message": "Quota exceeded"}}"#),
        (StatusCode::INTERNAL_SERVER_ERROR, ""),
    ];
    let service = Arc::new(Mutex::new(StandIn { failures, is_listed: true, ..StandIn::default() }));
    let shared = service.clone();
    let answer = async move |headers: HeaderMap, RawQuery(query): RawQuery| {
        ([("retry-after", "0")], shared.lock().unwrap().answer(&headers, &query.unwrap()))
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("--web-risk-url=http://{}", listener.local_addr().unwrap());
    let mut server = Server::start(&["up", &url, "--web-risk-key=secret-key"]);

    // Nothing answers yet. Creation does not wait, and the queue outlives the process.
    server.add("bad", &format!("{BAD}#token"));
    server.stop();
    let routes = axum::Router::new().route("/v1/uris:search", axum::routing::get(answer));
    runtime.spawn(axum::serve(listener, routes).into_future());
    server.restart();
    server.sql().run("UPDATE url_checks SET due_at = now()");
    wait_for("410", || server.visit("/bad"));
    let reason = each(&server.ok("GET /blocklist", Value::Null), "reason");
    assert_eq!(reason, "Google Web Risk: SOCIAL_ENGINEERING");

    server.add("good", "https://www.bad.example/login/help");
    wait_until(|| service.lock().unwrap().judged.iter().any(|uri| uri.ends_with("help")));
    assert_eq!(server.visit("/good"), "302 https://www.bad.example/login/help");
    service.lock().unwrap().is_listed = false;
    wait_for(format!("302 {BAD}#token"), || server.visit("/bad"));
    assert!(!server.log().contains("secret-key"));
}
