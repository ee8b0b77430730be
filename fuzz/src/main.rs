//! Runs the target that `FUZZ_TARGET` names under libFuzzer, and first puts its seeds in `FUZZ_CORPUS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use onehop_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names no target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        if let Ok(corpus) = env::var("FUZZ_CORPUS") {
            for (number, seed) in (TARGET.seeds)().iter().enumerate() {
                fs::write(format!("{corpus}/seed-{number}"), seed).expect("cannot write to FUZZ_CORPUS");
            }
        }
    },
    |input: &[u8]| (TARGET.check)(input)
);
