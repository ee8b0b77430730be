//! Moving links in from other shorteners, and out again.

mod columns;
mod dates;
pub(crate) mod export;
pub(crate) mod import;
mod importer;

use utoipa_axum::routes;

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(import::import_links)).routes(routes!(export::export_links))
}
