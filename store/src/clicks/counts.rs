//! Numbers of clicks: by class, and by the values of a dimension.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Neg};

use onehop_model::{Class, OTHER, Traits, UNKNOWN};

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct ClickCounts {
    pub human: i64,
    pub preview: i64,
    pub bot: i64,
    pub unclassified: i64,
    /// The human clicks that were a person's first of their UTC day.
    pub unique: i64,
}

/// What human clicks can be broken down by.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Dimension {
    Referrer,
    Device,
    Os,
    Browser,
    Country,
}

/// Human clicks for each value of one dimension.
pub(super) type Breakdown = BTreeMap<String, i64>;

/// The referrer of a click that had none.
const DIRECT: &str = "(direct)";

impl ClickCounts {
    pub fn total(&self) -> i64 {
        self.human + self.preview + self.bot + self.unclassified
    }

    #[inline]
    pub(super) fn add(&mut self, class: Class, count: i64) {
        *match class {
            Class::Human => &mut self.human,
            Class::Preview => &mut self.preview,
            Class::Bot => &mut self.bot,
            Class::Unclassified => &mut self.unclassified,
        } += count;
    }

    /// An estimate of the people can come out above their clicks, which is the one thing known to be wrong.
    pub(super) fn plausible(self) -> Self {
        Self { unique: self.unique.min(self.human), ..self }
    }
}

impl AddAssign for ClickCounts {
    fn add_assign(&mut self, other: Self) {
        self.human += other.human;
        self.preview += other.preview;
        self.bot += other.bot;
        self.unclassified += other.unclassified;
        self.unique += other.unique;
    }
}

impl Neg for ClickCounts {
    type Output = Self;

    fn neg(self) -> Self {
        let Self { human, preview, bot, unclassified, unique } = self;
        Self { human: -human, preview: -preview, bot: -bot, unclassified: -unclassified, unique: -unique }
    }
}

impl Dimension {
    /// Its key in a roll-up.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Referrer => "referrer",
            Self::Device => "device",
            Self::Os => "os",
            Self::Browser => "browser",
            Self::Country => "country",
        }
    }

    /// What a click is called in a breakdown.
    pub(super) fn value<'a>(self, traits: &'a Traits<'_>) -> &'a str {
        match self {
            Self::Referrer if traits.referrer.is_empty() => DIRECT,
            Self::Referrer => traits.referrer,
            Self::Country if traits.country.as_str().is_empty() => UNKNOWN,
            Self::Country => traits.country.as_str(),
            Self::Device => traits.agent.device.name(),
            Self::Os => traits.agent.os.name(),
            Self::Browser => traits.agent.browser.name(),
        }
    }
}

pub(super) fn add_to(breakdown: &mut Breakdown, value: &str, count: i64) {
    match breakdown.get_mut(value) {
        Some(sum) => *sum += count,
        None => drop(breakdown.insert(value.to_owned(), count)),
    }
}

/// The `most` commonest values in order, and then all the rest as one.
pub(super) fn commonest(mut breakdown: Breakdown, most: usize) -> Vec<(String, i64)> {
    let other = breakdown.remove(OTHER).unwrap_or(0);
    let mut values: Vec<_> = breakdown.into_iter().collect();
    values.sort_by_key(|(_, count)| -count);
    let other = other + values.drain(most.min(values.len())..).map(|(_, count)| count).sum::<i64>();
    values.extend((other > 0).then(|| (OTHER.to_owned(), other)));
    values
}
