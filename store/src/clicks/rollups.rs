//! Counts and breakdowns for each minute, hour and day of an account, a campaign or a link.
//!
//! All breakdowns of a period share its one row, so a shipment writes three rows for each owner.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::TryStreamExt;
use jiff::civil::Date;
use onehop_model::{AccountId, LinkId};
use tokio_postgres::{Row, RowStream};

use super::calendar::{date_of, day_of};
use super::counts::{Breakdown, ClickCounts, add_to, commonest};
use super::detail::Detail;
use super::spans::{DAY, Span};
use super::state::State;
use super::tally::Tally;
use crate::query::{Param, column, typed};
use crate::{Db, Error};

/// Whose clicks a roll-up counts.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct Owner {
    pub(super) kind: i16,
    pub(super) id: i64,
}

/// The key of a row.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Slot {
    owner: Owner,
    grain: i32,
    start: i32,
}

#[derive(Default)]
pub(super) struct Rollup {
    pub(super) counts: ClickCounts,
    pub(super) breakdowns: Breakdowns,
}

pub(super) type Breakdowns = BTreeMap<Cow<'static, str>, Breakdown>;

/// Some periods of some owners.
pub(super) struct Selection {
    pub(super) owners: Vec<Owner>,
    pub(super) spans: Vec<Span>,
}

/// An account's breakdown by link, which leaves out the links of recipients.
pub(super) const LINKS: &str = "link";
/// In one breakdown of one row. There are fewer countries than this.
pub(super) const MOST_VALUES: usize = 400;
/// A breakdown that overflows keeps this many, so that a newcomer has time to show that it is common.
const KEPT_VALUES: usize = 256;

const COUNTS: &str = "human, preview, bot, unclassified, visitors";
/// The offset keeps this to one range of the index for each owner and span.
const SELECTED: &str = "
    unnest($1, $2) AS owner (kind, id), unnest($3, $4, $5) AS span (grain, since, until), LATERAL (
        SELECT * FROM click_rollups
        WHERE (subject, subject_id, minutes) = (owner.kind, owner.id, span.grain) AND start >= span.since AND start < span.until
        OFFSET 0
    ) AS rollup";

impl Owner {
    pub(super) fn account(id: i32) -> Self {
        Self { kind: 1, id: id.into() }
    }

    pub(super) fn campaign(id: i32) -> Self {
        Self { kind: 2, id: id.into() }
    }

    pub(super) fn link(link: LinkId) -> Self {
        Self { kind: 3, id: link.0 }
    }
}

impl Selection {
    fn is_empty(&self) -> bool {
        self.owners.is_empty() || self.spans.is_empty()
    }
}

impl Slot {
    /// The period that holds `minute`.
    pub(super) fn at(owner: Owner, grain: i32, minute: i32) -> Self {
        Self { owner, grain, start: minute - minute % grain }
    }
}

impl Rollup {
    pub(super) fn add(&mut self, other: &Self) {
        self.counts += other.counts;
        for (dimension, values) in &other.breakdowns {
            let breakdown = self.breakdowns.entry(dimension.clone()).or_default();
            values.iter().for_each(|(value, count)| add_to(breakdown, value, *count));
        }
    }
}

