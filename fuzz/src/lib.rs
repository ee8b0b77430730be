//! What must hold for any bytes. `fuzz/run` searches for bytes for which it does not.

#![forbid(unsafe_code)]

#[path = "../../proxy/tests/fixture/mod.rs"]
mod fixture;
mod http;
mod snapshot;
mod spool;
mod template;

pub struct Target {
    pub name: &'static str,
    /// Panics if the input shows a fault.
    pub check: fn(&[u8]),
    /// Where the search starts. They are made by the product's own writers, so they follow its formats.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 4] = [
    Target { name: "http", check: http::check, seeds: http::seeds },
    Target { name: "snapshot", check: snapshot::check, seeds: snapshot::seeds },
    Target { name: "spool", check: spool::check, seeds: spool::seeds },
    Target { name: "template", check: template::check, seeds: template::seeds },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_holds_for_its_seeds_whole_and_cut() {
        for Target { check, seeds, .. } in TARGETS {
            for seed in seeds() {
                (0..=seed.len()).rev().step_by(1 + seed.len() / 50).for_each(|end| check(&seed[..end]));
            }
        }
    }
}
