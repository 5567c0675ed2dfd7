//! Ballista's scheduler, able to plan our tables and writes.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::{GrpcClientConfig, default_session_builder};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use ballista_scheduler::scheduler_server::SchedulerServer;
use ballista_scheduler::state::SchedulerState;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use overhand_cli::terminal::{interrupt, note};
use overhand_sdk::{Error, Location, Registry, Result, random_id};
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

use super::arguments::SchedulerArguments;
use super::membership::HEARTBEAT;
use crate::blocks::{Fetcher, folder_in, remove_stored};
use crate::net::{SchedulerAddress, Tls};
use crate::plan::{Codec, StagePlanner, portable_place};
use crate::protocol::{StorageFolder, with_settings};
use crate::schedule::{Jobs, Keeper, WatchedState, with_join_rules};
use crate::supervised::{self, SchedulerReport};

/// One of Ballista's own clients does not say when it has read its result. This must outlast a slow one.
const RESULT_SECONDS: u64 = 3600;

/// What only the command sets.
#[derive(Default)]
struct Extras {
    tls: Tls,
    storage: Option<StorageFolder>,
    most_slots: usize,
}

/// Sets up a scheduler that you start yourself, and gives the cluster to start it with. Set its host and port first.
/// All of its executors must be set up by [`configure_executor`](crate::configure_executor).
pub async fn configure_scheduler(
    config: &mut SchedulerConfig,
    registry: &Registry,
) -> Result<BallistaCluster> {
    Ok(configure(config, registry, Extras::default()).await?.0)
}

async fn configure(
    config: &mut SchedulerConfig,
    registry: &Registry,
    extras: Extras,
) -> Result<(BallistaCluster, Arc<Jobs>)> {
    let Extras { tls, storage, most_slots } = extras;
    let codec = Codec::new(registry, Fetcher::new(tls.clone(), registry.clone(), None));
    let planner = Arc::new(StagePlanner(codec.registry().clone()));
    let base = config.override_session_builder.take().unwrap_or_else(|| Arc::new(default_session_builder));
    config.override_session_builder = Some(Arc::new(move |config| {
        Ok(with_join_rules(base(config)?).with_query_planner(planner.clone()).build())
    }));
    config.override_logical_codec = Some(codec.clone());
    config.override_physical_codec = Some(codec);
    // Executors that pull their tasks would pass the cluster's state by.
    config.scheduling_policy = TaskSchedulingPolicy::PushStaged;
    let producer = with_settings(config.override_config_producer.clone(), storage.as_ref())?;
    let with_ours = SchedulerConfig { override_config_producer: Some(producer), ..config.clone() };
    let stock = BallistaCluster::new_from_config(&with_ours).await.map_err(Error::external)?;
    // Ballista's timers would remove a persisted frame that is still in use.
    let take_over =
        |seconds: &mut u64| Some(Duration::from_secs(std::mem::take(seconds))).filter(|life| !life.is_zero());
    let jobs = Jobs::new(Keeper {
        jobs: stock.job_state(),
        cluster: stock.cluster_state(),
        scheduler: SchedulerAddress { host: config.external_host.clone(), port: config.bind_port, tls },
        registry: registry.clone(),
        result_life: take_over(&mut config.finished_job_data_clean_up_interval_seconds),
        record_life: take_over(&mut config.finished_job_state_clean_up_interval_seconds),
    });
    let has_proxy = config.enable_embedded_flight_proxy || config.advertise_flight_endpoint.is_some();
    let state = WatchedState::new(stock.cluster_state(), jobs.clone(), most_slots, has_proxy);
    Ok((BallistaCluster::new(Arc::new(state), jobs.clone()), jobs))
}

/// A folder of this scheduler's own within `location`, which has been tried.
async fn storage_in(location: &Location, registry: &Registry) -> Result<StorageFolder> {
    let folder = StorageFolder(format!(
        "{}/{:016x}",
        portable_place(location, registry)?.trim_end_matches('/'),
        random_id()
    ));
    folder_in(&folder, registry)?.create("trial").await?.finish().await?;
    remove_stored(&folder, registry, None, None).await.map(|()| folder)
}

