//! Faults in mid-query, which Ballista's own stage retry mends.

use std::io::Write;
use std::path::{Path, PathBuf};

use datafusion::prelude::SessionContext;
use overhand_datafusion::{SessionContextExt, WithOverhand};
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt};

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

/// Every block would look empty, and no checksum would ever be read.
#[tokio::test]
async fn a_zeroed_index() {
    survives(|_, file| {
        std::fs::File::options().write(true).open(file).unwrap().write_all(&[0; 128]).unwrap()
    })
    .await;
}

/// The damage is found late, when other tasks have read the first run's rows.
#[tokio::test]
async fn a_stage_that_cannot_repeat_its_rows_is_never_mixed_with_its_rerun() {
    let rig = Rig::start(|launcher| launcher.slots(1)).await;
    rig.partition_every_join().await;
    let drawn = "SELECT l_orderkey, l_linenumber, l_comment, CAST(floor(random() * 7) + 1 AS BIGINT) AS n FROM lineitem";
    let query = format!(
        "SELECT l_orderkey, l_linenumber, length(l_comment) FROM ({drawn}) AS drawn JOIN gate USING (n)"
    );
    let harm = async {
        flip_a_bit(&rig, &written(&rig).await[0]);
        rig.open_gate();
    };
    let (found, ()) = tokio::join!(rows(&rig.context, &query), harm);
    assert_eq!((found.len(), std::collections::HashSet::<_>::from_iter(&found).len()), (60175, 60175));
    assert!(crate::tasks_in(&rig.logs()[0]).iter().any(|task| task.attempt > 0));
    rig.stop().await;
}

#[tokio::test]
async fn a_damaged_result_is_an_error() {
    let rig = Rig::start(|launcher| launcher).await;
    rows(&rig.context, "SET datafusion.execution.target_partitions = 1").await;
    // The result takes many messages, so that the last is read long after the first.
    let large = "SELECT md5(l_comment || n_name), l_orderkey FROM lineitem, nation WHERE n_nationkey < 4";
    let mut batches = rig.context.sql(large).await.unwrap().execute_stream().await.unwrap();
    batches.next().await.unwrap().unwrap();
    let result =
        rig.files("data.arrow").into_iter().max_by_key(|file| file.metadata().map_or(0, |own| own.len()));
    flip_a_bit(&rig, &result.unwrap());
    let error = batches.try_collect::<Vec<_>>().await.unwrap_err();
    assert_has(&error.to_string(), &["has lost the result", "a block is damaged"]);
    rig.stop().await;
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
