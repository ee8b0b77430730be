//! The commands for accounts and their keys.

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::With;
use super::api::{Api, body, with_query};
use super::show::{self, text};
use crate::config::Storage;

#[derive(Subcommand)]
pub(crate) enum Account {
    /// Create an account
    Add {
        name: String,
        #[command(flatten)]
        limits: Limits,
    },
    /// List the accounts
    List,
    /// Show an account
    Show(Whose),
    /// Change an account
    Edit {
        id: i32,
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        limits: Limits,
        /// Lift these settings
        #[arg(long, value_name = "FIELD", value_delimiter = ',')]
        #[arg(value_parser = ["links-per-day", "requests-per-minute", "default-ttl", "prefix"])]
        clear: Vec<String>,
    },
    /// Turn all of an account's links off
    Suspend { id: i32 },
    /// End a suspension
    Resume { id: i32 },
    /// Show an account's links and clicks by day, in UTC
    Usage {
        #[command(flatten)]
        account: Whose,
        /// The first day, such as 2030-01-01 [default: the first of the month]
        #[arg(long, value_name = "DAY")]
        from: Option<String>,
        /// The last day [default: today]
        #[arg(long, value_name = "DAY")]
        to: Option<String>,
    },
}

#[derive(Args, Serialize)]
pub(crate) struct Limits {
    /// How many links it may create in a day (UTC)
    #[arg(long, value_name = "N")]
    links_per_day: Option<u32>,
    /// How many API requests it may make in a minute
    #[arg(long, value_name = "N")]
    requests_per_minute: Option<u32>,
    /// The lifetime of its links that name no expiry, such as 90d
    #[arg(long, value_name = "TIME")]
    default_ttl: Option<String>,
    /// Keep the codes under this prefix for it
    #[arg(long)]
    prefix: Option<String>,
}

#[derive(Args)]
pub(crate) struct Whose {
    /// The account [default: that of the key in use]
    id: Option<i32>,
}

#[derive(Subcommand)]
pub(crate) enum Key {
    /// Create a key, and print it, this once
    Add(With<NewKey>),
    /// List an account's valid keys
    List(With<OfAccount>),
    /// Revoke a key, at once
    Revoke(With<KeyId>),
    /// On the server: revoke the operator keys, and write a new one to the data folder
    Reset(Storage),
}

#[derive(Args, Serialize)]
pub(crate) struct NewKey {
    #[command(flatten)]
    #[serde(skip)]
    of: OfAccount,
    /// What it may do
    #[arg(long, default_value = "write", value_parser = ["read", "write", "admin", "operator"])]
    scope: String,
    /// What it is for
    #[arg(long)]
    name: Option<String>,
}

#[derive(Args)]
pub(crate) struct OfAccount {
    /// The account [default: that of the key in use]
    #[arg(long, value_name = "ID")]
    account: Option<i32>,
}

#[derive(Args)]
pub(crate) struct KeyId {
    /// As `key list` shows it
    id: i32,
}

impl Account {
    pub(super) fn run(self, api: &Api) -> anyhow::Result<()> {
        let named = |name: Option<String>, limits, clear: &[String]| {
            let mut wish = body(&limits, clear);
            name.into_iter().for_each(|name| wish["name"] = name.into());
            wish
        };
        let edit = |id: i32, patch: Value| api.call(Method::PATCH, &format!("/accounts/{id}"), Some(&patch));
        let account = match self {
            Self::Add { name, limits } => {
                api.call(Method::POST, "/accounts", Some(&named(Some(name), limits, &[])))?
            }
            Self::Show(whose) => api.get(&account_path(api, whose.id)?)?,
            Self::Edit { id, name, limits, clear } => edit(id, named(name, limits, &clear))?,
            Self::Suspend { id } => edit(id, json!({"suspended": true}))?,
            Self::Resume { id } => edit(id, json!({"suspended": false}))?,
            Self::List => {
                let columns = [
                    "id",
                    "name",
                    "suspended",
                    "links_per_day",
                    "requests_per_minute",
                    "default_ttl",
                    "prefix",
                ];
                return api.print(&api.list("/accounts", usize::MAX)?, show::list(&columns));
            }
            Self::Usage { account, from, to } => {
                let path = format!("{}/usage", account_path(api, account.id)?);
                return api.print(&api.get(&with_query(&path, &json!({"from": from, "to": to})))?, |usage| {
                    let total = json!({"day": "total", "links": usage["links"], "clicks": usage["clicks"], "human": usage["human"]});
                    let days = usage["days"].as_array().into_iter().flatten().cloned().chain([total]);
                    show::table(&days.collect(), &["day", "links", "clicks", "human"])
                });
            }
        };
        api.print(&account, show::record)
    }
}

impl Key {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let keys = |api: &Api, of: &OfAccount| anyhow::Ok(format!("{}/keys", account_path(api, of.account)?));
        match self {
            Self::Add(given) => given.run(|new, api| {
                let key = api.call(Method::POST, &keys(api, &new.of)?, Some(&body(&new, &[])))?;
                api.print(&key, |key| text(&key["key"]))
            }),
            Self::List(given) => given.run(|of, api| {
                let columns = ["id", "scope", "hint", "created_at", "name"];
                api.print(&api.list(&keys(api, &of)?, usize::MAX)?, show::list(&columns))
            }),
            Self::Revoke(given) => given.run(|KeyId { id }, api| {
                api.print(&api.call(Method::DELETE, &format!("/keys/{id}"), None)?, |_| {
                    format!("Revoked key {id}")
                })
            }),
            Self::Reset(storage) => crate::key_reset::run(&storage),
        }
    }
}

fn account_path(api: &Api, id: Option<i32>) -> anyhow::Result<String> {
    Ok(match id {
        Some(id) => format!("/accounts/{id}"),
        None => format!("/accounts/{}", api.get("/me")?["account"]["id"]),
    })
}
