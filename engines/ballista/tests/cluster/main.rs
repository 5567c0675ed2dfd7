//! A scheduler and executors, as real processes.
#![cfg(test)]

#[path = "../../../datafusion/tests/engine/answers.rs"]
mod answers;
mod barriers;
mod commands;
#[path = "../../../datafusion/tests/engine/databases.rs"]
mod databases;
mod embedded;
mod faults;
mod functions;
mod gate;
mod interrupts;
mod launcher;
mod live;
mod load;
mod operation;
mod persist;
mod queries;
#[path = "../../../../tests/src/connectors/s3_server.rs"]
#[allow(dead_code, reason = "the connectors' tests use the rest")]
mod s3_server;
#[path = "../../../datafusion/tests/engine/streams/scripted.rs"]
mod scripted;
#[path = "../../../datafusion/tests/engine/shared_writes.rs"]
mod shared_writes;
mod storage;
mod streams;
#[path = "../../../datafusion/tests/engine/support.rs"]
mod support;
mod tls;
mod writes;

use std::path::{Path, PathBuf};

use datafusion::prelude::SessionContext;
use overhand_ballista::{Cluster, ClusterClient, ClusterLauncher};
use overhand_datafusion::SessionContextExt;
use overhand_shuffle::{Event, History, JobLog, TaskRecord};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_overhand-cluster");

fn example(name: &str) -> PathBuf {
    let program = Path::new(BINARY).with_file_name("examples").join(name);
    assert!(program.exists(), "run `cargo build --examples` first");
    program
}

/// A cluster with the TPC-H tables and `gate`, and more partitions than slots.
struct Rig {
    cluster: Cluster,
    context: SessionContext,
    scratch: TempDir,
    folder: TempDir,
}

impl Rig {
    async fn start(change: impl FnOnce(ClusterLauncher) -> ClusterLauncher) -> Self {
        let rig = Self::without_tpch(change).await;
        support::register_tpch(&rig.context).await;
        rig
    }

    async fn without_tpch(change: impl FnOnce(ClusterLauncher) -> ClusterLauncher) -> Self {
        let (scratch, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let launcher = ClusterLauncher::new(example("gated_node"))
            .slots(2)
            .scratch(scratch.path())
            .env("RUST_LOG", "off");
        let cluster = change(launcher).start().await.unwrap();
        let client = ClusterClient::new(cluster.url()).history(folder.path().join("history"));
        let context = client.connect(gate::registry()).await.unwrap();
        context.register_input("gate", format!("gate://{}/open", folder.path().display())).await.unwrap();
        support::rows(&context, "SET datafusion.execution.target_partitions = 7").await;
        Self { cluster, context, scratch, folder }
    }

    async fn partition_every_join(&self) {
        for setting in [
            "ballista.optimizer.broadcast_join_threshold_bytes",
            "ballista.optimizer.broadcast_join_threshold_rows",
            "datafusion.optimizer.hash_join_single_partition_threshold",
            "datafusion.optimizer.hash_join_single_partition_threshold_rows",
        ] {
            support::rows(&self.context, &format!("SET {setting} = 0")).await;
        }
    }

    /// Newest first.
    fn logs(&self) -> Vec<JobLog> {
        let history = History::new(self.folder.path().join("history"));
        history.jobs().unwrap().iter().map(|job| history.job(&job.id).unwrap()).collect()
    }

    /// Kills every executor, and waits for as many new ones.
    async fn replace_executors(&self) {
        let old = self.cluster.executor_pids();
        old.iter().copied().for_each(kill);
        let are_new = |now: Vec<u32>| now.len() == old.len() && now.iter().all(|pid| !old.contains(pid));
        support::eventually("they are replaced", || are_new(self.cluster.executor_pids())).await;
    }

    fn open_gate(&self) {
        std::fs::write(self.folder.path().join("open"), "").unwrap();
    }

    fn files(&self, name: &str) -> Vec<PathBuf> {
        support::files_in(self.scratch.path()).into_iter().filter(|path| path.ends_with(name)).collect()
    }

    async fn stop(self) {
        support::eventually("the jobs' files go", || support::files_in(self.scratch.path()).is_empty()).await;
        self.cluster.stop().await.unwrap();
        assert_eq!(std::fs::read_dir(self.scratch.path()).unwrap().count(), 0);
    }
}

fn tasks_in(log: &JobLog) -> Vec<&TaskRecord> {
    log.events
        .iter()
        .filter_map(|event| if let Event::Task(task) = event { Some(task) } else { None })
        .collect()
}

fn kill(pid: u32) {
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(pid as i32).unwrap(),
        rustix::process::Signal::KILL,
    )
    .unwrap();
}

fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
