//! Who changed a link or a campaign, from what to what.

use std::collections::BTreeMap;

use onehop_store::{Change, Db, Subject};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Problem;
use crate::list::{List, Paging};
use crate::values::Time;

#[derive(Serialize, ToSchema)]
pub(crate) struct Event {
    pub(crate) at: Time,
    pub(crate) action: Action,
    /// The id of the key that did it. Null for plain SQL.
    pub(crate) key: Option<i32>,
    pub(crate) key_name: Option<String>,
    pub(crate) by_operator: bool,
    /// The fields that changed.
    pub(crate) changes: BTreeMap<String, FieldChange>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Created,
    Edited,
    Deleted,
    Restored,
    Blocked,
    Unblocked,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct FieldChange {
    pub(crate) from: Value,
    pub(crate) to: Value,
}

pub(crate) async fn list(db: Db<'_>, subject: Subject, paging: &Paging) -> Result<List<Event>, Problem> {
    paging.list(|page| db.history(subject, page), |change| change.id, Event::from).await
}

impl From<Change> for Event {
    fn from(row: Change) -> Self {
        let mut changes: BTreeMap<String, FieldChange> =
            serde_json::from_str(&row.changes).unwrap_or_default();
        // Postgres spells times in its own way.
        for (_, change) in changes.iter_mut().filter(|(name, _)| name.ends_with("_at")) {
            for value in [&mut change.from, &mut change.to] {
                if let Ok(time) = Time::deserialize(&*value) {
                    *value = time.0.to_string().into();
                }
            }
        }
        let is_set = |name| changes.get(name).map(|change| !change.to.is_null());
        let action = match (is_set("deleted_at"), is_set("blocked_reason")) {
            _ if row.id == 0 => Action::Created,
            (Some(true), _) => Action::Deleted,
            (Some(false), _) => Action::Restored,
            (_, Some(true)) => Action::Blocked,
            (_, Some(false)) => Action::Unblocked,
            _ => Action::Edited,
        };
        let (key, key_name) = (row.key.map(|key| key.0), row.key_name);
        Self { at: row.at.into(), action, key, key_name, by_operator: row.by_operator, changes }
    }
}
