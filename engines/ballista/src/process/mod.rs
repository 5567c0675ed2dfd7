//! The processes of a cluster, and the command that starts each.

mod arguments;
mod control;
mod executor;
mod membership;
mod scheduler;
mod sql;
mod whole;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use ballista_executor::executor_process::ExecutorProcessConfig;
use clap::Parser;
use overhand_cli::command::Invocation;
use overhand_cli::terminal::{self, interrupt, note};
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{BatchStream, Error, ErrorKind, Registry, Result};
use overhand_shuffle::barrier_parts::barrier_function;
use overhand_shuffle::{BarrierContext, SortShuffleManager};

pub use scheduler::configure_scheduler;
pub use whole::whole_command;

use crate::engine::Functions;
use crate::net::make_certificates;
use crate::{ClusterLauncher, ClusterState};
use arguments::{CertificateArguments, Command, LaunchArguments};

/// The `overhand-cluster` command, with the sources of `registry`. Call it from the `main` of a binary
/// of your own, and use that as scheduler, executor, launcher and client.
pub fn main(registry: Registry) -> ExitCode {
    ClusterNode::new(registry).main()
}

/// Sets the engine, the codecs and the work folder of an executor that you start yourself. Set its
/// id first. `manager` must keep its output in one scratch folder, as it does by default.
pub fn configure_executor(
    config: &mut ExecutorProcessConfig,
    registry: &Registry,
    manager: Arc<SortShuffleManager>,
) -> Result<()> {
    ClusterNode::new(registry.clone()).configure_executor(config, manager)
}

/// The code that a cluster's processes have: sources, and functions for barrier stages.
#[derive(Clone)]
#[must_use]
pub struct ClusterNode {
    registry: Registry,
    functions: Functions,
}

impl ClusterNode {
    /// With the sources of `registry`.
    pub fn new(registry: Registry) -> Self {
        Self { registry, functions: Functions::new() }
    }

    /// Adds a function that [`map_barrier`](crate::ClusterFrameExt::map_barrier) calls by `name`.
    pub fn barrier_function<F: Future<Output = Result<BatchStream>> + Send + 'static>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(BatchStream, BarrierContext) -> F + Send + Sync + 'static,
    ) -> Self {
        self.functions.insert(name.into(), barrier_function(function));
        self
    }

    /// As [`configure_executor`], with its functions.
    pub fn configure_executor(
        &self,
        config: &mut ExecutorProcessConfig,
        manager: Arc<SortShuffleManager>,
    ) -> Result<()> {
        executor::configure(config, (&self.registry, &self.functions), manager)
    }

    /// As [`main`], with its functions.
    pub fn main(self) -> ExitCode {
        self.run(Command::parse(), Invocation::of_process().program)
    }

    /// `program` has the words that start another process of the cluster.
    fn run(self, command: Command, program: Vec<OsString>) -> ExitCode {
        let Self { registry, functions } = self;
        // Delta's library logs each error that it also returns, such as that a table is yet to be made.
        let logs = if matches!(command, Command::Sql(_)) { "off" } else { "warn,delta_kernel=off" };
        // A logger that the program has set up already stays.
        let _ = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(logs)).try_init();
        // An executor's tasks compute on threads of their own.
        let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        terminal::serve(threads, async move {
            match command {
                Command::Scheduler(arguments) => scheduler::run(arguments, &registry).await,
                Command::Executor(arguments) => executor::run(arguments, registry, functions).await,
                Command::Launch(arguments) => launch(arguments, program).await,
                Command::Certificates(arguments) => certificates(&arguments),
                Command::Sql(arguments) => sql::run(&arguments, registry).await,
            }
        })
    }
}

impl std::fmt::Debug for ClusterNode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClusterNode").field("functions", &self.functions.keys()).finish_non_exhaustive()
    }
}

fn certificates(CertificateArguments { folder, host, valid_for }: &CertificateArguments) -> Result<()> {
    for (own, is_new) in make_certificates(folder, host, *valid_for)? {
        note(&format!("{} {}", if is_new { "Made" } else { "Kept" }, own.display()));
    }
    note("Give each host or client its own folder, and name that with --tls. Keep `authority` to yourself.");
    Ok(())
}

async fn launch(arguments: LaunchArguments, program: Vec<OsString>) -> Result<()> {
    let LaunchArguments {
        executors, max_executors, idle_timeout, cached_idle_timeout, scaling_interval, ..
    } = arguments;
    let LaunchArguments { port, storage, network, resources, .. } = arguments;
    let mut program = program.into_iter();
    let (tls, mut launcher) = (network.tls()?, ClusterLauncher::new(program.next().unwrap_or_default()));
    launcher.leading_arguments = program.collect();
    launcher = launcher
        .executors(executors)
        .max_executors(max_executors.unwrap_or(executors))
        .idle_timeout(idle_timeout)
        .scaling_interval(scaling_interval)
        .port(port)
        .bind(network.bind, network.reached_at()?)
        .scratch(resources.scratch);
    launcher = cached_idle_timeout.into_iter().fold(launcher, ClusterLauncher::cached_idle_timeout);
    launcher = storage.shuffle_storage.into_iter().fold(launcher, ClusterLauncher::shuffle_storage);
    launcher = network.tls.iter().fold(launcher, ClusterLauncher::tls);
    launcher = resources.slots.into_iter().fold(launcher, |launcher, slots| launcher.slots(slots.into()));
    launcher =
        resources.memory.into_iter().fold(launcher, |launcher, memory| launcher.memory(memory.as_u64()));
    // Not `unless_interrupted`, which would not wait for the cluster to stop.
    let cluster = tokio::select! {
        started = launcher.start() => started?,
        signalled = interrupt() => return signalled.and(Err(Error::new(ErrorKind::Cancelled, "cancelled"))),
    };
    network.warn(&tls);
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
