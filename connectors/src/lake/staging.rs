//! The data files that this process has written for each job, so that it can remove those that no commit names.
//!
//! They lie where they will stay, and no reader sees them before a commit. Those of a process that dies, or of a
//! cluster's failed job, wait for the table's own vacuum.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use overhand_sdk::futures::lock::Mutex as AsyncMutex;
use overhand_sdk::{Begin, CommitOutcome, JobId, Result};

use super::{Layout, WrittenFile};
use crate::files::StorePath;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Staging {
    /// The folder, and the paths within it.
    files: Mutex<HashMap<JobId, (StorePath, Vec<String>)>>,
    layout: AsyncMutex<Option<(JobId, Arc<Layout>)>>,
    skipped: Mutex<Option<(JobId, Begin)>>,
    warnings: Mutex<Vec<String>>,
}

impl Staging {
    /// The layout for `job`, which is found once for all its tasks.
    pub(crate) async fn layout(
        &self,
        job: JobId,
        find: impl Future<Output = Result<Layout>>,
    ) -> Result<Arc<Layout>> {
        let known = &mut *self.layout.lock().await;
        Ok(match known.as_ref().filter(|(own, _)| *own == job) {
            Some((_, layout)) => layout.clone(),
            None => known.insert((job, Arc::new(find.await?))).1.clone(),
        })
    }

    pub(super) fn add(&self, job: JobId, folder: &StorePath, path: String) {
        lock(&self.files).entry(job).or_insert_with(|| (folder.clone(), Vec::new())).1.push(path);
    }

    /// Ends a job whose commit had that `outcome`, and would have named `files`.
    pub(crate) async fn settle(
        &self,
        job: JobId,
        outcome: Result<Begin>,
        files: &[WrittenFile],
    ) -> Result<()> {
        self.layout.lock().await.take();
        let begin = match outcome {
            Ok(begin) => begin,
            Err(error) if error.commit_outcome() == Some(CommitOutcome::Unknown) => {
                lock(&self.files).remove(&job);
                return Err(error);
            }
            Err(error) => return Err(error.with_commit_outcome(CommitOutcome::NotCommitted)),
        };
        *lock(&self.skipped) = (begin != Begin::Write).then_some((job, begin));
        // An earlier commit of the same job may name these very files.
        let kept = if begin == Begin::Skip { &[] } else { files };
        if let Err(error) = self.remove_but(job, kept).await {
            self.warn(format!("files that no commit names are left, until a vacuum: {}", error.message()));
        }
        Ok(())
    }

    pub(crate) async fn abort(&self, job: JobId) -> Result<()> {
        self.layout.lock().await.take();
        self.remove_but(job, &[]).await
    }

    async fn remove_but(&self, job: JobId, kept: &[WrittenFile]) -> Result<()> {
        let Some((folder, mut paths)) = lock(&self.files).remove(&job) else { return Ok(()) };
        let kept: HashSet<_> = kept.iter().map(|file| &file.path).collect();
        paths.retain(|path| !kept.contains(path));
        folder.delete_within(&paths).await
    }

    pub(crate) fn skipped(&self, job: JobId) -> Option<Begin> {
        lock(&self.skipped).filter(|(own, _)| *own == job).map(|(_, begin)| begin)
    }

    pub(crate) fn warn(&self, warning: String) {
        lock(&self.warnings).push(warning);
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }
}
