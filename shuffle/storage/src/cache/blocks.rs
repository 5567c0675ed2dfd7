//! Which blocks are stored where, who reads them, and which leave memory first.

use std::collections::BTreeMap;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::FutureExt;
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_core::{PartitionId, TaskContext};

use super::content::InMemory;
use super::stores::StoreId;
use super::{BlockId, Shared, StorageLevel};
use crate::DatasetId;
use crate::chunk::ChunkFile;

#[derive(Clone)]
pub(super) struct Copy {
    pub(super) store: StoreId,
    pub(super) file: ChunkFile,
}

/// A block as it is stored at one moment.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) level: StorageLevel,
    pub(super) schema: SchemaRef,
    pub(super) memory: Option<Arc<InMemory>>,
    /// A local one comes first.
    pub(super) copies: Vec<Copy>,
}

#[derive(Default)]
pub(super) struct Blocks {
    pub(super) stored: BTreeMap<BlockId, Block>,
    pins: BTreeMap<BlockId, usize>,
    /// The same pins, by the id of the task that holds them.
    pins_by_task: BTreeMap<u64, Vec<BlockId>>,
    clock: u64,
    /// Those in memory, by when they were last used, and the other way round.
    by_use: BTreeMap<u64, BlockId>,
    used: BTreeMap<BlockId, u64>,
}

impl Blocks {
    pub(super) fn of(&self, dataset: DatasetId) -> impl Iterator<Item = (&BlockId, &Block)> {
        self.stored
            .range(BlockId::new(dataset, PartitionId(0))..=BlockId::new(dataset, PartitionId(u32::MAX)))
    }

    fn touch(&mut self, id: BlockId) {
        self.used.remove(&id).and_then(|when| self.by_use.remove(&when));
        if self.stored.get(&id).is_some_and(|block| block.memory.is_some()) {
            self.clock += 1;
            self.by_use.insert(self.clock, id);
            self.used.insert(id, self.clock);
        }
    }

    pub(super) fn remove(&mut self, id: BlockId) -> Option<Block> {
        let block = self.stored.remove(&id);
        self.touch(id);
        block
    }

    pub(super) fn insert(&mut self, id: BlockId, block: Block) {
        self.stored.insert(id, block);
        self.touch(id);
    }

    fn unpin(&mut self, id: BlockId) {
        if let Some(left @ 1..) = self.pins.remove(&id).map(|count| count - 1) {
            self.pins.insert(id, left);
        }
    }

    /// Returns the blocks that `task` still held.
    pub(super) fn unpin_all(&mut self, task: &TaskContext) -> Vec<BlockId> {
        let held = self.pins_by_task.remove(&task.id()).unwrap_or_default();
        held.iter().for_each(|id| self.unpin(*id));
        held
    }

    /// Changes a block, and forgets it if no copy is left.
    pub(super) fn change(&mut self, id: BlockId, change: impl FnOnce(&mut Block)) {
        let Some(block) = self.stored.get_mut(&id) else { return };
        change(block);
        if block.memory.is_none() {
            self.stored.extract_if(id..=id, |_, block| block.copies.is_empty()).for_each(drop);
            self.touch(id);
        }
    }
}

/// Keeps a block in memory while a task reads it.
pub(super) struct Pin {
    shared: Arc<Shared>,
    id: BlockId,
    task: u64,
}

impl Pin {
    pub(super) fn new(shared: &Arc<Shared>, blocks: &mut Blocks, id: BlockId, task: &TaskContext) -> Self {
        *blocks.pins.entry(id).or_default() += 1;
        blocks.touch(id);
        blocks.pins_by_task.entry(task.id()).or_default().push(id);
        Self { shared: shared.clone(), id, task: task.id() }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let blocks = &mut *lock(&self.shared.blocks);
        // The end of its task may have released it already.
        let Some(held) = blocks.pins_by_task.get_mut(&self.task) else { return };
        let Some(at) = held.iter().position(|id| *id == self.id) else { return };
        held.swap_remove(at);
        if held.is_empty() {
            blocks.pins_by_task.remove(&self.task);
        }
        blocks.unpin(self.id);
    }
}

impl Shared {
    /// Moves blocks out of memory, least recently used first, until `bytes` are free. Returns whether any left.
    ///
    /// A dataset does not push out its own blocks: a scan larger than memory would then keep none.
    pub(super) fn evict(&self, bytes: usize, for_dataset: Option<DatasetId>) -> bool {
        let (mut freed, mut after) = (0, 0);
        while freed < bytes {
            // It stays locked while a block is written, so that no reader can pin that block meanwhile.
            let blocks = &mut *lock(&self.blocks);
            let may_leave = |id: &BlockId| Some(id.dataset) != for_dataset && !blocks.pins.contains_key(id);
            let Some((&when, &id)) = blocks.by_use.range(after + 1..).find(|(_, id)| may_leave(id)) else {
                break;
            };
            after = when;
            blocks.change(id, |block| freed += self.leave_memory(id, block));
        }
        freed > 0
    }

    fn leave_memory(&self, id: BlockId, block: &mut Block) -> usize {
        let Some(memory) = block.memory.clone() else { return 0 };
        if block.level.uses_disk {
            let chunks = memory.clone().rows().into_chunks(&block.schema);
            let written = async { self.write_copy(id, self.stores.local_for(id), chunks?).await };
            // It yields between chunks, but waits for nothing.
            let mut written = std::pin::pin!(written);
            match std::iter::repeat_with(|| written.as_mut().now_or_never()).flatten().next() {
                Some(Ok(copy)) => block.copies.insert(0, copy),
                // It stays, and whoever wanted its room spills instead.
                _ => return 0,
            }
        }
        tracing::debug!(block = %id, to_disk = block.level.uses_disk, "evicted");
        block.memory = None;
        memory.lease.bytes()
    }
}
