//! The command for click counts.

use clap::Args;

use super::api::Api;
use super::links::Named;

#[derive(Args)]
pub(crate) struct Stats {
    #[command(flatten)]
    link: Named,
}

impl Stats {
    pub(super) fn run(self, api: &Api) -> anyhow::Result<()> {
        api.print(&api.get(&self.link.path("/stats"))?, |stats| format!("total  {}", stats["total"]))
    }
}
