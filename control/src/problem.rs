//! Errors as RFC 9457 problems.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    /// The field of the request that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: detail.to_string(),
            field: None,
        }
    }

    /// `fault` continues a sentence that starts with the field's name.
    pub(crate) fn of_field(status: StatusCode, field: &str, fault: impl Display) -> Self {
        Self { field: Some(field.to_owned()), ..Self::new(status, format!("{field} {fault}")) }
    }

    pub(crate) fn invalid(field: &str, fault: impl Display) -> Self {
        Self::of_field(StatusCode::UNPROCESSABLE_ENTITY, field, fault)
    }
}

impl From<onehop_store::Error> for Problem {
    fn from(error: onehop_store::Error) -> Self {
        // The cause can name hosts and tables, so only the operator's log gets it.
        tracing::error!("an API request failed: {error}");
        match error {
            onehop_store::Error::Unavailable(_) | onehop_store::Error::NotMigrated => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the database cannot be reached; try again shortly",
            ),
            _ => Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the database refused the request; see the server's log",
            ),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(self)).into_response();
        match status {
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            StatusCode::SERVICE_UNAVAILABLE => response.headers_mut().insert(header::RETRY_AFTER, 1.into()),
            _ => None,
        };
        response
    }
}
