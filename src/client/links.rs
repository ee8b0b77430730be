//! The commands for links.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, body, segment, with_query};
use super::show::{self, text};
use super::target::Target;
use super::{Limit, With};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a link, and print its short URL
    Add(With<Add>),
    /// List or search links, newest first
    List(With<List>),
    /// Show a link
    Show(With<Named>),
    /// Change a link
    Edit(With<Edit>),
    /// Delete a link. Its code stays taken
    Remove(With<Named>),
    /// Restore a deleted link
    Undelete(With<Named>),
    /// Show what a visitor of a link would get, and count no click
    Resolve(With<Named>),
    /// Write a link's QR code
    Qr(With<Qr>),
    /// Show who changed a link, from what to what
    History(With<Named>),
}

#[derive(Args)]
pub(crate) struct Named {
    /// The link's code, or its short URL
    code: String,
    /// The link's domain, where it is not the default
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,
}

#[derive(Args, Serialize)]
pub(crate) struct Add {
    /// Where the link leads
    #[arg(value_name = "URL")]
    original_url: String,
    /// The code to use, in place of a random one
    #[arg(long, allow_hyphen_values = true)]
    alias: Option<String>,
    /// One of the account's domains
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,
    /// If the account has such a link already, print that one
    #[arg(long)]
    reuse: bool,
    /// Give it no expiry, whatever the default lifetime
    #[arg(long, conflicts_with = "expires_at")]
    #[serde(skip)]
    never_expires: bool,
    #[command(flatten)]
    #[serde(flatten)]
    fields: Fields,
}

#[derive(Args, Serialize)]
pub(crate) struct Edit {
    #[command(flatten)]
    #[serde(skip)]
    link: Named,
    /// Where the link leads
    #[arg(long = "url", value_name = "URL")]
    original_url: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    fields: Fields,
    /// Empty these fields
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    #[arg(value_parser = ["title", "tags", "utm", "starts-at", "expires-at", "fallback-url"])]
    #[serde(skip)]
    clear: Vec<String>,
}

#[derive(Args, Serialize)]
struct Fields {
    /// A name for people
    #[arg(long)]
    title: Option<String>,
    /// A tag. Repeat it for more
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// 301, 302, 307 or 308
    #[arg(long, value_name = "STATUS")]
    redirect_status: Option<u16>,
    #[command(flatten)]
    #[serde(flatten)]
    target: Target,
}

#[derive(Args, Serialize)]
pub(crate) struct List {
    /// Words to find in the code, title or destination
    #[serde(skip)]
    words: Vec<String>,
    /// Only links with this tag
    #[arg(long)]
    tag: Option<String>,
    /// Only links of this domain
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,
    /// List the deleted links
    #[arg(long)]
    deleted: bool,
    /// For the operator: whose links to list
    #[arg(long, value_name = "ID")]
    account: Option<i32>,
    #[command(flatten)]
    #[serde(skip)]
    limit: Limit,
}

#[derive(Args)]
pub(crate) struct Qr {
    #[command(flatten)]
    link: Named,
    /// The file to write, ending in .svg or .png
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// The least width, in pixels
    #[arg(long, value_name = "PIXELS")]
    size: Option<u32>,
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let on_link = |given: With<Named>, method, rest, show: fn(&Value) -> String| {
            given.run(|link, api| api.print(&api.call(method, &link.path(rest), None)?, show))
        };
        match self {
            Self::Add(given) => given.run(Add::run),
            Self::List(given) => given.run(List::run),
            Self::Show(given) => on_link(given, Method::GET, "", show::record),
            Self::Edit(given) => given.run(|edit, api| {
                let patch = body(&edit, &edit.clear);
                api.print(&api.call(Method::PATCH, &edit.link.path(""), Some(&patch))?, show::record)
            }),
            Self::Remove(given) => {
                on_link(given, Method::DELETE, "", |link| format!("Deleted {}", text(&link["short_url"])))
            }
            Self::Undelete(given) => on_link(given, Method::POST, "/restore", |link| {
                format!("Restored {}", text(&link["short_url"]))
            }),
            Self::Resolve(given) => on_link(given, Method::GET, "/resolve", |answer| {
                format!("{} {}", answer["status"], text(&answer["location"]))
            }),
            Self::Qr(given) => given.run(Qr::run),
            Self::History(given) => given.run(|link, api| print_history(api, &link.path("/history"))),
        }
    }
}

impl Named {
    /// The API's path for the link, with `rest` after its code.
    pub(super) fn path(&self, rest: &str) -> String {
        let (code, domain) = code_and_domain(&self.code, &self.domain);
        with_query(&format!("/urls/{}{rest}", segment(&code)), &json!({"domain": domain}))
    }
}

/// Of a code or a short URL. A code holds no colon, so it is never taken for a URL.
pub(super) fn code_and_domain(text: &str, domain: &Option<String>) -> (String, Option<String>) {
    match url::Url::parse(text) {
        Ok(url) => {
            let code = percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy().into_owned();
            (code, domain.clone().or(url.host_str().map(str::to_owned)))
        }
        Err(_) => (text.trim_start_matches('/').to_owned(), domain.clone()),
    }
}

impl Add {
    fn run(self, api: &Api) -> anyhow::Result<()> {
        let wish = body(&self, self.never_expires.then(|| "expires_at".into()).as_slice());
        api.print(&api.call(Method::POST, "/urls", Some(&wish))?, |link| text(&link["short_url"]))
    }
}

impl List {
    fn run(self, api: &Api) -> anyhow::Result<()> {
        let path = with_query(&with_query("/urls", &self), &json!({"q": self.words.join(" ")}));
        let columns = ["short_url", "state", "clicks", "created_at", "title", "original_url"];
        api.print(&api.list(&path, self.limit.limit)?, show::list(&columns))
    }
}

impl Qr {
    fn run(self, api: &Api) -> anyhow::Result<()> {
        let format = self.output.extension().and_then(|ending| ending.to_str()).map(str::to_lowercase);
        let format = format
            .filter(|name| name == "svg" || name == "png")
            .context("--output must end in .svg or .png")?;
        let path = with_query(&self.link.path("/qr"), &json!({"format": format, "size": self.size}));
        let image = api.send(Method::GET, &path, "*/*", ())?.into_body().read_to_vec()?;
        std::fs::write(&self.output, image).with_context(|| format!("cannot write {}", self.output.display()))
    }
}

pub(super) fn print_history(api: &Api, path: &str) -> anyhow::Result<()> {
    api.print(&api.list(path, usize::MAX)?, |history| {
        let rows = history["items"].as_array().into_iter().flatten().map(|event| {
            let by = match (&event["key"], event["by_operator"] == true) {
                (Value::Null, _) => "SQL".to_owned(),
                (_, true) => "operator".to_owned(),
                (id, _) => format!("key {id} {}", text(&event["key_name"])),
            };
            let changes = event["changes"].as_object().into_iter().flatten();
            let changes = changes.map(|(name, c)| format!("{name}: {:?} → {:?}", text(&c["from"]), text(&c["to"])));
            json!({"changed_at": event["at"], "action": event["action"], "by": by, "changes": Vec::from_iter(changes)})
        });
        show::table(&rows.collect(), &["changed_at", "action", "by", "changes"])
    })
}
