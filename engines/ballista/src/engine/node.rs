//! What all tasks of an executor share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::prelude::SessionConfig;
use overhand_datafusion::internal::Shuffles;
use overhand_sdk::{Error, Registry, Result};
use overhand_shuffle::SortShuffleManager;
use overhand_shuffle::barrier_parts::BarrierFunction;

use super::barrier::Gangs;
use super::queries::Queries;
use crate::blocks::Fetcher;
use crate::net::Tls;
use crate::plan::Codec;
use crate::protocol::{JobOptions, Setting, StorageFolder};
use crate::supervised::ExecutorReport;

/// An empty file of either name in a job's folder says that the job does not need this executor to stay.
const STORED: &str = "stored";
const KEPT: &str = "kept";

/// Barrier functions, by name.
pub(crate) type Functions = BTreeMap<String, BarrierFunction>;

/// What an executor is set up with.
pub(crate) struct NodeConfig {
    pub(crate) id: String,
    pub(crate) registry: Registry,
    pub(crate) functions: Functions,
    pub(crate) tls: Tls,
    pub(crate) manager: Arc<SortShuffleManager>,
    /// What streams' state may hold between their batches.
    pub(crate) state_bytes: usize,
}

pub(crate) struct Node {
    /// Within the manager's own folder, so that its files go when the manager does, or after a crash.
    pub(crate) work_dir: PathBuf,
    pub(crate) codec: Arc<Codec>,
    pub(super) shuffles: Shuffles,
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) functions: Functions,
    pub(super) gangs: Gangs,
    pub(super) queries: Queries,
    pub(super) tasks_started: AtomicU64,
}

impl Node {
    pub(crate) fn new(config: NodeConfig) -> Result<Arc<Self>> {
        let NodeConfig { id, registry, functions, tls, manager, state_bytes } = config;
        let own = manager.index_resolver().private_folder().to_owned();
        let work_dir = own.join("jobs");
        std::fs::create_dir_all(&work_dir).map_err(|error| Error::from(error).at(work_dir.display()))?;
        let fetcher = Fetcher::new(tls, registry.clone(), Some((id, work_dir.clone())));
        Ok(Arc::new(Self {
            work_dir,
            codec: Codec::new(&registry, fetcher.clone()),
            shuffles: Shuffles::new(manager),
            fetcher,
            functions,
            gangs: Gangs::default(),
            queries: Queries::new(state_bytes, own),
            tasks_started: 0.into(),
        }))
    }

    /// Call it before a task of the job writes to `folder`.
    pub(super) fn note_job(folder: &Path, config: &SessionConfig) -> Result<()> {
        let is_kept = JobOptions::of(config).map(|options| options.is_kept);
        let mark = match (StorageFolder::of(config), is_kept) {
            (Some(_), Some(_)) => STORED,
            (None, Some(true)) => KEPT,
            _ => return Ok(()),
        };
        let marked = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(folder.join(mark), ""));
        marked.map_err(|error| Error::from(error).at(folder.display()))
    }

    pub(crate) fn report(&self) -> ExecutorReport {
        let mut report = ExecutorReport {
            tasks_started: self.tasks_started.load(Ordering::Relaxed),
            ..Default::default()
        };
        for job in std::fs::read_dir(&self.work_dir).into_iter().flatten().flatten() {
            let [is_stored, is_kept] = [STORED, KEPT].map(|mark| job.path().join(mark).exists());
            report.holds_cache |= is_kept;
            report.holds_output |= !is_stored && !is_kept;
        }
        report
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node").field("work_dir", &self.work_dir).finish_non_exhaustive()
    }
}
