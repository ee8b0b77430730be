//! Who changed a link or a campaign, from what to what. Triggers write it, so plain SQL is recorded too.

use jiff::Timestamp;
use onehop_model::{CampaignId, LinkId};

use crate::query::Page;
use crate::{Db, Error, KeyId};

#[derive(Clone, Copy)]
pub enum Subject {
    Link(LinkId),
    Campaign(CampaignId),
}

pub struct Change {
    /// 0 for the creation.
    pub id: i64,
    pub at: Timestamp,
    pub key: Option<KeyId>,
    pub key_name: Option<String>,
    pub by_operator: bool,
    /// A JSON object like `{"title": {"from": null, "to": "Sale"}}`.
    pub changes: String,
}

impl Db<'_> {
    /// Records this transaction's changes under `key`.
    pub async fn act_as(self, key: KeyId) -> Result<(), Error> {
        self.all("SELECT set_config('onehop.key', $1::text, true)", &[&key.0]).await.map(drop)
    }

    /// Newest first, down to the creation.
    pub async fn history(self, subject: Subject, page: Page) -> Result<Vec<Change>, Error> {
        let (table, id) = match subject {
            Subject::Link(link) => ("links", link.0),
            Subject::Campaign(campaign) => ("campaigns", campaign.0.into()),
        };
        let sql = format!(
            "SELECT events.id, at, key_id, name, coalesce(scope = 'operator', false), changes::text FROM (
                 SELECT id, at, key_id, changes FROM history WHERE subject = '{table}' AND subject_id = $1
                 UNION ALL SELECT 0, created_at, created_by, '{{}}' FROM {table} WHERE id = $1
             ) AS events LEFT JOIN keys ON keys.id = key_id
             WHERE $2 IS NULL OR events.id < $2 ORDER BY events.id DESC LIMIT $3"
        );
        let read = |row: &tokio_postgres::Row| Change {
            id: row.get(0),
            at: row.get(1),
            key: row.get::<_, Option<_>>(2).map(KeyId),
            key_name: row.get(3),
            by_operator: row.get(4),
            changes: row.get(5),
        };
        Ok(self.all(&sql, &[&id, &page.after, &page.limit]).await?.iter().map(read).collect())
    }
}
