//! Finding the server, and calling it.

use std::fs;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};
use ureq::Body;
use ureq::http::{Method, Request, Response, StatusCode};
use url::Url;

use super::show::text;
use crate::config::DEFAULT_DATA_DIR;
use crate::data_dir::DataDir;

/// The flags that every client takes.
#[derive(Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct Access {
    /// The admin port's URL [default: that of the server in the data folder, or http://127.0.0.1:8081]
    #[arg(long, global = true, env = "ONEHOP_SERVER", value_name = "URL")]
    server: Option<String>,

    /// An API key [default: the operator key in the data folder]
    #[arg(long, global = true, env = "ONEHOP_KEY", hide_env_values = true)]
    key: Option<String>,

    /// The data folder of a server on this machine
    #[arg(long, global = true, env = "ONEHOP_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    /// Print the API's JSON
    #[arg(long, global = true, help_heading = None::<&str>)]
    pub(super) json: bool,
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

        let mut config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0);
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
        let body = body.map(Value::to_string).unwrap_or_default();
        self.json(self.send(method, path, "application/json", body)?)
    }

    pub(super) fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call(Method::GET, path, None)
    }

    /// Any request. It returns only an answer of success.
    pub(super) fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: impl ureq::AsSendBody,
    ) -> anyhow::Result<Response<Body>> {
        let server = &self.server;
        let request = Request::builder()
            .method(method)
            .uri(format!("{server}/api/v1{path}"))
            .header("Authorization", format!("Bearer {}", self.key))
            .header("Content-Type", content_type)
            .body(body)
            .context("--server or --key holds characters that it cannot")?;
        let response = (self.agent.run(request)).map_err(|cause| {
            anyhow!("cannot reach {server}: {cause}; start `onehop up`, or give --server")
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => match self.json(response)?.get("detail") {
                Some(detail) => bail!("{}", text(detail)),
                None => Err(self.is_foreign(status)),
            },
        }
    }

    pub(super) fn json(&self, response: Response<Body>) -> anyhow::Result<Value> {
        let status = response.status();
        response.into_body().into_with_config().read_json().map_err(|_| self.is_foreign(status))
    }

    /// Follows a list's cursor, up to `most` items.
    pub(super) fn list(&self, path: &str, most: usize) -> anyhow::Result<Value> {
        let (mut items, mut cursor) = (Vec::new(), Value::Null);
        while items.len() < most {
            let limit = (most - items.len()).min(1000);
            let mut page = self.get(&with_query(path, &json!({"limit": limit, "cursor": cursor})))?;
            items.append(page["items"].as_array_mut().context("the server's list has no items")?);
            cursor = page["next_cursor"].take();
            if cursor.is_null() {
                break;
            }
        }
        Ok(json!({"items": items, "next_cursor": cursor}))
    }

    /// Prints `reply` if JSON was asked for, and otherwise what `for_people` makes of it.
    pub(super) fn print(
        &self,
        reply: &Value,
        for_people: impl FnOnce(&Value) -> String,
    ) -> anyhow::Result<()> {
        if reply["live"] == false {
            eprintln!("warning: it is stored, but not every redirect node serves it yet");
        }
        let text = if self.as_json { format!("{reply:#}") } else { for_people(reply) };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }

    pub(super) fn prints_json(&self) -> bool {
        self.as_json
    }

    fn is_foreign(&self, status: StatusCode) -> anyhow::Error {
        anyhow!("{} answered {status}, and is not onehop's API; give --server the admin port", self.server)
    }
}

/// The flags that were given, as a request's body, with a null for each field to `clear`.
pub(super) fn body(flags: &impl Serialize, clear: &[String]) -> Value {
    let mut body = json!(flags);
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
        fields.extend(clear.iter().map(|name| (name.replace('-', "_"), Value::Null)));
    }
    body
}

/// `path` with more parameters. A null is left out, and an array repeats its name.
pub(super) fn with_query(path: &str, parameters: &impl Serialize) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    for (name, given) in body(parameters, &[]).as_object().into_iter().flatten() {
        for value in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
            query.append_pair(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
    }
    match query.finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' }),
    }
}

/// `text` as one segment of a path.
pub(super) fn segment(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}
