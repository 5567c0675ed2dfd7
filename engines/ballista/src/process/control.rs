//! An executor's control port, on which its scheduler starts and stops tasks. Ballista's own cannot take TLS.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use ballista_core::error::BallistaError;
use ballista_core::serde::BallistaCodec;
use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpc;
use ballista_core::serde::protobuf::{
    CancelTasksParams, CancelTasksResult, LaunchMultiTaskParams, LaunchMultiTaskResult, LaunchTaskParams,
    LaunchTaskResult, MultiTaskDefinition, RemoveJobDataParams, RemoveJobDataResult, StopExecutorParams,
    StopExecutorResult, SuccessfulTask, TaskId, TaskStatus, task_status,
};
use ballista_core::serde::scheduler::from_proto::get_task_definition_vec;
use ballista_core::{ConfigProducer, registry::BallistaFunctionRegistry};
use ballista_executor::execution_engine::ExecutionEngine;
use ballista_executor::runtime_cache::SessionRuntimeCache;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use overhand_datafusion::internal::to_engine;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::{Error, async_trait};
use overhand_shuffle::internal::lock;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::blocks::folder_of_job;
use crate::engine::{Engine, Node};

/// So many ended jobs are remembered, since a task may arrive after its job's end.
const ENDED_JOBS: usize = 1024;

pub(super) struct Control {
    pub(super) id: String,
    pub(super) node: Arc<Node>,
    pub(super) functions: BallistaFunctionRegistry,
    pub(super) config: ConfigProducer,
    /// For decoding plans. Tasks run in those of `runtimes`, each with its share of the memory.
    pub(super) runtime: Arc<RuntimeEnv>,
    pub(super) runtimes: Box<dyn SessionRuntimeCache>,
    /// The threads that compute.
    pub(super) threads: Handle,
    pub(super) statuses: mpsc::UnboundedSender<TaskStatus>,
    pub(super) stop: CancellationToken,
    pub(super) tasks: Mutex<Tasks>,
}

#[derive(Default)]
pub(super) struct Tasks {
    /// By a number of their own, since a stage that runs again numbers its tasks anew. Each has its job, stage and id.
    running: HashMap<u64, ((String, u32, u32), CancellationToken)>,
    started: u64,
    ended_jobs: VecDeque<String>,
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Control {
    /// `definition` has one task. Gives its output, and leaves its metrics in `status`.
    async fn compute(
        &self,
        definition: MultiTaskDefinition,
        status: &mut TaskStatus,
    ) -> Result<SuccessfulTask, BallistaError> {
        let (own, runtime, codec) = (&self.functions, self.runtime.clone(), &self.node.codec);
        let decoded = get_task_definition_vec(
            definition,
            Arc::new(move |_| Ok(runtime.clone())),
            (self.config)(),
            own.scalar_functions.clone(),
            own.aggregate_functions.clone(),
            own.window_functions.clone(),
            own.higher_order_functions.clone(),
            BallistaCodec::<LogicalPlanNode, PhysicalPlanNode>::new(codec.clone(), codec.clone()),
        );
        let task = decoded?.pop().ok_or(BallistaError::Cancelled)?;
        let stage = Engine(self.node.clone()).create_query_stage_exec(
            task.job_id,
            task.stage_id,
            task.task_id,
            task.global_output_partition_ids,
            task.plan,
            &self.node.work_dir.to_string_lossy(),
            &task.session_config,
        )?;
        let runtime =
            self.runtimes.produce_runtime(&task.session_id, &task.session_config, task.vcores_consumed)?;
        let context = TaskContext::new(
            None,
            task.session_id,
            task.session_config,
            own.scalar_functions.clone(),
            own.higher_order_functions.clone(),
            own.aggregate_functions.clone(),
            own.window_functions.clone(),
            runtime,
        );
        let partitions = stage.execute_query_stage(task.task_id, context.into()).await?;
        let metrics = stage.collect_plan_metrics().into_iter().map(TryInto::try_into);
        status.metrics = metrics.collect::<Result<_, _>>()?;
        Ok(SuccessfulTask {
            executor_id: self.id.clone(),
            partitions,
            runtime_stats: stage.collect_runtime_stats_reports(),
            window_state: stage.collect_window_state_reports()?,
            task_column_stats: stage.collect_column_stats(),
        })
    }

    fn start(self: &Arc<Self>, definition: &MultiTaskDefinition, task: TaskId) {
        let (tasks, cancelled) = (&mut *lock(&self.tasks), self.stop.child_token());
        if tasks.ended_jobs.contains(&definition.job_id) {
            return;
        }
        tasks.started += 1;
        let (number, own) = (tasks.started, self.clone());
        tasks.running.insert(
            number,
            ((definition.job_id.clone(), definition.stage_id, task.task_id), cancelled.clone()),
        );
        let mut status = TaskStatus {
            task_id: task.task_id,
            job_id: definition.job_id.clone(),
            stage_id: definition.stage_id,
            stage_attempt_num: definition.stage_attempt_num,
            launch_time: definition.launch_time,
            ..TaskStatus::default()
        };
        let definition = MultiTaskDefinition { task_ids: vec![task], ..definition.clone() };
        self.threads.spawn(async move {
            status.start_exec_time = unix_ms();
            let computed = AssertUnwindSafe(own.compute(definition, &mut status)).catch_unwind();
            let outcome = cancelled.run_until_cancelled(computed).await;
            lock(&own.tasks).running.remove(&number);
            // The scheduler has given a cancelled task up already.
            let Some(outcome) = outcome else { return };
            status.status = Some(
                match outcome.unwrap_or_else(|panic| Err(to_engine(Error::from_panic(&*panic)).into())) {
                    Ok(done) => task_status::Status::Successful(done),
                    Err(error) => task_status::Status::Failed(error.into()),
                },
            );
            status.end_exec_time = unix_ms();
            // It fails only while the executor ends.
            let _ = own.statuses.send(status);
        });
    }

    fn cancel(&self, is_meant: impl Fn(&(String, u32, u32)) -> bool) {
        lock(&self.tasks)
            .running
            .values()
            .filter(|(key, _)| is_meant(key))
            .for_each(|(_, task)| task.cancel());
    }
}

pub(super) struct ControlService(pub(super) Arc<Control>);

type Answer<T> = Result<Response<T>, Status>;

#[async_trait]
impl ExecutorGrpc for ControlService {
    async fn launch_task(&self, _: Request<LaunchTaskParams>) -> Answer<LaunchTaskResult> {
        Err(Status::unimplemented("Ballista 55 launches tasks by `launch_multi_task`"))
    }

