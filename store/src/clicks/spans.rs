//! Covering a stretch of time with as few roll-ups as possible. Times are minutes since 1970.

use std::ops::Range;

/// The rows of one grain that start from `since` up to `until`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Span {
    pub(super) grain: i32,
    pub(super) since: i32,
    pub(super) until: i32,
}

pub(super) const MINUTE: i32 = 1;
pub(super) const HOUR: i32 = 60;
pub(super) const DAY: i32 = 1440;
pub(super) const GRAINS: [i32; 3] = [DAY, HOUR, MINUTE];

/// Covers the time from the first edge to the last, with no row across an edge.
pub(super) fn cover(edges: &[i32]) -> Vec<Span> {
    let mut spans = Vec::new();
    edges.windows(2).for_each(|pair| split(pair[0]..pair[1], &GRAINS, &mut spans));
    spans
}

/// Where an edge is alone in its hour, moves it to that hour's end, and returns the minutes that it passed.
/// In a zone such as India's, reading these and the hours takes half the rows of reading only minutes.
pub(super) fn round_up_to_hours(edges: &mut [i32], retired_before: i32) -> Vec<Span> {
    let mut passed = Vec::new();
    for n in 1..edges.len().saturating_sub(1) {
        let (since, hour) = (edges[n], edges[n] / HOUR * HOUR);
        let is_alone = edges[n - 1] <= hour && hour + HOUR <= edges[n + 1];
        if since != hour && is_alone && since / DAY >= retired_before {
            edges[n] = hour + HOUR;
            passed.push(Span { grain: MINUTE, since, until: edges[n] });
        }
    }
    passed
}

/// A retired day cannot be cut, so all its clicks count as if they came at noon UTC.
/// This moves an edge in such a day to the midnight that has the same effect.
pub(super) fn snap(edge: i32, retired_before: i32) -> i32 {
    if edge / DAY < retired_before { (edge + DAY / 2 - 1) / DAY * DAY } else { edge }
}

/// The minute at which the clicks of `minute` count.
pub(super) fn counted_at(minute: i32, retired_before: i32) -> i32 {
    if minute / DAY < retired_before { minute / DAY * DAY + DAY / 2 } else { minute }
}

fn split(range: Range<i32>, grains: &[i32], spans: &mut Vec<Span>) {
    let Some((&grain, finer)) = grains.split_first().filter(|_| !range.is_empty()) else { return };
    let (since, until) = ((range.start + grain - 1) / grain * grain, range.end / grain * grain);
    if since >= until {
        return split(range, finer, spans);
    }
    split(range.start..since, finer, spans);
    match spans.last_mut() {
        Some(last) if (last.grain, last.until) == (grain, since) => last.until = until,
        _ => spans.push(Span { grain, since, until }),
    }
    split(until..range.end, finer, spans);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn range_takes_whole_days_then_hours_then_minutes() {
        let spans: Vec<_> =
            cover(&[1350, 4385]).iter().map(|span| (span.grain, span.since, span.until)).collect();
        assert_eq!(
            spans,
            [(1, 1350, 1380), (60, 1380, 1440), (1440, 1440, 4320), (60, 4320, 4380), (1, 4380, 4385)]
        );
        assert_eq!(cover(&[0, 1440, 2880]), [Span { grain: DAY, since: 0, until: 2880 }]);
    }

    #[test]
    fn only_an_inner_edge_alone_in_its_hour_of_a_kept_day_is_rounded() {
        let mut edges = [30, 90, 1470, 1530, 1620, 1690, 1691, 1770];
        let passed: Vec<_> =
            round_up_to_hours(&mut edges, 1).iter().map(|span| (span.since, span.until)).collect();
        assert_eq!(edges, [30, 90, 1500, 1560, 1620, 1690, 1691, 1770]);
        assert_eq!(passed, [(1470, 1500), (1530, 1560)]);
    }

    #[test]
    fn retired_day_is_in_a_range_exactly_if_its_noon_is() {
        assert_eq!([1440, 2160, 2161, 2879, 2881].map(|edge| snap(edge, 2)), [1440, 1440, 2880, 2880, 2881]);
    }
}
