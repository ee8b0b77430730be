//! The totals of links, when one shipment has thousands of them.

use std::collections::BTreeMap;

use onehop_model::{Agent, Class, ClassifiedClick, DomainId, LinkId, Traits, UnixMillis};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::{Fixture, human};
use crate::harness::Detail;

const LINKS: std::ops::Range<i64> = 100..9100;

#[test]
fn large_shipments_give_each_link_its_own_totals() {
    let (fixture, mut random) = (Fixture::new(Detail::Postgres), StdRng::seed_from_u64(7));
    // Every third is a recipient.
    fixture.sql.run(&format!(
        "INSERT INTO links (id, code, campaign_id, destination)
         SELECT n, 'c' || n, CASE WHEN n % 3 = 0 THEN 1 END, 'https://example.com/' FROM generate_series({}, {}) AS n",
        LINKS.start,
        LINKS.end - 1
    ));
    let codes: BTreeMap<_, _> = LINKS.map(|id| (id, format!("c{id}"))).collect();
    let (start, mut expected) = (UnixMillis::now().0, BTreeMap::<i64, ([u32; 5], Vec<u64>)>::new());

    for _ in 0..3 {
        let (mut clicks, mut strays) = (Vec::new(), 0);
        for (&id, code) in &codes {
            for _ in 0..*[0, 1, 1, 1, 2, 3].choose(&mut random).unwrap() {
                let class = *[1, 1, 1, 1, 2, 2, 2, 3, 0].choose(&mut random).unwrap();
                let (agent, is_fallback) = (Agent::from_numbers([class, 0, 0, 0]), random.random_bool(0.1));
                let at = UnixMillis(start - random.random_range(0..1_000_000));
                let traits = Traits { agent, is_fallback, ..Traits::default() };
                let click = ClassifiedClick { link: LinkId(id), code, traits, ..human(1, at, 0) };
                // As after a restore, the id was another link's. Such a click can come before or after the real one.
                match random.random_range(0..20) {
                    0 => clicks.push(ClassifiedClick { code: "before", ..click }),
                    1 => clicks.push(ClassifiedClick { domain: DomainId(2), ..click }),
                    _ => {
                        let ([total, human, preview, bot, reached], times) = expected.entry(id).or_default();
                        *total += 1;
                        *preview += u32::from(agent.class == Class::Preview);
                        *bot += u32::from(agent.class == Class::Bot);
                        if agent.class == Class::Human {
                            (*human, *reached) = (*human + 1, *reached + u32::from(!is_fallback));
                            times.push(at.0);
                        }
                        clicks.push(click);
                        continue;
                    }
                }
                strays += 1;
            }
        }
        assert_eq!(fixture.ship_as(Uuid::new_v4(), 1, &clicks), Some(strays));

        let stored = fixture.sql.run(
            "SELECT string_agg(concat_ws(' ', link_id, total, human, preview, bot, reached,
                 (extract(epoch FROM first_click_at) * 1000)::bigint, (extract(epoch FROM last_click_at) * 1000)::bigint
             ), ',' ORDER BY link_id) FROM link_totals",
        );
        assert_eq!(stored.split(',').count(), expected.len());
        for (row, (&id, (counts, times))) in stored.split(',').zip(&expected) {
            let ends = [times.iter().min(), times.iter().max()].into_iter().flatten().copied();
            let numbers = [id as u64].into_iter().chain(counts.map(u64::from)).chain(ends);
            assert_eq!(row, numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" "));
        }
        let clicked = expected.iter().filter(|(id, ([.., reached], _))| *id % 3 == 0 && *reached > 0).count();
        assert_eq!(fixture.sql.run("SELECT clicked FROM campaign_totals"), clicked.to_string());
    }
}
