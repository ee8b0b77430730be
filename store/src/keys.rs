//! API keys, of which only hashes are stored.

use onehop_model::AccountId;

use crate::{Db, Error};

impl Db<'_> {
    /// Whether an operator key was ever made. Until the transaction ends, nobody else can make one.
    pub async fn has_operator_key(self) -> Result<bool, Error> {
        self.0.batch_execute("LOCK keys IN SHARE ROW EXCLUSIVE MODE").await?;
        Ok(self.one("SELECT EXISTS (SELECT FROM keys WHERE scope = 'operator')", &[]).await?.get(0))
    }

    pub async fn add_operator_key(self, hash: &[u8]) -> Result<(), Error> {
        let sql = "INSERT INTO keys (account_id, scope, hash) VALUES ($1, 'operator', $2)";
        self.run(sql, &[&AccountId::DEFAULT.0, &hash]).await?;
        Ok(())
    }

    /// The account in which a valid operator key acts.
    pub async fn authenticate(self, hash: &[u8]) -> Result<Option<AccountId>, Error> {
        let sql = "SELECT account_id FROM keys WHERE hash = $1 AND scope = 'operator' AND revoked_at IS NULL";
        Ok(self.maybe(sql, &[&hash]).await?.map(|row| AccountId(row.get(0))))
    }
}
