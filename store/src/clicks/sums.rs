//! Adding up a shipment link by link, on its way into the totals.

use fxhash::FxHashMap;
use onehop_model::{Class, ClassifiedClick, DomainId, LinkId, UnixMillis};

/// One link's part of a shipment.
pub(super) struct LinkSum<'a> {
    pub(super) link: LinkId,
    pub(super) domain: DomainId,
    pub(super) code: &'a str,
    /// The first and the last.
    pub(super) human_times: Option<(UnixMillis, UnixMillis)>,
    pub(super) amounts: Amounts,
}

/// By how much the columns of `link_totals` grow.
#[derive(Clone, Copy, Default, Eq, Hash, PartialEq)]
pub(super) struct Amounts {
    pub(super) total: i64,
    pub(super) human: i64,
    pub(super) preview: i64,
    pub(super) bot: i64,
    pub(super) reached: i64,
}

/// With fewer links, a statement of their own costs more than it saves.
const GROUP_FROM_LINKS: usize = 1000;

/// The sums in the order of their links, and for each click the place of its sum.
pub(super) fn sum_by_link<'a>(clicks: &[ClassifiedClick<'a>]) -> (Vec<LinkSum<'a>>, Vec<u32>) {
    let mut order: Vec<(LinkId, u32)> = clicks.iter().map(|click| click.link).zip(0..).collect();
    order.sort_unstable_by_key(|(link, _)| *link);
    let mut sums = Vec::<LinkSum<'a>>::with_capacity(order.chunk_by(|a, b| a.0 == b.0).count());
    let mut sum_of_click = vec![0; clicks.len()];
    for of_link in order.chunk_by(|a, b| a.0 == b.0) {
        let first = sums.len();
        for &(_, number) in of_link {
            let click = &clicks[number as usize];
            // After a restore, one id can stand for two links.
            let known =
                (first..sums.len()).find(|&n| (sums[n].domain, sums[n].code) == (click.domain, click.code));
            let place = known.unwrap_or_else(|| {
                sums.push(LinkSum::new(click));
                sums.len() - 1
            });
            sums[place].add(click);
            sum_of_click[number as usize] = place as u32;
        }
    }
    (sums, sum_of_click)
}

/// Divides the places of `sums` among statements, none of which gets an id twice. Where many
/// links have the same amounts, as in a blast, they get one that names those amounts only once.
pub(super) fn groups(sums: &[LinkSum<'_>]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut alike = FxHashMap::<Amounts, usize>::default();
    sums.iter().for_each(|sum| *alike.entry(sum.amounts).or_default() += 1);
    let mut groups = FxHashMap::<_, Vec<usize>>::default();
    for (place, sum) in sums.iter().enumerate() {
        let repeats = sums[..place].iter().rev().take_while(|other| other.link == sum.link).count();
        let common = (alike[&sum.amounts] >= GROUP_FROM_LINKS).then_some(sum.amounts);
        groups.entry((repeats, common)).or_default().push(place);
    }
    groups.into_values()
}

impl<'a> LinkSum<'a> {
    fn new(click: &ClassifiedClick<'a>) -> Self {
        let ClassifiedClick { link, domain, code, .. } = *click;
        Self { link, domain, code, human_times: None, amounts: Amounts::default() }
    }

    #[inline]
    fn add(&mut self, click: &ClassifiedClick<'_>) {
        let (amounts, count) = (&mut self.amounts, i64::from(click.count));
        amounts.total += count;
        match click.traits.agent.class {
            Class::Human => {
                amounts.human += count;
                amounts.reached += i64::from(!click.traits.is_fallback);
                let at = click.at.min(UnixMillis::LATEST);
                let (first, last) = self.human_times.unwrap_or((at, at));
                self.human_times = Some((first.min(at), last.max(at)));
            }
            Class::Preview => amounts.preview += count,
            Class::Bot => amounts.bot += count,
            Class::Unclassified => {}
        }
    }
}
