//! The dashboard: pages rendered on the server.
//!
//! A page calls the API's handlers with its viewer's key, so it has their checks and
//! permissions. One function serves both a form and its submission.

mod account;
mod campaigns;
mod chart;
mod clicks;
mod form;
mod gate;
mod history;
mod import;
mod links;
mod operator;
mod page;
mod recipients;
mod sign_in;
mod table;
mod text;
mod viewer;

use axum::Router;
use axum::http::header;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{Redirect, Response};
use axum::routing::get;

use crate::{App, Problem};

type Answer = Result<Response, Problem>;

pub(crate) fn routes(api: &App) -> Router<App> {
    let asset = |kind, text: &'static str| {
        get(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=3600")], text))
    };
    Router::new()
        .route("/", get(Redirect::to("/links")))
        .merge(links::routes())
        .merge(import::routes())
        .merge(campaigns::routes())
        .merge(recipients::routes())
        .merge(clicks::routes())
        .merge(account::routes())
        .merge(operator::routes())
        .route("/sign-out", axum::routing::post(sign_in::sign_out))
        .route_layer(from_fn_with_state(api.clone(), gate::admit))
        .route("/sign-in", both(sign_in::sign_in))
        .route("/assets/style.css", asset("text/css", include_str!("../../assets/style.css")))
        .route("/assets/script.js", asset("text/javascript", include_str!("../../assets/script.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../assets/icon.svg")))
        .fallback(async || Problem::missing("such page; the API is under /api/v1"))
        .layer(from_fn(gate::guard))
}

fn both<H: axum::handler::Handler<T, App>, T: 'static>(page: H) -> axum::routing::MethodRouter<App> {
    get(page.clone()).post(page)
}
