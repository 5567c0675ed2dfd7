//! The processes of a cluster, and the command that starts each.

mod arguments;
mod executor;
mod scheduler;

use std::process::ExitCode;

use clap::Parser;
use overhand_cli::terminal::{self, interrupt, note};
use overhand_datafusion::cli;
use overhand_datafusion::internal::from_engine;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{Error, ErrorKind, Registry, Result};

pub use executor::configure_executor;
pub use scheduler::configure_scheduler;

use crate::address::DEFAULT_PORT;
use crate::{ClusterLauncher, ClusterState, connect};
use arguments::{Command, LaunchArguments};

/// The `overhand-cluster` command, with the sources of `registry`. Call it from the `main` of a binary
/// of your own, and use that as scheduler, executor, launcher and client.
pub fn main(registry: Registry) -> ExitCode {
    let command = Command::parse();
    let logs = if matches!(command, Command::Sql(_)) { "off" } else { "warn" };
    // A logger that the program has set up already stays.
    let _ = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(logs)).try_init();
    // An executor's tasks compute on threads of their own.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    terminal::serve(threads, async move {
        match command {
            Command::Scheduler(arguments) => scheduler::run(arguments, &registry).await,
            Command::Executor(arguments) => executor::run(arguments, &registry).await,
            Command::Launch(arguments) => launch(arguments).await,
            Command::Sql(arguments) => sql(&arguments, registry).await,
        }
    })
}

async fn sql(arguments: &cli::Arguments, registry: Registry) -> Result<()> {
    let url = arguments.cluster.clone().unwrap_or_else(|| format!("df://127.0.0.1:{DEFAULT_PORT}"));
    let context = connect(&url, registry).await.map_err(from_engine)?;
    if let Some(partitions) = arguments.partitions {
        context.state_ref().write().config_mut().options_mut().execution.target_partitions =
            partitions as usize;
    }
    cli::run(arguments, context).await
}

async fn launch(arguments: LaunchArguments) -> Result<()> {
    let LaunchArguments { executors, max_executors, idle_timeout, port, network, resources } = arguments;
    let mut launcher = ClusterLauncher::new(std::env::current_exe()?)
        .executors(executors)
        .max_executors(max_executors.unwrap_or(executors))
        .idle_timeout(idle_timeout)
        .port(port)
        .bind(network.bind, network.reached_at()?)
        .scratch(resources.scratch);
    launcher = resources.slots.into_iter().fold(launcher, |launcher, slots| launcher.slots(slots.into()));
    launcher =
        resources.memory.into_iter().fold(launcher, |launcher, memory| launcher.memory(memory.as_u64()));
    // Not `unless_interrupted`, which would not wait for the cluster to stop.
    let cluster = tokio::select! {
        started = launcher.start() => started?,
        signalled = interrupt() => return signalled.and(Err(Error::new(ErrorKind::Cancelled, "cancelled"))),
    };
    network.warn();
    terminal::text(&format!("{}\n", cluster.url()))?;
    let show = cluster.watch().for_each(async |state| {
        if let ClusterState::Running { executors, .. } = state {
            note(&format!("The cluster at {} has {executors} executor(s). Ctrl-C stops it.", cluster.url()));
        }
    });
    tokio::select! {
        signalled = interrupt() => signalled?,
        () = show => {}
    }
    cluster.stop().await
}
