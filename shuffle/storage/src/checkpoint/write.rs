//! Writing a checkpoint: parts first, each with a receipt, and then the manifest.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::random_id;
use overhand_sdk::{BatchStream, CommitOutcome, Error, ErrorKind, Folder, JobId, Result};
use overhand_shuffle_core::internal::{lock, normalize_all, normalized_schema};

use super::log::{self, Base, CommitRecord, Snapshot};
use super::manifest::{MANIFEST, Manifest, Origin, Part, Receipt, encode_schema, read_record, write_record};
use super::names::{
    DATA_ENDING, Owner, RECEIPT_ENDING, attempt_of, commit_name, generation_of, is_ours, part_name,
};
use super::statistics::Gatherer;
use super::unix_ms;
use crate::chunk::{ChunkFile, encode};
use crate::local::finished_name;
use crate::partitioning::Partitioning;

const RECEIPTS_AT_ONCE: usize = 16;

/// A folder that is about to get a checkpoint. The one that it holds stands until the commit.
pub struct Draft {
    folder: Arc<dyn Folder>,
    schema: SchemaRef,
    stored_schema: String,
    origin: Origin,
    owner: Owner,
    pub(super) base: Base,
    found: Snapshot,
    receipts: Vec<Receipt>,
}

impl Draft {
    /// Fails if the folder holds what is not a checkpoint's, or a manifest that cannot be read.
    pub async fn start(
        folder: Arc<dyn Folder>,
        schema: SchemaRef,
        origin: Origin,
        job: JobId,
    ) -> Result<Self> {
        let (stored_schema, found) = (encode_schema(&schema)?, Snapshot::published(&*folder).await?);
        if let Some(stranger) = found.files.iter().find(|name| !is_ours(name) && !name.starts_with('.')) {
            let message = format!("{folder} holds {stranger}, which is no part of a checkpoint");
            return Err(Error::new(ErrorKind::AlreadyExists, message)
                .with_hint("give the checkpoint a folder of its own"));
        }
        let names: Vec<_> =
            found.files.iter().filter(|name| name.ends_with(RECEIPT_ENDING)).cloned().collect();
        // A part whose receipt cannot be read is computed again.
        let read = |name: String| {
            let folder = folder.clone();
            async move { read_record::<Receipt>(&*folder, &name).await.ok() }
        };
        let receipts: Vec<_> =
            stream::iter(names).map(read).buffer_unordered(RECEIPTS_AT_ONCE).collect().await;
        let (owner, base) = (Owner::of(job), found.base());
        let is_usable = |receipt: &Receipt| {
            receipt.generation == base.generation && attempt_of(&receipt.part.file.name).is_some()
        };
        let receipts = receipts.into_iter().flatten().filter(is_usable).collect();
        Ok(Self { folder, schema, stored_schema, origin, owner, base, found, receipts })
    }

    /// The standing checkpoint, if it has this origin. What its commit did not get to delete goes now.
    pub async fn resume(&self) -> Option<Arc<Manifest>> {
        let standing = self.found.standing.clone().filter(|standing| standing.origin == self.origin)?;
        let others = HashSet::<&String>::from_iter(self.found.others());
        if !others.is_empty()
            && let Ok(record) =
                read_record::<CommitRecord>(&*self.folder, &commit_name(standing.generation)).await
        {
            let is_left = |name: &String| others.contains(name) && is_ours(name);
            delete(&*self.folder, &Vec::from_iter(record.outdated.into_iter().filter(is_left))).await;
        }
        Some(standing)
    }

