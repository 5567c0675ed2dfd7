//! Frames that the executors keep.

use std::time::Duration;

use datafusion::prelude::DataFrame;
use overhand_datafusion::DataFrameExt;
use overhand_shuffle::StorageLevel;

use crate::support::*;
use crate::{Rig, tasks_in};

async fn persist(rig: &Rig, name: &str, sql: &str) -> DataFrame {
    let frame = rig.context.sql(sql).await.unwrap().persist(StorageLevel::MEMORY_ONLY).unwrap();
    rig.context.register_table(name, frame.clone().into_view()).unwrap();
    frame
}

fn runs_of_persist(rig: &Rig) -> usize {
    rig.logs().iter().filter(|log| log.summary.name.starts_with("persist")).count()
}

#[tokio::test]
async fn a_frame_is_computed_once_and_goes_when_it_is_dropped() {
    let rig = Rig::start(|launcher| launcher).await;
    let frame =
        persist(&rig, "spent", "SELECT o_custkey, sum(o_totalprice) AS total FROM orders GROUP BY 1").await;
    let joined = "SELECT c_mktsegment, sum(total) FROM spent JOIN customer ON o_custkey = c_custkey GROUP BY 1 ORDER BY 1";
    assert_has(&text(&rig.context, &format!("EXPLAIN {joined}")).await, &["persisted://"]);
    assert_eq!(runs_of_persist(&rig), 0);
    let plain = "SELECT c_mktsegment, sum(o_totalprice) FROM orders JOIN customer ON o_custkey = c_custkey GROUP BY 1 ORDER BY 1";
    assert_eq!(rows(&rig.context, joined).await, rows(&rig.context, plain).await);
    assert_eq!(frame.count().await.unwrap(), 1000);
    // Beside a table that only the client has, it is fetched.
    rows(&rig.context, "CREATE TABLE mine AS VALUES (1), (2), (3)").await;
    assert_eq!(
        rows(&rig.context, "SELECT count(*) FROM spent JOIN mine ON o_custkey = column1").await,
        ["2"]
    );
    assert_eq!(runs_of_persist(&rig), 1);
    assert!(rig.logs().iter().flat_map(tasks_in).all(|task| task.error.is_none()));
    assert!(!rig.files("data.arrow").is_empty());
    rig.context.deregister_table("spent").unwrap();
    rig.stop().await;
}

#[tokio::test]
async fn lost_rows_are_computed_again_and_no_query_sees_two_runs() {
    let rig = Rig::start(|launcher| launcher).await;
    drop(persist(&rig, "drawn", "SELECT o_orderkey AS k, random() AS r FROM orders").await);
    let same = "SELECT count(*) FROM drawn JOIN halved USING (k) WHERE drawn.r / 2 = halved.r";
    assert_eq!(rows(&rig.context, "SELECT count(DISTINCT k) FROM drawn").await, ["15000"]);
    let first = rig
        .files("data.arrow")
        .into_iter()
        .find(|file| file.ancestors().nth(3).unwrap().join("kept").exists())
        .unwrap();
    drop(persist(&rig, "halved", "SELECT k, r / 2 AS r FROM drawn").await);
    assert_eq!((rows(&rig.context, same).await, runs_of_persist(&rig)), (vec!["15000".into()], 2));
    // Only the first is harmed, and the second must follow it.
    std::fs::remove_file(first).unwrap();
    assert_eq!((rows(&rig.context, same).await, runs_of_persist(&rig)), (vec!["15000".into()], 4));
    rig.replace_executors().await;
    assert_eq!(rows(&rig.context, same).await, ["15000"]);
    ["drawn", "halved"].iter().for_each(|name| _ = rig.context.deregister_table(*name).unwrap());
    rig.cluster.stop().await.unwrap();
}

#[tokio::test]
async fn an_executor_with_a_frame_stays_until_its_own_timeout() {
    for cached_idle_timeout in [None, Some(Duration::from_millis(500))] {
        let rig = Rig::start(|launcher| {
            let launcher = launcher.executors(0).max_executors(1).idle_timeout(Duration::from_millis(100));
            cached_idle_timeout
                .into_iter()
                .fold(launcher, |launcher, time| launcher.cached_idle_timeout(time))
        })
        .await;
        let frame = persist(&rig, "t", "SELECT r_name FROM region").await;
        assert_eq!(lines(&frame.collect().await.unwrap()).len(), 5);
        if cached_idle_timeout.is_none() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert_eq!(rig.cluster.executor_pids().len(), 1);
            rig.context.deregister_table("t").unwrap();
        }
        eventually("it is retired", || rig.cluster.executor_pids().is_empty()).await;
        rig.cluster.stop().await.unwrap();
    }
}
