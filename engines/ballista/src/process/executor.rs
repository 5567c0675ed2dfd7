//! An executor: our engine, in Ballista's own process or in the command's.

use std::sync::Arc;

use ballista_core::RuntimeProducer;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::BallistaError;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpcServer;
use ballista_core::utils::create_grpc_server;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::runtime_cache::{DefaultSessionRuntimeCache, MemoryPoolPolicy};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use overhand_cli::terminal::{self, interrupt, note};
use overhand_datafusion::internal::{ExactFunction, from_engine};
use overhand_sdk::{Error, Registry, Result};
use overhand_shuffle::{MemoryBudget, ShuffleCompression, ShuffleConfig, ShuffleManager, SortShuffleManager};
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use super::arguments::ExecutorArguments;
use super::control::{Control, ControlService};
use super::membership::Membership;
use crate::engine::{Engine, Functions, Node, NodeConfig, flight_service};
use crate::net::{SchedulerAddress, Tls};
use crate::protocol::with_settings;
use crate::supervised;

const MEMORY_PER_SLOT: u64 = 1 << 30;
/// Streams' state may hold this part of `--memory`, on top of it.
const STATE_SHARE: u64 = 2;
/// Plans are decoded and run by recursion. Only what is used takes memory.
const STACK_BYTES: usize = 32 << 20;
const SESSIONS_KEPT: usize = 16;

pub(super) fn configure(
    config: &mut ExecutorProcessConfig,
    (registry, functions): (&Registry, &Functions),
    manager: Arc<SortShuffleManager>,
) -> Result<()> {
    let runtime = runtime_in(&manager);
    let node = Node::new(NodeConfig {
        id: config.executor_id.clone(),
        registry: registry.clone(),
        functions: functions.clone(),
        tls: Tls::default(),
        manager,
        state_bytes: (config.memory_pool_size.unwrap_or(MEMORY_PER_SLOT) / STATE_SHARE) as usize,
    })?;
    let work_dir = node
        .work_dir
        .to_str()
        .ok_or_else(|| Error::invalid_argument("the path of the scratch folder is not UTF-8"))?;
    config.work_dir = Some(work_dir.to_owned());
    config.task_scheduling_policy = TaskSchedulingPolicy::PushStaged;
    config.override_runtime_producer.get_or_insert(runtime);
    config.override_config_producer = Some(with_settings(config.override_config_producer.take(), None)?);
    config.override_function_registry =
        Some(all_functions(config.override_function_registry.as_deref()).into());
    config.override_execution_engine = Some(Arc::new(Engine(node.clone())));
    config.override_logical_codec = Some(node.codec.clone());
    config.override_physical_codec = Some(node.codec.clone());
    config.override_arrow_flight_service.get_or_insert(Arc::new(move |_, address, mut shutdown, grpc| {
        let server = create_grpc_server(&grpc).add_service(flight_service(node.clone()));
        tokio::spawn(async move {
            server.serve_with_shutdown(address, shutdown.recv()).await.map_err(BallistaError::TonicError)
        })
    }));
    Ok(())
}

fn runtime_in(manager: &SortShuffleManager) -> RuntimeProducer {
    let own = manager.index_resolver().private_folder().to_owned();
    Arc::new(move |_| RuntimeEnvBuilder::new().with_temp_file_path(&own).build_arc())
}

/// Those `given`, and ours: Ballista finds the functions in a shuffle's keys only here, never through a codec.
fn all_functions(given: Option<&BallistaFunctionRegistry>) -> BallistaFunctionRegistry {
    let mut functions = match given {
        Some(given) => BallistaFunctionRegistry {
            scalar_functions: given.scalar_functions.clone(),
            aggregate_functions: given.aggregate_functions.clone(),
            window_functions: given.window_functions.clone(),
            higher_order_functions: given.higher_order_functions.clone(),
        },
        // Ballista's own registry lacks the array functions, which its client and scheduler have.
        None => (&SessionStateBuilder::new_with_default_features().build()).into(),
    };
    functions.scalar_functions.extend(ExactFunction::all().map(|own| (own.name().to_owned(), own)));
    functions
}

