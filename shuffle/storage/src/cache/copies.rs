//! A block's files: writing them, reading whichever is sound, and replacing those that are lost.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::random_id;
use overhand_sdk::{BatchStream, Error, ErrorKind, Result, ScanMetrics};
use overhand_shuffle_core::internal::{generate, lock};

use super::blocks::{Block, Copy, Pin};
use super::stores::StoreId;
use super::{BlockId, Shared};
use crate::DatasetId;
use crate::chunk::{ChunkFile, Chunks};

/// The cause of the error for a block that has no sound copy left.
#[derive(Debug)]
pub struct LostBlock {
    #[doc(hidden)]
    pub id: BlockId,
    why: String,
}

impl std::fmt::Display for LostBlock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the cached {} is lost: {}", self.id, self.why)
    }
}

impl std::error::Error for LostBlock {}

impl Shared {
    pub(super) async fn write_copy(&self, id: BlockId, store: StoreId, chunks: Chunks) -> Result<Copy> {
        let name = format!("cache_{}_{}_{:016x}.blocks", id.dataset, id.partition, random_id());
        Ok(Copy { store, file: ChunkFile::write(&**self.stores.folder(store), name, chunks).await? })
    }

    pub(super) async fn delete_copies(&self, copies: Vec<Copy>) -> Result<()> {
        // Local stores come first, so their files are gone before anything is waited for.
        let mut by_store = BTreeMap::<_, Vec<_>>::new();
        copies.into_iter().for_each(|copy| by_store.entry(copy.store).or_default().push(copy.file.name));
        let mut outcome = Ok(());
        for (store, names) in by_store {
            outcome = outcome.and(self.stores.folder(store).delete(&names).await);
        }
        outcome
    }

    async fn give_up(&self, id: BlockId, lost: &Copy, why: &str) {
        tracing::warn!(block = %id, why, "lost a copy");
        lock(&self.blocks).change(id, |block| block.copies.retain(|copy| copy.file != lost.file));
        // What is left of it is only litter.
        let _ = self.delete_copies(vec![lost.clone()]).await;
    }

    /// The rows of `block`. Where a copy fails half-way, the next goes on from the same row.
    pub(super) fn read(self: Arc<Self>, id: BlockId, block: Block, pin: Pin) -> BatchStream {
        generate(async move |mut out| {
            let (_pin, all_columns) = (pin, Vec::from_iter(0..block.schema.fields().len()));
            if let Some(memory) = block.memory {
                let mut batches = memory.rows().into_batches(&block.schema);
                while let Some(batch) = batches.try_next().await? {
                    out.give(batch).await?;
                }
                return Ok(());
            }
            let (mut given, mut why, mut passing) = (0, None, None);
            for copy in &block.copies {
                let (folder, mut seen) = (self.stores.folder(copy.store), 0);
                let mut batches =
                    copy.file.batches(folder, &block.schema, &all_columns, &ScanMetrics::default())?;
                let error = loop {
                    let batch = match batches.next().await {
                        Some(Ok(batch)) => batch,
                        Some(Err(error)) => break error,
                        None if why.is_some() && self.is_proactive => {
                            self.replicate(id).await;
                            return Ok(());
                        }
                        None => return Ok(()),
                    };
                    seen += batch.num_rows();
                    if let Some(new @ 1..) = seen.checked_sub(given) {
                        given = seen;
                        out.give(batch.slice(batch.num_rows() - new, new)).await?;
                    }
                };
                if error.is_retryable() {
                    passing = Some(error);
                } else {
                    self.give_up(id, copy, error.message()).await;
                    why = Some(error.message().to_owned());
                }
            }
            let lost = || {
                Error::from_cause(ErrorKind::FetchFailed, LostBlock { id, why: why.unwrap_or_default() })
                    .with_hint("run the task again, which computes it anew")
            };
            Err(passing.unwrap_or_else(lost))
        })
    }

