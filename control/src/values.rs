//! The kinds of value that many requests hold: times, lifetimes and short texts.

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::Problem;

/// An RFC 3339 time. It is kept to the millisecond.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub(crate) struct Time(pub(crate) Timestamp);

/// Seconds, or a text such as `30d` or `12h`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Lifetime(pub(crate) i64);

/// Names and reasons.
pub(crate) const MAX_NAME_CHARS: usize = 200;

impl Time {
    /// `None` outside the years that workers, the database and RFC 3339 can all hold.
    pub(crate) fn checked(time: Timestamp) -> Option<Self> {
        const RANGE_MS: RangeInclusive<i64> = 0..=253_402_128_000_000;
        RANGE_MS.contains(&time.as_millisecond()).then(|| time.into())
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let text = String::deserialize(field)?;
        // The usual way to write "for ever" lies just past the range.
        let text = if text.starts_with("9999-12-3") { "9999-12-30T00:00:00Z" } else { &text };
        text.parse().ok().and_then(Self::checked).ok_or_else(|| {
            D::Error::custom(
                "expected an RFC 3339 time from 1970 on, with its offset, such as 2030-01-31T09:00:00Z",
            )
        })
    }
}

impl Lifetime {
    /// Counted from `start` if that lies ahead. `None` past the end of time.
    pub(crate) fn ends_at(self, start: Option<Timestamp>) -> Option<Time> {
        let start = start.unwrap_or_default().max(Timestamp::now());
        Time::checked(start.checked_add(SignedDuration::from_secs(self.0)).ok()?)
    }
}

impl FromStr for Lifetime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const CENTURY: i64 = 100 * 365 * 86_400;
        let span = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
        let seconds = text.parse().ok().or_else(|| Some(span()?.as_secs()));
        (seconds.filter(|seconds| (1..=CENTURY).contains(seconds)).map(Self))
            .ok_or("write seconds, or a time such as 12h, 30d or 2w, of up to 36500 days")
    }
}

impl<'de> Deserialize<'de> for Lifetime {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(field)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(D::Error::custom)
    }
}

/// For `#[serde(default, deserialize_with)]` on an `Option`: tells an absent field from a null one.
pub(crate) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// Applies one field of a PATCH, in which absence keeps the old value.
pub(crate) fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}

/// One line of text, trimmed. Nothing but spaces is no text.
pub(crate) fn line(field: &str, text: Option<&str>, max_chars: usize) -> Result<Option<String>, Problem> {
    let text = text.unwrap_or_default().trim();
    if text.chars().nth(max_chars).is_some() {
        return Err(Problem::invalid(field, format!("is longer than {max_chars} characters")));
    }
    if let Some(control) = text.chars().find(|c| c.is_control()) {
        return Err(Problem::invalid(
            field,
            format!("contains the control character U+{:04X}", u32::from(control)),
        ));
    }
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

/// A [`line`] that must be there.
pub(crate) fn name(field: &str, text: Option<&str>) -> Result<String, Problem> {
    line(field, text, MAX_NAME_CHARS)?.ok_or_else(|| Problem::invalid(field, "is required"))
}

pub(crate) fn within<T: PartialOrd + std::fmt::Display>(
    field: &str,
    number: T,
    range: RangeInclusive<T>,
) -> Result<T, Problem> {
    match range.contains(&number) {
        true => Ok(number),
        false => Err(Problem::invalid(field, format!("must be from {} to {}", range.start(), range.end()))),
    }
}

/// The start of a user's text, for a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
