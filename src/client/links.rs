//! The commands for links.

use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::json;
use ureq::http::Method;
use url::Url;

use super::api::{Access, text};

#[derive(Args)]
pub(crate) struct Add {
    /// Where the link leads
    url: String,
    /// The code to use, in place of a random one
    #[arg(long, allow_hyphen_values = true)]
    alias: Option<String>,
    /// When it stops working, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    expires_at: Option<String>,
    #[command(flatten)]
    access: Access,
}

#[derive(Args)]
pub(crate) struct Stats {
    /// The link's code, or its short URL
    code: String,
    #[command(flatten)]
    access: Access,
}

impl Add {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let api = self.access.connect()?;
        let wish = json!({"original_url": self.url, "alias": self.alias, "expires_at": self.expires_at});
        let link = api.call(Method::POST, "/urls", Some(&wish))?;
        if link["live"] == false {
            eprintln!("warning: the link is stored, but not every redirect node serves it yet");
        }
        api.print(&link, |link| text(&link["short_url"]))
    }
}

impl Stats {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let api = self.access.connect()?;
        let stats = api.call(Method::GET, &format!("{}/stats", link_path(&self.code)), None)?;
        api.print(&stats, |stats| format!("total  {}", stats["total"]))
    }
}

/// The API's path for a code or a short URL. A code holds no colon, so the two cannot be confused.
fn link_path(link: &str) -> String {
    let code = match Url::parse(link) {
        Ok(url) => percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy().into_owned(),
        Err(_) => link.trim_start_matches('/').to_owned(),
    };
    format!("/urls/{}", utf8_percent_encode(&code, NON_ALPHANUMERIC))
}
