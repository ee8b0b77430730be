//! Reading requests. Every fault becomes a problem that names its field.

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Problem;

/// A JSON body of at most `LIMIT` bytes, whatever its `Content-Type`: curl's
/// default is a form's, and a bearer key already rules out cross-site requests.
pub(crate) struct Body<T, const LIMIT: usize = MAX_BODY_BYTES>(pub(crate) T);

/// Two URLs of the greatest length, even with every character escaped.
const MAX_BODY_BYTES: usize = 512 * 1024;

impl<S: Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for Body<T, LIMIT> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        parse_object(&read_body(request, LIMIT).await?).map(Self)
    }
}

pub(crate) async fn read_body(request: Request, limit: usize) -> Result<Bytes, Problem> {
    let too_large = || {
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} KiB", limit / 1024))
    };
    let declared = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|bytes| bytes > limit) {
        return Err(too_large());
    }
    to_bytes(request.into_body(), limit).await.map_err(|_| match declared {
        Some(_) => Problem::new(StatusCode::BAD_REQUEST, "the body was cut off"),
        None => too_large(),
    })
}

/// serde would also take an array for a struct, and fill its fields by position.
pub(crate) fn parse_object<T: DeserializeOwned>(json: &[u8]) -> Result<T, Problem> {
    let text: &RawValue = parse(json)?;
    if !text.get().starts_with('{') {
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "expected an object, in braces"));
    }
    parse(json)
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Problem> {
    // Windows tools put a byte order mark before JSON.
    let mut reader =
        serde_json::Deserializer::from_slice(json.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(json));
    let malformed =
        |error| Problem::new(StatusCode::BAD_REQUEST, format!("the body is not JSON in UTF-8: {error}"));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let path = error.path().to_string();
        let error = error.into_inner();
        if error.is_data() { unfit(&path, &error) } else { malformed(error) }
    })?;
    reader.end().map_err(malformed)?;
    Ok(value)
}

fn unfit(path: &str, error: &serde_json::Error) -> Problem {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    match message.strip_prefix("missing field `") {
        Some(field) => Problem::invalid(field.trim_end_matches('`'), "is required"),
        None if path == "." => {
            Problem::new(StatusCode::UNPROCESSABLE_ENTITY, format!("the body is not valid: {message}"))
        }
        None => Problem::invalid(path, format!("is not valid: {message}")),
    }
}

/// For `#[serde(default, deserialize_with)]` on an `Option<Option<_>>`: tells an absent field from a null one.
pub(crate) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// An RFC 3339 time, kept to the millisecond, which is what workers compare.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time(pub(crate) Timestamp);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        /// 1970 up to the last day that the database and RFC 3339 can both hold.
        const RANGE_MS: std::ops::RangeInclusive<i64> = 0..=253_402_128_000_000;
        let text = String::deserialize(field)?;
        // The usual way to write "for ever" lies just past the range.
        let text = if text.starts_with("9999-12-3") { "9999-12-30T00:00:00Z" } else { &text };
        let millis =
            text.parse().ok().map(Timestamp::as_millisecond).filter(|millis| RANGE_MS.contains(millis));
        millis.and_then(|millis| Timestamp::from_millisecond(millis).ok()).map(Self).ok_or_else(|| {
            D::Error::custom(
                "expected an RFC 3339 time from 1970 on, with its offset, such as 2030-01-31T09:00:00Z",
            )
        })
    }
}
