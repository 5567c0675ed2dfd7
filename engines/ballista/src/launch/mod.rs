//! Starting a cluster's processes on this machine, and watching over them, as `SparkLauncher` does.

mod child;
mod load;
mod policy;
mod supervisor;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use overhand_sdk::futures::stream::{self, BoxStream, StreamExt};
use overhand_sdk::{Error, Result};
use tokio::sync::{mpsc, watch};

use supervisor::{Event, Status};

const MAX_EXECUTORS: usize = 1024;

/// Describes a cluster on this machine. It listens on loopback, unless [`bind`](Self::bind) says otherwise.
#[derive(Clone)]
#[must_use]
pub struct ClusterLauncher {
    program: PathBuf,
    /// What stands between the program and a process's role, as `cluster` does in `overhand cluster executor`.
    pub(crate) leading_arguments: Vec<OsString>,
    executors: usize,
    max_executors: Option<usize>,
    idle_timeout: Duration,
    cached_idle_timeout: Option<Duration>,
    scaling_interval: Duration,
    shuffle_storage: Option<String>,
    tls: Option<PathBuf>,
    port: u16,
    bind: IpAddr,
    host: String,
    slots: Option<usize>,
    memory: Option<u64>,
    scratch: PathBuf,
    environment: Vec<(OsString, OsString)>,
}

impl ClusterLauncher {
    /// Two executors, on any free port. `program` is `overhand-cluster`, or a binary that calls [`main`](crate::main).
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            leading_arguments: Vec::new(),
            executors: 2,
            max_executors: None,
            idle_timeout: Duration::from_secs(60),
            cached_idle_timeout: None,
            scaling_interval: Duration::from_secs(60),
            shuffle_storage: None,
            tls: None,
            port: 0,
            bind: Ipv4Addr::LOCALHOST.into(),
            host: Ipv4Addr::LOCALHOST.to_string(),
            slots: None,
            memory: None,
            scratch: std::env::temp_dir(),
            environment: Vec::new(),
        }
    }

    /// How many executors to keep running. One that dies is replaced.
    pub fn executors(self, executors: usize) -> Self {
        Self { executors, ..self }
    }

    /// Adds executors, up to `executors` in all, while tasks wait.
    pub fn max_executors(self, executors: usize) -> Self {
        Self { max_executors: Some(executors), ..self }
    }

    /// How long an added executor may be idle before it is retired: 60 seconds by default. One whose
    /// output a job still needs is kept.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// The same for one that holds a persisted frame, which is then computed again. By default it is kept.
    pub fn cached_idle_timeout(self, timeout: Duration) -> Self {
        Self { cached_idle_timeout: Some(timeout), ..self }
    }

    /// How often executors are added or retired by the load of streams: 60 seconds by default.
    pub fn scaling_interval(self, scaling_interval: Duration) -> Self {
        Self { scaling_interval, ..self }
    }

    /// Copies map output to this URL or folder, so that no stage runs again when an executor goes.
    pub fn shuffle_storage(self, location: impl Into<String>) -> Self {
        Self { shuffle_storage: Some(location.into()), ..self }
    }

    /// Has every port take only mutual TLS, with the certificates in `folder`. By default `OVERHAND_TLS` names it.
    pub fn tls(self, folder: impl Into<PathBuf>) -> Self {
        Self { tls: Some(folder.into()), ..self }
    }

    /// The scheduler's port.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Listens on `address`, which others reach by the name `host`. Only [`tls`](Self::tls) keeps strangers out.
    pub fn bind(self, address: IpAddr, host: impl Into<String>) -> Self {
        Self { bind: address, host: host.into(), ..self }
    }

    /// How many partitions each executor computes at once. By default they share the cores.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots: Some(slots), ..self }
    }

    /// Each executor's memory pool, in bytes. By default that is 1 GiB for each slot.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The folder in which each executor makes its own.
    pub fn scratch(self, folder: impl Into<PathBuf>) -> Self {
        Self { scratch: folder.into(), ..self }
    }

    /// Sets a variable, such as a credential, for every process.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Starts the processes, and returns once the executors have joined. It needs a Tokio runtime.
    pub async fn start(self) -> Result<Cluster> {
        let most = self.max_executors.unwrap_or(self.executors);
        if !(self.executors.max(1)..=MAX_EXECUTORS).contains(&most) {
            return Err(Error::invalid_argument(format!(
                "cannot run from {} to {most} executors",
                self.executors
            ))
            .with_hint(format!("--max-executors must be at least --executors, and 1 to {MAX_EXECUTORS}")));
        }
        if let Some(location) = &self.shuffle_storage {
            // It goes on a command line, which all can read.
            crate::plan::portable_place(&location.into(), &overhand_cli::registry())
                .map_err(|error| error.at("the shuffle storage"))?;
        }
        let (events, status) = supervisor::spawn(self, most)?;
        let mut cluster = Cluster { url: String::new(), events, status };
        let started =
            cluster.until(|state| !matches!(state, ClusterState::Starting | ClusterState::Stopping)).await;
        cluster.url = started.url;
        if let ClusterState::Failed { why, .. } = started.state {
            Err(Error::external(why))
        } else {
            Ok(cluster)
        }
    }
}

