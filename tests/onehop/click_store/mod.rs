//! The click store, given clicks of any time, and checked against a plain count of the same clicks.

mod clickhouse;
mod oracle;
mod totals;

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::date;
use jiff::tz::TimeZone;
use onehop_model::{
    AccountId, Agent, CampaignId, Class, ClassifiedClick, Country, DomainId, Installation, LinkId, Traits,
    UnixMillis,
};
use onehop_store::{
    ClickFilter, Dimension, FeedClick, Interval, Period, Shipment, Stats, StatsQuery, StatsSubject, Store,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Runtime;
use uuid::Uuid;

use crate::harness::{ClickHouse, Detail, Postgres, Sql, on_both_stores};

/// Links 1 to 3 are plain, and the first two have the tag. 4 and 5 are recipients. 6 is another account's.
const CODES: [&str; 7] = ["", "one", "two", "three", "four", "five", "six"];
const TAG: &str = "spring";
const ACCOUNT: StatsSubject = StatsSubject::Account(AccountId::DEFAULT);
const CAMPAIGN: StatsSubject = StatsSubject::Campaign(CampaignId(1));
const DAY_MS: u64 = 86_400_000;

on_both_stores!(
    series_and_breakdowns_sum_to_the_totals_in_any_zone_through_retries_and_retention,
    feed_misses_no_click_while_nodes_ship_at_once,
    erased_recipient_keeps_totals_and_gets_no_detail_again,
    top_links_are_counted_in_full_when_the_rollups_cannot_name_them_all,
);

struct Fixture {
    store: Store,
    installation: Installation,
    sql: Sql,
    runtime: Runtime,
    clickhouse: Option<ClickHouse>,
    _postgres: Postgres,
}

impl Fixture {
    fn new(detail: Detail) -> Self {
        let (postgres, runtime) = (Postgres::new(), Runtime::new().unwrap());
        let (store, sql) = (Store::new(&postgres.url().parse().unwrap(), 8), postgres.sql());
        let clickhouse = (detail == Detail::ClickHouse).then(ClickHouse::new);
        let store = store.with_clickhouse(clickhouse.as_ref().map(|server| server.url().parse().unwrap()));
        runtime.block_on(store.migrate()).unwrap();
        assert!(clickhouse.is_none() || runtime.block_on(store.adopt_clickhouse()).unwrap());
        sql.run(&format!(
            "INSERT INTO accounts (name) VALUES ('other');
             INSERT INTO links (code, destination, tags)
             VALUES ('one', 'https://example.com/', '{{{TAG}}}'), ('two', 'https://example.com/', '{{x,{TAG}}}'),
                    ('three', 'https://example.com/', '{{x}}')"
        ));
        sql.add_campaign(&["four", "five"]);
        sql.run(&format!("INSERT INTO links (code, destination, account_id, tags) VALUES ('six', 'https://example.com/', 2, '{{{TAG}}}')"));
        let installation = Installation(sql.run("SELECT id FROM installation").parse().unwrap());
        Self { store, installation, sql, runtime, clickhouse, _postgres: postgres }
    }

    fn ship_as(&self, process: Uuid, sequence: i64, clicks: &[ClassifiedClick<'_>]) -> Option<u64> {
        let shipment =
            Shipment { installation: self.installation, process, sequences: sequence..=sequence, clicks };
        self.runtime.block_on(self.store.store_clicks(&shipment)).unwrap()
    }

    fn ship(&self, clicks: &[ClassifiedClick<'_>]) {
        assert_eq!(self.ship_as(Uuid::new_v4(), 1, clicks), Some(0));
    }

    fn stats(&self, query: &StatsQuery) -> Stats {
        self.runtime.block_on(self.store.stats(query)).unwrap()
    }

    fn retire_before(&self, day: i32) {
        self.runtime.block_on(self.store.retire_clicks(UnixMillis((day as u64 + 30) * DAY_MS), 30)).unwrap();
    }

    fn sweep(&self, now: UnixMillis) {
        self.runtime.block_on(self.store.sweep_clickhouse(now)).unwrap();
    }

    /// How many rows of detail meet the condition for their store.
    fn stored(&self, in_postgres: &str, in_clickhouse: &str) -> u64 {
        match &self.clickhouse {
            Some(server) => server.rows(in_clickhouse).iter().sum(),
            None => {
                self.sql.run(&format!("SELECT count(*) FROM clicks WHERE {in_postgres}")).parse().unwrap()
            }
        }
    }

    /// Follows the account's feed from `cursor` to its end.
    fn follow(&self, cursor: &mut i64) -> Vec<FeedClick> {
        let filter = ClickFilter {
            account: AccountId::DEFAULT,
            campaign: None,
            link: None,
            class: None,
            period: Period::default(),
        };
        let mut clicks = Vec::new();
        loop {
            let page = self.runtime.block_on(self.store.click_feed(&filter, *cursor, 700)).unwrap();
            *cursor = page.cursor;
            clicks.extend(page.clicks);
            if !page.has_more {
                return clicks;
            }
        }
    }
}

fn all_time(subject: StatsSubject) -> StatsQuery {
    let (period, by) = (Period::default(), vec![Dimension::Referrer]);
    StatsQuery { subject, period, zone: TimeZone::UTC, interval: Interval::Day, by, limit: 1000 }
}

fn millis(time: &str) -> UnixMillis {
    UnixMillis(time.parse::<Timestamp>().unwrap().as_millisecond() as u64)
}

fn human(link: i64, at: UnixMillis, visitor: u64) -> ClassifiedClick<'static> {
    let traits =
        Traits { agent: Agent { class: Class::Human, ..Agent::default() }, visitor, ..Traits::default() };
    ClassifiedClick {
        link: LinkId(link),
        domain: DomainId::DEFAULT,
        code: CODES[link as usize],
        at,
        count: 1,
        traits,
    }
}

/// In the order of their times. Links 1 and 4 get enough of them to become busy on the way.
fn random_clicks(random: &mut StdRng) -> Vec<ClassifiedClick<'static>> {
    // The clocks change in New York; in London; and in Sydney and on Lord Howe, by half an hour there.
    let changes = ["2026-03-08T07:00Z", "2026-03-29T01:00Z", "2026-04-04T15:00Z"].map(millis);
    let click = |_| {
        let reach = *[2 * 3_600_000, 2 * DAY_MS].choose(random).unwrap();
        let at = UnixMillis(changes.choose(random).unwrap().0 - reach + random.random_range(0..2 * reach));
        let link = *[1, 1, 1, 1, 1, 1, 4, 4, 4, 4, 4, 4, 2, 3, 5, 6].choose(random).unwrap();
        let class = *[1, 1, 1, 1, 2, 3, 0].choose(random).unwrap();
        if class == 0 {
            return ClassifiedClick {
                count: random.random_range(1..9),
                traits: Traits::default(),
                ..human(link, at, 0)
            };
        }
        let traits = Traits {
            agent: Agent::from_numbers([
                class,
                random.random_range(0..4),
                random.random_range(0..4),
                random.random_range(0..6),
            ]),
            visitor: if class == 1 { random.random_range(1..200) } else { 0 },
            country: Country::new([&b"GB"[..], b"VN", b""].choose(random).unwrap()),
            referrer: ["", "t.co", "example.org"].choose(random).unwrap(),
            is_fallback: random.random_bool(0.1),
        };
        ClassifiedClick { traits, ..human(link, at, 0) }
    };
    let mut clicks: Vec<_> = (0..14_000).map(click).collect();
    clicks.sort_by_key(|click| click.at);
    clicks
}

fn random_query(random: &mut StdRng, clicks: &[ClassifiedClick<'_>]) -> StatsQuery {
    use Dimension::{Browser, Country, Device, Os, Referrer};
    let zones = [
        "UTC",
        "America/New_York",
        "Europe/London",
        "Asia/Kolkata",
        "Asia/Kathmandu",
        "Australia/Lord_Howe",
        "Pacific/Kiritimati",
    ];
    let links = (1..6).map(|link| StatsSubject::Link(LinkId(link)));
    let subjects: Vec<_> =
        links.chain([ACCOUNT, CAMPAIGN, StatsSubject::Tag(AccountId::DEFAULT, TAG.into())]).collect();
    let (interval, most_days) =
        *[(Interval::Minute, 2), (Interval::Hour, 30), (Interval::Day, 60)].choose(random).unwrap();
    let middle = clicks.choose(random).unwrap().at.0.cast_signed();
    let mut end = |sign: i64| {
        let distance = random.random_range(1..most_days * DAY_MS as i64 / 2) >> random.random_range(0..5);
        let is_open = interval == Interval::Day && random.random_bool(0.3);
        (!is_open).then(|| Timestamp::from_millisecond(middle + sign * distance).unwrap())
    };
    StatsQuery {
        period: Period { from: end(-1), to: end(1) },
        subject: subjects.choose(random).unwrap().clone(),
        zone: TimeZone::get(zones.choose(random).unwrap()).unwrap(),
        interval,
        by: [Referrer, Device, Os, Browser, Country]
            .into_iter()
            .filter(|_| random.random_bool(0.5))
            .collect(),
        limit: random.random_range(1..8),
    }
}

fn series_and_breakdowns_sum_to_the_totals_in_any_zone_through_retries_and_retention(detail: Detail) {
    let (fixture, mut random) = (Fixture::new(detail), StdRng::seed_from_u64(6));
    let mut clicks = random_clicks(&mut random);
    let processes = [Uuid::new_v4(), Uuid::new_v4()];
    let batches: Vec<_> = clicks.chunks(500).collect();
    for (n, batch) in batches.iter().enumerate() {
        assert_eq!(fixture.ship_as(processes[n % 2], n as i64, batch), Some(0));
        let again = random.random_range(0..=n);
        assert_eq!(fixture.ship_as(processes[again % 2], again as i64, batches[again]), None);
    }
    assert_eq!(
        fixture.sql.run("SELECT array_agg(link_id ORDER BY link_id) FROM link_totals WHERE busy"),
        "{1,4}"
    );

    let mut check = |clicks: &[ClassifiedClick<'_>], retired_before| {
        for _ in 0..40 {
            let query = random_query(&mut random, clicks);
            oracle::check(&query, &fixture.stats(&query), clicks, retired_before);
            for tag in [None, Some(TAG)] {
                let top = fixture.store.top_links(AccountId::DEFAULT, tag, query.period, 2);
                let top = fixture.runtime.block_on(top).unwrap();
                oracle::check_top(&top, tag.is_some(), query.period, clicks, retired_before);
            }
        }
    };
    check(&clicks, 0);

    let line = millis("2026-03-29T00:00Z");
    fixture.retire_before(line.day());
    // These waited in a spool until their day had retired.
    let late = [1, 2, 5].map(|link| human(link, millis("2026-03-08T01:00Z"), 1000 + link as u64));
    fixture.ship(&late);
    clicks.extend(late);
    check(&clicks, line.day());
    let kept = clicks.iter().filter(|click| click.at >= line && click.link != LinkId(6));
    assert_eq!(fixture.follow(&mut 0).len(), kept.count());
    let oldest = "SELECT min(start) / 1440 FROM click_rollups WHERE minutes < 1440";
    assert_eq!(fixture.sql.run(oldest), line.day().to_string());
    assert_eq!(fixture.stored("at < '2026-03-29Z'", &format!("day < {}", line.day())), 0);
}

fn feed_misses_no_click_while_nodes_ship_at_once(detail: Detail) {
    let fixture = &Fixture::new(detail);
    let (mut cursor, mut seen) = (0, Vec::new());
    std::thread::scope(|scope| {
        let node = |node: u64| {
            // Each node's clicks are older than the last node's, and on another day.
            let click = move |n| human(3, UnixMillis((20_000 - node) * DAY_MS + n), 1);
            move || {
                (0..15)
                    .for_each(|batch| fixture.ship(&Vec::from_iter((batch * 40..batch * 40 + 40).map(click))))
            }
        };
        let nodes = [0, 1, 2].map(|number| scope.spawn(node(number)));
        while !nodes.iter().all(|node| node.is_finished()) {
            seen.extend(fixture.follow(&mut cursor));
        }
    });
    seen.extend(fixture.follow(&mut cursor));
    assert!(seen.is_sorted_by(|a, b| a.id < b.id));
    assert_eq!((seen.len(), BTreeSet::from_iter(seen.iter().map(|click| click.at)).len()), (1800, 1800));
}

fn erased_recipient_keeps_totals_and_gets_no_detail_again(detail: Detail) {
    let (fixture, now) = (Fixture::new(detail), UnixMillis::now());
    let fallback = ClassifiedClick {
        traits: Traits { is_fallback: true, ..human(5, now, 2).traits },
        ..human(5, now, 2)
    };
    fixture.ship(&[human(4, now, 1), human(4, now, 1), fallback]);
    fixture.sql.run("UPDATE links SET erased_at = now() WHERE id = 4");
    let reach = fixture.runtime.block_on(async {
        let mut connection = fixture.store.connection().await.unwrap();
        let transaction = connection.transaction().await.unwrap();
        transaction.db().erase_clicks(LinkId(4)).await.unwrap();
        transaction.commit().await.unwrap();
        let campaign = connection.db().campaign(CampaignId(1), false).await.unwrap().unwrap();
        (campaign.recipients, campaign.clicked)
    });
    assert_eq!(reach, (2, 1));
    fixture.ship(&[human(4, now, 1)]);

    assert_eq!(fixture.follow(&mut 0).iter().map(|click| &*click.code).collect::<Vec<_>>(), ["five"]);
    let totals =
        "SELECT (total, human, reached, first_click_at, last_click_at) FROM link_totals WHERE link_id = 4";
    assert_eq!(fixture.sql.run(totals), "(3,3,3,,)");
    let link = fixture.stats(&all_time(StatsSubject::Link(LinkId(4))));
    assert_eq!((link.counts.human, link.breakdowns), (3, vec![vec![("(unknown)".into(), 3)]]));
    assert!(link.series.iter().all(|point| point.counts.total() == 0));
    assert_eq!(fixture.stats(&all_time(CAMPAIGN)).counts.human, 4);
    fixture.sweep(now);
    assert!(fixture.stored("link_id = 4", "link_id = 4") == 0 && fixture.stored("true", "1") > 0);
}

#[test]
fn imported_clicks_count_in_the_links_total_and_are_never_billed() {
    let fixture = Fixture::new(Detail::Postgres);
    fixture.ship(&[human(1, millis("2026-03-01T23:59:59.999Z"), 1)]);
    let days = fixture.runtime.block_on(async {
        let connection = fixture.store.connection().await.unwrap();
        for clicks in [900, 700, 700] {
            connection.db().set_imported_clicks(&[(LinkId(1), clicks), (LinkId(2), 5)]).await.unwrap();
        }
        connection.db().usage(AccountId::DEFAULT, date(2026, 3, 1), date(2026, 3, 2)).await.unwrap()
    });
    assert_eq!(days.iter().map(|day| day.clicks.total()).collect::<Vec<_>>(), [1, 0]);
    let stats = fixture.stats(&all_time(StatsSubject::Link(LinkId(1))));
    assert_eq!((stats.counts.total(), stats.counts.unclassified, stats.imported), (701, 700, 700));
}

#[test]
fn click_on_an_id_that_another_link_has_now_is_not_counted() {
    let (fixture, now) = (Fixture::new(Detail::Postgres), UnixMillis::now());
    let strays =
        [LinkId(1), LinkId(99)].map(|link| ClassifiedClick { link, code: "before", ..human(1, now, 1) });
    assert_eq!(fixture.ship_as(Uuid::new_v4(), 1, &strays), Some(2));
    assert_eq!(fixture.ship_as(Uuid::new_v4(), 1, &[strays[0], human(1, now, 1), strays[1]]), Some(2));
    assert_eq!((fixture.sql.total_clicks(), fixture.stats(&all_time(ACCOUNT)).counts.total()), (1, 1));
}

#[test]
fn first_click_after_an_erasure_or_an_import_is_counted_as_later_ones_are() {
    let (fixture, now) = (Fixture::new(Detail::Postgres), UnixMillis::now());
    fixture.sql.run("UPDATE links SET erased_at = now() WHERE id = 4");
    fixture.runtime.block_on(async {
        let connection = fixture.store.connection().await.unwrap();
        connection.db().set_imported_clicks(&[(LinkId(6), 10)]).await.unwrap();
    });
    for shipped in 1..=2 {
        fixture.ship(&[human(4, now, 1), human(6, now, 1)]);
        let totals =
            "SELECT array_agg(total || ' ' || (last_click_at IS NULL) ORDER BY link_id) FROM link_totals";
        assert_eq!(fixture.sql.run(totals), format!(r#"{{"{shipped} true","{} false"}}"#, 10 + shipped));
        for subject in [CAMPAIGN, ACCOUNT, StatsSubject::Account(AccountId(2))] {
            assert_eq!(fixture.stats(&all_time(subject)).counts.human, shipped);
        }
    }
    assert_eq!(fixture.sql.run("SELECT array_agg(link_id) FROM clicks"), "{6,6}");
}

#[test]
fn large_shipment_is_in_the_feed_minute_by_minute_and_in_each_links_order() {
    let (fixture, start) = (Fixture::new(Detail::Postgres), millis("2026-03-01T23:55Z"));
    let click = |n: u64| human(3 - n as i64 % 3, UnixMillis(start.0 + n * 100), n);
    fixture.ship(&Vec::from_iter((0..6000).map(click)));
    let feed = fixture.follow(&mut 0);
    assert!(feed.len() == 6000 && feed.is_sorted_by_key(|click| UnixMillis::from(click.at).minute()));
    for code in &CODES[1..=3] {
        assert!(feed.iter().filter(|click| click.code == *code).is_sorted_by_key(|click| click.at));
    }
}

#[test]
fn crowd_is_counted_closely_and_a_flood_of_referrers_hides_no_common_one() {
    let (fixture, at) = (Fixture::new(Detail::Postgres), millis("2026-03-01T12:00Z"));
    let hosts: Vec<_> =
        (0..70_000).map(|n| if n % 50 == 0 { "t.co".into() } else { format!("{n}.example") }).collect();
    let clicks: Vec<_> = (0..)
        .zip(&hosts)
        .map(|(n, referrer)| ClassifiedClick {
            traits: Traits { referrer, ..human(1, at, n).traits },
            ..human(1, at, n)
        })
        .collect();
    let people = || fixture.stats(&all_time(ACCOUNT)).counts.unique;
    fixture.ship(&clicks[..50_000]);
    assert_eq!(people(), 50_000);
    fixture.ship(&clicks[50_000..]);
    let estimate = people();
    fixture.ship(&clicks[45_000..55_000]);
    assert!((69_300..70_700).contains(&estimate) && people() == estimate, "{estimate}");

    let breakdown = fixture.stats(&all_time(ACCOUNT)).breakdowns.remove(0);
    assert_eq!(breakdown[0], ("t.co".into(), 1600));
    assert!(breakdown.len() <= 401 && breakdown.iter().map(|(_, count)| count).sum::<i64>() == 80_000);
}

fn top_links_are_counted_in_full_when_the_rollups_cannot_name_them_all(detail: Detail) {
    let (fixture, at) = (Fixture::new(detail), millis("2026-03-01T12:00Z"));
    fixture.sql.run("INSERT INTO links (id, code, destination) SELECT n, n, 'https://example.com/' FROM generate_series(100, 1099) AS n");
    let codes: Vec<_> = (100..1100).map(|id| (LinkId(id), id.to_string())).collect();
    let clicks: Vec<_> =
        codes.iter().map(|(link, code)| ClassifiedClick { link: *link, code, ..human(1, at, 1) }).collect();
    fixture.ship(&clicks);
    fixture.ship(&[clicks[999]; 4]);
    let top = fixture
        .runtime
        .block_on(fixture.store.top_links(AccountId::DEFAULT, None, Period::default(), 1))
        .unwrap();
    assert_eq!(top.iter().map(|link| (&*link.code, link.human)).collect::<Vec<_>>(), [("1099", 5)]);
}
