//! Domains: their own codes, URLs and code styles.

use serde_json::{Value, json};

use crate::harness::{Server, each};

#[test]
fn domain_has_its_own_codes_root_and_fallback_until_it_is_retired() {
    let server = Server::up();
    let (id, key) = server.account(json!({"name": "Acme"}));
    let (_, other) = server.account(json!({"name": "Other"}));
    let urls = ["https://acme.example/", "https://acme.example/lost"];
    let wish =
        json!({"host": "https://GO.example./", "account": id, "root_url": urls[0], "fallback_url": urls[1]});
    assert_eq!(server.ok("POST /domains", wish)["host"], "go.example");
    server.api("POST /domains", json!({"host": "go.example"})).assert_problem(409, "registered already");
    server.add("promo", "https://example.com/default");
    let wish = json!({"alias": "promo", "domain": "go.example", "original_url": "https://example.com/own"});
    server.api_as(&other, "POST /urls", wish.clone()).assert_problem(422, "not one of this account's");
    assert_eq!(server.ok_as(&key, "POST /urls", wish.clone())["short_url"], "https://go.example/promo");
    assert_eq!(each(&server.ok_as(&other, "GET /domains", Value::Null), "default"), "true");

    let visits = || {
        ["go.example/promo", "go.example/", "go.example/x", "any.example/promo"].map(|at| server.visit(at))
    };
    let default = "302 https://example.com/default";
    let own = [
        "302 https://example.com/own",
        "302 https://acme.example/",
        "302 https://acme.example/lost",
        default,
    ];
    assert_eq!(visits(), own);
    server.ok("PATCH /domains/go.example", json!({"retired": true}));
    assert_eq!(visits(), ["410", "410", "410", default]);
    server.api_as(&key, "POST /urls", wish).assert_problem(422, "retired");
    for fixed in [json!({"account": 1}), json!({"host": "to.example"}), json!({"case_insensitive": true})] {
        server.api("PATCH /domains/go.example", fixed).assert_problem(422, "cannot change");
    }
    server.ok("PATCH /domains/go.example", json!({"retired": false}));
    assert_eq!(visits(), own);
}

#[test]
fn domain_chooses_its_codes_length_alphabet_and_case() {
    let server = Server::up();
    let wish =
        json!({"host": "go.example", "code_length": 12, "alphabet": "unambiguous", "case_insensitive": true});
    server.ok("POST /domains", wish);
    let wish = json!({"domain": "go.example", "original_url": "https://example.com/"});
    for link in server.ok("POST /urls/batch", json!(vec![wish; 50])).as_array().unwrap() {
        let code = link["code"].as_str().unwrap();
        assert!(
            code.len() == 12 && code.bytes().all(|c| b"23456789abcdefghjkmnpqrstuvwxyz".contains(&c)),
            "{code}"
        );
    }
    let create = |alias| {
        server.api(
            "POST /urls",
            json!({"domain": "go.example", "alias": alias, "original_url": "https://example.com/"}),
        )
    };
    assert_eq!(create("Été").json["code"], "Été");
    create("éTÉ").assert_problem(409, "taken");
    assert_eq!(server.visit("go.example/%C3%A9T%C3%89"), "302 https://example.com/");
    assert_eq!(server.ok("GET /urls/%C3%A9t%C3%A9?domain=go.example", Value::Null)["code"], "Été");
}

#[test]
fn codes_grow_with_links_that_are_not_committed_yet() {
    let server = Server::up();
    server.ok("PATCH /domains/default", json!({"code_length": 4}));
    let length = || {
        let link = server.ok("POST /urls", json!({"original_url": "https://example.com/"}));
        link["code"].as_str().unwrap().len()
    };
    assert_eq!(length(), 4);
    let upload = server.sql();
    upload.run(
        "BEGIN; INSERT INTO links (code, destination)
         SELECT 'n/' || n, 'https://example.com/' FROM generate_series(1, 1500) AS n",
    );
    assert_eq!(length(), 5);
}

#[test]
fn own_short_domains_are_refused_as_destinations() {
    let server = Server::start(&["up", "--public-url=http://s.example:8080"]);
    server.ok("POST /domains", json!({"host": "go.example"}));
    for url in ["http://s.example:8080/x", "https://GO.example./x"] {
        server.api("POST /urls", json!({"original_url": url})).assert_problem(422, "own short domains");
        server
            .api("PATCH /domains/default", json!({"root_url": url}))
            .assert_problem(422, "own short domains");
    }
    server.api("POST /domains", json!({"host": "s.example"})).assert_problem(409, "default domain");
    server.add("sub", "https://www.go.example/");
}