impl std::fmt::Debug for ClusterLauncher {
    /// The environment may hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClusterLauncher").field("program", &self.program).finish_non_exhaustive()
    }
}

/// How a launched cluster is doing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterState {
    /// Its first executors have not all joined.
    Starting,
    /// It takes queries.
    #[non_exhaustive]
    Running {
        /// How many executors have joined, and are neither dead nor retired.
        executors: usize,
    },
    /// Its processes are ending.
    Stopping,
    /// It was stopped.
    Stopped,
    /// It was killed.
    Killed,
    /// Its scheduler ended, or executors could not start. The other processes have been stopped.
    #[non_exhaustive]
    Failed {
        /// What happened.
        why: String,
    },
}

impl ClusterState {
    /// Whether all of its processes have ended.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Stopped | Self::Killed | Self::Failed { .. })
    }
}

/// A launched cluster. It stops when this is dropped, and when this process ends in any way.
#[derive(Debug)]
pub struct Cluster {
    url: String,
    events: mpsc::UnboundedSender<Event>,
    status: watch::Receiver<Status>,
}

impl Cluster {
    /// The scheduler's address, for [`connect`](crate::connect) and `--cluster`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// How it is doing now.
    pub fn state(&self) -> ClusterState {
        self.status.borrow().state.clone()
    }

    /// The process ids of the executors that have joined.
    pub fn executor_pids(&self) -> Vec<u32> {
        self.status.borrow().executor_pids.clone()
    }

    /// The state now and after each change, up to a final one. A slow reader misses some in between.
    pub fn watch(&self) -> BoxStream<'static, ClusterState> {
        let next = async |(mut status, last): (watch::Receiver<Status>, Option<ClusterState>)| {
            if last.as_ref().is_some_and(ClusterState::is_final) {
                return None;
            }
            let state =
                status.wait_for(|status| Some(&status.state) != last.as_ref()).await.ok()?.state.clone();
            Some((state.clone(), (status, Some(state))))
        };
        stream::unfold((self.status.clone(), None), next).boxed()
    }

    async fn until(&self, is_reached: impl Fn(&ClusterState) -> bool) -> Status {
        let mut status = self.status.clone();
        let reached = status.wait_for(|status| is_reached(&status.state)).await.map(|status| status.clone());
        reached.unwrap_or_else(|_| {
            Status::of(ClusterState::Failed { why: "the launcher's runtime has ended".into() })
        })
    }

    /// Waits until all of its processes have ended. It is an error if that was by a failure.
    pub async fn wait(&self) -> Result<()> {
        match self.until(ClusterState::is_final).await.state {
            ClusterState::Failed { why, .. } => Err(Error::external(why)),
            _ => Ok(()),
        }
    }

    /// Has every process clean up and end, and waits for that. Running jobs fail.
    pub async fn stop(&self) -> Result<()> {
        let _ = self.events.send(Event::Stop);
        self.wait().await
    }

    /// Kills every process, and removes their files.
    pub async fn kill(&self) -> Result<()> {
        let _ = self.events.send(Event::Kill);
        self.wait().await
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Stop);
    }
}
