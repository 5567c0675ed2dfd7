//! The cluster's state, whose binding of tasks is the scheduler's last step before it hands them out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::{ExecutorHeartbeat, job_status};
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::{BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot, JobState};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use overhand_sdk::async_trait;
use overhand_shuffle::internal::lock;
use tokio::sync::Mutex;

use super::Jobs;
use super::bind::Binder;
use super::graph::WatchedGraph;

type Active = HashMap<JobId, JobInfoCache>;

pub(crate) struct WatchedState {
    stock: Arc<dyn ClusterState>,
    jobs: Arc<Jobs>,
    /// Oldest first.
    watched: Mutex<Vec<JobId>>,
    /// How many slots a launcher would give the cluster.
    most_slots: usize,
    /// Whether clients fetch through a proxy, which knows only Ballista's own results.
    has_proxy: bool,
}

impl WatchedState {
    pub(crate) fn new(
        stock: Arc<dyn ClusterState>,
        jobs: Arc<Jobs>,
        most_slots: usize,
        has_proxy: bool,
    ) -> Self {
        Self { stock, jobs, watched: Mutex::default(), most_slots, has_proxy }
    }

    /// Wraps the graph of each new job.
    async fn watch(&self, watched: &mut Vec<JobId>, active: &Active) -> Result<()> {
        watched.retain(|id| active.contains_key(id));
        for (id, job) in active {
            let Some(journal) = self.jobs.journal(id).filter(|_| !watched.contains(id)) else { continue };
            let packs_result =
                lock(&journal).options.as_ref().is_some_and(|own| own.is_kept || !self.has_proxy);
            let mut graph = job.execution_graph.write().await;
            *graph = Box::new(WatchedGraph::new(graph.cloned(), journal, packs_result));
            watched.push(id.clone());
            // This tells the client its job's id, without which it could not cancel the first stage.
            if matches!(graph.status().status, Some(job_status::Status::Running(_))) {
                self.jobs.save_job(id, &graph).await?;
            }
        }
        Ok(())
    }

    async fn binder(&self, watched: &[JobId], active: &Active, alive: Option<&HashSet<String>>) -> Binder {
        let mut executors = HashMap::new();
        for executor in self.stock.registered_executor_metadata().await {
            if alive.is_none_or(|alive| alive.contains(&executor.id)) {
                let slots = executor.specification.vcores;
                executors.insert(executor.id.clone(), (executor, slots));
            }
        }
        let slots = executors.values().map(|(_, slots)| *slots as usize).sum::<usize>().max(self.most_slots);
        let jobs = Vec::from_iter(watched.iter().filter_map(|id| Some((id.clone(), self.jobs.journal(id)?))));
        for (id, journal) in &jobs {
            let (mut graph, gang) = (active[id].execution_graph.write().await, lock(journal).gang);
            for task in graph.running_tasks() {
                let taken = graph.task_vcores(task.stage_id, task.task_id).unwrap_or(0);
                executors.entry(task.executor_id).and_modify(|(_, free)| *free = free.saturating_sub(taken));
            }
            if let Some((tasks, _)) = gang.filter(|(tasks, _)| *tasks > slots && !graph.is_successful()) {
                graph.fail_job(format!(
                    "a barrier stage runs its {tasks} tasks at once, and the cluster can have {slots} slot(s)\n\
                     hint: ask for fewer tasks, add executors, or launch with a larger --max-executors"
                ));
            }
        }
        Binder { served: jobs.len().into(), jobs, executors }
    }
}

#[async_trait]
impl ClusterState for WatchedState {
    async fn bind_schedulable_tasks(
        &self,
        policy: TaskDistributionPolicy,
        active: Arc<Active>,
        alive: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        let watched = &mut *self.watched.lock().await;
        self.watch(watched, &active).await?;
        let binder = Arc::new(self.binder(watched, &active, alive.as_ref()).await);
        // A policy is shown only the executors with a free slot, and ours then sets the true counts.
        self.stock.unbind_tasks(binder.executors.keys().map(|id| (id.clone(), 1)).collect()).await?;
        let (ours, alive) = (
            TaskDistributionPolicy::Custom(binder.clone()),
            Some(HashSet::from_iter(binder.executors.keys().cloned())),
        );
        let mut tasks = self.stock.bind_schedulable_tasks(ours, active.clone(), alive.clone()).await?;
        let served =
            binder.jobs[..*lock(&binder.served)].iter().map(|(id, _)| (id.clone(), active[id].clone()));
        tasks.extend(self.stock.bind_schedulable_tasks(policy, Arc::new(served.collect()), alive).await?);
        // A graph may fail its job in place of giving a task, and its client must hear of that.
        for (id, journal) in &binder.jobs {
            let graph = active[id].execution_graph.read().await;
            let has_failed = matches!(graph.status().status, Some(job_status::Status::Failed(_)));
            if has_failed && !std::mem::replace(&mut lock(journal).needs_abort, true) {
                self.jobs.save_job(id, &graph).await?;
            }
        }
        Ok(tasks)
    }

    async fn init(&self) -> Result<()> {
        self.stock.init().await
    }

    /// Slots are counted from the running tasks. Ballista's own count loses those of a stage that is rolled back.
    async fn unbind_tasks(&self, _: Vec<ExecutorSlot>) -> Result<()> {
        Ok(())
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
