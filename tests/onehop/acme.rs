//! Certificates from a real ACME server, pebble, and real clients that trust it.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::tls::{Authority, TlsClient};
use crate::harness::{Postgres, Server, each, own_host, run, wait_for, wait_until};

/// pebble, and a name server that leads it to `target`, on port 8443, for every name.
struct Pebble {
    processes: Vec<Child>,
    folder: TempDir,
    host: IpAddr,
}

impl Pebble {
    fn start(target: IpAddr) -> Self {
        let mut pebble = Self { processes: Vec::new(), folder: TempDir::new().unwrap(), host: own_host() };
        let (host, authority) = (pebble.host, Authority::new());
        let (chain, key) = authority.issue(&host.to_string());
        let config = json!({"pebble": {
            "listenAddress": format!("{host}:14000"), "managementListenAddress": format!("{host}:15000"),
            "certificate": "chain.pem", "privateKey": "key.pem", "httpPort": 8080, "tlsPort": 8443,
        }});
        for (name, text) in [
            ("chain.pem", chain),
            ("key.pem", key),
            ("own-root.pem", authority.pem()),
            ("config", config.to_string()),
        ] {
            fs::write(pebble.path(name), text).unwrap();
        }
        for line in [
            format!(
                "pebble-challtestsrv -dns01={host}:8053 -management={host}:8055 -defaultIPv4={target} -defaultIPv6= -http01= -https01= -tlsalpn01="
            ),
            format!("pebble -config=config -dnsserver={host}:8053"),
        ] {
            let (program, flags) = line.split_once(' ').unwrap();
            let mut command = Command::new(program);
            command.args(flags.split(' ')).current_dir(pebble.folder.path()).env("PEBBLE_VA_NOSLEEP", "1");
            pebble.processes.push(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        }
        wait_until(|| [14000, 15000, 8055].iter().all(|port| TcpStream::connect((host, *port)).is_ok()));
        let root = curl(&pebble.path("own-root.pem"), &[&format!("https://{host}:15000/roots/0")]);
        fs::write(pebble.path("root.pem"), root).unwrap();
        pebble
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(|process| drop(process.kill().and_then(|()| process.wait())));
    }
}

fn curl(root: &str, arguments: &[&str]) -> String {
    run(Command::new("curl").args(["-sSf", "--noproxy", "*", "--cacert", root]).args(arguments)).unwrap()
}

/// Serves one page, and returns its port.
fn landing_page() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = |mut stream: TcpStream| {
        let _ = stream.read(&mut [0; 4096]);
        stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Landed")
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(thread::spawn(move || answer(stream))))
    });
    port
}

#[test]
fn every_domain_gets_a_certificate_that_curl_and_chromium_accept_and_it_is_renewed_on_all_nodes() {
    let (postgres, front) = (Postgres::new(), own_host());
    let (pebble, url) = (Pebble::start(front), postgres.url());
    // The process that orders is not the one that the authority reaches.
    let directory = format!("--acme-directory=https://{}:14000/dir", pebble.host);
    let control = Server::start(&[
        "control",
        "--database-url",
        &url,
        "--public-url=https://go.test",
        &directory,
        "--acme-root",
        &pebble.path("own-root.pem"),
        "--acme-email=ops@example.com",
    ]);
    control.ok("POST /domains", json!({"host": "brand.test"}));
    wait_for("1 1", || each(&control.ok("GET /certificates/orders", Value::Null), "failures"));
    assert!(
        control
            .cli(&["certificate", "orders"])
            .unwrap()
            .contains("check that the name leads to --tls-listen")
    );

    let nodes = [front, own_host()]
        .map(|host| Server::start(&["proxy", "--database-url", &url, &format!("--tls-listen={host}:8443")]));
    control
        .api("POST /certificates/orders", json!({"host": "other.test"}))
        .assert_problem(422, "register the domain");
    control.cli(&["certificate", "order", "GO.test"]).unwrap();
    control.cli(&["certificate", "order", "brand.test"]).unwrap();
    let root = fs::read_to_string(pebble.path("root.pem")).unwrap();
    let served = |node: &Server, host| {
        TlsClient::trusting(&root).connect(node.tls_address(), host).ok().map(|tls| tls.certificate())
    };
    wait_until(|| nodes.iter().all(|node| served(node, "go.test").and(served(node, "brand.test")).is_some()));

    let key =
        postgres.sql().run("SELECT private_key FROM certificates WHERE host = 'go.test' AND source = 'acme'");
    assert_eq!(rcgen::KeyPair::from_pem(&key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);

    let landing = format!("http://127.0.0.1:{}/", landing_page());
    control.add("promo", &landing);
    let resolve = format!("go.test:8443:{front}");
    assert_eq!(
        curl(&pebble.path("root.pem"), &["-L", "--resolve", &resolve, "https://go.test:8443/promo"]),
        "<p>Landed"
    );

    let (home, trust) = (pebble.path(""), format!("sql:{}", pebble.path(".pki/nssdb")));
    fs::create_dir_all(pebble.path(".pki/nssdb")).unwrap();
    run(Command::new("certutil").args(["-d", &trust, "-N", "--empty-password"])).unwrap();
    run(Command::new("certutil").args([
        "-d",
        &trust,
        "-A",
        "-t",
        "C,,",
        "-n",
        "pebble",
        "-i",
        &pebble.path("root.pem"),
    ]))
    .unwrap();
    let mut chromium = Command::new("chromium");
    chromium.env("HOME", &home).arg(format!("--user-data-dir={home}/profile"));
    chromium.args("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --no-proxy-server".split(' '));
    chromium.args(nix::unistd::Uid::effective().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--host-resolver-rules=MAP go.test {front}, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"));
    assert!(run(chromium.args(["--dump-dom", "https://go.test:8443/promo"])).unwrap().contains("<p>Landed"));
    wait_for(2, || postgres.sql().total_clicks());

    // It is due with a third of its life left. Then that time comes.
    let share_left = "SELECT round(extract(epoch FROM expires_at - due_at) / extract(epoch FROM expires_at - starts_at) * 100)
                      FROM acme_hosts JOIN certificates USING (host) WHERE host = 'go.test' AND source = 'acme'";
    assert_eq!(postgres.sql().run(share_left), "33");
    let old = served(&nodes[1], "go.test");
    postgres.sql().run("UPDATE acme_hosts SET due_at = now() WHERE host = 'go.test'");
    wait_until(|| nodes.iter().all(|node| served(node, "go.test").unwrap() != *old.as_ref().unwrap()));
    assert_eq!(each(&control.ok("GET /certificates", Value::Null), "source"), "acme acme");
}