    /// Makes the copies that the block's level asks for and that it lacks, as far as stores take them.
    pub(super) async fn replicate(&self, id: BlockId) {
        let mut failed = Vec::new();
        while let Some(block) = { lock(&self.blocks).stored.get(&id).cloned() }
            && let Some(store) = self.store_lacking(id, &block, &failed)
        {
            let columns = block.schema.fields().len();
            let chunks = match (block.memory.clone(), block.copies.first()) {
                (Some(memory), _) => memory.rows().into_chunks(&block.schema),
                (None, Some(source)) => Ok(source.file.verified(self.stores.folder(source.store), columns)),
                (None, None) => return,
            };
            match async { self.write_copy(id, store, chunks?).await }.await {
                Ok(copy) => self.add_copy(id, copy).await,
                Err(error)
                    if block.memory.is_none()
                        && block.copies.len() > 1
                        && is_loss(&error)
                        && !self.is_sound(&block).await =>
                {
                    self.give_up(id, &block.copies[0], error.message()).await;
                }
                Err(error) => {
                    tracing::warn!(block = %id, why = error.message(), "a store took no replica");
                    failed.push(store);
                }
            }
        }
    }

    /// Whether the block's first copy reads to its end.
    async fn is_sound(&self, block: &Block) -> bool {
        let Copy { store, file } = &block.copies[0];
        let mut chunks = file.verified(self.stores.folder(*store), block.schema.fields().len());
        while let Some(chunk) = chunks.next().await {
            if chunk.is_err() {
                return false;
            }
        }
        true
    }

    fn store_lacking(&self, id: BlockId, block: &Block, failed: &[StoreId]) -> Option<StoreId> {
        let stores = block.copies.iter().map(|copy| copy.store);
        let (local, replicas): (Vec<_>, Vec<_>) = stores.partition(|store| self.stores.is_local(*store));
        let own = self.stores.local_for(id);
        if block.level.uses_disk && block.memory.is_none() && local.is_empty() && !failed.contains(&own) {
            return Some(own);
        }
        self.stores.next_for(id, &replicas, failed).filter(|_| replicas.len() + 1 < block.level.copies)
    }

    async fn add_copy(&self, id: BlockId, copy: Copy) {
        let mut unwanted = Some(copy);
        lock(&self.blocks).change(id, |block| {
            let is_new = |copy: &mut Copy| block.copies.iter().all(|known| known.store != copy.store);
            let new = unwanted.take_if(is_new);
            block.copies.extend(new);
            block.copies.sort_by_key(|copy| !self.stores.is_local(copy.store));
        });
        // The block went meanwhile, or another task was as quick. At worst this is litter.
        let _ = self.delete_copies(Vec::from_iter(unwanted)).await;
    }

    /// Finds the copies of `dataset` that are gone or cut short, and makes them again from surviving ones.
    pub(super) async fn restore(&self, dataset: DatasetId) {
        let copies_of =
            |(id, block): (&BlockId, &Block)| (block.level.copies > 1).then(|| (*id, block.copies.clone()));
        let replicated: Vec<_> = lock(&self.blocks).of(dataset).filter_map(copies_of).collect();
        let stores: HashSet<_> =
            replicated.iter().flat_map(|(_, copies)| copies).map(|copy| copy.store).collect();
        let mut listings = HashMap::new();
        for store in stores {
            // A store that does not answer is not known to have lost anything.
            if let Ok(files) = self.stores.folder(store).list().await {
                listings.insert(store, HashSet::<_>::from_iter(files));
            }
        }
        for (id, copies) in replicated {
            for copy in &copies {
                let file = (copy.file.name.clone(), copy.file.bytes);
                // The last copy is left for a reader to find lost, so that its caller hears of it.
                let has_others = || {
                    lock(&self.blocks)
                        .stored
                        .get(&id)
                        .is_some_and(|b| b.memory.is_some() || b.copies.len() > 1)
                };
                if listings.get(&copy.store).is_some_and(|files| !files.contains(&file)) && has_others() {
                    self.give_up(id, copy, "it is gone, or cut short").await;
                }
            }
            self.replicate(id).await;
        }
    }
}

fn is_loss(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData)
}
