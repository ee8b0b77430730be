//! The times that one operation took.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

#[derive(Default)]
pub(crate) struct Times(pub(crate) Vec<Duration>);

impl Times {
    pub(crate) fn take<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let outcome = work()?;
        self.0.push(start.elapsed());
        Ok(outcome)
    }

    /// The least time, in seconds, that this share of them does not exceed.
    pub(crate) fn quantile(&self, share: f64) -> f64 {
        let mut times = self.0.clone();
        times.sort_unstable();
        let place = ((times.len() as f64 * share).ceil() as usize).saturating_sub(1);
        times.get(place).map_or(f64::NAN, Duration::as_secs_f64)
    }
}

impl fmt::Display for Times {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p99, most] = [0.5, 0.99, 1.0].map(|share| self.quantile(share) * 1e3);
        write!(out, "median {median:.1} ms, ")?;
        if self.0.len() >= 100 {
            write!(out, "p99 {p99:.1} ms, ")?;
        }
        write!(out, "most {most:.1} ms, of {}", self.0.len())
    }
}
