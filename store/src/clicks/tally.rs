//! Adding up clicks in memory, on their way into the roll-ups.

use std::collections::{BTreeMap, HashMap};

use fxhash::FxHashMap;
use onehop_model::{Agent, Class, Country, OTHER, Traits};

use super::Dimension;
use super::counts::{ClickCounts, add_to};
use super::detail::StoredClick;
use super::rollups::{Breakdowns, LINKS, MOST_VALUES, Owner, Rollup, Slot};
use super::spans::{DAY, GRAINS};
use super::visitors::Sighting;

pub(super) struct Tally<'a> {
    retired_before: i32,
    minutes: FxHashMap<(Owner, i32), Minute<'a>>,
    sightings: Vec<Sighting>,
}

/// Values stay numbers here, because this is touched for every click. They get their names once.
#[derive(Default)]
struct Minute<'a> {
    counts: ClickCounts,
    /// By device, system and browser together, of which there are few combinations.
    agents: FxHashMap<[u8; 3], i64>,
    countries: FxHashMap<[u8; 2], i64>,
    direct: i64,
    /// Visitors choose these, so the hash is a keyed one.
    referrers: HashMap<&'a str, i64>,
    links: FxHashMap<i64, i64>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(retired_before: i32) -> Self {
        Self { retired_before, minutes: FxHashMap::default(), sightings: Vec::new() }
    }

    #[inline]
    pub(super) fn add(&mut self, owner: Owner, click: &StoredClick<'a>) {
        let start = click.at.minute();
        let (minute, count) = (self.minutes.entry((owner, start)).or_default(), i64::from(click.count));
        let Agent { class, device, os, browser } = click.traits.agent;
        minute.counts.add(class, count);
        if class != Class::Human {
            return;
        }
        *minute.agents.entry([device as u8, os as u8, browser as u8]).or_default() += count;
        *minute.countries.entry(click.traits.country.bytes()).or_default() += count;
        *match click.traits.referrer {
            "" => &mut minute.direct,
            host => minute.referrers.entry(host).or_default(),
        } += count;
        if owner == Owner::account(click.account) && click.campaign == 0 {
            *minute.links.entry(click.link.0).or_default() += count;
        }
        self.sightings.push(Sighting::new(owner, start, click.traits.visitor));
    }

    /// The rows to which this adds, in key order.
    pub(super) fn slots(&self) -> Vec<Slot> {
        let minutes = self.minutes.keys();
        let mut slots: Vec<_> =
            minutes.flat_map(|&(owner, start)| slots_of(owner, start, self.retired_before)).collect();
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    pub(super) fn take_sightings(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.sightings)
    }

    /// Counts `people` for a sighting that was the first of its visitor's day.
    pub(super) fn add_people(&mut self, sighting: &Sighting, people: i64) {
        self.minutes.entry((sighting.owner, sighting.minute)).or_default().counts.unique += people;
    }

    pub(super) fn add_into(self, rollups: &mut BTreeMap<Slot, Rollup>) {
        for ((owner, start), minute) in self.minutes {
            let rollup = Rollup { counts: minute.counts, breakdowns: minute.breakdowns() };
            for slot in slots_of(owner, start, self.retired_before) {
                rollups.entry(slot).or_default().add(&rollup);
            }
        }
    }
}

impl Minute<'_> {
    fn breakdowns(self) -> Breakdowns {
        let mut all = Breakdowns::new();
        let mut add = |dimension: Dimension, traits: Traits<'_>, count| {
            add_to(all.entry(dimension.name().into()).or_default(), dimension.value(&traits), count);
        };
        for ([device, os, browser], count) in self.agents {
            let agent = Agent::from_numbers([Class::Human as u8, device, os, browser]);
            for dimension in [Dimension::Device, Dimension::Os, Dimension::Browser] {
                add(dimension, Traits { agent, ..Traits::default() }, count);
            }
        }
        for (code, count) in self.countries {
            add(Dimension::Country, Traits { country: Country::new(&code), ..Traits::default() }, count);
        }
        let (hosts, rare_hosts) = commonest(self.referrers);
        for (referrer, count) in hosts.into_iter().chain([("", self.direct), (OTHER, rare_hosts)]) {
            if count > 0 {
                add(Dimension::Referrer, Traits { referrer, ..Traits::default() }, count);
            }
        }
        if !self.links.is_empty() {
            let (links, rare_links) = commonest(self.links);
            let links = links.into_iter().map(|(link, count)| (link.to_string(), count));
            all.insert(
                LINKS.into(),
                links.chain((rare_links > 0).then(|| (OTHER.to_owned(), rare_links))).collect(),
            );
        }
        all
    }
}

/// As many values as a roll-up can hold, and the sum of the rest.
fn commonest<K: Copy + Ord>(counts: impl IntoIterator<Item = (K, i64)>) -> (Vec<(K, i64)>, i64) {
    let mut counts: Vec<_> = counts.into_iter().collect();
    if counts.len() <= MOST_VALUES {
        return (counts, 0);
    }
    counts.select_nth_unstable_by_key(MOST_VALUES, |&(value, count)| (-count, value));
    let rest = counts.drain(MOST_VALUES..).map(|(_, count)| count).sum();
    (counts, rest)
}

fn slots_of(owner: Owner, minute: i32, retired_before: i32) -> impl Iterator<Item = Slot> {
    let grains = GRAINS.into_iter().filter(move |grain| *grain == DAY || minute / DAY >= retired_before);
    grains.map(move |grain| Slot::at(owner, grain, minute))
}
