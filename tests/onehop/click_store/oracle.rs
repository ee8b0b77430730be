//! What stats should say, counted from the clicks one by one.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use onehop_model::{Class, ClassifiedClick};
use onehop_store::{ClickCounts, Dimension, Interval, Period, Stats, StatsQuery, StatsSubject, TopLink};

pub(super) fn check(query: &StatsQuery, stats: &Stats, clicks: &[ClassifiedClick<'_>], retired_before: i32) {
    let links = match query.subject {
        StatsSubject::Account(_) => 1..=5,
        StatsSubject::Campaign(_) => 4..=5,
        StatsSubject::Tag(..) => 1..=2,
        StatsSubject::Link(link) => link.0..=link.0,
    };
    let (mut seen, mut counts) = (HashSet::new(), ClickCounts::default());
    let (mut series, mut values) =
        (vec![counts; stats.series.len()], vec![BTreeMap::<String, i64>::new(); query.by.len()]);
    for click in clicks.iter().filter(|click| links.contains(&click.link.0)) {
        let (class, count) = (click.traits.agent.class, i64::from(click.count));
        let apart = matches!(query.subject, StatsSubject::Tag(..)).then_some(click.link);
        let is_new = class == Class::Human && seen.insert((click.at.day(), click.traits.visitor, apart));
        let Some(at) = time_within(click, query.period, retired_before) else { continue };
        let of = |wanted| if class == wanted { count } else { 0 };
        let (human, preview, bot) = (of(Class::Human), of(Class::Preview), of(Class::Bot));
        let one =
            ClickCounts { human, preview, bot, unclassified: of(Class::Unclassified), unique: is_new.into() };
        let place = stats.series.partition_point(|point| point.start <= at) - 1;
        let [local, start] = [at, stats.series[place].start].map(|time| time.to_zoned(query.zone.clone()));
        let unit = match query.interval {
            Interval::Minute => "%F %R",
            Interval::Hour => "%F %H",
            Interval::Day => "%F",
        };
        if series[place].total() == 0 || query.interval == Interval::Day {
            assert_eq!(local.strftime(unit).to_string(), start.strftime(unit).to_string(), "{query:?}");
        }
        series[place] += one;
        counts += one;
        for (by, values) in query.by.iter().zip(&mut values).filter(|_| class == Class::Human) {
            *values.entry(value(click, *by)).or_default() += 1;
        }
    }
    assert_eq!(stats.counts, counts, "{query:?}");
    assert!(stats.series.iter().map(|point| point.counts).eq(series), "{query:?}");

    let breakdowns = values.into_iter().map(|values| {
        let mut values = Vec::from_iter(values);
        values.sort_by_key(|(_, count)| -count);
        let rest: i64 = values.drain(query.limit.min(values.len())..).map(|(_, count)| count).sum();
        values.extend((rest > 0).then(|| ("(other)".to_owned(), rest)));
        values
    });
    assert_eq!(stats.breakdowns, Vec::from_iter(breakdowns), "{query:?}");
}

pub(super) fn check_top(
    top: &[TopLink],
    by_tag: bool,
    period: Period,
    clicks: &[ClassifiedClick<'_>],
    retired_before: i32,
) {
    let humans = |link| {
        let of_link =
            clicks.iter().filter(|click| click.link.0 == link && click.traits.agent.class == Class::Human);
        (link, of_link.filter_map(|click| time_within(click, period, retired_before)).count() as i64)
    };
    let mut links: Vec<_> =
        (1..=if by_tag { 2 } else { 3 }).map(humans).filter(|(_, count)| *count > 0).collect();
    links.sort_by_key(|(_, count)| -count);
    links.truncate(2);
    assert_eq!(top.iter().map(|link| (link.id.0, link.human)).collect::<Vec<_>>(), links, "{period:?}");
}

/// The start of the minute at which a click counts, if any of that minute is in the period.
fn time_within(click: &ClassifiedClick<'_>, period: Period, retired_before: i32) -> Option<Timestamp> {
    let minute =
        if click.at.day() < retired_before { click.at.day() * 1440 + 720 } else { click.at.minute() };
    let start = Timestamp::from_second(i64::from(minute) * 60).unwrap();
    let end = start + SignedDuration::from_mins(1);
    (period.from.is_none_or(|from| from < end) && period.to.is_none_or(|to| start < to)).then_some(start)
}

fn value(click: &ClassifiedClick<'_>, dimension: Dimension) -> String {
    let traits = click.traits;
    match dimension {
        Dimension::Referrer if traits.referrer.is_empty() => "(direct)",
        Dimension::Referrer => traits.referrer,
        Dimension::Country if traits.country.as_str().is_empty() => "(unknown)",
        Dimension::Country => traits.country.as_str(),
        Dimension::Device => traits.agent.device.name(),
        Dimension::Os => traits.agent.os.name(),
        Dimension::Browser => traits.agent.browser.name(),
    }
    .to_owned()
}
