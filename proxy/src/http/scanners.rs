//! The limit on unknown codes for each address.
//!
//! An address that is past it gets 429 for every code, or its guesses would still tell it which exist.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use onehop_model::UnixMillis;

/// Shared by all workers, with no lock and a fixed size. Addresses that meet in a slot push each
/// other out, and so are forgiven sooner. None is ever blamed for another's requests.
#[derive(Debug)]
pub(crate) struct Scanners {
    /// The high bits tell the address. The low ones are the time at which its allowance is whole again.
    slots: Box<[AtomicU64]>,
    keys: RandomState,
    /// What one unknown code costs.
    cost_ms: u64,
}

/// An address's allowance.
pub(super) struct Allowance<'a> {
    slot: &'a AtomicU64,
    mark: u64,
    cost_ms: u64,
    now_ms: u64,
}

/// 2 MiB.
const SLOTS: usize = 1 << 18;
const TIME_MASK: u64 = (1 << 36) - 1;
const MINUTE_MS: u64 = 60_000;

impl Scanners {
    pub(crate) fn new(per_minute: NonZeroU16) -> Self {
        let slots = (0..SLOTS).map(|_| AtomicU64::new(0)).collect();
        Self { slots, keys: RandomState::new(), cost_ms: (MINUTE_MS / u64::from(per_minute.get())).max(1) }
    }

    #[inline]
    pub(super) fn allowance(&self, address: IpAddr, now: UnixMillis) -> Allowance<'_> {
        let hash = match address.to_canonical() {
            IpAddr::V4(address) => self.keys.hash_one(address.to_bits()),
            // One subscriber has a whole /64.
            IpAddr::V6(address) => self.keys.hash_one((address.to_bits() >> 64) as u64),
        };
        Allowance {
            slot: &self.slots[hash as usize % SLOTS],
            mark: hash & !TIME_MASK,
            cost_ms: self.cost_ms,
            now_ms: now.0,
        }
    }
}

impl Allowance<'_> {
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.owed_ms() + self.cost_ms > MINUTE_MS
    }

    /// Two workers that do this at once count one code, which does no harm.
    pub(super) fn spend(&self) {
        self.slot.store(self.mark | (self.now_ms + self.owed_ms() + self.cost_ms) & TIME_MASK, Relaxed);
    }

    #[inline]
    fn owed_ms(&self) -> u64 {
        let slot = self.slot.load(Relaxed);
        let owed_ms = slot.wrapping_sub(self.now_ms) & TIME_MASK;
        // More than can be owed is a time that has passed, or a clock that was set back.
        if slot & !TIME_MASK == self.mark && owed_ms <= 2 * MINUTE_MS { owed_ms } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowance_is_for_one_subscriber_and_comes_back_with_time_or_a_clock_set_back() {
        const START: u64 = 1_800_000_000_000;
        let scanners = Scanners::new(NonZeroU16::new(10).unwrap());
        let guesses = |address: &str, at| {
            let allowance = scanners.allowance(address.parse().unwrap(), UnixMillis(at));
            std::iter::from_fn(|| (!allowance.is_spent()).then(|| allowance.spend())).count()
        };
        assert_eq!(guesses("2001:db8::1", START), 10);
        assert_eq!(guesses("2001:db8::2", START), 0);
        assert_eq!(guesses("2001:db8::2", START + 12_000), 2);
        assert_eq!(guesses("2001:db8::2", START - 3_600_000), 10);
        assert_eq!(guesses("203.0.113.9", START), 10);
        assert_eq!(guesses("::ffff:203.0.113.9", START), 0);
        assert_eq!(guesses("::ffff:203.0.113.10", START), 10);
    }
}
