//! Values as people read them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

/// Such as `1,234,567`.
pub(super) fn number(value: impl ToString) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// Such as `1 link` or `2,000 links`.
pub(super) fn count(value: impl ToString, thing: &str) -> String {
    let value = number(value);
    format!("{value} {thing}{}", if value == "1" { "" } else { "s" })
}

pub(super) fn percent(part: i64, whole: i64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// What the API calls a value of an enum.
pub(super) fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

/// Such as `30d`, in the largest unit that leaves no rest.
pub(super) fn lifetime(seconds: i64) -> String {
    let unit = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(length, _)| seconds % length == 0);
    let (length, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / length)
}

pub(super) fn capital(text: &str) -> String {
    let mut rest = text.chars();
    rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect()
}

/// A problem's detail, as a sentence.
pub(super) fn sentence(text: &str) -> String {
    // Pages have their own name for this field of the API.
    let text =
        text.strip_prefix("original_url ").map_or(text.to_owned(), |rest| format!("destination {rest}"));
    format!("{}.", capital(text.trim_end_matches('.')))
}

/// One step of a path.
pub(super) fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_lifetimes_read_back() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        for seconds in [1, 90, 120, 7200, 86_400 * 30] {
            assert_eq!(lifetime(seconds).parse::<crate::Lifetime>().unwrap().0, seconds);
        }
    }
}
