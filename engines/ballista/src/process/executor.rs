//! Ballista's executor, with our engine in it.

use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use overhand_cli::terminal::note;
use overhand_datafusion::internal::ExactFunction;
use overhand_sdk::{Error, Registry, Result};
use overhand_shuffle::{MemoryBudget, ShuffleCompression, ShuffleConfig, ShuffleManager, SortShuffleManager};

use super::arguments::{ExecutorArguments, in_url};
use crate::address::SchedulerAddress;
use crate::engine::{Engine, Node};
use crate::plan::Codec;
use crate::supervised::{self, ExecutorReport};

pub(super) const HEARTBEAT_SECONDS: u64 = 2;
const MEMORY_PER_SLOT: u64 = 1 << 30;
/// So that the processes of a cluster can be started in any order.
const WAIT_FOR_SCHEDULER: Duration = Duration::from_secs(20);

/// Sets the engine, the codecs and the work folder of an executor that you start yourself. Set its
/// id first. `manager` must keep its output in one scratch folder, as it does by default.
pub fn configure_executor(
    config: &mut ExecutorProcessConfig,
    registry: &Registry,
    manager: Arc<SortShuffleManager>,
) -> Result<()> {
    configure(config, registry, manager).map(drop)
}

fn configure(
    config: &mut ExecutorProcessConfig,
    registry: &Registry,
    manager: Arc<SortShuffleManager>,
) -> Result<Arc<Node>> {
    let own = manager.index_resolver().private_folder().to_owned();
    let work_dir = own.join("jobs").into_os_string().into_string();
    let work_dir =
        work_dir.map_err(|_| Error::invalid_argument("the path of the scratch folder is not UTF-8"))?;
    std::fs::create_dir_all(&work_dir).map_err(|error| Error::from(error).at(&work_dir))?;
    let (codec, node) =
        (Codec::new(registry), Arc::new(Node::new(config.executor_id.clone(), work_dir.clone(), manager)));
    config.work_dir = Some(work_dir);
    config.task_scheduling_policy = TaskSchedulingPolicy::PushStaged;
    config
        .override_runtime_producer
        .get_or_insert(Arc::new(move |_| RuntimeEnvBuilder::new().with_temp_file_path(&own).build_arc()));
    config.override_function_registry = Some(functions(config.override_function_registry.as_deref()).into());
    config.override_execution_engine = Some(Arc::new(Engine(node.clone())));
    config.override_logical_codec = Some(codec.clone());
    config.override_physical_codec = Some(codec);
    Ok(node)
}

/// Those `given`, and ours: Ballista finds the functions in a shuffle's keys only here, never through a codec.
fn functions(given: Option<&BallistaFunctionRegistry>) -> BallistaFunctionRegistry {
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

/// Ballista registers the ports that it is given, so it cannot be left to find free ones.
fn usable_ports(address: IpAddr, wanted: [Option<u16>; 2]) -> Result<[u16; 2]> {
    let [first, second] = wanted.map(|port| port.unwrap_or(0)).map(|port| {
        TcpListener::bind((address, port))
            .map_err(|error| Error::from(error).at(format_args!("cannot listen on {address}, port {port}")))
    });
    let (first, second) = (first?, second?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}

async fn wait_for(scheduler: &SchedulerAddress) -> Result<()> {
    let started = Instant::now();
    while let Err(error) = scheduler.connect().await {
        if started.elapsed() > WAIT_FOR_SCHEDULER {
            return Err(error);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

pub(super) async fn run(arguments: ExecutorArguments, registry: &Registry) -> Result<()> {
    let ExecutorArguments { cluster, port, control_port, network, resources, supervised } = arguments;
    let (scheduler, mut config) = (SchedulerAddress::parse(&cluster)?, ExecutorProcessConfig::default());
    config.vcores = resources.slots.map_or(config.vcores, usize::from);
    let memory = resources.memory.map_or(MEMORY_PER_SLOT * config.vcores as u64, |memory| memory.as_u64());
    MemoryBudget::new(usize::try_from(memory).unwrap_or(usize::MAX) / config.vcores)
        .map_err(|error| error.at("for each slot"))?;
    (config.bind_host, config.external_host) = (in_url(network.bind), Some(network.reached_at()?));
    match &supervised {
        Some(id) => config.executor_id = id.clone(),
        None => {
            network.warn();
            note(&format!("An executor with {} slot(s) is joining {scheduler}", config.vcores));
        }
    }
    wait_for(&scheduler).await?;
    [config.port, config.grpc_port] = usable_ports(network.bind, [port, control_port])?;
    (config.scheduler_host, config.scheduler_port) = (scheduler.host.clone(), scheduler.port);
    config.memory_pool_size = Some(memory);
    config.executor_heartbeat_interval_seconds = HEARTBEAT_SECONDS;
    config.metric_collection_policy = ExecutorMetricCollectionPolicy::Off;
    let manager = Arc::new(SortShuffleManager::new(
        ShuffleConfig::default().with_scratch([resources.scratch]).with_compression(ShuffleCompression::Size),
    )?);
    let node = configure(&mut config, registry, manager.clone())?;
    let observe = || async {
        let holds_output = std::fs::read_dir(&node.work_dir).is_ok_and(|mut jobs| jobs.next().is_some());
        ExecutorReport { tasks_started: node.tasks_started.load(Ordering::Relaxed), holds_output }
    };
    let outcome = tokio::select! {
        served = start_executor_process(config.into()) => served.map_err(Error::external),
        ended = supervised::report(observe), if supervised.is_some() => ended,
    };
    outcome.and(manager.stop().await)
}
