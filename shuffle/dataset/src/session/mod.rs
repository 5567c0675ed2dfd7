//! The sources, memory, threads and scratch space that datasets share.

mod builder;
mod progress;
mod workspace;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use overhand_sdk::futures::FutureExt;
use overhand_sdk::{Error, MemoryQuota, Registry, Result};
use overhand_shuffle_core::internal::{Spiller, lock};
use overhand_shuffle_core::{Serializer, ShuffleId, ShuffleManager, TaskContext};
use overhand_shuffle_storage::{BlockManager, DatasetId};
use tokio::runtime::Handle;

pub use builder::SessionBuilder;
pub use progress::Progress;
pub(crate) use progress::StageProgress;
pub(crate) use workspace::{Slots, Workspace};
pub use workspace::{bytes_for_tasks, max_tasks};

/// Where datasets come from and run. Clones share everything.
#[derive(Debug, Clone)]
pub struct Session(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) registry: Registry,
    pub(crate) manager: Arc<dyn ShuffleManager>,
    pub(crate) serializer: Serializer,
    pub(crate) threads: usize,
    /// `None` under a pool of the user's.
    pub(crate) workspace: Option<Arc<Workspace>>,
    /// The parent of every job's tasks.
    pub(crate) root: TaskContext,
    pub(crate) progress: Mutex<Option<Arc<StageProgress>>>,
    pub(crate) blocks: BlockManager,
    pub(crate) scratch: Vec<PathBuf>,
    pub(crate) attempts: u32,
    pub(crate) broadcast_limit: usize,
    pub(crate) history: Option<PathBuf>,
    next_shuffle: AtomicU32,
    next_dataset: AtomicU32,
    /// All that has not yet been removed.
    stored: Mutex<HashSet<Stored>>,
    /// That of the latest job. It drives removals from stores, which a drop cannot wait for.
    runtime: Mutex<Option<Handle>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Stored {
    Shuffle(ShuffleId),
    Dataset(DatasetId),
}

impl Session {
    /// How far the latest stage has come, while one is running.
    pub fn progress(&self) -> Option<Progress> {
        lock(&self.0.progress).as_ref().map(|stage| stage.now())
    }

    /// Cancels every job of this session, now and later. Each cleans up before it returns.
    pub fn cancel(&self) {
        self.0.root.cancel();
    }

    /// Cancels every job, and removes all shuffles and cached blocks. Dropping the datasets does that too, but
    /// cannot wait for an object store, so call this before the program ends if any are kept in one.
    pub async fn close(&self) -> Result<()> {
        self.cancel();
        let (all, mut outcome) = (lock(&self.0.stored).clone(), Ok(()));
        for stored in all {
            outcome = outcome.and(self.clone().remove(stored).await);
        }
        outcome.and(self.0.blocks.clear().await)
    }

    /// What an engine needs to run a step within this session: its sources, threads, scratch folders and budget.
    #[doc(hidden)]
    pub fn resources(&self) -> (&Registry, usize, &[PathBuf], MemoryQuota) {
        let mut quota = MemoryQuota::default();
        self.limit(&mut quota);
        (&self.0.registry, self.0.threads, &self.0.scratch, quota)
    }

    /// Has a `quota` with no limit of its own draw on the session's budget.
    pub(crate) fn limit(&self, quota: &mut MemoryQuota) {
        if let (None, Some(workspace)) = (quota.limit(), &self.0.workspace) {
            *quota = workspace.quota();
        }
    }

    pub(crate) fn remember(&self, stored: Stored) {
        lock(&self.0.stored).insert(stored);
    }

    async fn remove(self, stored: Stored) -> Result<()> {
        match stored {
            Stored::Shuffle(id) => self.0.manager.unregister_shuffle(id).await.map(drop)?,
            Stored::Dataset(id) => self.0.blocks.remove(id).await?,
        }
        lock(&self.0.stored).remove(&stored);
        Ok(())
    }

    /// Removes local files at once, and others in the background.
    pub(crate) fn release(&self, stored: Stored) {
        let Some(runtime) = lock(&self.0.runtime).clone() else { return };
        let warn = |error: Error| tracing::warn!(why = error.message(), "could not remove stored rows");
        let mut removal =
            self.clone().remove(stored).map(move |outcome| outcome.unwrap_or_else(warn)).boxed();
        let _within = runtime.enter();
        if (&mut removal).now_or_never().is_none() {
            runtime.spawn(removal);
        }
    }

    pub(crate) fn note_runtime(&self, runtime: &Handle) {
        *lock(&self.0.runtime) = Some(runtime.clone());
    }

    pub(crate) fn spiller(&self, task: &TaskContext) -> Spiller {
        Spiller { task: task.clone(), scratch: self.0.blocks.scratch().clone() }
    }

    pub(crate) fn next_dataset_id(&self) -> DatasetId {
        DatasetId(self.0.next_dataset.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn next_shuffle_id(&self) -> ShuffleId {
        ShuffleId(self.0.next_shuffle.fetch_add(1, Ordering::Relaxed))
    }
}