    async fn launch_multi_task(
        &self,
        request: Request<LaunchMultiTaskParams>,
    ) -> Answer<LaunchMultiTaskResult> {
        for mut definition in request.into_inner().multi_tasks {
            std::mem::take(&mut definition.task_ids)
                .into_iter()
                .for_each(|task| self.0.start(&definition, task));
        }
        Ok(Response::new(LaunchMultiTaskResult::default()))
    }

    async fn stop_executor(&self, request: Request<StopExecutorParams>) -> Answer<StopExecutorResult> {
        if request.get_ref().executor_id == self.0.id {
            self.0.stop.cancel();
        }
        Ok(Response::new(StopExecutorResult {}))
    }

    async fn cancel_tasks(&self, request: Request<CancelTasksParams>) -> Answer<CancelTasksResult> {
        let named = request
            .into_inner()
            .task_infos
            .into_iter()
            .map(|task| (task.job_id, task.stage_id, task.task_id));
        let named = Vec::from_iter(named);
        self.0.cancel(|key| named.contains(key));
        Ok(Response::new(CancelTasksResult { cancelled: true }))
    }

    async fn remove_job_data(&self, request: Request<RemoveJobDataParams>) -> Answer<RemoveJobDataResult> {
        let RemoveJobDataParams { job_id, remove_stage_ids: stages } = request.into_inner();
        let job = folder_of_job(&self.0.node.work_dir, &job_id)
            .map_err(|error| Status::invalid_argument(error.message()))?;
        let mut folders = Vec::from_iter(stages.iter().map(|stage| job.join(stage.to_string())));
        if folders.is_empty() {
            let ended = &mut lock(&self.0.tasks).ended_jobs;
            ended.push_front(job_id.clone());
            ended.truncate(ENDED_JOBS);
            folders.push(job);
        }
        self.0.cancel(|(job, ..)| *job == job_id);
        for folder in folders {
            match tokio::fs::remove_dir_all(&folder).await {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(Status::internal(format!("{}: {error}", folder.display())));
                }
                _ => {}
            }
        }
        Ok(Response::new(RemoveJobDataResult {}))
    }
}
