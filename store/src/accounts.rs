//! Accounts.

use jiff::Timestamp;
use onehop_model::AccountId;
use tokio_postgres::Row;

use crate::query::{Lock, Page, Param, column};
use crate::{Db, Error};

#[derive(Clone, Debug, Default)]
pub struct AccountFields {
    pub name: String,
    pub suspended: bool,
    pub links_per_day: Option<i32>,
    pub requests_per_minute: Option<i32>,
    pub default_ttl_seconds: Option<i64>,
    pub prefix: Option<String>,
}

#[derive(Clone, Debug)]
pub struct AccountRow {
    pub id: AccountId,
    pub created_at: Timestamp,
    pub fields: AccountFields,
}

const FIELDS: &str = "name, suspended, links_per_day, requests_per_minute, default_ttl_seconds, prefix";

impl Db<'_> {
    /// Changes the account `id`, or without one creates an account.
    pub async fn save_account(self, id: Option<AccountId>, new: &AccountFields) -> Result<AccountRow, Error> {
        let sql = match id {
            Some(_) => format!("UPDATE accounts SET ({FIELDS}) = ($1, $2, $3, $4, $5, $6) WHERE id = $7"),
            None => format!("INSERT INTO accounts ({FIELDS}) VALUES ($1, $2, $3, $4, $5, $6)"),
        };
        let values: &[&dyn Param] = &[
            &new.name,
            &new.suspended,
            &new.links_per_day,
            &new.requests_per_minute,
            &new.default_ttl_seconds,
            &new.prefix,
            &id.map(|id| id.0),
        ];
        Ok(read(&self.one(&format!("{sql} RETURNING *"), values).await?))
    }

    pub async fn account(self, id: AccountId) -> Result<Option<AccountRow>, Error> {
        Ok(self.maybe("SELECT * FROM accounts WHERE id = $1", &[&id.0]).await?.as_ref().map(read))
    }

    pub async fn accounts(self, page: Page) -> Result<Vec<AccountRow>, Error> {
        let sql = "SELECT * FROM accounts WHERE id > coalesce($1, 0) ORDER BY id LIMIT $2";
        Ok(self.all(sql, &[&page.after, &page.limit]).await?.iter().map(read).collect())
    }

    /// Until the transaction ends, nobody else can change an account. That keeps prefixes apart.
    pub async fn lock_accounts(self) -> Result<(), Error> {
        self.lock(Lock::Prefixes, 0).await
    }

    /// The prefixes of all accounts but `own`.
    pub async fn others_prefixes(self, own: Option<AccountId>) -> Result<Vec<String>, Error> {
        let sql = "SELECT prefix FROM accounts WHERE prefix IS NOT NULL AND id IS DISTINCT FROM $1";
        Ok(self.all(sql, &[&own.map(|id| id.0)]).await?.iter().map(|row| row.get(0)).collect())
    }

    pub async fn suspended_among(self, accounts: &[AccountId]) -> Result<Vec<AccountId>, Error> {
        let sql = "SELECT id FROM accounts WHERE suspended AND id = ANY ($1)";
        let rows = self.all(sql, &[&column(accounts, |id| id.0)]).await?;
        Ok(rows.iter().map(|row| AccountId(row.get(0))).collect())
    }
}

pub(crate) fn read(row: &Row) -> AccountRow {
    AccountRow {
        id: AccountId(row.get("id")),
        created_at: row.get("created_at"),
        fields: AccountFields {
            name: row.get("name"),
            suspended: row.get("suspended"),
            links_per_day: row.get("links_per_day"),
            requests_per_minute: row.get("requests_per_minute"),
            default_ttl_seconds: row.get("default_ttl_seconds"),
            prefix: row.get("prefix"),
        },
    }
}
