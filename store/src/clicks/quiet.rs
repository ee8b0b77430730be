//! The stats of links that have no roll-ups, counted from their single clicks.
//!
//! A link's clicks lie one to a page, so finding them costs more than all the
//! counting. They are therefore read once, for every figure and breakdown.

use std::ops::Range;

use fxhash::FxHashMap;
use onehop_model::{Class, LinkId};

use super::counts::{Breakdown, add_to};
use super::detail::Detail;
use super::spans::DAY;
use super::{ClickCounts, Dimension};
use crate::Error;

#[derive(Clone, Copy)]
pub(super) struct QuietLink {
    pub(super) id: LinkId,
    /// At most this many are in the detail.
    pub(super) clicks: i64,
}

pub(super) struct Counted {
    pub(super) minutes: FxHashMap<i32, ClickCounts>,
    /// One for each dimension that was asked for.
    pub(super) breakdowns: Vec<Breakdown>,
}

/// About 30 MB of rows, however many links a tag has.
const CLICKS_IN_READ: i64 = 100_000;

impl Detail<'_> {
    pub(super) async fn count(
        &self,
        links: &[QuietLink],
        minutes: Range<i32>,
        by: &[Dimension],
    ) -> Result<Counted, Error> {
        let mut counted =
            Counted { minutes: FxHashMap::default(), breakdowns: vec![Breakdown::new(); by.len()] };
        for links in reads(links) {
            // From midnight, to know who has been there already that day.
            let table = self.clicks_of(&links, minutes.start / DAY * DAY..minutes.end).await?;
            // Its keys are keyed hashes, which a visitor cannot choose.
            let mut firsts = FxHashMap::default();
            for click in table.clicks() {
                let (minute, class, count) =
                    (click.at.minute(), click.traits.agent.class, click.count.into());
                if class == Class::Human {
                    let first =
                        firsts.entry((click.link, minute / DAY, click.traits.visitor)).or_insert(minute);
                    *first = minute.min(*first);
                }
                if minute < minutes.start {
                    continue;
                }
                counted.minutes.entry(minute).or_default().add(class, count);
                for (dimension, breakdown) in
                    by.iter().zip(&mut counted.breakdowns).filter(|_| class == Class::Human)
                {
                    add_to(breakdown, dimension.value(&click.traits), count);
                }
            }
            for first in firsts.into_values().filter(|first| *first >= minutes.start) {
                counted.minutes.entry(first).or_default().unique += 1;
            }
        }
        Ok(counted)
    }
}

fn reads(links: &[QuietLink]) -> Vec<Vec<LinkId>> {
    let (mut reads, mut clicks) = (Vec::<Vec<_>>::new(), 0);
    for link in links {
        match reads.last_mut().filter(|_| clicks + link.clicks <= CLICKS_IN_READ) {
            Some(read) => {
                read.push(link.id);
                clicks += link.clicks;
            }
            None => {
                reads.push(vec![link.id]);
                clicks = link.clicks;
            }
        }
    }
    reads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_link_is_in_one_read_of_bounded_size() {
        let links = [60_000, 40_000, 1, 200_000, 0].into_iter().zip(1..);
        let links = Vec::from_iter(links.map(|(clicks, id)| QuietLink { id: LinkId(id), clicks }));
        assert_eq!(
            reads(&links),
            [vec![LinkId(1), LinkId(2)], vec![LinkId(3)], vec![LinkId(4)], vec![LinkId(5)]]
        );
    }
}
