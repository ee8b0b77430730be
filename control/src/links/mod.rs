//! The routes under `/urls`.

mod create;
mod rules;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::Timestamp;
use onehop_model::DomainId;
use onehop_store::{Db, LinkRow};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::auth::Caller;
use crate::extract::{Body, Time, present};
use crate::{Api, App, Problem};
use rules::Rules;

pub(crate) fn routes() -> Router<App> {
    let one_link = get(show).patch(edit).delete(remove);
    Router::new()
        .route("/urls", post(create::one))
        // `batch` is a code like any other.
        .route("/urls/batch", one_link.clone().post(create::many))
        .route("/urls/{code}", one_link)
        .route("/urls/{code}/stats", get(stats))
}

#[derive(Serialize)]
struct Link {
    code: String,
    short_url: String,
    original_url: String,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    deleted_at: Option<Timestamp>,
    /// In the answer to a write: there is a healthy node, and all of them serve the write.
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<bool>,
}

impl Link {
    fn new(api: &Api, row: LinkRow, live: Option<bool>) -> Self {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
        Self {
            short_url: format!("{}/{}", api.settings.public_url, utf8_percent_encode(&row.code, ESCAPED)),
            code: row.code,
            original_url: row.fields.destination,
            created_at: row.created_at,
            expires_at: row.fields.expires_at,
            deleted_at: row.deleted_at,
            live,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Patch {
    #[serde(default, deserialize_with = "present")]
    original_url: Option<String>,
    #[serde(default, deserialize_with = "present")]
    expires_at: Option<Option<Time>>,
}

#[derive(Serialize)]
struct Stats {
    total: i64,
}

async fn show(State(api): State<App>, named: Named) -> Result<Json<Link>, Problem> {
    let row = named.find(api.store.connection().await?.db(), false).await?;
    Ok(Json(Link::new(&api, row, None)))
}

async fn edit(State(api): State<App>, named: Named, Body(patch): Body<Patch>) -> Result<Json<Link>, Problem> {
    let mut connection = api.store.connection().await?;
    let transaction = connection.transaction().await?;
    let LinkRow { id, mut fields, deleted_at, .. } = named.find(transaction.db(), true).await?;
    if deleted_at.is_some() {
        return Err(Problem::new(StatusCode::CONFLICT, "the link is deleted"));
    }
    if let Some(url) = patch.original_url {
        fields.destination = Rules::load(&api, transaction.db()).await?.destination("original_url", &url)?;
    }
    if let Some(expires_at) = patch.expires_at {
        fields.expires_at = expires_at.map(|time| time.0);
    }
    let row = transaction.db().update_link(id, &fields).await?;
    transaction.commit().await?;
    Ok(Json(Link::new(&api, row, Some(api.live.wait(connection).await))))
}

async fn remove(State(api): State<App>, named: Named) -> Result<Json<Link>, Problem> {
    let mut connection = api.store.connection().await?;
    let transaction = connection.transaction().await?;
    let row = transaction.db().delete_link(named.find(transaction.db(), true).await?.id).await?;
    transaction.commit().await?;
    Ok(Json(Link::new(&api, row, Some(api.live.wait(connection).await))))
}

async fn stats(State(api): State<App>, named: Named) -> Result<Json<Stats>, Problem> {
    let connection = api.store.connection().await?;
    let link = named.find(connection.db(), false).await?;
    Ok(Json(Stats { total: connection.db().total_clicks(link.id).await? }))
}

/// The link that a request's path names, and who asks for it.
struct Named {
    caller: Caller,
    code: String,
}

impl FromRequestParts<App> for Named {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &App) -> Result<Self, Problem> {
        let caller = Caller::from_request_parts(request, api).await?;
        let code = match Option::<Path<String>>::from_request_parts(request, api).await {
            Ok(None) => "batch".to_owned(),
            Ok(Some(Path(code))) if !code.contains('\0') => code,
            _ => return Err(Problem::new(StatusCode::NOT_FOUND, "there is no link with such a code")),
        };
        Ok(Self { caller, code })
    }
}

impl Named {
    async fn find(&self, db: Db<'_>, lock: bool) -> Result<LinkRow, Problem> {
        let row = db.link(self.caller.account, DomainId::DEFAULT, &self.code, lock).await?;
        row.ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, format!("there is no link with the code {:?}", self.code))
        })
    }
}
