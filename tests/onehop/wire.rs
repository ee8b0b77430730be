//! HTTP on the redirect port: bytes in, bytes out, on both drivers.

use std::io::Write;
use std::net::Shutdown;
use std::process::Command;
use std::thread;

use crate::harness::{Server, Visitor, wait_for, wait_until};

const REDIRECT: &str = "302 https://example.com/";

fn on_both_drivers(flags: &[&str], test: impl Fn(&Server)) {
    let mut server = Server::prepare(&[&["up"], flags].concat());
    for driver in ["io_uring", "epoll"] {
        server.arguments.push(format!("--driver={driver}"));
        server.restart();
        server.arguments.pop();
        assert!(server.line("driver").starts_with(driver));
        if server.visit("/promo") == "404" {
            server.add("promo", "https://example.com/");
            server.add("long", &format!("https://example.com/{}", "a".repeat(20_000)));
        }
        test(&server);
    }
}

fn get(fields: &str) -> String {
    format!("GET /promo HTTP/1.1\r\nHost: s.example\r\n{fields}\r\n")
}

#[test]
fn each_request_gets_its_status_and_keeps_or_closes_the_connection() {
    let line = |line: &str| format!("{line}\r\nHost: s.example\r\n\r\n");
    let smuggled = "GET /nothing HTTP/1.1\r\nHost: x\r\n\r\n";
    let cases: Vec<(Vec<u8>, &str)> = [
        (get(""), "302 open"),
        (format!("\r\n{}", get("")), "302 open"),
        (get("").replace("\r\n", "\n"), "302 open"),
        (get("").repeat(100), &format!("{}open", "302 ".repeat(100)).leak()[..]),
        ("GET /promo HTTP/1.1\r\n\r\n".into(), "400 closed"),
        (get("Host: s.example\r\n"), "400 closed"),
        ("GET /promo HTTP/1.1\r\nHost: a b\r\n\r\n".into(), "400 closed"),
        ("GET /promo HTTP/1.1\r\nHOST: [::1]:80\r\n\r\n".into(), "302 open"),
        (line("GET http://s.example/promo HTTP/1.1"), "302 open"),
        (line("GET HTTPS://s.example?x HTTP/1.1"), "200 open"),
        (line("GET ftp://s.example/promo HTTP/1.1"), "400 closed"),
        (line("GET http://user@s.example/promo HTTP/1.1"), "400 closed"),
        (line("GET promo HTTP/1.1"), "400 closed"),
        (line("GET /promo#top HTTP/1.1"), "302 open"),
        ("GET /promo HTTP/1.0\r\n\r\n".into(), "302 closed"),
        ("GET /promo HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n".into(), "302 open"),
        (get("Connection: TE, Close\r\n") + &get(""), "302 closed"),
        (get("Connection: keep-alive\r\nconnection: close\r\n"), "302 closed"),
        (get("Connection: closet\r\n"), "302 open"),
        (get("Content-Length: 0\r\n"), "302 open"),
        (get("Content-Length: +5\r\n"), "400 closed"),
        (get("Content-Length: -0\r\n"), "400 closed"),
        (get("Content-Length:\r\n"), "400 closed"),
        (get("Content-Length: 99999999999999999999\r\n"), "400 closed"),
        (get("Content-Length: 0\r\nContent-Length: 5\r\n"), "400 closed"),
        (get("Content-Length: 0, 5\r\n"), "400 closed"),
        (get("Content-Length: 0\r\nTransfer-Encoding: chunked\r\n"), "400 closed"),
        (get("Transfer-Encoding: chunked, gzip\r\n"), "400 closed"),
        (get("Content-Length : 5\r\n"), "400 closed"),
        (get("X: folded\r\n line\r\n"), "400 closed"),
        (get(&format!("Content-Length: {}\r\n", smuggled.len())) + smuggled, "302 closed"),
        (get("Transfer-Encoding: chunked\r\n") + "0\r\n\r\n" + smuggled, "302 closed"),
        (get("Content-Length: 5\r\nExpect: 100-continue\r\n"), "302 closed"),
        (get(&format!("Cookie: {}\r\n", "c".repeat(8192))), "302 open"),
        (line("POST /promo HTTP/1.1"), "405 open"),
        (line("OPTIONS * HTTP/1.1"), "405 open"),
        (line("CONNECT s.example:443 HTTP/1.1"), "405 open"),
        (line("BREW /promo HTTP/1.1"), "501 open"),
        (line("get /promo HTTP/1.1"), "501 open"),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), "400 closed"),
        ("\x16\x03\x01\x02\x00".into(), "400 closed"),
        (line(&format!("GET /{} HTTP/1.1", "a".repeat(8192))), "414 closed"),
        (get(&format!("Cookie: {}\r\n", "c".repeat(32 * 1024))), "431 closed"),
        (get(&"X: y\r\n".repeat(100)), "431 closed"),
    ]
    .into_iter()
    .map(|(request, expected)| (request.into_bytes(), expected))
    .chain([(b"GET /promo HTTP/1.1\r\nHost: x\r\nUser-Agent: \xff\xfe\r\n\r\n".to_vec(), "302 open")])
    .collect();

    on_both_drivers(&[], |server| {
        for (request, expected) in &cases {
            let name = String::from_utf8_lossy(&request[..request.len().min(120)]);
            let mut visitor = Visitor::connect(server.address());
            visitor.send(request);
            for word in expected.split(' ') {
                match word {
                    "open" => assert_eq!(visitor.get("/promo"), REDIRECT, "{name}"),
                    "closed" => assert!(visitor.read(true).is_none(), "{name}"),
                    status => {
                        let answer = visitor.read(true).unwrap();
                        assert_eq!(answer.status.to_string(), status, "{name}");
                        let confirmed = name.contains("Keep-Alive").then_some("keep-alive");
                        let announced = if expected.ends_with("closed") { Some("close") } else { confirmed };
                        assert_eq!(answer.field("Connection"), announced, "{name}");
                        assert_eq!(answer.field("Allow"), (status == "405").then_some("GET, HEAD"));
                        assert_eq!(answer.field("Cache-Control"), Some("no-store"));
                        assert!(answer.field("Date").unwrap().ends_with(" GMT"));
                    }
                }
            }
        }
    });
}

