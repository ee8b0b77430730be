//! HTTPS requests to the certificate authority.

use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::Agent;
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[derive(Clone)]
pub(super) struct Client(Agent);

impl Client {
    /// Trusts the certificates in the file `roots`, or else the system's.
    pub(super) fn new(roots: Option<&Path>) -> Result<Self, String> {
        let roots = match roots {
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        if roots.is_empty() {
            return Err(
                "no root certificate was found; install ca-certificates, or give --acme-root a PEM file"
                    .into(),
            );
        }
        let roots = roots.iter().map(|der| Certificate::from_der(der).to_owned());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(roots))
            .unversioned_rustls_crypto_provider(crate::provider());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .user_agent(concat!("onehop/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(Duration::from_secs(30)));
        Ok(Self(config.build().into()))
    }
}

impl HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (agent, (head, body)) = (self.0.clone(), request.into_parts());
        Box::pin(async move {
            let Ok(body) = body.collect().await;
            let send = move || {
                let response = match head.method {
                    Method::POST => agent.run(Request::from_parts(head, &body.to_bytes()[..])),
                    _ => agent.run(Request::from_parts(head, ())),
                };
                let (parts, mut body) = response?.into_parts();
                Ok::<_, ureq::Error>(BytesResponse {
                    parts,
                    body: Box::new(Bytes::from(body.read_to_vec()?)),
                })
            };
            let sent = tokio::task::spawn_blocking(send).await.map_err(|error| Error::Other(error.into()))?;
            sent.map_err(|error| Error::Other(error.into()))
        })
    }
}
