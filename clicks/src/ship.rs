//! Shipping the spool to the database.
//!
//! A process's batches go in order, and the number of its last one commits with
//! their counts. So whatever fails, and however often a batch is sent, it counts once.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;
use std::{fs, io};

use onehop_model::Installation;
use onehop_store::{ClickBatch, Connection, DatabaseUrl, LinkCount, Store};

use crate::Shared;
use crate::batch::{self, Batch};
use crate::spool::Segment;

const SHIP_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Store(#[from] onehop_store::Error),
    #[error("cannot read the spool: {0}")]
    Read(#[from] io::Error),
    #[error("the database changed while a batch was being stored")]
    Raced,
}

pub(crate) async fn run(shared: &Shared, url: &DatabaseUrl) {
    let mut shipper = Shipper { shared, store: Store::new(url, 1), set_aside: HashSet::new() };
    let mut trouble = None;
    loop {
        let is_last = shared.drained.load(Acquire);
        if !shared.spool.is_empty() {
            let now = shipper.ship_all().await.err().map(|error| error.to_string());
            match &now {
                _ if now == trouble => {}
                Some(problem) => tracing::warn!("clicks wait in the spool: {problem}"),
                None => tracing::info!("clicks are being stored again"),
            }
            trouble = now;
        }
        if is_last {
            return;
        }
        if shared.spool.held().is_none() || trouble.is_some() {
            tokio::time::sleep(SHIP_EVERY).await;
        }
    }
}

struct Shipper<'a> {
    shared: &'a Shared,
    store: Store,
    /// Segments that this installation must not be given. They stay on disk.
    set_aside: HashSet<(Installation, std::path::PathBuf)>,
}

impl Shipper<'_> {
    async fn ship_all(&mut self) -> Result<(), Error> {
        let mut connection = self.store.connection().await?;
        // Only a database that answers closes the open segment, so an outage makes few, large files.
        let installation = connection.db().installation().await?;
        let (segments, held) = self.shared.spool.close_all();
        for segment in &segments {
            if !self.set_aside.contains(&(installation, segment.path.clone())) {
                self.ship_segment(&mut connection, installation, segment).await?;
            }
        }
        match held {
            Some(held) if held.installation == installation => {
                self.ship(&mut connection, &batch::read_segment(&held.bytes).batches).await?;
                self.shared.spool.release(&held);
            }
            Some(_) => return Err(Error::Raced),
            None => {}
        }
        Ok(())
    }

    async fn ship_segment(
        &mut self,
        connection: &mut Connection,
        installation: Installation,
        segment: &Segment,
    ) -> Result<(), Error> {
        let name = segment.path.display();
        let bytes = match fs::read(&segment.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let contents = batch::read_segment(&bytes);
        let foreign = contents.batches.iter().find(|batch| batch.installation != installation);
        let obstacle = match (contents.unknown_version, foreign) {
            (Some(version), _) => Some(format!("a later release wrote it, in format {version}")),
            (_, Some(batch)) => {
                Some(format!("its clicks belong to another database, installation {}", batch.installation))
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            if self.set_aside.is_empty() {
                tracing::warn!("{name} and any like it stay in the spool: {obstacle}");
            }
            self.set_aside.insert((installation, segment.path.clone()));
            return Ok(());
        }
        for batches in contents.batches.chunk_by(|a, b| a.process == b.process && a.sequence < b.sequence) {
            self.ship(connection, batches).await?;
        }
        if contents.damaged_bytes > 0 {
            tracing::warn!(
                "{} bytes of {name} are damaged or cut off; their clicks are lost",
                contents.damaged_bytes
            );
        }
        self.shared.spool.remove(segment);
        Ok(())
    }

    /// Stores those of one process's consecutive batches that are not stored yet.
    async fn ship(&self, connection: &mut Connection, batches: &[Batch<&[u8]>]) -> Result<(), Error> {
        let Some(&Batch { installation, process, sequence: last, .. }) = batches.last() else {
            return Ok(());
        };
        let stored = connection.db().last_stored_batch(process).await?;
        let new = &batches[batches.partition_point(|batch| Some(batch.sequence) <= stored)..];
        let Some(first) = new.first() else { return Ok(()) };

        let counts = sum_by_link(new.iter().flat_map(Batch::counts).collect());
        let batch = ClickBatch { installation, process, sequences: first.sequence..=last, counts: &counts };
        let unmatched = connection.store_clicks(&batch).await?.ok_or(Error::Raced)?;
        let clicks: u64 = counts.iter().map(|count| count.clicks.unsigned_abs()).sum();
        self.shared.stored.fetch_add(clicks - unmatched, Relaxed);
        self.shared.lose(unmatched, "their links are not in the database, which may have been restored");
        Ok(())
    }
}

fn sum_by_link(mut counts: Vec<LinkCount<'_>>) -> Vec<LinkCount<'_>> {
    counts.sort_unstable_by_key(|count| (count.link, count.day));
    counts.dedup_by(|next, kept| {
        let same = LinkCount { clicks: kept.clicks, ..*next } == *kept;
        kept.clicks += if same { next.clicks } else { 0 };
        same
    });
    counts
}
