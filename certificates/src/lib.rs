//! TLS certificates: from files, uploads and ACME to the workers' handshakes.
//!
//! [`Certificates`] answers each handshake from a table in memory. [`Files`] and
//! [`Mirror`] keep that table current, and [`Acme`] fills the database.

#![forbid(unsafe_code)]

mod acme;
mod certificate;
mod files;
mod mirror;
mod resolver;

pub use acme::{Acme, AcmeSettings};
pub use certificate::{Certificate, PemError};
pub use files::{FileError, Files};
pub use mirror::Mirror;
pub use resolver::Certificates;

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler"
)]
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
