//! TLS certificates, and whose turn it is to order one.

use jiff::{SignedDuration, Timestamp};
use onehop_model::Installation;
use tokio_postgres::Row;

use crate::query::Param;
use crate::{Db, Error, Page};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CertificateSource {
    Upload,
    Acme,
    Challenge,
}

pub struct NewCertificate<'a> {
    pub source: CertificateSource,
    /// What it was ordered for. It replaces the last one of this source and host.
    pub host: Option<&'a str>,
    pub names: &'a [String],
    pub starts_at: Timestamp,
    pub expires_at: Timestamp,
    pub chain: &'a str,
    pub key: &'a str,
}

/// All that the API shows of a certificate.
pub struct CertificateRow {
    pub id: i32,
    pub source: String,
    pub names: Vec<String>,
    pub starts_at: Timestamp,
    pub expires_at: Timestamp,
}

pub struct ServedCertificate {
    pub token: i64,
    pub source: String,
    /// `None` if the caller has it already.
    pub chain_and_key: Option<(String, String)>,
}

/// The right to order a certificate for a host, for a while.
pub struct AcmeTurn {
    pub host: String,
    pub failures: i32,
}

/// How ACME stands with one host.
pub struct AcmeOrder {
    pub id: i64,
    pub host: String,
    pub due_at: Timestamp,
    pub failures: i32,
    pub failure: Option<String>,
}

const ORDER: &str = "id, host, due_at, failures, failure";
const SHOWN: &str = "id, source, names, starts_at, expires_at";

impl CertificateSource {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Upload, Self::Acme, Self::Challenge].into_iter().find(|source| source.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Upload => "upload",
            Self::Acme => "acme",
            Self::Challenge => "challenge",
        }
    }
}

