//! What the tests share. Nothing here sleeps to let something happen: it waits for a state.

mod postgres;
mod server;
mod visitor;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub(crate) use postgres::{Postgres, Sql};
pub(crate) use server::{Server, onehop, run};
pub(crate) use visitor::{Load, Visitor};

/// Only a bound on a failing test, never a measurement.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub(crate) fn wait_for<T: Debug + PartialEq<E>, E: Debug>(expected: E, mut observe: impl FnMut() -> T) {
    let start = Instant::now();
    loop {
        let actual = observe();
        if actual == expected {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "expected {expected:?}, and still see {actual:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// One field of each item of a list, with spaces between.
pub(crate) fn each(list: &serde_json::Value, field: &str) -> String {
    let items = list["items"].as_array().unwrap().iter().map(|item| &item[field]);
    items.map(|value| value.as_str().map_or(value.to_string(), str::to_owned)).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(crate) fn wait_until(condition: impl FnMut() -> bool) {
    wait_for(true, condition);
}
