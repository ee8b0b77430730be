//! The wall clock's value, as a plain number that is cheap to compare and store.

use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since 1970-01-01 UTC.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct UnixMillis(pub u64);

impl UnixMillis {
    /// Reads the wall clock. A clock set before 1970 reads as 1970.
    #[inline]
    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(elapsed.as_secs() * 1000 + u64::from(elapsed.subsec_millis()))
    }

    /// Whole days since 1970-01-01 UTC, up to the year 9999.
    pub fn day(self) -> i32 {
        (self.0 / 86_400_000).min(2_932_894) as i32
    }

    /// The milliseconds from `earlier` to this time, or 0 if it is not earlier.
    #[inline]
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
