//! The commands for TLS certificates.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Subcommand;
use onehop_certificates::Certificate;
use serde_json::json;
use ureq::http::Method;

use super::api::Api;
use super::{Limit, show};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Upload a certificate, for all nodes
    Add {
        /// The certificate and its intermediates, in PEM
        chain: PathBuf,
        /// Its private key, unless CHAIN holds that too
        private_key: Option<PathBuf>,
    },
    /// List the certificates that were uploaded or came by ACME
    List(Limit),
    /// Delete a certificate
    Remove { id: i32 },
    /// List the hosts that ACME looks after, and why any has no certificate
    Orders(Limit),
    /// Have ACME order a host's certificate now
    Order { host: String },
}

impl Command {
    pub(super) fn run(self, api: &Api) -> anyhow::Result<()> {
        let reply = match self {
            Self::Add { chain, private_key } => {
                let upload =
                    json!({"chain": read(&chain)?, "key": private_key.as_deref().map(read).transpose()?});
                api.call(Method::POST, "/certificates", Some(&upload))?
            }
            Self::Remove { id } => api.call(Method::DELETE, &format!("/certificates/{id}"), None)?,
            Self::Order { host } => {
                api.call(Method::POST, "/certificates/orders", Some(&json!({"host": host})))?
            }
            Self::List(most) => {
                let columns = ["id", "source", "expires_at", "names"];
                return api.print(&api.list("/certificates", most.limit)?, show::list(&columns));
            }
            Self::Orders(most) => {
                let columns = ["host", "due_at", "failures", "failure"];
                return api.print(&api.list("/certificates/orders", most.limit)?, show::list(&columns));
            }
        };
        api.print(&reply, show::record)
    }
}

/// At most one byte more than the server takes, so that it says why.
fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(Certificate::MAX_PEM_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
