//! Map output in a shuffle storage.

use std::time::Duration;

use overhand_ballista::ClusterLauncher;

use crate::s3_server::{SECRET, Server};
use crate::support::*;
use crate::{BINARY, Rig, tasks_in};

const QUERY: &str = "SELECT count(*), sum(q) FROM (SELECT l_orderkey, sum(l_quantity * n) q FROM lineitem JOIN gate \
    ON l_linenumber = n GROUP BY 1)";

/// With the gate shut, all maps but one.
async fn wait_for_maps(rig: &Rig) {
    let done = || rig.logs().first().map_or(0, |log| tasks_in(log).len());
    eventually("the maps have written", || done() >= 5 + 5).await;
}

async fn no_task_runs_twice(
    change: impl FnOnce(ClusterLauncher) -> ClusterLauncher,
    storage: &std::path::Path,
) {
    let rig = Rig::start(|launcher| change(launcher.slots(1))).await;
    rig.partition_every_join().await;
    let harm = async {
        wait_for_maps(&rig).await;
        assert!(files_in(storage).len() >= 10);
        rig.replace_executors().await;
        rig.open_gate();
    };
    let (found, ()) = tokio::join!(rows(&rig.context, QUERY), harm);
    assert!(tasks_in(&rig.logs()[0]).iter().all(|task| task.attempt == 0 && task.error.is_none()));
    assert_eq!(found, rows(&rig.context, QUERY).await);
    assert!(found[0].starts_with("15000|"));
    eventually("the copies go", || files_in(storage).is_empty()).await;
    rig.stop().await;
}

#[tokio::test]
async fn with_a_shared_folder_all_executors_can_be_killed() {
    let storage = tempfile::tempdir().unwrap();
    no_task_runs_twice(|launcher| launcher.shuffle_storage(storage.path().to_str().unwrap()), storage.path())
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_an_object_store_all_executors_can_be_killed() {
    let server = Server::start(true).await;
    let on_s3 = |launcher: ClusterLauncher| {
        let launcher = launcher.env("AWS_ENDPOINT_URL", &server.endpoint).env("AWS_ACCESS_KEY_ID", "tester");
        launcher.env("AWS_SECRET_ACCESS_KEY", SECRET).shuffle_storage("s3://bucket/shuffle")
    };
    no_task_runs_twice(on_s3, &server.folder.path().join("bucket")).await;
}

#[tokio::test]
async fn an_executor_is_retired_though_its_result_is_still_unread() {
    let storage = tempfile::tempdir().unwrap();
    let rig = Rig::start(|launcher| {
        let launcher = launcher.executors(0).max_executors(1).idle_timeout(Duration::from_millis(300));
        launcher.shuffle_storage(storage.path().to_str().unwrap())
    })
    .await;
    let frame = rig.context.sql("SELECT o_comment FROM orders").await.unwrap();
    let frame =
        overhand_datafusion::DataFrameExt::persist(frame, overhand_shuffle::StorageLevel::DISK_ONLY).unwrap();
    let first = lines(&frame.clone().collect().await.unwrap()).len();
    eventually("it is retired", || rig.cluster.executor_pids().is_empty()).await;
    assert_eq!((first, lines(&frame.collect().await.unwrap()).len()), (15000, 15000));
    assert_eq!(rig.logs().iter().filter(|log| log.summary.name.starts_with("persist")).count(), 1);
    rig.cluster.stop().await.unwrap();
    assert!(files_in(storage.path()).is_empty());
}

#[tokio::test]
async fn a_storage_that_will_not_do_is_refused_at_the_start() {
    let error =
        ClusterLauncher::new(BINARY).shuffle_storage("s3://key:hidden@bucket/x").start().await.unwrap_err();
    assert!(error.to_string().contains("may hold a credential") && !error.to_string().contains("hidden"));
    let output = std::process::Command::new(BINARY)
        .args(["scheduler", "--port=0", "--shuffle-storage=/proc/none"])
        .output();
    assert_has(&String::from_utf8_lossy(&output.unwrap().stderr), &["--shuffle-storage", "/proc/none"]);
}
