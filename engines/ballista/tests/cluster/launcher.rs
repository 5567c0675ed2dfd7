//! Starting, scaling and ending a cluster.

use std::time::Duration;

use overhand_ballista::{ClusterLauncher, ClusterState};
use overhand_sdk::futures::StreamExt;

use crate::support::*;
use crate::{BINARY, Rig, is_alive, kill};

#[tokio::test]
async fn a_dead_executor_is_replaced_and_kill_leaves_nothing() {
    let rig = Rig::start(|launcher| launcher).await;
    assert!(matches!(rig.cluster.state(), ClusterState::Running { executors: 2, .. }));
    let (states, first) = (rig.cluster.watch(), rig.cluster.executor_pids());
    kill(first[0]);
    eventually("it is replaced", || {
        rig.cluster.executor_pids().len() == 2 && rig.cluster.executor_pids() != first
    })
    .await;
    let pids = rig.cluster.executor_pids();
    rig.cluster.kill().await.unwrap();
    assert_eq!(states.collect::<Vec<_>>().await.last(), Some(&ClusterState::Killed));
    assert!(!pids.into_iter().any(is_alive) && std::fs::read_dir(rig.scratch.path()).unwrap().count() == 0);
}

#[tokio::test]
async fn executors_are_added_while_tasks_wait_and_retired_once_no_job_needs_them() {
    let rig = Rig::start(|launcher| {
        launcher.executors(1).max_executors(2).slots(1).idle_timeout(Duration::from_millis(200))
    })
    .await;
    let count = || rig.cluster.executor_pids().len();
    // The first job's last task takes the only slot, so the second job's tasks must wait for an added executor.
    let blocked = rows(&rig.context, "SELECT n % 2, sum(n) FROM gate GROUP BY 1 ORDER BY 1");
    let others = async {
        eventually("six maps have written", || rig.files("data.arrow").len() == 6).await;
        assert_eq!(rows(&rig.context, "SELECT count(DISTINCT o_custkey) FROM orders").await, ["1000"]);
        assert_eq!(count(), 2);
        eventually("the added executor is retired", || count() == 1).await;
        rig.open_gate();
    };
    assert_eq!(tokio::join!(blocked, others).0, ["0|12", "1|16"]);
    rig.stop().await;
}

#[tokio::test]
async fn a_cluster_that_cannot_start_says_why() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (launcher, phrase) in [
        (ClusterLauncher::new("/missing/program"), "cannot start /missing/program"),
        (ClusterLauncher::new(BINARY).port(taken.local_addr().unwrap().port()), "the scheduler has ended"),
        (ClusterLauncher::new(BINARY).executors(1).memory(10), "executors end before they join"),
        (ClusterLauncher::new(BINARY).executors(3).max_executors(2), "cannot run from 3 to 2"),
    ] {
        assert_has(&launcher.start().await.expect_err(phrase).to_string(), &[phrase]);
    }
}
