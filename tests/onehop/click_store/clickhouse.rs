//! What only ClickHouse can get wrong: it has no transactions, and detail may come to it from Postgres.

use onehop_model::{LinkId, UnixMillis};
use onehop_store::{Shipment, StatsSubject, Store};
use uuid::Uuid;

use super::{ACCOUNT, DAY_MS, Fixture, all_time, human};
use crate::harness::{ClickHouse, Detail};

impl Fixture {
    fn rows(&self) -> Vec<u64> {
        self.clickhouse.as_ref().unwrap().rows("1")
    }

    /// By the feed, the link's detail and the account's roll-ups.
    fn counted(&self) -> [i64; 3] {
        let series = self.stats(&all_time(StatsSubject::Link(LinkId(1)))).series;
        let of_link = series.iter().map(|point| point.counts.total()).sum();
        [self.follow(&mut 0).len() as i64, of_link, self.stats(&all_time(ACCOUNT)).counts.total()]
    }
}

#[test]
fn rows_of_a_shipment_that_did_not_commit_never_count_and_are_deleted() {
    let (fixture, now) = (Fixture::new(Detail::ClickHouse), UnixMillis::now());
    let (clicks, process) = ([human(1, now, 1); 10], Uuid::new_v4());
    fixture.ship_as(process, 1, &clicks);
    fixture.sql.run(
        "CREATE CONSTRAINT TRIGGER fail AFTER UPDATE ON click_sources DEFERRABLE INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION refuse('the commit fails')",
    );
    for _ in 0..2 {
        let shipment =
            Shipment { installation: fixture.installation, process, sequences: 2..=2, clicks: &clicks };
        fixture.runtime.block_on(fixture.store.store_clicks(&shipment)).unwrap_err();
    }
    fixture.sql.run("DROP TRIGGER fail ON click_sources");
    fixture.ship_as(process, 2, &clicks);
    assert_eq!((fixture.rows(), fixture.counted()), (vec![40, 40], [20; 3]));

    // Postgres goes back by one shipment, as in a failover without synchronous replication.
    let tables = ["click_state", "click_sources", "click_writers", "click_rollups", "link_totals"];
    tables
        .iter()
        .for_each(|table| drop(fixture.sql.run(&format!("CREATE TABLE old_{table} AS TABLE {table}"))));
    fixture.ship_as(process, 3, &clicks);
    for table in tables {
        fixture.sql.run(&format!("DELETE FROM {table}; INSERT INTO {table} TABLE old_{table}"));
    }
    fixture.ship_as(process, 3, &clicks);
    fixture.sweep(now);
    assert_eq!((fixture.rows(), fixture.counted()), (vec![60, 60], [30; 3]));

    fixture.sweep(UnixMillis(now.0 + DAY_MS));
    assert_eq!(fixture.sql.run("SELECT count(*) FROM click_writers"), "0");
    fixture.ship_as(process, 4, &clicks);
    assert_eq!((fixture.rows(), fixture.counted()), (vec![40, 40], [40; 3]));
}

#[test]
fn move_keeps_every_click_and_cursor_while_more_come() {
    let (mut fixture, now) = (Fixture::new(Detail::Postgres), UnixMillis::now());
    // More days than one insert may hold.
    fixture.ship(&Vec::from_iter((0..110).map(|day| human(1, UnixMillis(now.0 - day * DAY_MS), day))));
    let (unaware, server) = (fixture.store.clone(), ClickHouse::new());
    fixture.store = unaware.clone().with_clickhouse(Some(server.url().parse().unwrap()));
    fixture.clickhouse = Some(server);
    let (mut cursor, fixture) = (0, &fixture);
    let before = fixture.follow(&mut cursor);

    let move_clicks = || fixture.runtime.block_on(fixture.store.move_clicks(|_| {}));
    fixture.sql.run("ALTER TABLE click_state ADD CONSTRAINT cut_short CHECK (NOT in_clickhouse)");
    move_clicks().unwrap_err();
    fixture.sql.run("ALTER TABLE click_state DROP CONSTRAINT cut_short");
    let more = std::thread::scope(|scope| {
        let mover = scope.spawn(move_clicks);
        let during = std::iter::repeat_with(|| fixture.ship(&[human(1, now, 1)]));
        let shipped = 1 + during.take_while(|()| !mover.is_finished()).count();
        assert!(mover.join().unwrap().unwrap() >= Some(110));
        shipped
    });
    assert_eq!(move_clicks().unwrap(), None);
    assert_eq!(fixture.follow(&mut cursor).len(), more);
    assert_eq!(fixture.follow(&mut 0)[..110], before);
    assert_eq!(fixture.counted(), [110 + more as i64; 3]);
    fixture.retire_before(0);
    assert_eq!(fixture.sql.run("SELECT count(*) FROM clicks"), "0");

    let refusal = fixture
        .runtime
        .block_on(Store::stats(&unaware, &all_time(StatsSubject::Link(LinkId(1)))))
        .unwrap_err();
    assert!(refusal.to_string().contains("--clickhouse-url"), "{refusal}");
}
