//! The route that lists the redirect nodes.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::auth::Operator;
use crate::list::List;
use crate::values::Time;
use crate::{App, Problem, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(list_nodes))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) version: String,
    /// It has reported in the last 4 seconds, so writes wait for it.
    pub(crate) healthy: bool,
    /// The age in seconds of the oldest change that it does not serve. Null while it builds its view.
    pub(crate) lag: Option<f64>,
    /// The clicks that it knows will never be counted, since it started.
    pub(crate) clicks_lost: i64,
    pub(crate) seen_at: Time,
}

/// List the redirect nodes
#[utoipa::path(get, path = "/nodes", tag = "nodes", security(("key" = ["operator"])),
    responses((status = 200, body = List<Node>)))]
pub(crate) async fn list_nodes(State(api): State<App>, _: Operator) -> Result<Json<List<Node>>, Problem> {
    let nodes = api.store.connection().await?.db().nodes().await?.into_iter().map(|row| Node {
        name: row.name,
        version: row.version,
        healthy: row.is_healthy,
        lag: row.lag_seconds,
        clicks_lost: row.clicks_lost,
        seen_at: row.seen_at.into(),
    });
    Ok(Json(List { items: nodes.collect(), next_cursor: None }))
}
