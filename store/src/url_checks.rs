//! The queue of destinations for Web Risk. Any number of processes may work on it.

use jiff::Timestamp;
use onehop_model::Pattern;

use crate::{Db, Error};

pub struct UrlCheck {
    pub url: String,
    /// How often it was tried without a verdict.
    pub attempts: u32,
}

const IS_URL: &str = "hash = sha256(convert_to($1, 'UTF8'))";

impl Db<'_> {
    pub async fn queue_checks(self, urls: Vec<&str>) -> Result<(), Error> {
        let sql = "INSERT INTO url_checks (hash, url) SELECT sha256(convert_to(url, 'UTF8')), url
                   FROM unnest($1) AS url ORDER BY 1 ON CONFLICT DO NOTHING";
        self.run(sql, &[&urls]).await.map(drop)
    }

    /// Takes checks that are due. If this process dies, they fall due again at `lease_ends`.
    pub async fn take_checks(self, most: i64, lease_ends: Timestamp) -> Result<Vec<UrlCheck>, Error> {
        let sql = "
            UPDATE url_checks SET due_at = $2 WHERE hash = ANY (ARRAY(
                SELECT hash FROM url_checks WHERE due_at <= now() ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED
            )) RETURNING url, attempts";
        let rows = self.all(sql, &[&most, &lease_ends]).await?;
        let read = |row: &tokio_postgres::Row| UrlCheck {
            url: row.get(0),
            attempts: row.get::<_, i32>(1).unsigned_abs(),
        };
        Ok(rows.iter().map(read).collect())
    }

    pub async fn postpone_check(self, url: &str, until: Timestamp) -> Result<(), Error> {
        let sql = format!("UPDATE url_checks SET due_at = $2, attempts = attempts + 1 WHERE {IS_URL}");
        self.run(&sql, &[&url, &until]).await.map(drop)
    }

    /// Ends the check, and lifts the block that an earlier verdict made.
    pub async fn pass_check(self, url: &str) -> Result<(), Error> {
        let sql = format!(
            "WITH done AS (DELETE FROM url_checks WHERE {IS_URL} RETURNING entry_id)
             DELETE FROM blocklist WHERE id = (SELECT entry_id FROM done)"
        );
        self.run(&sql, &[&url]).await.map(drop)
    }

    /// Blocks `pattern`, and checks the URL again at `until`. Call it in a transaction.
    pub async fn fail_check(
        self,
        url: &str,
        pattern: &Pattern,
        reason: &str,
        until: Timestamp,
    ) -> Result<(), Error> {
        let sql =
            format!("UPDATE url_checks SET due_at = $2, attempts = 0 WHERE {IS_URL} RETURNING entry_id");
        // Without a row, the operator has just overruled the last verdict.
        let Some(check) = self.maybe(&sql, &[&url, &until]).await? else { return Ok(()) };
        if check.get::<_, Option<i32>>(0).is_some() {
            return Ok(());
        }
        // An entry that was there before is not this check's to lift.
        if self.block(std::slice::from_ref(pattern), Some(reason)).await? == 0 {
            return self.pass_check(url).await;
        }
        let entry = self.blocklist_entry(pattern).await?.map(|entry| entry.id);
        self.run(&format!("UPDATE url_checks SET entry_id = $2 WHERE {IS_URL}"), &[&url, &entry])
            .await
            .map(drop)
    }
}