impl Db<'_> {
    /// An account's clicks on each UTC day from `first` to `last` that had any. Imported clicks are on no day.
    pub(crate) async fn daily_clicks(
        self,
        account: AccountId,
        first: Date,
        last: Date,
    ) -> Result<BTreeMap<Date, ClickCounts>, Error> {
        let [since, until] = [day_of(first), day_of(last) + 1].map(|day| day.saturating_mul(DAY));
        let days = Selection {
            owners: vec![Owner::account(account.0)],
            spans: vec![Span { grain: DAY, since, until }],
        };
        let rows = self.rolled_up_counts(&days, &[]).await?;
        Ok(rows.into_iter().map(|(start, counts)| (date_of(start / DAY), counts.plausible())).collect())
    }

    /// The caller holds the lock, since this reads the rows and writes them back.
    pub(super) async fn add_to_rollups(self, mut tally: Tally<'_>) -> Result<(), Error> {
        let slots = tally.slots();
        if slots.is_empty() {
            return Ok(());
        }
        let (kinds, ids) = (column(&slots, |slot| slot.owner.kind), column(&slots, |slot| slot.owner.id));
        let (grains, starts) = (column(&slots, |slot| slot.grain), column(&slots, |slot| slot.start));
        let sql = format!(
            "SELECT {COUNTS}, breakdowns::text, place
             FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS slot (kind, id, grain, since, place), LATERAL (
                 SELECT * FROM click_rollups WHERE (subject, subject_id, minutes, start) = (kind, id, grain, since) LIMIT 1
             ) AS rollup"
        );
        let mut rollups = BTreeMap::new();
        for row in self.all(&sql, &[&kinds, &ids, &grains, &starts]).await? {
            let breakdowns = serde_json::from_str(row.get(5)).map_err(damaged)?;
            rollups.insert(
                slots[row.get::<_, i64>(6) as usize - 1],
                Rollup { counts: counts(&row), breakdowns },
            );
        }

        let people_so_far =
            |owner, minute| rollups.get(&Slot::at(owner, DAY, minute)).map_or(0, |day| day.counts.unique);
        for (sighting, people) in self.first_sightings(tally.take_sightings(), people_so_far).await? {
            tally.add_people(&sighting, people);
        }
        tally.add_into(&mut rollups);

        let mut rows: Vec<Rollup> = rollups.into_values().collect();
        for breakdown in rows.iter_mut().flat_map(|row| row.breakdowns.values_mut()) {
            if breakdown.len() > MOST_VALUES {
                *breakdown = commonest(std::mem::take(breakdown), KEPT_VALUES).into_iter().collect();
            }
        }
        let sql = format!(
            "INSERT INTO click_rollups (subject, subject_id, minutes, start, {COUNTS}, breakdowns)
             SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10::json[])
             ON CONFLICT (subject, subject_id, minutes, start) DO UPDATE SET ({COUNTS}, breakdowns) = (
                 excluded.human, excluded.preview, excluded.bot, excluded.unclassified, excluded.visitors, excluded.breakdowns
             )"
        );
        let values: &[&dyn Param] = &[
            &kinds,
            &ids,
            &grains,
            &starts,
            &column(&rows, |row| row.counts.human),
            &column(&rows, |row| row.counts.preview),
            &column(&rows, |row| row.counts.bot),
            &column(&rows, |row| row.counts.unclassified),
            &column(&rows, |row| row.counts.unique),
            &column(&rows, |row| serde_json::to_string(&row.breakdowns).expect("its keys are text")),
        ];
        self.run(&sql, values).await?;
        Ok(())
    }

    /// Adds the detail that quiet `links` have in `minutes` to their roll-ups.
    pub(super) async fn fold(
        self,
        detail: &Detail<'_>,
        state: State,
        links: &[LinkId],
        minutes: Range<i32>,
    ) -> Result<(), Error> {
        let (rows, mut tally) = (detail.clicks_of(links, minutes).await?, Tally::new(state.retired_before));
        rows.clicks().for_each(|click| tally.add(Owner::link(click.link), &click));
        self.add_to_rollups(tally).await
    }

    /// The sums of the selected rows, each with the start of its first. None reaches across an edge or a midnight.
    pub(super) async fn rolled_up_counts(
        self,
        selection: &Selection,
        edges: &[i32],
    ) -> Result<Vec<(i32, ClickCounts)>, Error> {
        let sums =
            COUNTS.split(", ").map(|name| format!("sum({name})::bigint")).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "SELECT {sums}, min(start) FROM {SELECTED} GROUP BY width_bucket(start, $6), start / {DAY}"
        );
        let rows = self.select(&sql, selection, &[&edges.to_vec()]).await?;
        Ok(rows.iter().map(|row| (row.get(5), counts(row))).collect())
    }

    /// Adds to one breakdown for each of `names`.
    pub(super) async fn add_rolled_up_breakdowns(
        self,
        selection: &Selection,
        names: &[&str],
        breakdowns: &mut [Breakdown],
    ) -> Result<(), Error> {
        if selection.is_empty() {
            return Ok(());
        }
        // Postgres needs several times as long to take the JSON apart.
        let sql = format!("SELECT breakdowns::text FROM {SELECTED}");
        let mut rows = std::pin::pin!(self.stream(&sql, selection, &[]).await?);
        while let Some(row) = rows.try_next().await? {
            let stored: Breakdowns = serde_json::from_str(row.get(0)).map_err(damaged)?;
            for (name, breakdown) in names.iter().zip(&mut *breakdowns) {
                for (value, count) in stored.get(*name).into_iter().flatten() {
                    add_to(breakdown, value, *count);
                }
            }
        }
        Ok(())
    }

    /// The human clicks of each owner that has any row.
    pub(super) async fn rolled_up_humans(self, selection: &Selection) -> Result<Vec<(i64, i64)>, Error> {
        let sql = format!("SELECT owner.id, sum(human)::bigint FROM {SELECTED} GROUP BY owner.id");
        Ok(self.select(&sql, selection, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    /// The starts of the first and the last row in each span of each owner.
    pub(super) async fn rolled_up_extent(self, selection: &Selection) -> Result<Vec<i32>, Error> {
        let end = |order| SELECTED.replace("OFFSET 0", &format!("ORDER BY start {order} LIMIT 1"));
        let sql = format!("SELECT start FROM {} UNION SELECT start FROM {}", end("ASC"), end("DESC"));
        Ok(self.select(&sql, selection, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    async fn select(self, sql: &str, selection: &Selection, more: &[&dyn Param]) -> Result<Vec<Row>, Error> {
        if selection.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.stream(sql, selection, more).await?.try_collect().await?)
    }

    async fn stream(
        self,
        sql: &str,
        Selection { owners, spans }: &Selection,
        more: &[&dyn Param],
    ) -> Result<RowStream, Error> {
        let values: &[&dyn Param] = &[
            &column(owners, |owner| owner.kind),
            &column(owners, |owner| owner.id),
            &column(spans, |span| span.grain),
            &column(spans, |span| span.since),
            &column(spans, |span| span.until),
        ];
        Ok(self.0.query_typed_raw(sql, typed(&[values, more].concat())).await?)
    }
}

fn counts(row: &Row) -> ClickCounts {
    let [human, preview, bot, unclassified, unique] = std::array::from_fn(|n| row.get(n));
    ClickCounts { human, preview, bot, unclassified, unique }
}

fn damaged(error: serde_json::Error) -> Error {
    Error::Refused(format!("a row of click_rollups has breakdowns that onehop did not write: {error}"))
}
