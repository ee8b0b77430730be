//! The commands for domains.

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, body, segment};
use super::show;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Register a domain
    Add(Add),
    /// List the domains
    List,
    /// Change a domain
    Edit {
        /// A host, or `default`
        host: String,
        #[command(flatten)]
        settings: Settings,
        /// Empty these fields
        #[arg(long, value_name = "FIELD", value_delimiter = ',', value_parser = ["root-url", "fallback-url"])]
        clear: Vec<String>,
    },
    /// Turn all of a domain's codes off. They stay taken
    Retire { host: String },
    /// Turn a retired domain on again
    Restore { host: String },
}

#[derive(Args, Serialize)]
pub(crate) struct Add {
    /// Such as go.example.com
    host: String,
    /// The one account that may use it, for ever [default: 1]
    #[arg(long, value_name = "ID")]
    account: Option<i32>,
    /// Let its codes work in any case, for ever
    #[arg(long)]
    case_insensitive: bool,
    #[command(flatten)]
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Args, Serialize)]
pub(crate) struct Settings {
    /// What its short URLs start with
    #[arg(long, value_parser = ["https", "http"])]
    scheme: Option<String>,
    /// Where / leads
    #[arg(long, value_name = "URL")]
    root_url: Option<String>,
    /// Where unknown and expired codes lead
    #[arg(long, value_name = "URL")]
    fallback_url: Option<String>,
    /// The least length of generated codes
    #[arg(long, value_name = "N")]
    code_length: Option<u32>,
    /// The characters of generated codes. unambiguous leaves out 0, 1, i, l and o
    #[arg(long, value_parser = ["base62", "unambiguous"])]
    alphabet: Option<String>,
}

impl Command {
    pub(super) fn run(self, api: &Api) -> anyhow::Result<()> {
        let edit = |host: &str, patch: Value| {
            api.call(Method::PATCH, &format!("/domains/{}", segment(host)), Some(&patch))
        };
        let domain = match self {
            Self::Add(add) => api.call(Method::POST, "/domains", Some(&body(&add, &[])))?,
            Self::Edit { host, settings, clear } => edit(&host, body(&settings, &clear))?,
            Self::Retire { host } => edit(&host, json!({"retired": true}))?,
            Self::Restore { host } => edit(&host, json!({"retired": false}))?,
            Self::List => {
                let columns = ["host", "default", "account", "retired", "root_url", "fallback_url"];
                return api.print(&api.list("/domains", usize::MAX)?, show::list(&columns));
            }
        };
        api.print(&domain, show::record)
    }
}
