//! Getting and renewing a certificate for each domain.
//!
//! Any number of processes may do this at once: each takes a host's turn in the database before it orders.

mod client;
mod order;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use instant_acme::{Account, NewAccount};
use jiff::{SignedDuration, Timestamp};
use onehop_store::{AcmeTurn, Store};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::Certificates;
use client::Client;

pub struct AcmeSettings {
    pub directory: String,
    pub email: Option<String>,
    /// A PEM file, for an authority that the system does not trust.
    pub roots: Option<PathBuf>,
    /// The default domain's, which the database does not know.
    pub public_host: Option<String>,
}

pub struct Acme {
    settings: AcmeSettings,
    client: Client,
    certificates: Arc<Certificates>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const ORDERS_AT_ONCE: i64 = 8;
const ORDER_WITHIN: Duration = Duration::from_secs(240);
/// After this, another process takes over a turn whose holder has gone.
const TURN: SignedDuration = SignedDuration::from_mins(5);
/// It doubles each time, which stays within Let's Encrypt's five failures an hour.
const FIRST_RETRY: SignedDuration = SignedDuration::from_mins(2);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_hours(6);
/// ACME steps in when a file or an upload has this long left, and looks at that once an hour.
const STEP_IN_BEFORE: SignedDuration = SignedDuration::from_hours(7 * 24);
const PROVIDED_RECHECK: SignedDuration = SignedDuration::from_hours(1);

impl Acme {
    pub fn new(settings: AcmeSettings, certificates: Arc<Certificates>) -> Result<Self, String> {
        Ok(Self { client: Client::new(settings.roots.as_deref())?, settings, certificates })
    }

    /// Never returns.
    pub async fn run(self, store: Store) {
        loop {
            sleep(LOOK_EVERY).await;
            // Others log what is wrong with the database. A turn that is left unfinished comes round again.
            let _ = self.take_turns(&store).await;
        }
    }

    async fn take_turns(&self, store: &Store) -> Result<(), onehop_store::Error> {
        let AcmeSettings { directory, public_host, .. } = &self.settings;
        let connection = store.connection().await?;
        let turns =
            connection.db().take_acme_turns(directory, public_host.as_deref(), ORDERS_AT_ONCE, TURN).await?;
        drop(connection);
        let account = OnceCell::new();
        let finish = async |turn: AcmeTurn| {
            let (wait, failure) = match timeout(ORDER_WITHIN, self.attend(store, &account, &turn.host)).await
            {
                Ok(Ok(wait)) => (wait, None),
                Ok(Err(failure)) => (retry_after(turn.failures), Some(failure.to_string())),
                Err(_) => (retry_after(turn.failures), Some("the order took too long".into())),
            };
            if let Some(failure) = &failure {
                tracing::error!(
                    host = turn.host,
                    "cannot get a certificate, and will try again in {wait:#}: {failure}"
                );
            }
            store
                .connection()
                .await?
                .db()
                .end_acme_turn(directory, &turn.host, wait, failure.as_deref())
                .await
        };
        join_all(turns.into_iter().map(finish)).await.into_iter().collect()
    }

    /// Returns how long the host needs no more attention.
    async fn attend(
        &self,
        store: &Store,
        account: &OnceCell<Account>,
        host: &str,
    ) -> Result<SignedDuration, Failure> {
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if is_address || self.certificates.is_provided(host, Timestamp::now() + STEP_IN_BEFORE) {
            return Ok(PROVIDED_RECHECK);
        }
        let certificate =
            order::run(account.get_or_try_init(|| self.account(store)).await?, store, host).await?;
        tracing::info!(host, expires_at = %certificate.expires_at, "got a certificate");
        // With a third of its life left, whatever its length.
        Ok((certificate.expires_at.duration_since(certificate.starts_at) / 3 * 2).max(FIRST_RETRY))
    }

    async fn account(&self, store: &Store) -> Result<Account, Failure> {
        let (builder, directory) =
            (Account::builder_with_http(Box::new(self.client.clone())), &self.settings.directory);
        let saved = store.connection().await?.db().acme_account(directory).await?;
        if let Some(credentials) = saved {
            return Ok(builder.from_credentials(serde_json::from_str(&credentials)?).await?);
        }
        let contact = self.settings.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = contact.as_deref();
        let new = NewAccount {
            contact: contact.as_slice(),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&new, directory.clone(), None).await?;
        store
            .connection()
            .await?
            .db()
            .add_acme_account(directory, &serde_json::to_string(&credentials)?)
            .await?;
        Ok(account)
    }
}

fn retry_after(earlier_failures: i32) -> SignedDuration {
    (FIRST_RETRY * (1 << earlier_failures.clamp(0, 10))).min(LONGEST_RETRY)
}