#[test]
fn head_gets_the_fields_of_get_and_no_body() {
    on_both_drivers(&[], |server| {
        for rest in
            ["/promo HTTP/1.1\r\nHost: x", "/nothing HTTP/1.1\r\nHost: x", "/ HTTP/1.0", "/promo HTTP/1.1"]
        {
            let [get, head] = ["GET", "HEAD"].map(|method| {
                let mut visitor = Visitor::connect(server.address());
                visitor.send(format!("{method} {rest}\r\nConnection: close\r\n\r\n"));
                let answer = visitor.read(method == "GET").unwrap();
                assert!(visitor.read(false).is_none());
                answer.head.replace(answer.field("Date").unwrap(), "")
            });
            assert_eq!(get, head);
        }
    });
}

#[test]
fn request_that_arrives_byte_by_byte_or_before_a_half_close_is_answered() {
    on_both_drivers(&[], |server| {
        let mut visitor = Visitor::connect(server.address());
        get("").repeat(2).bytes().for_each(|byte| visitor.send([byte]));
        visitor.stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(
            [(); 3].map(|()| visitor.read(true).map(|answer| answer.status)),
            [Some(302), Some(302), None]
        );
    });
}

#[test]
fn answer_survives_an_early_close_with_input_unread() {
    on_both_drivers(&[], |server| {
        for (head, status) in [
            (get("Content-Length: 3000000\r\n"), 302),
            (get("Connection: close\r\n"), 302),
            (get("Bad\r\n"), 400),
        ] {
            let mut visitor = Visitor::connect(server.address());
            visitor.send(head + &"x".repeat(3_000_000));
            assert_eq!(visitor.read(true).unwrap().status, status);
            assert!(visitor.read(true).is_none());
        }
    });
}