async fn serve(
    listener: TcpListener,
    scheduler: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    tls: &Tls,
) -> Result<()> {
    if !tls.is_on() {
        return start_grpc_service_with_listener(listener, scheduler).await.map_err(Error::external);
    }
    let most = scheduler.state.config.grpc_server_max_decoding_message_size as usize;
    let service = SchedulerGrpcServer::new(scheduler).max_decoding_message_size(most);
    tls.server()?.serve_with_incoming(service, TcpIncoming::from(listener)).await.map_err(Error::external)
}

pub(super) async fn run(arguments: SchedulerArguments, registry: &Registry) -> Result<()> {
    let SchedulerArguments { port, executor_timeout, storage, network, supervised, most_slots } = arguments;
    if executor_timeout < 3 * HEARTBEAT {
        return Err(Error::invalid_argument(format!(
            "--executor-timeout must be at least {:?}",
            3 * HEARTBEAT
        )));
    }
    let (tls, listener) = (
        network.tls()?,
        network.listen(port).await.map_err(|error| error.with_hint("choose another --port"))?,
    );
    let storage = match &storage.shuffle_storage {
        Some(location) => Some(
            storage_in(&location.into(), registry).await.map_err(|error| error.at("--shuffle-storage"))?,
        ),
        None => None,
    };
    let listening = listener.local_addr()?;
    let (port, own) = (listening.port(), tls.clone());
    let mut config = SchedulerConfig {
        external_host: network.reached_at()?,
        bind_port: port,
        executor_timeout_seconds: executor_timeout.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
        override_create_grpc_client_endpoint: Some(Arc::new(move |plain| {
            let (host, port) =
                (plain.uri().host().unwrap_or_default(), plain.uri().port_u16().unwrap_or_default());
            Ok(own.endpoint(host, port, &GrpcClientConfig::default())?)
        })),
        ..SchedulerConfig::default()
    };
    let extras = Extras { tls: tls.clone(), storage: storage.clone(), most_slots };
    let (cluster, jobs) = configure(&mut config, registry, extras).await?;
    let address = SchedulerAddress { host: config.external_host.clone(), port, tls: tls.clone() };
    let scheduler = create_scheduler(cluster, config.into()).await.map_err(Error::external)?;
    let state = scheduler.state.clone();
    let attend = async {
        tls.check_serves(&address.host, listening).await?;
        if supervised {
            return supervised::report(|| observe(&state, &jobs, port)).await;
        }
        network.warn(&tls);
        note(&format!("The scheduler is at {address}"));
        std::future::pending().await
    };
    let outcome = tokio::select! {
        served = serve(listener, scheduler, &tls) => served,
        ended = attend => ended,
        signalled = interrupt() => signalled,
    };
    match storage {
        Some(storage) => outcome.and(remove_stored(&storage, registry, None, None).await),
        None => outcome,
    }
}

async fn observe(
    state: &SchedulerState<LogicalPlanNode, PhysicalPlanNode>,
    jobs: &Jobs,
    port: u16,
) -> SchedulerReport {
    let executors = state.executor_manager.get_executors_state().await.unwrap_or_default();
    let registered = executors.into_iter().map(|(executor, ..)| executor.id).collect();
    let mut report =
        SchedulerReport { port, registered, streams: jobs.stream_loads(), ..SchedulerReport::default() };
    for (id, job) in state.task_manager.get_running_job_cache().iter() {
        let graph = job.execution_graph.read().await;
        if !jobs.is_paced(id) || report.registered.is_empty() {
            report.waiting_tasks += graph.available_tasks();
        }
        report.busy.extend(graph.running_tasks().into_iter().map(|task| task.executor_id));
    }
    report
}
