//! Creating, reading and changing links.

use std::collections::HashMap;

use jiff::Timestamp;
use onehop_model::{AccountId, Code, DomainId, LinkId};
use tokio_postgres::Row;

use crate::query::{Param, column};
use crate::{Db, Error};

/// What the owner of a link can change.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct LinkFields {
    pub destination: String,
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct NewLink {
    pub domain: DomainId,
    pub code: Code,
    pub fields: LinkFields,
}

#[derive(Clone, Debug)]
pub struct LinkRow {
    pub id: LinkId,
    pub domain: DomainId,
    pub code: String,
    pub created_at: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub fields: LinkFields,
}

const COLUMNS: &str = "id, domain_id, code, created_at, deleted_at, destination, expires_at";

impl Db<'_> {
    /// Returns a row for each link, in order, or `None` where its code is taken.
    pub async fn insert_links(
        self,
        account: AccountId,
        links: &[&NewLink],
    ) -> Result<Vec<Option<LinkRow>>, Error> {
        // Ids follow the given order, but rows go in by key, so that two batches cannot deadlock.
        let sql = format!(
            "WITH given AS MATERIALIZED (
                 SELECT nextval('links_id_seq') AS id, *
                 FROM unnest($2, $3, $4, $5) AS given (domain_id, code, destination, expires_at)
             )
             INSERT INTO links (id, account_id, domain_id, code, destination, expires_at)
             SELECT id, $1, domain_id, code, destination, expires_at FROM given ORDER BY domain_id, code COLLATE \"C\", id
             ON CONFLICT (domain_id, code) DO NOTHING RETURNING {COLUMNS}"
        );
        let values: &[&dyn Param] = &[
            &account.0,
            &column(links, |link| link.domain.0),
            &column(links, |link| link.code.as_str()),
            &column(links, |link| link.fields.destination.as_str()),
            &column(links, |link| link.fields.expires_at),
        ];
        let rows = self.all(&sql, values).await?;
        let mut created: HashMap<_, _> =
            rows.iter().map(read).map(|row| ((row.domain, row.code.clone()), row)).collect();
        Ok(links.iter().map(|link| created.remove(&(link.domain, link.code.to_string()))).collect())
    }

    /// With `lock`, nobody else can change the link until the transaction ends.
    pub async fn link(
        self,
        account: AccountId,
        domain: DomainId,
        code: &str,
        lock: bool,
    ) -> Result<Option<LinkRow>, Error> {
        let lock = if lock { "FOR NO KEY UPDATE" } else { "" };
        let sql = format!(
            "SELECT {COLUMNS} FROM links WHERE account_id = $1 AND domain_id = $2 AND code = $3 {lock}"
        );
        Ok(self.maybe(&sql, &[&account.0, &domain.0, &code]).await?.as_ref().map(read))
    }

    pub async fn update_link(self, id: LinkId, fields: &LinkFields) -> Result<LinkRow, Error> {
        let sql =
            format!("UPDATE links SET destination = $2, expires_at = $3 WHERE id = $1 RETURNING {COLUMNS}");
        Ok(read(&self.one(&sql, &[&id.0, &fields.destination, &fields.expires_at]).await?))
    }

    pub async fn delete_link(self, id: LinkId) -> Result<LinkRow, Error> {
        let sql = format!(
            "UPDATE links SET deleted_at = coalesce(deleted_at, now()) WHERE id = $1 RETURNING {COLUMNS}"
        );
        Ok(read(&self.one(&sql, &[&id.0]).await?))
    }

    /// No fewer than there are links, and found without counting them.
    pub async fn links_at_most(self) -> Result<u64, Error> {
        let row = self.one("SELECT coalesce(max(id), 0) FROM links", &[]).await?;
        Ok(row.get::<_, i64>(0).unsigned_abs())
    }

    /// The hosts of all registered domains, retired ones included.
    pub async fn hosts(self) -> Result<Vec<String>, Error> {
        let rows = self.all("SELECT host FROM domains WHERE host IS NOT NULL", &[]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}

fn read(row: &Row) -> LinkRow {
    LinkRow {
        id: LinkId(row.get(0)),
        domain: DomainId(row.get(1)),
        code: row.get(2),
        created_at: row.get(3),
        deleted_at: row.get(4),
        fields: LinkFields { destination: row.get(5), expires_at: row.get(6) },
    }
}