#[test]
fn reader_that_stalls_is_not_answered_ahead_and_gets_everything_in_order() {
    const PAIRS: usize = 5000;
    on_both_drivers(&["--slow-timeout=60s"], |server| {
        let redirects = || server.metric("answers_total{status=\"302\"}");
        let (mut visitor, before) = (Visitor::connect(server.address()), redirects());
        let mut writer = visitor.stream().try_clone().unwrap();
        let pair = "GET /long HTTP/1.1\r\nHost: x\r\n\r\nGET /nothing HTTP/1.1\r\nHost: x\r\n\r\n";
        let writer = thread::spawn(move || writer.write_all(pair.repeat(PAIRS).as_bytes()).unwrap());
        // The answers come to 100 MB. Only what the sockets hold may be made before any is read.
        let mut last = 0.0;
        wait_until(|| {
            assert_eq!(server.visit("/nothing"), "404");
            let made = redirects() - before;
            made > 0.0 && made == std::mem::replace(&mut last, made)
        });
        assert!(last < PAIRS as f64 / 2.0, "{last}");
        for _ in 0..PAIRS {
            assert_eq!([(); 2].map(|()| visitor.read(true).unwrap().status), [302, 404]);
        }
        writer.join().unwrap();
    });
}

#[test]
fn idle_silent_trickling_and_stalled_clients_are_closed() {
    on_both_drivers(&["--idle-timeout=500ms", "--slow-timeout=300ms"], |server| {
        let [mut idle, mut silent, mut stalled, trickling, blank] =
            [(); 5].map(|()| Visitor::connect(server.address()));
        stalled.send("GET /long HTTP/1.1\r\nHost: x\r\n\r\n".repeat(2000));
        idle.send(get(""));
        assert_eq!(idle.read(true).unwrap().status, 302);
        trickling.stream().write_all(b"GET /promo HTTP/1.1\r\nX: ").unwrap();
        wait_until(|| {
            [(&trickling, b"x"), (&blank, b"\n")].map(|(v, byte)| v.stream().write_all(byte).is_err())
                == [true; 2]
        });
        assert!(idle.read(true).is_none());
        assert!(silent.read(true).is_none());
        wait_for(0.0, || server.metric("connections"));
    });
}

#[test]
fn longest_idle_connections_make_room_when_descriptors_run_short() {
    for driver in ["--driver=io_uring", "--driver=epoll"] {
        let mut server = Server::prepare(&["up", "--workers=1", driver]);
        let mut limited = Command::new("sh");
        limited.current_dir(server.home.path()).args([
            "-c",
            "ulimit -n 256 && exec \"$@\"",
            "-",
            env!("CARGO_BIN_EXE_onehop"),
        ]);
        server.launch(limited);
        server.add("promo", "https://example.com/");
        let mut visitors: Vec<_> = (0..600)
            .map(|_| {
                let mut visitor = Visitor::connect(server.address());
                assert_eq!(visitor.get("/promo"), REDIRECT);
                visitor
            })
            .collect();
        assert!(visitors[0].read(true).is_none());
        assert_eq!(visitors[599].get("/promo"), REDIRECT);
        server.add("later", "https://example.com/");
    }
}

#[test]
fn client_that_never_pauses_does_not_starve_the_others() {
    on_both_drivers(&["--workers=1"], |server| {
        let greedy = Visitor::connect(server.address());
        let (mut writer, mut reader) = (greedy.stream(), greedy.stream());
        thread::scope(|scope| {
            scope.spawn(move || {
                (0..100_000).try_for_each(|_| writer.write_all(get("").repeat(500).as_bytes()))
            });
            scope.spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
            (0..20).for_each(|_| assert_eq!(server.visit("/nothing"), "404"));
            greedy.stream().shutdown(Shutdown::Both).unwrap();
        });
    });
}
