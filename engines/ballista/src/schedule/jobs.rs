//! The state of all jobs: Ballista's own, with a journal and a follower for each.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use ballista_core::error::Result;
use ballista_core::serde::protobuf::JobStatus;
use ballista_core::{JobId, JobStatusSubscriber};
use ballista_scheduler::cluster::{JobState, JobStateEventStream};
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;
use datafusion::prelude::{SessionConfig, SessionContext};
use overhand_sdk::async_trait;
use overhand_shuffle::internal::lock;
use tokio::sync::mpsc;

use super::follow::Keeper;
use super::journal::Journal;
use crate::supervised::StreamLoad;

/// Ballista drops a status that finds no room. The follower takes each at once.
const WAITING_STATUSES: usize = 1024;
/// The loads of so many streaming queries are remembered.
const MOST_STREAMS: usize = 256;

pub(crate) struct Jobs {
    keeper: Arc<Keeper>,
    journals: Arc<Mutex<HashMap<JobId, Arc<Mutex<Journal>>>>>,
    /// The latest last.
    streams: Mutex<Vec<StreamLoad>>,
}

impl Jobs {
    pub(crate) fn new(keeper: Keeper) -> Arc<Self> {
        Arc::new(Self { keeper: keeper.into(), journals: Arc::default(), streams: Mutex::default() })
    }

    pub(super) fn journal(&self, job: &JobId) -> Option<Arc<Mutex<Journal>>> {
        lock(&self.journals).get(job).cloned()
    }

    /// Whether it is a batch of a stream that the launcher scales for by its load.
    pub(crate) fn is_paced(&self, job: &JobId) -> bool {
        self.journal(job)
            .and_then(|own| lock(&own).options.as_ref()?.stream)
            .is_some_and(|batch| batch.is_paced)
    }

    pub(crate) fn stream_loads(&self) -> Vec<StreamLoad> {
        lock(&self.streams).clone()
    }

    fn add_load(&self, query: u64, load: f64) {
        let streams = &mut *lock(&self.streams);
        let earlier = streams
            .iter()
            .position(|own| own.query == query)
            .map(|at| streams.remove(at))
            .unwrap_or_default();
        streams.push(StreamLoad { query, batches: earlier.batches + 1, sum: earlier.sum + load });
        streams.drain(..streams.len().saturating_sub(MOST_STREAMS));
    }

    fn stock(&self) -> &dyn JobState {
        &*self.keeper.jobs
    }
}

#[async_trait]
impl JobState for Jobs {
    async fn submit_job(
        &self,
        job: JobId,
        graph: &ExecutionGraphBox,
        client: Option<JobStatusSubscriber>,
    ) -> Result<()> {
        let ((sender, statuses), journal) = (mpsc::channel(WAITING_STATUSES), Journal::new(&**graph));
        self.stock().submit_job(job.clone(), graph, Some(sender)).await?;
        if let Some(batch) = journal.options.as_ref().and_then(|own| own.stream) {
            batch.load.into_iter().for_each(|load| self.add_load(batch.query, load));
        }
        let (journal, journals, keeper) =
            (Arc::new(Mutex::new(journal)), self.journals.clone(), self.keeper.clone());
        lock(&journals).insert(job.clone(), journal.clone());
        tokio::spawn(async move {
            let ended = keeper.follow(&job, &journal, statuses, client).await;
            lock(&journals).remove(&job);
            drop(journal);
            keeper.clean_up(&job, ended).await;
        });
        Ok(())
    }

    async fn fail_unscheduled_job(&self, job: &JobId, reason: String) -> Result<()> {
        self.stock().fail_unscheduled_job(job, reason).await?;
        let (keeper, job) = (self.keeper.clone(), job.clone());
        tokio::spawn(async move { keeper.forget(&job, keeper.record_life).await });
        Ok(())
    }

    fn accept_job(&self, job: &JobId, name: &str, queued_at: u64) -> Result<()> {
        self.stock().accept_job(job, name, queued_at)
    }

    fn pending_job_number(&self) -> usize {
        self.stock().pending_job_number()
    }

    async fn get_jobs(&self) -> Result<HashSet<JobId>> {
        self.stock().get_jobs().await
    }

    async fn get_all_jobs(&self) -> Result<HashSet<JobId>> {
        self.stock().get_all_jobs().await
    }

    async fn get_job_status(&self, job: &JobId) -> Result<Option<JobStatus>> {
        self.stock().get_job_status(job).await
    }

    async fn get_execution_graph(&self, job: &JobId) -> Result<Option<ExecutionGraphBox>> {
        self.stock().get_execution_graph(job).await
    }

    async fn save_job(&self, job: &JobId, graph: &ExecutionGraphBox) -> Result<()> {
        self.stock().save_job(job, graph).await
    }

    async fn remove_job(&self, job: &JobId) -> Result<()> {
        self.stock().remove_job(job).await
    }

    async fn try_acquire_job(&self, job: &JobId) -> Result<Option<ExecutionGraphBox>> {
        self.stock().try_acquire_job(job).await
    }

    async fn job_state_events(&self) -> Result<JobStateEventStream> {
        self.stock().job_state_events().await
    }

    async fn create_or_update_session(
        &self,
        session: &str,
        config: &SessionConfig,
    ) -> Result<Arc<SessionContext>> {
        self.stock().create_or_update_session(session, config).await
    }

    async fn remove_session(&self, session: &str) -> Result<()> {
        self.stock().remove_session(session).await
    }

    fn produce_config(&self) -> SessionConfig {
        self.stock().produce_config()
    }
}
