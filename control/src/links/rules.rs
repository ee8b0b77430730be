//! Where visitors may be sent.

use std::collections::HashSet;

use onehop_model::Destination;
use onehop_store::Db;

use crate::{Api, Problem, Settings};

pub(super) struct Rules<'a> {
    settings: &'a Settings,
    hosts: HashSet<String>,
}

impl<'a> Rules<'a> {
    pub(super) async fn load(api: &'a Api, db: Db<'_>) -> Result<Self, Problem> {
        Ok(Self { settings: &api.settings, hosts: db.hosts().await?.into_iter().collect() })
    }

    /// The normalised form of the URL in `field`.
    pub(super) fn destination(&self, field: &str, text: &str) -> Result<String, Problem> {
        let url = Destination::parse(text, &self.settings.schemes)
            .map_err(|fault| Problem::invalid(field, fault))?;
        if self.settings.public_url.covers(&url)
            || url.web_host().is_some_and(|host| self.hosts.contains(host))
        {
            return Err(Problem::invalid(
                field,
                "is on one of this server's own short domains, which could loop",
            ));
        }
        Ok(url.as_str().to_owned())
    }
}