    /// How the origin differs from that of what the folder holds, if it holds anything.
    pub fn difference(&self) -> Option<&'static str> {
        let unfinished = self.receipts.iter().map(|receipt| &receipt.origin);
        let standing = self.found.standing.iter().map(|standing| &standing.origin);
        self.origin.difference(&Vec::from_iter(unfinished.chain(standing)))
    }

    /// The parts that earlier runs finished for this origin and `division`, by number.
    pub fn finished(&self, division: &str) -> HashMap<u32, Part> {
        let same = self
            .receipts
            .iter()
            .filter(|receipt| receipt.origin == self.origin && receipt.division == division);
        same.map(|receipt| (receipt.part.number, receipt.part.clone())).collect()
    }

    /// Whether an earlier run's `part` can be kept.
    pub async fn is_whole(&self, part: &Part) -> bool {
        let chunks = part.file.verified(&self.folder, self.schema.fields().len());
        chunks.try_for_each(async |_| Ok(())).await.is_ok()
    }

    /// Writes one part, and its receipt if a later run could use it. One with no rows gets no file.
    pub async fn write_part(
        &self,
        number: u32,
        batches: BatchStream,
        division: Option<&str>,
    ) -> Result<Option<Part>> {
        let attempt = self.owner.new_attempt();
        let Some(part) = write_data(&*self.folder, &self.schema, (number, attempt), batches).await? else {
            return Ok(None);
        };
        if let Some(division) = division {
            let receipt = Receipt {
                origin: self.origin.clone(),
                division: division.to_owned(),
                generation: self.base.generation,
                part: part.clone(),
            };
            write_record(&*self.folder, &part_name(number, attempt, RECEIPT_ENDING), &receipt).await?;
        }
        Ok(Some(part))
    }

    /// Returns the manifest that stands: this one's, or that of another write of the same origin.
    pub async fn commit(&self, partitioning: Partitioning, parts: Vec<Part>) -> Result<Arc<Manifest>> {
        let not_committed = |error: Error| error.with_commit_outcome(CommitOutcome::NotCommitted);
        let before = Snapshot::take(&*self.folder).await.map_err(not_committed)?;
        if before.base() != self.base {
            return self.yield_to(before).await;
        }
        let (origin, schema) = (self.origin.clone(), self.stored_schema.clone());
        let (id, generation) = (random_id(), self.base.generation.saturating_add(1));
        let manifest =
            Manifest { id, generation, created_unix_ms: unix_ms(), origin, schema, partitioning, parts };
        if let Some(name) = manifest.missing_part(&before.files) {
            let message = format!("{}/{name} was deleted before the commit", self.folder);
            return Err(not_committed(
                Error::new(ErrorKind::NotFound, message).with_hint("compute it again"),
            ));
        }
        // Listed before the commit, so that no file of a writer who starts after it is among them.
        let kept: HashSet<&str> =
            manifest.parts.iter().map(|part| &*part.file.name).chain([MANIFEST]).collect();
        let mut outdated =
            Vec::from_iter(before.files.into_iter().filter(|name| is_ours(name) && !kept.contains(&**name)));
        // Parts go last, so that a sink which misses a file also finds its draft record gone.
        outdated.sort_by_key(|name| attempt_of(finished_name(name)));
        let record = CommitRecord { manifest, replaces: self.base.id, outdated };
        let after = log::commit(&*self.folder, &record).await;
        let after = after.map_err(|error| error.with_commit_outcome(CommitOutcome::Unknown))?;
        if after.base().id != Some(id) {
            return self.yield_to(after).await;
        }
        delete(&*self.folder, &record.outdated).await;
        Ok(Arc::new(record.manifest))
    }

    /// Ends a run whose tasks failed with `error`. That may only be because another write has won, and has deleted
    /// this one's files.
    pub async fn fail(&self, error: Error, keeps_parts: bool) -> Result<Arc<Manifest>> {
        match Snapshot::take(&*self.folder).await {
            Ok(now) if now.base() != self.base && error.kind() == ErrorKind::NotFound => {
                self.yield_to(now).await
            }
            Ok(now) if now.base() != self.base || !keeps_parts => {
                delete_own(&*self.folder, self.owner, &now).await;
                Err(error)
            }
            _ => Err(error),
        }
    }

    async fn yield_to(&self, now: Snapshot) -> Result<Arc<Manifest>> {
        delete_own(&*self.folder, self.owner, &now).await;
        match now.standing {
            Some(standing) if standing.origin == self.origin => Ok(standing),
            Some(_) => Err(conflict(&*self.folder)),
            None => {
                let message = format!("the checkpoint at {} was deleted while this write ran", self.folder);
                Err(Error::new(ErrorKind::NotFound, message)
                    .with_hint("run this job again")
                    .with_commit_outcome(CommitOutcome::NotCommitted))
            }
        }
    }
}

pub(super) fn conflict(folder: &dyn Folder) -> Error {
    let message = format!("another write changed the checkpoint at {folder} while this one ran");
    Error::new(ErrorKind::AlreadyExists, message)
        .with_hint("run this job again to replace it, or give each job a folder of its own")
        .with_commit_outcome(CommitOutcome::NotCommitted)
}

/// Deletes the parts of `owner` that are not committed, and commit records that are outranked.
pub(super) async fn delete_own(folder: &dyn Folder, owner: Owner, now: &Snapshot) {
    let is_past = |name: &str| generation_of(name).is_some_and(|own| own < now.base().generation);
    delete(folder, &Vec::from_iter(now.others().filter(|name| owner.owns(name) || is_past(name)).cloned()))
        .await;
}

/// What stays is deleted by the next commit.
async fn delete(folder: &dyn Folder, names: &[String]) {
    if let Err(error) = folder.delete(names).await {
        tracing::warn!(why = error.message(), "could not delete a checkpoint's outdated files");
    }
}

/// Writes the data file of one attempt at a part, unless it has no rows.
pub(super) async fn write_data(
    folder: &dyn Folder,
    schema: &SchemaRef,
    (number, attempt): (u32, u64),
    batches: BatchStream,
) -> Result<Option<Part>> {
    let normalized = normalized_schema(schema)?;
    let mut batches = normalize_all(batches, normalized.clone());
    let Some(first) = batches.try_next().await? else { return Ok(None) };
    let gatherer = Arc::new(Mutex::new(Gatherer::new(&normalized)));
    let gathering = gatherer.clone();
    let gather = move |batches: &[_], extremes| lock(&gathering).add(batches, extremes);
    let chunks = encode(stream::iter([Ok(first)]).chain(batches).boxed(), normalized, gather);
    let file = ChunkFile::write(folder, part_name(number, attempt, DATA_ENDING), chunks).await?;
    Ok(Some(Part { number, file, statistics: lock(&gatherer).finish(schema) }))
}
