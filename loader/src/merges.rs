//! Merging layers in the background.
//!
//! While a large merge runs, the layers that arrive after it merge among
//! themselves, so the view stays shallow even if the base takes an hour.

use std::sync::Arc;
use std::time::{Duration, Instant};

use onehop_snapshot::{Builder, Snapshot, View, merge};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::keeper::Keeper;
use crate::plan;

const TIDY_EVERY: Duration = Duration::from_millis(250);
/// A merge of up to this size is done in memory, so that it works on a full disk too.
const MAX_BYTES_IN_MEMORY: usize = 4 * 1024 * 1024;
/// After a large merge has failed, as it does on a full disk.
const LARGE_MERGE_PAUSE: Duration = Duration::from_secs(10);
/// A purge merges away the values of erased recipients, which must leave the files within a day.
/// It can mean rewriting the base, so it is not done for each of them.
const PURGE_EVERY: Duration = Duration::from_secs(6 * 3600);

type Sources = Vec<Arc<Snapshot>>;
/// The checksum of the newest source of each merge that runs or has lately failed, and until when it is held.
type Held = Vec<(u64, Option<Instant>)>;

pub(crate) async fn run(keeper: &Arc<Keeper>) {
    let (mut merges, mut held) = (JoinSet::new(), Held::new());
    let (mut tidying, mut tidied_at) = (spawn_blocking(|| {}), Instant::now());
    // The first is at the start, or a node that is restarted often would never get to one.
    let mut purge_at = Instant::now();
    loop {
        held.retain(|(_, until)| until.is_none_or(|until| Instant::now() < until));
        let is_purge = held.is_empty() && Instant::now() >= purge_at;
        if let Some(view) = keeper.view()
            && let Some(sources) =
                if is_purge { Some(view.snapshots().to_vec()) } else { choose(&view, &held) }
        {
            let (keeper, newest) = (keeper.clone(), sources[sources.len() - 1].checksum());
            let view = is_purge.then_some(view);
            held.push((newest, None));
            merges.spawn_blocking(move || {
                let start = view.map_or(Some(0), |view| view.oldest_with_gone_recipient());
                (start.is_none_or(|start| run_one(&keeper, &sources[start..])), newest, is_purge)
            });
        }
        if tidying.is_finished() && tidied_at.elapsed() >= TIDY_EVERY {
            let keeper = keeper.clone();
            (tidying, tidied_at) = (spawn_blocking(move || keeper.tidy()), Instant::now());
        }
        tokio::select! {
            Some(Ok((merged, newest, was_purge))) = merges.join_next() => {
                held.retain(|(checksum, _)| *checksum != newest);
                if !merged {
                    held.push((newest, Some(Instant::now() + LARGE_MERGE_PAUSE)));
                } else if was_purge {
                    purge_at = Instant::now() + PURGE_EVERY;
                }
            }
            _ = timeout(TIDY_EVERY, keeper.changed.notified()) => {}
        }
    }
}

fn choose(view: &View, held: &Held) -> Option<Sources> {
    let snapshots = view.snapshots();
    let is_held =
        |snapshot: &Arc<Snapshot>| held.iter().any(|(checksum, _)| *checksum == snapshot.checksum());
    let free = snapshots.iter().rposition(is_held).map_or(0, |place| place + 1);
    let sizes: Vec<_> = snapshots.iter().map(|snapshot| snapshot.as_bytes().len() as u64).collect();
    // A large snapshot that is only in memory reaches the disk as a merge of itself.
    let unsaved = || {
        let is_large_and_unsaved =
            |s: &Arc<Snapshot>| s.path().is_none() && s.as_bytes().len() > MAX_BYTES_IN_MEMORY;
        (free..snapshots.len())
            .find(|&place| is_large_and_unsaved(&snapshots[place]))
            .map(|place| place..place + 1)
    };
    plan::next_merge(&sizes, free).or_else(unsaved).map(|range| snapshots[range].to_vec())
}

/// Returns whether it succeeded.
fn run_one(keeper: &Keeper, sources: &[Arc<Snapshot>]) -> bool {
    let is_small = sources.iter().map(|source| source.as_bytes().len()).sum::<usize>() <= MAX_BYTES_IN_MEMORY;
    let merged = match is_small {
        // Saved here if that is possible, and not later under the keeper's lock.
        true => merge(sources, |span| Ok(Builder::in_memory(span)))
            .map(|merged| keeper.folder.save(&merged).unwrap_or(merged)),
        false => merge(sources, |span| keeper.folder.builder(span)),
    };
    match merged {
        Ok(merged) => keeper.replace(sources, merged),
        Err(error) => {
            tracing::error!("a merge failed and will be tried again: {error}");
            return false;
        }
    }
    true
}
