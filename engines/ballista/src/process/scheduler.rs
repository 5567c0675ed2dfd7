//! Ballista's scheduler, able to plan our tables and writes.

use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use ballista_scheduler::state::SchedulerState;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use overhand_cli::terminal::{interrupt, note};
use overhand_sdk::{Error, Registry, Result};
use tokio::net::TcpListener;

use super::arguments::SchedulerArguments;
use super::executor::HEARTBEAT_SECONDS;
use crate::plan::{Codec, StagePlanner};
use crate::schedule::{WatchedState, with_join_rules};
use crate::supervised::{self, SchedulerReport};

/// A client removes its result when it has read it. This is for one that died, and must outlast a slow one.
const RESULT_SECONDS: u64 = 3600;

/// Sets up a scheduler that you start yourself, and gives the cluster to start it with. All of its
/// executors must be set up by [`configure_executor`](crate::configure_executor).
pub async fn configure_scheduler(
    config: &mut SchedulerConfig,
    registry: &Registry,
) -> Result<BallistaCluster> {
    let codec = Codec::new(registry);
    let planner = Arc::new(StagePlanner(codec.registry().clone()));
    let base = config.override_session_builder.take().unwrap_or_else(|| Arc::new(default_session_builder));
    config.override_session_builder = Some(Arc::new(move |config| {
        Ok(with_join_rules(base(config)?).with_query_planner(planner.clone()).build())
    }));
    config.override_logical_codec = Some(codec.clone());
    config.override_physical_codec = Some(codec);
    // Executors that pull their tasks would pass the cluster's state by.
    config.scheduling_policy = TaskSchedulingPolicy::PushStaged;
    Ok(WatchedState::around(&BallistaCluster::new_from_config(config).await.map_err(Error::external)?))
}

pub(super) async fn run(arguments: SchedulerArguments, registry: &Registry) -> Result<()> {
    let SchedulerArguments { port, executor_timeout, network, supervised } = arguments;
    if executor_timeout.as_secs() < 3 * HEARTBEAT_SECONDS {
        return Err(Error::invalid_argument(format!(
            "--executor-timeout must be at least {}s",
            3 * HEARTBEAT_SECONDS
        )));
    }
    let listener = TcpListener::bind((network.bind, port)).await.map_err(|error| {
        Error::from(error)
            .at(format_args!("cannot listen on {}, port {port}", network.bind))
            .with_hint("choose another --port")
    })?;
    let port = listener.local_addr()?.port();
    let mut config = SchedulerConfig {
        external_host: network.reached_at()?,
        bind_port: port,
        executor_timeout_seconds: executor_timeout.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
        ..SchedulerConfig::default()
    };
    let cluster = configure_scheduler(&mut config, registry).await?;
    if !supervised {
        network.warn();
        note(&format!("The scheduler is at df://{}:{port}", config.external_host));
    }
    let scheduler = create_scheduler(cluster, config.into()).await.map_err(Error::external)?;
    let state = scheduler.state.clone();
    tokio::select! {
        served = start_grpc_service_with_listener(listener, scheduler) => served.map_err(Error::external),
        ended = supervised::report(|| observe(&state, port)), if supervised => ended,
        signalled = interrupt() => signalled,
    }
}

async fn observe(state: &SchedulerState<LogicalPlanNode, PhysicalPlanNode>, port: u16) -> SchedulerReport {
    let executors = state.executor_manager.get_executors_state().await.unwrap_or_default();
    let registered = executors.into_iter().map(|(executor, ..)| executor.id).collect();
    let mut report = SchedulerReport { port, registered, ..SchedulerReport::default() };
    for job in state.task_manager.get_running_job_cache().values() {
        let graph = job.execution_graph.read().await;
        report.waiting_tasks += graph.available_tasks();
        report.busy.extend(graph.running_tasks().into_iter().map(|task| task.executor_id));
    }
    report
}
