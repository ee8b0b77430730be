//! TLS to the database, with libpq's three levels of checking.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::UrlError;

/// The `sslrootcert` that means the system's own roots.
pub(crate) const SYSTEM_ROOTS: &str = "system";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// Paths of PEM files.
#[derive(Default)]
pub(crate) struct Files {
    pub(crate) roots: Option<String>,
    pub(crate) certificate: Option<String>,
    pub(crate) key: Option<String>,
}

pub(crate) fn connector(check: Check, files: &Files) -> Result<MakeRustlsConnect, UrlError> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    if check != Check::Nothing {
        roots.add_parsable_certificates(match files.roots.as_deref() {
            None | Some(SYSTEM_ROOTS) => rustls_native_certs::load_native_certs().certs,
            Some(path) => certificates(path)?,
        });
    }
    let verifier = Verifier { check, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&files.certificate, &files.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(path)) => {
            let key = PrivateKeyDer::from_pem_file(path).map_err(|error| unreadable(path, &error))?;
            builder
                .with_client_auth_cert(certificates(certificate)?, key)
                .map_err(|error| unreadable(path, &error))?
        }
        _ => return Err(UrlError("sslcert and sslkey must be given together".into())),
    };
    // Postgres 17 requires it for sslnegotiation=direct.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

pub(crate) fn for_libpq(mode: SslMode, check: Check, files: Files) -> Vec<(&'static str, String)> {
    let mode = match (mode, check) {
        (SslMode::Disable, _) => "disable",
        (SslMode::Prefer, _) => "prefer",
        (_, Check::Nothing) => "require",
        (_, Check::Issuer) => "verify-ca",
        (_, Check::IssuerAndName) => "verify-full",
    };
    // Before version 16, libpq has no word for the system's roots.
    let bundles =
        ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
    let system = || {
        bundles.into_iter().find(|path| std::fs::exists(path).unwrap_or(false)).unwrap_or(SYSTEM_ROOTS).into()
    };
    let roots = (check != Check::Nothing)
        .then(|| files.roots.filter(|path| path != SYSTEM_ROOTS).unwrap_or_else(system));
    let all = [
        ("PGSSLMODE", Some(mode.into())),
        ("PGSSLROOTCERT", roots),
        ("PGSSLCERT", files.certificate),
        ("PGSSLKEY", files.key),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, UrlError> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(path, &"it holds no PEM certificate")),
        found => found.map_err(|error| unreadable(path, &error)),
    }
}

fn unreadable(path: &str, cause: &dyn std::fmt::Display) -> UrlError {
    UrlError(format!("cannot use {path}: {cause}"))
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check != Check::Nothing {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.check == Check::IssuerAndName {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
