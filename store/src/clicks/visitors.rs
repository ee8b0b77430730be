//! Counting each day's distinct people, and the keys under which their addresses are hashed.
//!
//! A person counts once for an owner, at their first click of a UTC day. That
//! makes the figure a plain sum over any periods.
//!
//! Up to `EXACT_PEOPLE` a day, everybody is remembered. Past that, only those
//! whose hash ends in a zero bit, each counting for two; past twice that, two
//! zero bits and four; and so on. Who was passed over once is always passed over,
//! so the estimate is unbiased, with a standard error of 0.4% at most.

use fxhash::{FxHashMap, FxHashSet};
use onehop_model::UnixMillis;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::rollups::Owner;
use super::spans::DAY;
use crate::query::column;
use crate::{Db, Error};

/// The secret of one UTC day, the same for all nodes.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct VisitorKey {
    pub day: i32,
    pub key: Uuid,
}

/// A human click, for one owner.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub(super) owner: Owner,
    pub(super) minute: i32,
    /// Of the owner, the day and the visitor.
    hash: i64,
}

const EXACT_PEOPLE: i64 = 50_000;
/// For how long a node can tell people apart without the database.
const KEYS_AHEAD_DAYS: i32 = 7;
/// A person whose click waits in a spool for longer may count twice for its day.
const REMEMBER_DAYS: i32 = 3;

impl Sighting {
    #[inline]
    pub(super) fn new(owner: Owner, minute: i32, visitor: u64) -> Self {
        let words = [i64::from(minute / DAY) << 16 | i64::from(owner.kind), owner.id, visitor.cast_signed()];
        Self { owner, minute, hash: xxh3_64(words.map(i64::to_le_bytes).as_flattened()).cast_signed() }
    }
}

impl Db<'_> {
    /// The keys from `today` on. It makes those that are missing.
    pub async fn visitor_keys(self, today: i32) -> Result<Vec<VisitorKey>, Error> {
        let last = today + KEYS_AHEAD_DAYS;
        let sql = "INSERT INTO visitor_keys (day) SELECT generate_series($1, $2) ON CONFLICT DO NOTHING";
        self.run(sql, &[&today, &last]).await?;
        let sql = "SELECT day, key FROM visitor_keys WHERE day BETWEEN $1 AND $2 ORDER BY day";
        let rows = self.all(sql, &[&today, &last]).await?;
        Ok(rows.iter().map(|row| VisitorKey { day: row.get(0), key: row.get(1) }).collect())
    }

    pub(super) async fn forget_visitors(self, now: UnixMillis) -> Result<(), Error> {
        // An hour late, for a node whose clock is behind.
        let today = UnixMillis(now.0.saturating_sub(3_600_000)).day();
        self.run("DELETE FROM visitor_keys WHERE day < $1", &[&today]).await?;
        self.run("DELETE FROM seen_visitors WHERE day < $1", &[&(today - REMEMBER_DAYS)]).await?;
        Ok(())
    }

    /// Those of `sightings` that count, each with the number of people that it stands for.
    pub(super) async fn first_sightings(
        self,
        sightings: Vec<Sighting>,
        people_so_far: impl Fn(Owner, i32) -> i64,
    ) -> Result<Vec<(Sighting, i64)>, Error> {
        let (mut weights, mut sampled) = (FxHashMap::default(), FxHashMap::<i64, (Sighting, i64)>::default());
        for sighting in sightings {
            let Sighting { owner, minute, hash } = sighting;
            let people =
                *weights.entry((owner, minute / DAY)).or_insert_with(|| weight(people_so_far(owner, minute)));
            if hash & (people - 1) == 0 {
                let (first, _) = sampled.entry(hash).or_insert((sighting, people));
                first.minute = first.minute.min(minute);
            }
        }
        let mut sampled: Vec<_> = sampled.into_values().collect();
        if sampled.is_empty() {
            return Ok(sampled);
        }
        sampled.sort_unstable_by_key(|(sighting, _)| sighting.hash);
        let sql = "
            WITH new AS (INSERT INTO seen_visitors (day, hash) SELECT unnest($1), unnest($2) ON CONFLICT DO NOTHING RETURNING hash)
            SELECT ARRAY(SELECT hash FROM new)";
        let (days, hashes) = (column(&sampled, |row| row.0.minute / DAY), column(&sampled, |row| row.0.hash));
        let new: Vec<i64> = self.one(sql, &[&days, &hashes]).await?.get(0);
        let new = FxHashSet::from_iter(new);
        sampled.retain(|(sighting, _)| new.contains(&sighting.hash));
        Ok(sampled)
    }
}

/// For how many people each sampled one counts, after `people` on a day. It is a power of two.
fn weight(people: i64) -> i64 {
    (people / EXACT_PEOPLE).checked_ilog2().map_or(1, |doublings| 2 << doublings)
}
