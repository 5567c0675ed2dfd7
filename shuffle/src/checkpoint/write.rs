//! Writing a checkpoint: parts first, each with a receipt, and then the manifest.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, ErrorKind, Folder, Result};

use super::manifest::{
    DATA_ENDING, MANIFEST, Manifest, Origin, Part, RECEIPT_ENDING, Receipt, encode_schema, is_ours,
    part_name, read_record, write_record,
};
use super::statistics::Gatherer;
use crate::history::unix_ms;
use crate::plain::{lowered, plain_schema};
use crate::scratch::random_id;
use crate::shape::Shape;
use crate::storage::{ChunkFile, encode};
use crate::sync::lock;

const RECEIPTS_AT_ONCE: usize = 16;

/// A folder that is about to get a checkpoint. The one that it holds stands until the commit.
pub(crate) struct Draft {
    folder: Arc<dyn Folder>,
    schema: SchemaRef,
    stored_schema: String,
    origin: Origin,
    standing: Option<Arc<Manifest>>,
    receipts: Vec<Receipt>,
}

impl Draft {
    /// Fails if the folder holds what is not a checkpoint's, or a manifest that cannot be read.
    pub(crate) async fn start(folder: Arc<dyn Folder>, schema: SchemaRef, origin: Origin) -> Result<Self> {
        let (stored_schema, files) = (encode_schema(&schema)?, folder.list().await?);
        if let Some((stranger, _)) = files.iter().find(|(name, _)| !is_ours(name) && !name.starts_with('.')) {
            let message = format!("{folder} holds {stranger}, which is no part of a checkpoint");
            return Err(Error::new(ErrorKind::AlreadyExists, message)
                .with_hint("give the checkpoint a folder of its own"));
        }
        let standing = Manifest::read(&*folder).await?;
        let names: Vec<_> =
            files.into_iter().map(|(name, _)| name).filter(|name| name.ends_with(RECEIPT_ENDING)).collect();
        // A part whose receipt cannot be read is computed again.
        let read = |name: String| {
            let folder = folder.clone();
            async move { read_record::<Receipt>(&*folder, &name).await.ok() }
        };
        let receipts: Vec<_> =
            stream::iter(names).map(read).buffer_unordered(RECEIPTS_AT_ONCE).collect().await;
        let receipts =
            receipts.into_iter().flatten().filter(|receipt| is_ours(&receipt.part.file.name)).collect();
        Ok(Self { folder, schema, stored_schema, origin, standing, receipts })
    }

    pub(super) fn has_standing(&self) -> bool {
        self.standing.is_some()
    }

    /// The standing checkpoint, if it has this origin.
    pub(crate) fn same_standing(&self) -> Option<Arc<Manifest>> {
        self.standing.clone().filter(|standing| standing.origin == self.origin)
    }

    /// How the origin differs from that of what the folder holds, if it holds anything.
    pub(crate) fn difference(&self) -> Option<&'static str> {
        let earlier = self.receipts.iter().map(|receipt| &receipt.origin);
        let mut earlier = earlier.chain(self.standing.iter().map(|standing| &standing.origin));
        let nearest = earlier.clone().find(|origin| origin.plan == self.origin.plan).or(earlier.next())?;
        Some(match (nearest.plan == self.origin.plan, nearest.inputs == self.origin.inputs) {
            (false, _) => "the plan has changed",
            (true, false) => "an input has changed",
            (true, true) => "an earlier run did not finish",
        })
    }

    /// The parts that earlier runs finished for this origin and `division`, by number.
    pub(crate) fn finished(&self, division: &str) -> HashMap<u32, Part> {
        let same = self
            .receipts
            .iter()
            .filter(|receipt| receipt.origin == self.origin && receipt.division == division);
        same.map(|receipt| (receipt.part.number, receipt.part.clone())).collect()
    }

    pub(crate) async fn is_whole(&self, part: &Part) -> bool {
        let chunks = part.file.verified(&self.folder, self.schema.fields().len());
        chunks.try_for_each(async |_| Ok(())).await.is_ok()
    }

    /// Writes one part, and its receipt if a later run could use it. One with no rows gets no file.
    pub(crate) async fn write_part(
        &self,
        number: u32,
        batches: BatchStream,
        division: Option<&str>,
    ) -> Result<Option<Part>> {
        let attempt = random_id();
        let Some(part) = write_data(&*self.folder, &self.schema, (number, attempt), batches).await? else {
            return Ok(None);
        };
        if let Some(division) = division {
            let receipt =
                Receipt { origin: self.origin.clone(), division: division.to_owned(), part: part.clone() };
            write_record(&*self.folder, &part_name(number, attempt, RECEIPT_ENDING), &receipt).await?;
        }
        Ok(Some(part))
    }

    pub(crate) async fn commit(&self, shape: Shape, parts: Vec<Part>) -> Result<Arc<Manifest>> {
        let (origin, schema) = (self.origin.clone(), self.stored_schema.clone());
        let manifest = Manifest { id: random_id(), created_unix_ms: unix_ms(), origin, schema, shape, parts };
        write_record(&*self.folder, MANIFEST, &manifest).await?;
        self.sweep(Some(&manifest)).await;
        Ok(Arc::new(manifest))
    }

    /// Deletes the parts of a run that failed before its commit, and that no later run can use.
    pub(crate) async fn abandon(&self) {
        self.sweep(self.standing.as_deref()).await;
    }

    /// Deletes all but `manifest` and its parts. What stays is swept by the next run.
    pub(crate) async fn sweep(&self, manifest: Option<&Manifest>) {
        let parts = manifest.into_iter().flat_map(|manifest| &manifest.parts);
        let kept: HashSet<&str> = parts.map(|part| &*part.file.name).chain([MANIFEST]).collect();
        let files = self.folder.list().await.unwrap_or_default().into_iter().map(|(name, _)| name);
        let litter: Vec<_> = files.filter(|name| is_ours(name) && !kept.contains(&**name)).collect();
        if let Err(error) = self.folder.delete(&litter).await {
            tracing::warn!(why = error.message(), "could not delete a checkpoint's outdated files");
        }
    }
}

/// Writes the data file of one attempt at a part, unless it has no rows.
pub(super) async fn write_data(
    folder: &dyn Folder,
    schema: &SchemaRef,
    (number, attempt): (u32, u64),
    batches: BatchStream,
) -> Result<Option<Part>> {
    let plain = plain_schema(schema)?;
    let mut batches = lowered(batches, plain.clone());
    let Some(first) = batches.try_next().await? else { return Ok(None) };
    let gatherer = Arc::new(Mutex::new(Gatherer::new(&plain)));
    let gathering = gatherer.clone();
    let gather = move |batches: &[_], extremes| lock(&gathering).add(batches, extremes);
    let chunks = encode(stream::iter([Ok(first)]).chain(batches).boxed(), plain, gather);
    let file = ChunkFile::write(folder, part_name(number, attempt, DATA_ENDING), chunks).await?;
    Ok(Some(Part { number, file, statistics: lock(&gatherer).finish(schema) }))
}
