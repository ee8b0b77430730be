//! The flags that links and campaigns share.

use clap::Args;
use jiff::{Span, Zoned};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Args, Serialize)]
pub(crate) struct Target {
    /// When it starts to work: a time such as 2030-01-31T09:00:00Z, or a wait such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    starts_at: Option<String>,
    /// When it stops working: a time such as 2030-01-31T09:00:00Z, or a wait such as 30d
    #[arg(long, value_name = "TIME", value_parser = time)]
    expires_at: Option<String>,
    /// Where visitors go once it has expired
    #[arg(long, value_name = "URL")]
    fallback_url: Option<String>,
    /// UTM parameters, such as source=sms,campaign=spring
    #[arg(long, value_name = "NAME=VALUE,…", value_parser = utm)]
    utm: Option<Map<String, Value>>,
    /// Append the visitor's query to the destination's
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    forward_query: Option<bool>,
}

/// What is not a wait is left for the server to judge.
fn time(text: &str) -> Result<String, jiff::Error> {
    match text.parse::<Span>() {
        Ok(wait) => Ok(Zoned::now().checked_add(wait)?.timestamp().to_string()),
        Err(_) => Ok(text.to_owned()),
    }
}

fn utm(text: &str) -> Result<Map<String, Value>, &'static str> {
    let pair = |pair: &str| pair.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.into()));
    text.split(',').map(pair).collect::<Option<_>>().ok_or("write pairs such as source=sms,campaign=spring")
}
