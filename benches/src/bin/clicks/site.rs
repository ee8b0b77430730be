//! Two installations with the same links and clicks, one on each store.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use onehop_bench::machine::{self, Cores};
use onehop_bench::{Onehop, Process, free_address, print_head, print_row, sibling_program, wait_until};

use crate::{Options, history};

pub(crate) struct Site {
    pub(crate) onehop: Onehop,
    clickhouse: Option<ClickHouse>,
}

struct ClickHouse {
    process: Process,
    address: SocketAddr,
}

/// In the order of the sites.
pub(crate) const NAMES: [&str; 2] = ["Postgres", "ClickHouse"];

impl Site {
    /// The second is a copy of the first, whose clicks were then moved.
    pub(crate) fn start_both(folder: &Path, cores: &Cores, options: &Options) -> Result<[Self; 2]> {
        let [first, second, copy] = ["postgres", "clickhouse", "copy"].map(|name| folder.join(name));
        if !second.exists() {
            history::load(&mut Onehop::start_in(&first, &[])?, options)?;
            let _ = fs::remove_dir_all(&copy);
            ensure!(Command::new("cp").arg("-a").args([&first, &copy]).status()?.success(), "cannot copy");
            fs::rename(copy, &second)?;
        }
        let clickhouse = ClickHouse::start(&second.join("clickhouse"), cores)?;
        let url = format!("--clickhouse-url=http://default:bench@{}/onehop", clickhouse.address);
        let ([workers, background], start) = (cores.onehop_flags(), Instant::now());
        let mut command = Command::new(sibling_program("onehop")?);
        let output = command.args(["move-clicks", &url, "--data-dir"]).arg(&second).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        eprintln!("{} ({:.0?})", String::from_utf8_lossy(&output.stdout).trim(), start.elapsed());

        let flags = [&*workers, &background, "--trusted-proxy=127.0.0.1", &url];
        let sites = [
            Self { onehop: Onehop::start_in(&first, &flags[..3])?, clickhouse: None },
            Self { onehop: Onehop::start_in(&second, &flags)?, clickhouse: Some(clickhouse) },
        ];
        sites.iter().try_for_each(Self::settle).map(|()| sites)
    }

    /// Waits until it has nothing left to do that would fall into the next measurement.
    pub(crate) fn settle(&self) -> Result<()> {
        self.onehop.wait_for_clicks()?;
        if let Some(server) = &self.clickhouse {
            wait_until("ClickHouse has merged", || {
                Ok(server.run("SELECT 1 FROM system.merges")?.is_empty())
            })?;
        }
        self.onehop.sql("CHECKPOINT").map(drop)
    }

    /// Of the whole account: `total`, or one class.
    pub(crate) fn count(&self, name: &str) -> Result<u64> {
        self.onehop.api().call("GET", "/stats", None)?[name].as_u64().context("the stats have no such count")
    }

    /// The code of the link whose stats read the most single clicks.
    pub(crate) fn busiest_without_rollups(&self) -> Result<String> {
        self.onehop.sql(
            "SELECT code FROM links WHERE id = (SELECT link_id FROM link_totals WHERE NOT busy ORDER BY total DESC LIMIT 1)",
        )
    }

    fn detail_bytes(&self) -> Result<f64> {
        let bytes = match &self.clickhouse {
            Some(server) => {
                server.run("SELECT sum(bytes) FROM system.parts WHERE active AND database = 'onehop'")
            }
            None => {
                self.onehop.sql("SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('clicks')")
            }
        };
        Ok(bytes?.parse()?)
    }
}

pub(crate) fn sizes(sites: &[Site; 2]) -> Result<()> {
    let of_site = |site: &Site| {
        let clicks = site.count("total")? as f64;
        let counts = "SELECT pg_total_relation_size('click_rollups') + pg_total_relation_size('link_totals')";
        anyhow::Ok([clicks, site.detail_bytes()? / clicks, site.onehop.sql(counts)?.parse::<f64>()? / clicks])
    };
    let figures = [of_site(&sites[0])?, of_site(&sites[1])?];
    print_head("Stored", &NAMES);
    for (n, name) in
        ["Clicks", "Detail, bytes a click", "Totals and roll-ups, bytes a click"].iter().enumerate()
    {
        print_row(name, figures.map(|of_site| Some(format!("{:.0}", of_site[n]))));
    }
    Ok(())
}

impl ClickHouse {
    fn start(folder: &Path, cores: &Cores) -> Result<Self> {
        let (address, cores) = (free_address()?, machine::list(&cores.background));
        let config = include_str!("../../../../examples/cluster/clickhouse.xml");
        let config = config.replace("@PORT@", &address.port().to_string()).replace("@PASSWORD@", "bench");
        fs::create_dir_all(folder)?;
        fs::write(folder.join("config.xml"), config)?;
        let place = folder.to_string_lossy();
        let command =
            ["taskset", "-c", &cores, "env", "-C", &place, "clickhouse-server", "--config-file=config.xml"];
        let mut server = Self { process: Process::start(&command, &folder.join("log"))?, address };
        server.process.wait_until("ClickHouse is up", || std::net::TcpStream::connect(address).is_ok())?;
        Ok(server)
    }

    fn run(&self, sql: &str) -> Result<String> {
        let request = ureq::post(format!("http://{}/?password=bench", self.address));
        Ok(request.config().proxy(None).build().send(sql)?.body_mut().read_to_string()?.trim().to_owned())
    }
}