/// Gives each task a pool of its own, for the slots that it takes.
fn pools_of(bytes_per_slot: usize) -> MemoryPoolPolicy {
    Arc::new(move |base, _, slots| {
        let pool = FairSpillPool::new(bytes_per_slot.saturating_mul(slots.max(1) as usize));
        RuntimeEnvBuilder::from_runtime_env(&base).with_memory_pool(Arc::new(pool)).build_arc()
    })
}

pub(super) async fn run(
    arguments: ExecutorArguments,
    registry: Registry,
    functions: Functions,
) -> Result<()> {
    let ExecutorArguments { cluster, port, control_port, network, resources, supervised } = arguments;
    let (tls, mut described) = (network.tls()?, ExecutorProcessConfig::default());
    let (scheduler, slots) = (
        SchedulerAddress::parse(&cluster, tls.clone())?,
        resources.slots.map_or(described.vcores, usize::from),
    );
    let memory = resources.memory.map_or(MEMORY_PER_SLOT * slots as u64, |memory| memory.as_u64());
    let bytes_per_slot = usize::try_from(memory).unwrap_or(usize::MAX) / slots;
    MemoryBudget::new(bytes_per_slot).map_err(|error| error.at("for each slot"))?;
    described.external_host = Some(network.reached_at()?);
    match &supervised {
        Some(id) => described.executor_id = id.clone(),
        None => {
            network.warn(&tls);
            note(&format!("An executor with {slots} slot(s) is joining {scheduler}"));
        }
    }
    let (for_rows, for_control) =
        (network.listen(port.unwrap_or(0)).await?, network.listen(control_port.unwrap_or(0)).await?);
    (described.port, described.grpc_port) = (for_rows.local_addr()?.port(), for_control.local_addr()?.port());
    let own = structure_executor_metadata(&Arc::new(described), slots as u32);
    let (id, membership) = (own.id.clone(), Membership::wait_for(scheduler, own).await?);

    let shuffles =
        ShuffleConfig::default().with_scratch([resources.scratch]).with_compression(ShuffleCompression::Size);
    let manager = Arc::new(SortShuffleManager::new(shuffles)?);
    let (runtime, config, state_bytes) =
        (runtime_in(&manager), with_settings(None, None)?, (memory / STATE_SHARE) as usize);
    let node = Node::new(NodeConfig {
        id: id.clone(),
        registry,
        functions,
        tls: tls.clone(),
        manager: manager.clone(),
        state_bytes,
    })?;
    let (rows_server, control_server, for_plans) =
        (tls.server()?, tls.server()?, runtime(&config()).map_err(from_engine)?);
    let threads = Builder::new_multi_thread()
        .worker_threads(slots)
        .thread_name("task")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let ((sender, statuses), stop) = (tokio::sync::mpsc::unbounded_channel(), CancellationToken::new());
    let control = ControlService(Arc::new(Control {
        id,
        node: node.clone(),
        functions: all_functions(None),
        config,
        runtime: for_plans,
        runtimes: Box::new(DefaultSessionRuntimeCache::new(runtime, pools_of(bytes_per_slot), SESSIONS_KEPT)),
        threads: threads.handle().clone(),
        statuses: sender,
        stop: stop.clone(),
        tasks: Default::default(),
    }));
    let control = ExecutorGrpcServer::new(control).max_decoding_message_size(usize::MAX);
    let (host, listening) = (network.reached_at()?, for_control.local_addr()?);
    let attend = async {
        tls.check_serves(&host, listening).await?;
        membership.attend(statuses).await
    };
    let outcome = tokio::select! {
        served = rows_server.serve_with_incoming(flight_service(node.clone()), TcpIncoming::from(for_rows)) => served.map_err(Error::external),
        served = control_server.serve_with_incoming(control, TcpIncoming::from(for_control)) => served.map_err(Error::external),
        gone = attend => gone,
        () = stop.cancelled() => Err(Error::external("the scheduler has given this executor up, since its heartbeats were late")),
        signalled = interrupt() => signalled,
        ended = supervised::report(|| async { node.report() }), if supervised.is_some() => ended,
    };
    stop.cancel();
    terminal::shut_down_without_waiting(threads);
    membership.leave().await;
    outcome.and(manager.stop().await)
}
