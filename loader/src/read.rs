//! Turning the database's rows into one snapshot. A bad row is reported and stops no other.

use onehop_model::{Destination, DestinationError, Shared};
use onehop_snapshot::{Builder, Entry, Snapshot};
use onehop_store::{PublishedLink, Reading, Scope};

use crate::Error;

/// One statement can spoil millions of rows, and the log should survive that.
const MAX_REPORTED_ROWS: u64 = 20;

pub(crate) async fn snapshot(
    reading: &Reading<'_>,
    scope: Scope,
    with_shared: bool,
    mut builder: Builder,
) -> Result<Snapshot, Error> {
    let mut bad_rows = 0;
    let add = |PublishedLink { key, link, is_gone }: PublishedLink<'_>| {
        let checked =
            || [link.destination].into_iter().chain(link.fallback).try_for_each(Destination::check_stored);
        let entry = match (!is_gone).then(checked) {
            Some(Ok(())) => Entry::Link(link),
            Some(Err(fault)) => {
                bad_rows += 1;
                if bad_rows <= MAX_REPORTED_ROWS {
                    let code = String::from_utf8_lossy(key.code);
                    tracing::warn!(
                        "link {code:?} (id {}) answers 410 until it is mended: its URL {fault}",
                        link.id.0
                    );
                }
                Entry::Gone
            }
            None => Entry::Gone,
        };
        builder.add(key, &entry).map_err(Error::from)
    };
    reading.links(scope, add).await?;
    if bad_rows > MAX_REPORTED_ROWS {
        tracing::warn!("{} more links with bad URLs answer 410", bad_rows - MAX_REPORTED_ROWS);
    }
    if with_shared {
        for mut row in reading.shared(scope).await? {
            drop_bad_urls(&mut row);
            builder.add_shared(&row);
        }
    }
    Ok(builder.finish()?)
}

fn drop_bad_urls(row: &mut Shared) {
    let (kind, id, urls) = match row {
        Shared::Domain(domain) => {
            ("domain", domain.id.0, vec![&mut domain.root_url, &mut domain.fallback_url])
        }
        Shared::Campaign(campaign) => ("campaign", campaign.id.0, vec![&mut campaign.fallback_url]),
        Shared::Account(_) => return,
    };
    for url in urls {
        let fault: Option<DestinationError> =
            url.as_deref().and_then(|url| Destination::check_stored(url).err());
        if let Some(fault) = fault {
            tracing::warn!("{kind} {id} is served without one of its URLs, which {fault}");
            *url = None;
        }
    }
}
