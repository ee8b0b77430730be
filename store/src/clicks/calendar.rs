//! Minutes, hours and days as a time zone has them. Times are minutes since 1970.

use std::ops::Range;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use onehop_model::UnixMillis;

/// The length of a point in a series.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Interval {
    Minute,
    Hour,
    Day,
}

const EPOCH: Date = date(1970, 1, 1);

impl Interval {
    /// The start of each period that overlaps `range`. The first may lie before it.
    pub(super) fn starts(self, range: Range<i32>, zone: &TimeZone) -> impl Iterator<Item = i32> {
        let first = (!range.is_empty()).then(|| self.start(range.start, zone));
        // A change of the clocks can make a period longer or shorter than usual.
        let step = match self {
            Self::Minute => 1,
            Self::Hour => 30,
            Self::Day => 12 * 60,
        };
        let next =
            move |&start: &i32| (1..).map(|n| self.start(start + n * step, zone)).find(|next| *next > start);
        std::iter::successors(first, next).take_while(move |start| *start < range.end)
    }

    fn start(self, minute: i32, zone: &TimeZone) -> i32 {
        let local = || time_of(minute).to_zoned(zone.clone());
        match self {
            Self::Minute => minute,
            Self::Hour => minute - i32::from(local().minute()),
            Self::Day => local()
                .start_of_day()
                .map_or(minute, |start| start.timestamp().as_second().div_euclid(60) as i32),
        }
    }
}

pub(super) fn time_of(minute: i32) -> Timestamp {
    Timestamp::from_second(i64::from(minute) * 60).expect("32 bits of minutes end in the year 6053")
}

/// The minute that holds `time`, within the years in which a click can be.
pub(super) fn minute_of(time: Timestamp) -> i32 {
    UnixMillis::from(time).minute()
}

pub(super) fn day_of(date: Date) -> i32 {
    (date.duration_since(EPOCH).as_hours() / 24) as i32
}

pub(super) fn date_of(day: i32) -> Date {
    EPOCH.saturating_add(SignedDuration::from_hours(i64::from(day) * 24))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(interval: Interval, zone: &str, from: &str, minutes: i32) -> Vec<i32> {
        let (zone, from) = (TimeZone::get(zone).unwrap(), minute_of(from.parse().unwrap()));
        let starts: Vec<_> = interval.starts(from..from + minutes, &zone).collect();
        starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    #[test]
    fn days_follow_the_clocks() {
        assert_eq!(
            lengths(Interval::Day, "America/New_York", "2026-03-07T12:00Z", 3 * 1440),
            [1440, 1380, 1440]
        );
        assert_eq!(
            lengths(Interval::Day, "Europe/London", "2026-10-24T12:00Z", 3 * 1440),
            [1440, 1500, 1440]
        );
        // This day has no midnight.
        assert_eq!(
            lengths(Interval::Day, "America/Santiago", "2026-09-05T12:00Z", 3 * 1440),
            [1440, 1380, 1440]
        );
    }

    #[test]
    fn repeated_hour_is_a_point_of_its_own() {
        assert_eq!(lengths(Interval::Hour, "Europe/London", "2026-10-24T23:00Z", 300), [60; 4]);
    }
}
