//! Accounts: suspension, prefixes, lifetimes, limits and usage.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{Postgres, Server, wait_for};

const URL: &str = "https://example.com/";

#[test]
fn suspension_turns_all_of_an_accounts_links_off_and_no_others() {
    let server = Server::up();
    let (id, key) = server.account(json!({"name": "Acme"}));
    server.ok_as(&key, "POST /urls", json!({"alias": "theirs", "original_url": URL, "fallback_url": URL}));
    server.add("ours", URL);

    server.ok(&format!("PATCH /accounts/{id}"), json!({"suspended": true}));
    assert_eq!([server.visit("/theirs"), server.visit("/ours")], ["410", "302 https://example.com/"]);
    assert_eq!(server.ok_as(&key, "GET /urls/theirs", Value::Null)["state"], "suspended");
    server.api_as(&key, "POST /urls", json!({"original_url": URL})).assert_problem(403, "suspended");

    server.ok(&format!("PATCH /accounts/{id}"), json!({"suspended": false}));
    assert_eq!(server.visit("/theirs"), "302 https://example.com/");
}

#[test]
fn only_its_owner_restores_a_link_and_nobody_else_gets_its_code() {
    let server = Server::up();
    let [(_, owner), (_, other)] = ["a", "b"].map(|name| server.account(json!({"name": name})));
    let wish = json!({"alias": "promo", "original_url": URL});
    server.ok_as(&owner, "POST /urls", wish.clone());
    server.ok_as(&owner, "DELETE /urls/promo", Value::Null);
    server.api_as(&other, "POST /urls", wish).assert_problem(409, "taken");
    assert_eq!(server.api_as(&other, "POST /urls/promo/restore", Value::Null).status, 404);
    server.api("POST /urls/promo/restore", Value::Null).assert_problem(403, "only its owner");
    server.api_as(&owner, "PATCH /urls/promo", json!({"title": "x"})).assert_problem(409, "restore it first");
    assert_eq!(server.visit("/promo"), "410");
    server.ok_as(&owner, "POST /urls/promo/restore", Value::Null);
    assert_eq!(server.visit("/promo"), "302 https://example.com/");
}

#[test]
fn prefix_is_kept_for_its_account() {
    let server = Server::up();
    let (_, acme) = server.account(json!({"name": "Acme", "prefix": "acme"}));
    let (_, other) = server.account(json!({"name": "Other"}));
    let create = |key, alias| server.api_as(key, "POST /urls", json!({"alias": alias, "original_url": URL}));
    for alias in ["acme", "acme/sale", "ACME-1"] {
        create(&other, alias).assert_problem(403, "kept for another account");
        assert_eq!(create(&acme, alias).status, 201);
    }
    assert_eq!(create(&other, "acmes").status, 201);
    server.api("POST /accounts", json!({"name": "x", "prefix": "acme/eu"})).assert_problem(409, "overlaps");
}

#[test]
fn default_lifetime_is_the_accounts_or_else_the_servers_and_null_is_never() {
    let server = Server::start(&["up", "--default-ttl=30d"]);
    let (_, brief) = server.account(json!({"name": "Brief", "default_ttl": "48h"}));
    let days = |key: &str, wish: Value| {
        let link = server.ok_as(key, "POST /urls", wish);
        let time =
            |field: &str| link[field].as_str().map(|text| text.parse::<Timestamp>().unwrap().as_second());
        let start = time("starts_at").or(time("created_at")).unwrap();
        time("expires_at").map(|end| (end - start + 43_200) / 86_400)
    };
    assert_eq!(days(&server.key(), json!({"original_url": URL})), Some(30));
    assert_eq!(days(&brief, json!({"original_url": URL})), Some(2));
    assert_eq!(days(&brief, json!({"original_url": URL, "starts_at": "2090-01-01T00:00:00Z"})), Some(2));
    assert_eq!(days(&brief, json!({"original_url": URL, "expires_at": null})), None);
}

#[test]
fn daily_quota_is_exact_across_control_processes() {
    let postgres = Postgres::new();
    let servers = ["up", "control"].map(|role| Server::start(&[role, "--database-url", &postgres.url()]));
    let (id, key) = servers[0].account(json!({"name": "Acme", "links_per_day": 25}));
    std::thread::scope(|scope| {
        for server in servers.iter().cycle().take(8) {
            scope.spawn(|| {
                for _ in 0..3 {
                    server.api_as(&key, "POST /urls", json!({"original_url": URL}));
                    server.ok_as(
                        &key,
                        "POST /urls/batch",
                        json!([{"original_url": URL}, {"original_url": URL}]),
                    );
                }
            });
        }
    });
    assert_eq!(postgres.sql().run("SELECT count(*) FROM links"), "25");
    let refusal = servers[1].api_as(&key, "POST /urls", json!({"original_url": URL}));
    refusal.assert_problem(429, "25 links a day");
    assert!((1..=86_400).contains(&refusal.headers["retry-after"].to_str().unwrap().parse().unwrap()));
    assert_eq!(servers[1].ok_as(&key, &format!("GET /accounts/{id}/usage"), Value::Null)["links"], 25);
}

#[test]
fn refused_links_use_no_quota() {
    let server = Server::up();
    let (_, key) = server.account(json!({"name": "Acme", "links_per_day": 2}));
    server.add("taken", URL);
    let wishes =
        ["taken", "a b", "one", "two", "three"].map(|alias| json!({"alias": alias, "original_url": URL}));
    let items = server.ok_as(&key, "POST /urls/batch", json!(wishes));
    let statuses: Vec<_> =
        items.as_array().unwrap().iter().map(|item| item["error"]["status"].as_u64()).collect();
    assert_eq!(statuses, [Some(409), Some(422), None, None, Some(429)]);
}

#[test]
fn rate_limit_holds_one_account_and_follows_its_setting() {
    let server = Server::up();
    let (id, key) = server.account(json!({"name": "Acme", "requests_per_minute": 1}));
    server.ok_as(&key, "GET /me", Value::Null);
    let refusal = server.api_as(&key, "GET /me", Value::Null);
    refusal.assert_problem(429, "1 requests a minute");
    assert!(refusal.headers.contains_key("retry-after"));
    server.ok("PATCH /accounts/1", json!({"requests_per_minute": 1}));
    server.ok("GET /me", Value::Null);
    server.ok(&format!("PATCH /accounts/{id}"), json!({"requests_per_minute": null}));
    server.ok_as(&key, "GET /me", Value::Null);
}

#[test]
fn usage_counts_an_accounts_own_links_and_clicks_by_day() {
    let server = Server::up();
    let (id, key) = server.account(json!({"name": "Acme"}));
    server.ok_as(&key, "POST /urls", json!({"alias": "theirs", "original_url": URL}));
    server.add("ours", URL);
    for code in ["/theirs", "/ours", "/theirs"] {
        server.visit(code);
    }
    let usage = |query: &str| server.api_as(&key, &format!("GET /accounts/{id}/usage{query}"), Value::Null);
    wait_for(json!([1, 2]), || json!([usage("").json["links"], usage("").json["clicks"]]));
    let past = usage("?from=2024-02-28&to=2024-03-01").json;
    assert_eq!(past["days"][1], json!({"day": "2024-02-29", "links": 0, "clicks": 0, "human": 0}));
    usage("?from=2024-03-02&to=2024-03-01").assert_problem(422, "from");
}
