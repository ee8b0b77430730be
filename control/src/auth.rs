//! Who is calling.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use onehop_model::AccountId;
use ring::digest::{Digest, SHA256, digest};

use crate::{App, Problem};

/// The holder of a valid key. A handler that takes this cannot run without one.
pub(crate) struct Caller {
    pub(crate) account: AccountId,
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &App) -> Result<Self, Problem> {
        let refused = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let key = (request.headers.get(header::AUTHORIZATION))
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .and_then(|(scheme, key)| scheme.eq_ignore_ascii_case("bearer").then_some(key.trim()))
            .ok_or_else(|| refused("send a key in the header `Authorization: Bearer KEY`"))?;
        let account = api.store.connection().await?.db().authenticate(hash(key).as_ref()).await?;
        account.map(|account| Self { account }).ok_or_else(|| refused("the key is unknown or revoked"))
    }
}

pub(crate) fn hash(key: &str) -> Digest {
    digest(&SHA256, key.as_bytes())
}
