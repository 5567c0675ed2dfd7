//! Faults in mid-query, which Ballista's own stage retry mends.

use std::path::{Path, PathBuf};

use datafusion::prelude::SessionContext;
use overhand_datafusion::{SessionContextExt, WithOverhand};
use overhand_sdk::futures::{FutureExt, StreamExt};

use crate::support::*;
use crate::{Rig, gate, kill};

const QUERY: &str = "SELECT l_orderkey, count(*), sum(l_quantity * n), max(l_comment) FROM lineitem JOIN gate \
    ON l_linenumber = n GROUP BY 1 ORDER BY 3 DESC, 1";

/// Waits until all maps but the gate's last have written, and gives the data files of `lineitem`.
async fn written(rig: &Rig) -> Vec<PathBuf> {
    let large = || -> Vec<_> {
        rig.files("data.arrow")
            .into_iter()
            .filter(|path| path.metadata().is_ok_and(|file| file.len() > 10_000))
            .collect()
    };
    eventually("lineitem is shuffled", || large().len() == 5).await;
    large()
}

async fn survives(fault: impl FnOnce(&Rig, &Path)) {
    survives_in(QUERY, fault).await;
}

async fn survives_in(query: &str, fault: impl FnOnce(&Rig, &Path)) {
    let rig = Rig::start(|launcher| launcher).await;
    rig.partition_every_join().await;
    let harm = async {
        fault(&rig, &written(&rig).await[0]);
        rig.open_gate();
    };
    let (mut found, ()) = tokio::join!(rows(&rig.context, query), harm);
    let local = SessionContext::new().with_overhand(gate::registry()).unwrap();
    register_tpch(&local).await;
    local.register_input("gate", "gate:///").await.unwrap();
    let mut expected = rows(&local, query).await;
    if !query.contains("ORDER BY") {
        found.sort();
        expected.sort();
    }
    assert!(found.len() >= 15_000 && found == expected, "{} rows for {}", found.len(), expected.len());
    rig.stop().await;
}

#[tokio::test]
async fn a_killed_executor() {
    survives(|rig, file| {
        let owns = |pid: &u32| {
            let open = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
            open.filter_map(|entry| entry.path().read_link().ok()).any(|path| file.starts_with(path))
        };
        kill(rig.cluster.executor_pids().into_iter().find(owns).unwrap());
    })
    .await;
}

#[tokio::test]
async fn a_deleted_file() {
    survives(|_, file| std::fs::remove_file(file).unwrap()).await;
}

/// It is in the last block, so that other tasks of the reading stage have finished when it is found.
fn flip_a_bit(_: &Rig, file: &Path) {
    let mut bytes = std::fs::read(file).unwrap();
    let late = bytes.len() - 100;
    bytes[late] ^= 16;
    std::fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn a_flipped_bit() {
    survives(flip_a_bit).await;
}

#[tokio::test]
async fn a_flipped_bit_that_the_last_stage_finds() {
    survives_in("SELECT l_orderkey, n, l_comment FROM lineitem JOIN gate ON l_linenumber = n", flip_a_bit)
        .await;
}

#[tokio::test]
async fn under_the_adaptive_planner_a_flipped_bit_is_an_error() {
    let rig = Rig::start(|launcher| launcher).await;
    rig.partition_every_join().await;
    rows(&rig.context, "SET ballista.planner.adaptive.enabled = true").await;
    let harm = async {
        flip_a_bit(&rig, &written(&rig).await[0]);
        rig.open_gate();
    };
    assert_has(&tokio::join!(error_of(&rig.context, QUERY), harm).0, &["cannot go on with this job"]);
    rig.stop().await;
}

/// Every block then looks empty, and no checksum is ever read.
#[tokio::test]
async fn a_zeroed_index() {
    survives(|_, file| std::fs::write(file.with_extension("arrow.index"), [0; 64]).unwrap()).await;
}

#[tokio::test]
async fn a_dropped_query_is_cancelled_and_its_files_go() {
    let rig = Rig::start(|launcher| launcher).await;
    rig.partition_every_join().await;
    tokio::select! {
        _ = rows(&rig.context, QUERY) => panic!("the gate is shut"),
        _ = written(&rig) => {}
    }
    let mut barely_begun = rig.context.sql(QUERY).await.unwrap().execute_stream().await.unwrap();
    assert!(barely_begun.next().now_or_never().is_none());
    drop(barely_begun);
    overhand_datafusion::internal::cleaned_up().await;
    rig.stop().await;
}

#[tokio::test]
async fn a_write_that_loses_every_executor_commits_each_row_once() {
    let rig = Rig::start(|launcher| launcher).await;
    let target = rig.folder.path().join("t");
    rows(
        &rig.context,
        &format!("CREATE EXTERNAL TABLE t (n BIGINT) STORED AS PARQUET LOCATION '{}'", target.display()),
    )
    .await;
    let harm = async {
        eventually("rows are staged", || files_in(&target).len() > 3).await;
        rig.cluster.executor_pids().into_iter().for_each(kill);
        rig.open_gate();
    };
    assert_eq!(tokio::join!(rows(&rig.context, "INSERT INTO t SELECT n FROM gate"), harm).0, ["7"]);
    assert_eq!(rows(&rig.context, "SELECT n FROM t ORDER BY 1").await, ["1", "2", "3", "4", "5", "6", "7"]);
    assert_eq!(files_in(&target).len(), 9, "a part for each partition, a record and _SUCCESS");
    rig.stop().await;
}
