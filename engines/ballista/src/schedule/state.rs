//! The hook by which each job's graph is wrapped: the scheduler's last step before it hands out tasks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::{ExecutorHeartbeat, job_status};
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::{
    BallistaCluster, BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot, JobState,
};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use overhand_sdk::async_trait;
use tokio::sync::Mutex;

use super::graph::WatchedGraph;

pub(crate) struct WatchedState {
    stock: Arc<dyn ClusterState>,
    jobs: Arc<dyn JobState>,
    watched: Mutex<HashSet<JobId>>,
}

impl WatchedState {
    pub(crate) fn around(stock: &BallistaCluster) -> BallistaCluster {
        let state = Self { stock: stock.cluster_state(), jobs: stock.job_state(), watched: Mutex::default() };
        BallistaCluster::new(Arc::new(state), stock.job_state())
    }

    async fn watch(&self, active: &HashMap<JobId, JobInfoCache>) -> Result<()> {
        let mut watched = self.watched.lock().await;
        watched.retain(|id| active.contains_key(id));
        for (id, job) in active.iter().filter(|(id, _)| watched.insert((*id).clone())) {
            let mut graph = job.execution_graph.write().await;
            *graph = Box::new(WatchedGraph::new(graph.cloned()));
            // This tells the client its job's id, without which it could not cancel the first stage.
            if matches!(graph.status().status, Some(job_status::Status::Running(_))) {
                self.jobs.save_job(id, &graph).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl ClusterState for WatchedState {
    async fn bind_schedulable_tasks(
        &self,
        policy: TaskDistributionPolicy,
        active: Arc<HashMap<JobId, JobInfoCache>>,
        executors: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        self.watch(&active).await?;
        let tasks = self.stock.bind_schedulable_tasks(policy, active.clone(), executors).await?;
        // A graph may fail its job in place of giving a task, and its client must hear of that.
        for (id, job) in active.iter() {
            let graph = job.execution_graph.read().await;
            if matches!(graph.status().status, Some(job_status::Status::Failed(_))) {
                self.jobs.save_job(id, &graph).await?;
            }
        }
        Ok(tasks)
    }

    async fn init(&self) -> Result<()> {
        self.stock.init().await
    }

    async fn unbind_tasks(&self, slots: Vec<ExecutorSlot>) -> Result<()> {
        self.stock.unbind_tasks(slots).await
    }

    async fn register_executor(&self, metadata: ExecutorMetadata, slots: ExecutorData) -> Result<()> {
        self.stock.register_executor(metadata, slots).await
    }

    async fn save_executor_metadata(&self, metadata: ExecutorMetadata) -> Result<()> {
        self.stock.save_executor_metadata(metadata).await
    }

    async fn get_executor_metadata(&self, executor: &str) -> Result<ExecutorMetadata> {
        self.stock.get_executor_metadata(executor).await
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.stock.registered_executor_metadata().await
    }

    async fn save_executor_heartbeat(&self, heartbeat: ExecutorHeartbeat) -> Result<()> {
        self.stock.save_executor_heartbeat(heartbeat).await
    }

    async fn remove_executor(&self, executor: &str) -> Result<()> {
        self.stock.remove_executor(executor).await
    }

    fn executor_heartbeats(&self) -> HashMap<String, ExecutorHeartbeat> {
        self.stock.executor_heartbeats()
    }

    fn get_executor_heartbeat(&self, executor: &str) -> Option<ExecutorHeartbeat> {
        self.stock.get_executor_heartbeat(executor)
    }

    async fn cluster_state_events(&self) -> Result<ClusterStateEventStream> {
        self.stock.cluster_state_events().await
    }
}
