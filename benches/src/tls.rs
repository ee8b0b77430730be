//! The certificate that every server is given, and a client that trusts it and never resumes a session.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustls::client::Resumption;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

pub struct Identity {
    /// The certificate and its key, in PEM.
    pub file: PathBuf,
    client: Arc<ClientConfig>,
}

const HOST: &str = "go.example.com";

impl Identity {
    /// ECDSA with P-256, as onehop gets by ACME.
    pub fn new_in(folder: &Path) -> Result<Self> {
        let (made, file) =
            (rcgen::generate_simple_self_signed([HOST.into()])?, folder.join("certificate.pem"));
        std::fs::write(&file, made.cert.pem() + &made.signing_key.serialize_pem())?;
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone())?;
        #[allow(deprecated, reason = "it is the one that onehop uses")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS13])?;
        let mut client = builder.with_root_certificates(roots).with_no_client_auth();
        client.resumption = Resumption::disabled();
        client.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self { file, client: client.into() })
    }

    pub(crate) fn wrap(&self, stream: TcpStream) -> Result<StreamOwned<ClientConnection, TcpStream>> {
        stream.set_nodelay(true)?;
        Ok(StreamOwned::new(ClientConnection::new(self.client.clone(), HOST.try_into()?)?, stream))
    }
}
