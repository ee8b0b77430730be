//! All of onehop's SQL, and the embedded Postgres.
//!
//! Nothing is kept in a connection between transactions, not even a prepared
//! statement, so everything works through PgBouncer in transaction mode.

mod clicks;
mod connection;
mod database_url;
mod embedded;
mod error;
mod feed;
mod keys;
mod links;
mod migrate;
mod nodes;
mod query;
mod tls;

pub use clicks::{ClickBatch, LinkCount};
pub use connection::{Connection, Db, Store, Transaction};
pub use database_url::{DatabaseUrl, UrlError};
pub use embedded::{Embedded, EmbeddedError};
pub use error::Error;
pub use feed::{Backlog, Head, PublishedLink, Reading, Scope};
pub use links::{LinkFields, LinkRow, NewLink};
pub use nodes::{NodeReport, Served};