impl Db<'_> {
    pub async fn add_certificate(self, new: &NewCertificate<'_>) -> Result<CertificateRow, Error> {
        let sql = format!(
            "INSERT INTO certificates (source, host, names, starts_at, expires_at, chain, private_key)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (source, host) DO UPDATE SET (token, names, starts_at, expires_at, chain, private_key)
                = (excluded.token, $3, excluded.starts_at, excluded.expires_at, $6, $7)
             RETURNING {SHOWN}"
        );
        let (source, names) = (new.source.name(), new.names.to_vec());
        let values: &[&dyn Param] =
            &[&source, &new.host, &names, &new.starts_at, &new.expires_at, &new.chain, &new.key];
        Ok(shown(&self.one(&sql, values).await?))
    }

    pub async fn certificates(self, page: Page) -> Result<Vec<CertificateRow>, Error> {
        let sql = format!(
            "SELECT {SHOWN} FROM certificates WHERE source <> 'challenge' AND id > $1 ORDER BY id LIMIT $2"
        );
        Ok(self.all(&sql, &[&page.after.unwrap_or(0), &page.limit]).await?.iter().map(shown).collect())
    }

    /// The hosts that it served are due for ACME at once, unless they have its certificate.
    pub async fn remove_certificate(self, id: i32) -> Result<Option<CertificateRow>, Error> {
        let sql = format!("
            WITH removed AS (DELETE FROM certificates WHERE id = $1 AND source <> 'challenge' RETURNING *), due AS (
                UPDATE acme_hosts SET due_at = now() + interval '2 seconds' FROM removed
                WHERE names && ARRAY[acme_hosts.host, regexp_replace(acme_hosts.host, '^[^.]+', '*')]
                    AND NOT EXISTS (SELECT FROM certificates WHERE source = 'acme' AND host = acme_hosts.host AND id <> $1)
            )
            SELECT {SHOWN} FROM removed");
        Ok(self.maybe(&sql, &[&id]).await?.as_ref().map(shown))
    }

    /// The sum of all tokens, which changes when any certificate does.
    pub async fn certificate_tokens(self) -> Result<(Installation, i64), Error> {
        let sql = "SELECT id, (SELECT coalesce(sum(token), 0)::bigint FROM certificates) FROM installation";
        let row = self.one(sql, &[]).await?;
        Ok((Installation(row.get(0)), row.get(1)))
    }

    pub async fn served_certificates(self, known_tokens: Vec<i64>) -> Result<Vec<ServedCertificate>, Error> {
        let sql = "
            SELECT token, source, CASE WHEN known IS NULL THEN chain END, CASE WHEN known IS NULL THEN private_key END
            FROM certificates LEFT JOIN unnest($1) AS known ON known = token";
        let served = |row: &Row| ServedCertificate {
            token: row.get(0),
            source: row.get(1),
            chain_and_key: Option::zip(row.get(2), row.get(3)),
        };
        Ok(self.all(sql, &[&known_tokens]).await?.iter().map(served).collect())
    }

    /// Takes up to `most` of the hosts that are due, and keeps others from them for `turn`.
    pub async fn take_acme_turns(
        self,
        directory: &str,
        public_host: Option<&str>,
        most: i64,
        turn: SignedDuration,
    ) -> Result<Vec<AcmeTurn>, Error> {
        let sql = "
            INSERT INTO acme_hosts (directory, host, due_at)
            SELECT $1, wanted.host, now() + $4 * interval '1 second'
            FROM (SELECT host FROM domains WHERE NOT retired UNION SELECT $2) AS wanted
            LEFT JOIN acme_hosts AS known ON known.directory = $1 AND known.host = wanted.host
            WHERE wanted.host IS NOT NULL AND coalesce(due_at <= now(), true)
            ORDER BY wanted.host LIMIT $3
            ON CONFLICT (directory, host) DO UPDATE SET due_at = excluded.due_at, is_taken = true WHERE acme_hosts.due_at <= now()
            RETURNING host, failures";
        let rows = self.all(sql, &[&directory, &public_host, &most, &turn.as_secs()]).await?;
        Ok(rows.iter().map(|row| AcmeTurn { host: row.get(0), failures: row.get(1) }).collect())
    }

    pub async fn end_acme_turn(
        self,
        directory: &str,
        host: &str,
        due_in: SignedDuration,
        failure: Option<&str>,
    ) -> Result<(), Error> {
        let sql = "
            WITH answered AS (DELETE FROM certificates WHERE source = 'challenge' AND host = $2)
            UPDATE acme_hosts SET due_at = now() + $3 * interval '1 second', is_taken = false, failure = $4,
                failures = CASE WHEN $4 IS NULL THEN 0 ELSE failures + 1 END
            WHERE directory = $1 AND host = $2";
        self.run(sql, &[&directory, &host, &due_in.as_secs(), &failure]).await.map(drop)
    }

    pub async fn acme_orders(self, page: Page) -> Result<Vec<AcmeOrder>, Error> {
        let sql = format!("SELECT {ORDER} FROM acme_hosts WHERE id > $1 ORDER BY id LIMIT $2");
        Ok(self.all(&sql, &[&page.after.unwrap_or(0), &page.limit]).await?.iter().map(order).collect())
    }

    /// Makes a host due now, unless its order is under way.
    pub async fn hasten_acme_order(self, host: &str) -> Result<Option<AcmeOrder>, Error> {
        let sql = format!(
            "UPDATE acme_hosts SET due_at = CASE WHEN is_taken THEN due_at ELSE now() END WHERE host = $1 RETURNING {ORDER}"
        );
        Ok(self.all(&sql, &[&host]).await?.first().map(order))
    }

    pub async fn acme_account(self, directory: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT credentials FROM acme_accounts WHERE directory = $1";
        Ok(self.maybe(sql, &[&directory]).await?.map(|row| row.get(0)))
    }

    /// If another process was quicker, its account stays.
    pub async fn add_acme_account(self, directory: &str, credentials: &str) -> Result<(), Error> {
        let sql = "INSERT INTO acme_accounts VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.run(sql, &[&directory, &credentials]).await.map(drop)
    }
}

fn order(row: &Row) -> AcmeOrder {
    AcmeOrder {
        id: row.get(0),
        host: row.get(1),
        due_at: row.get(2),
        failures: row.get(3),
        failure: row.get(4),
    }
}

fn shown(row: &Row) -> CertificateRow {
    CertificateRow {
        id: row.get(0),
        source: row.get(1),
        names: row.get(2),
        starts_at: row.get(3),
        expires_at: row.get(4),
    }
}
