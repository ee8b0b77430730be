//! A ClickHouse of the test's own.

use std::fs::{self, File};
use std::process::{Child, Command};

use tempfile::TempDir;

use super::{free_ports, wait_until};

pub(crate) struct ClickHouse {
    process: Option<Child>,
    folder: TempDir,
    port: u16,
}

/// A program to run in place of `clickhouse-server`, to try another version.
const OTHER_PROGRAM: &str = "CLICKHOUSE_SERVER";

impl ClickHouse {
    pub(crate) fn new() -> Self {
        let mut server = Self { process: None, folder: TempDir::new().unwrap(), port: free_ports(1) };
        let config = include_str!("../../../examples/cluster/clickhouse.xml");
        let config = config.replace("@PORT@", &server.port.to_string()).replace("@PASSWORD@", "secret");
        fs::write(server.folder.path().join("config.xml"), config).unwrap();
        server.start();
        server
    }

    pub(crate) fn start(&mut self) {
        let program = std::env::var(OTHER_PROGRAM).unwrap_or("clickhouse-server".into());
        let log = File::create(self.folder.path().join("log")).unwrap();
        let mut command = Command::new(program);
        command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin").arg("--config-file=config.xml");
        command.current_dir(&self.folder).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().expect("`make test` installs clickhouse-server"));
        wait_until(|| self.try_run("SELECT 1").is_ok());
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://default:secret@127.0.0.1:{}/onehop", self.port)
    }

    /// How many rows each of onehop's tables holds, whether they count or not.
    pub(crate) fn rows(&self, condition: &str) -> Vec<u64> {
        let count =
            |table| self.try_run(&format!("SELECT count() FROM onehop.{table} WHERE {condition}")).unwrap();
        let tables = self.try_run("SHOW TABLES FROM onehop").unwrap();
        tables.lines().map(|table| count(table).trim().parse().unwrap_or(0)).collect()
    }

    fn try_run(&self, sql: &str) -> Result<String, ureq::Error> {
        let request = ureq::post(format!("http://127.0.0.1:{}/?password=secret", self.port));
        request.config().proxy(None).build().send(sql)?.body_mut().read_to_string()
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        self.kill();
    }
}
