//! The answer to a query of the detail, from either store. Each value is a whole number or text.

use onehop_model::{Agent, Country, LinkId, Traits, UnixMillis};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::StoredClick;

pub(in crate::clicks) enum Table {
    Postgres(Vec<Row>),
    /// Lines, with tabs between their values. No stored text holds a character that would be escaped.
    ClickHouse(String),
}

pub(super) enum Values<'a> {
    Postgres(&'a Row),
    ClickHouse(Vec<&'a str>),
}

impl Table {
    pub(super) const EMPTY: Self = Self::Postgres(Vec::new());

    /// Of a query for whole clicks.
    pub(in crate::clicks) fn clicks(&self) -> impl Iterator<Item = StoredClick<'_>> {
        self.rows().map(|row| {
            let [id, at, link, visitor, account, campaign, count, class, device, os, browser, fallback] =
                std::array::from_fn(|place| row.number(place));
            let agent = Agent::from_numbers([class, device, os, browser].map(|number| number as u8));
            StoredClick {
                id,
                at: UnixMillis(at.cast_unsigned()),
                link: LinkId(link),
                account: account as i32,
                campaign: campaign as i32,
                count: count as u32,
                traits: Traits {
                    agent,
                    visitor: visitor.cast_unsigned(),
                    country: Country::new(row.text(12).as_bytes()),
                    referrer: row.text(13),
                    is_fallback: fallback != 0,
                },
            }
        })
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Values<'_>> {
        let (rows, text) = match self {
            Self::Postgres(rows) => (&rows[..], ""),
            Self::ClickHouse(text) => (&[][..], &text[..]),
        };
        let lines = text.lines().map(|line| Values::ClickHouse(line.split('\t').collect()));
        rows.iter().map(Values::Postgres).chain(lines)
    }
}

impl<'a> Values<'a> {
    pub(super) fn number(&self, place: usize) -> i64 {
        match self {
            Self::Postgres(row) => match *row.columns()[place].type_() {
                Type::INT2 => row.get::<_, i16>(place).into(),
                Type::INT4 => row.get::<_, i32>(place).into(),
                _ => row.get(place),
            },
            Self::ClickHouse(_) => self.text(place).parse().unwrap_or_default(),
        }
    }

    pub(super) fn text(&self, place: usize) -> &'a str {
        match self {
            Self::Postgres(row) => row.get(place),
            Self::ClickHouse(values) => values.get(place).copied().unwrap_or_default(),
        }
    }
}
