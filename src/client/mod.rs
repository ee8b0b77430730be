//! The commands that are clients of the API.

mod api;
mod links;

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a link, and print its short URL
    Add(links::Add),
    /// Show how often a link was clicked
    Stats(links::Stats),
}

pub(crate) fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add(add) => add.run(),
        Command::Stats(stats) => stats.run(),
    }
}

/// Text that cannot move a terminal's cursor or start a new line.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
