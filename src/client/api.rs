//! Finding the server, and calling it.

use std::fs;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use serde_json::Value;
use ureq::http::{Method, Request};
use url::Url;

use crate::config::DEFAULT_DATA_DIR;
use crate::data_dir::DataDir;

/// The flags that every client takes.
#[derive(Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct Access {
    /// The admin port's URL [default: that of the server in the data folder, or http://127.0.0.1:8081]
    #[arg(long, env = "ONEHOP_SERVER", value_name = "URL")]
    server: Option<String>,

    /// An API key [default: the operator key in the data folder]
    #[arg(long, env = "ONEHOP_KEY", hide_env_values = true)]
    key: Option<String>,

    /// The data folder of a server on this machine
    #[arg(long, env = "ONEHOP_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    /// Print the API's JSON
    #[arg(long, help_heading = None::<&str>)]
    json: bool,
}

pub(super) struct Api {
    agent: ureq::Agent,
    server: String,
    key: String,
    as_json: bool,
}

impl Access {
    pub(super) fn connect(self) -> anyhow::Result<Api> {
        let folder = DataDir::at(&self.data_dir);
        let local = fs::read_to_string(folder.admin_url()).unwrap_or_else(|_| "http://127.0.0.1:8081".into());
        let text =
            self.server.as_deref().unwrap_or(&local).trim().trim_end_matches('/').trim_end_matches("/api/v1");
        let server = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url = Url::parse(&server).context("--server must look like http://127.0.0.1:8081")?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = server == local.trim()
            || host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let key = match self.key {
            Some(key) => key,
            // This machine's operator key must not be sent to some other server.
            None if !is_local => bail!("{server} needs a key; give --key, or set ONEHOP_KEY"),
            None => fs::read_to_string(folder.admin_key()).map_err(|cause| {
                let path = folder.admin_key();
                anyhow!(
                    "cannot read {}: {cause}; run this beside `onehop up`, or give --data-dir or --key",
                    path.display()
                )
            })?,
        };

        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler"
        )]
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(tls.build());
        if is_local {
            config = config.proxy(None);
        }
        let agent = config.timeout_connect(Some(Duration::from_secs(10))).build().into();
        Ok(Api { agent, server, key: key.trim().to_owned(), as_json: self.json })
    }
}

impl Api {
    /// `path` follows `/api/v1`. A problem becomes an error with its detail.
    pub(super) fn call(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<Value> {
        let server = &self.server;
        let request = Request::builder()
            .method(method)
            .uri(format!("{server}/api/v1{path}"))
            .header("Authorization", format!("Bearer {}", self.key))
            .header("Content-Type", "application/json")
            .body(body.map(Value::to_string).unwrap_or_default())
            .context("--server or --key holds characters that it cannot")?;
        let mut response = (self.agent.run(request)).map_err(|cause| {
            anyhow!("cannot reach {server}: {cause}; start `onehop up`, or give --server")
        })?;
        let status = response.status();
        match response.body_mut().read_json::<Value>() {
            Ok(reply) if status.is_success() => Ok(reply),
            Ok(Value::Object(problem)) if problem.contains_key("detail") => {
                bail!("{}", text(&problem["detail"]))
            }
            _ => bail!("{server} answered {status}, and is not onehop's API; give --server the admin port"),
        }
    }

    /// Prints `reply` if JSON was asked for, and otherwise what `for_people` makes of it.
    pub(super) fn print(
        &self,
        reply: &Value,
        for_people: impl FnOnce(&Value) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.as_json { format!("{reply:#}") } else { for_people(reply) };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }
}

/// A value as people read it.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => super::printable(text),
        other => other.to_string(),
    }
}
