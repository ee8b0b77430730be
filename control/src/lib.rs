//! The REST API.

#![forbid(unsafe_code)]

mod auth;
mod extract;
mod jobs;
mod links;
mod live;
mod operator_key;
mod problem;
mod public_url;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use onehop_model::Schemes;
use onehop_store::Store;

pub use operator_key::{OperatorKeyError, ensure_operator_key};
use problem::Problem;
pub use public_url::PublicUrl;

pub struct Settings {
    /// What short URLs of the default domain start with.
    pub public_url: PublicUrl,
    pub schemes: Schemes,
}

/// What every handler shares.
struct Api {
    store: Store,
    settings: Settings,
    live: live::Watcher,
}

type App = Arc<Api>;

/// The routes under `/api/v1`. This also starts the background jobs, on the current runtime.
pub fn router(store: Store, settings: Settings) -> Router {
    tokio::spawn(jobs::run(store.clone()));
    let api = Arc::new(Api { live: live::Watcher::start(store.clone()), store, settings });
    let routes = links::routes()
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method")
        });
    Router::new().nest("/api/v1", routes).with_state(api)
}
