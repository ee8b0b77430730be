//! One order, proved by TLS-ALPN-01 (RFC 8737), which needs no port but 443.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewOrder, Order, OrderStatus, RetryPolicy,
};
use onehop_store::{CertificateSource, NewCertificate, Store};
use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair, PKCS_ECDSA_P256_SHA256};

use super::Failure;
use crate::{Certificate, mirror};

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(90));
/// The authority may reach any node, so each must have had time to read the challenge.
const SPREAD_WITHIN: Duration = mirror::POLL_EVERY.saturating_mul(4);

/// Gets a certificate for `host`, and stores it in place of the last.
pub(super) async fn run(account: &Account, store: &Store, host: &str) -> Result<Certificate, Failure> {
    let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(host.into())])).await?;
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status == AuthorizationStatus::Pending {
            let mut challenge = authorization
                .challenge(ChallengeType::TlsAlpn01)
                .ok_or("the authority does not offer tls-alpn-01")?;
            let (mut params, key) = subject(host)?;
            params.custom_extensions =
                vec![CustomExtension::new_acme_identifier(challenge.key_authorization().digest().as_ref())];
            let chain = params.self_signed(&key)?.pem();
            keep(store, CertificateSource::Challenge, host, &chain, &key.serialize_pem()).await?;
            tokio::time::sleep(SPREAD_WITHIN).await;
            challenge.set_ready().await?;
        }
    }
    let status = order.poll_ready(&POLLING).await;
    if !matches!(status, Ok(OrderStatus::Ready)) {
        let otherwise = || status.map_or_else(Failure::from, |_| "the authority refused the order".into());
        return Err(why_refused(&mut order).await.map_or_else(otherwise, Failure::from));
    }
    let (mut params, key) = subject(host)?;
    // An authority refuses a request whose common name is not among its hosts.
    params.distinguished_name = DistinguishedName::new();
    order.finalize_csr(params.serialize_request(&key)?.der()).await?;
    let chain = order.poll_certificate(&POLLING).await?;
    keep(store, CertificateSource::Acme, host, &chain, &key.serialize_pem()).await
}

/// The key is P-256. With rcgen's default, P-384, each handshake would cost a worker many times as much.
fn subject(host: &str) -> Result<(CertificateParams, KeyPair), rcgen::Error> {
    Ok((CertificateParams::new([host.to_owned()])?, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?))
}

async fn keep(
    store: &Store,
    source: CertificateSource,
    host: &str,
    chain: &str,
    key: &str,
) -> Result<Certificate, Failure> {
    let certificate = Certificate::from_pem(chain.as_bytes(), key.as_bytes())
        .map_err(|fault| format!("the authority's answer {fault}"))?;
    let Certificate { names, starts_at, expires_at, .. } = &certificate;
    let row = NewCertificate {
        source,
        host: Some(host),
        names,
        starts_at: *starts_at,
        expires_at: *expires_at,
        chain,
        key,
    };
    store.connection().await?.db().add_certificate(&row).await?;
    Ok(certificate)
}

async fn why_refused(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let problem = authorization.refresh().await.ok()?.challenges.iter().find_map(|one| one.error.as_ref())?;
    Some(format!("{problem}; check that the name leads to --tls-listen, on port 443"))
}
