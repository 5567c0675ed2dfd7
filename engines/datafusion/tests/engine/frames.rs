//! A `DataFrame` as a source, persisted and checkpointed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::conformance::Conformance;
use overhand_sdk::futures::TryStreamExt;
use overhand_shuffle::{Session, ShuffleConfig, StorageLevel};

use crate::support::*;
use crate::{config, context, context_with, sorted};

const JOINED: &str = "SELECT c_custkey, c_name, count(*) AS n FROM customer JOIN orders ON c_custkey = o_custkey GROUP BY 1, 2";

/// Adds `seen(x)`, which gives `x` and counts its rows.
fn meter(context: &SessionContext) -> Arc<AtomicUsize> {
    let rows = Arc::new(AtomicUsize::new(0));
    let counter = rows.clone();
    let count = move |arguments: &[ColumnarValue]| {
        counter.fetch_add(arguments[0].to_array(1)?.len(), Ordering::Relaxed);
        Ok(arguments[0].clone())
    };
    context.register_udf(create_udf(
        "seen",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(count),
    ));
    rows
}

#[tokio::test]
async fn a_frame_is_a_conforming_source() {
    let (context, _scratch) = context();
    register_tpch(&context).await;
    let frame = context.sql("SELECT n_name, n_regionkey, s_acctbal, s_suppkey * 0.5 AS half FROM supplier JOIN nation ON s_nationkey = n_nationkey");
    let table = frame.await.unwrap().into_source();
    Conformance::new().cases(20).check_source(async || Ok(table.clone())).await.unwrap();
}

#[tokio::test]
async fn splits_from_different_runs_add_up_to_the_rows() {
    let (context, scratch) = context();
    register_tpch(&context).await;
    for (query, splits) in [
        (JOINED, 3),
        ("SELECT value FROM range(30000) WHERE value % 7 = 0", 1),
        ("SELECT o_orderkey FROM orders WHERE random() < 2", 1),
    ] {
        let scan = context.sql(query).await.unwrap().into_source().scan().build().unwrap();
        let (plan, mut found) = (scan.plan().await.unwrap(), Vec::new());
        assert_eq!(plan.splits.len(), splits, "{query}");
        for split in plan.splits.iter().rev() {
            let read = async || scan.read(split).await.unwrap().try_collect::<Vec<_>>().await.unwrap();
            read().await;
            found.extend(read().await);
        }
        assert!(sorted(lines(&found)) == sorted(rows(&context, query).await), "{query}");
    }
    let dataset =
        Session::new(Default::default()).unwrap().table(context.sql(JOINED).await.unwrap().into_source());
    assert!(
        lines(&dataset.sort(["c_custkey"]).unwrap().collect().await.unwrap())
            == rows(&context, &format!("{JOINED} ORDER BY 1")).await
    );
    eventually("the files go", || files_in(scratch.path()).is_empty()).await;
}

#[tokio::test]
async fn a_persisted_frame_is_computed_once_and_again_when_lost() {
    let (context, scratch) = context();
    register_tpch(&context).await;
    let (computed, query) = (meter(&context), JOINED.replace("count(*)", "seen(count(*))"));
    let persisted = context.sql(&query).await.unwrap().persist(StorageLevel::DISK_ONLY).unwrap();
    context.register_table("p", persisted.into_view()).unwrap();
    let total = async || {
        (rows(&context, "SELECT sum(n), count(c_name) FROM p").await, computed.swap(0, Ordering::Relaxed))
    };
    assert_eq!(total().await, (vec!["15000|1000".into()], 1000));
    assert_eq!(total().await, (vec!["15000|1000".into()], 0));
    std::fs::remove_file(&files_in(scratch.path())[0]).unwrap();
    let (answer, again) = total().await;
    assert!(answer == ["15000|1000"] && (1..1000).contains(&again), "{again}");
    context.deregister_table("p").unwrap();
    eventually("the files go", || files_in(scratch.path()).is_empty()).await;
}

#[tokio::test]
async fn cached_rows_take_a_bounded_share_of_the_pool() {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(6 << 20));
    let (context, _scratch) = context_with(config(), ShuffleConfig::default(), Some(pool.clone()));
    register_tpch(&context).await;
    let persisted = context.table("lineitem").await.unwrap().persist(StorageLevel::default()).unwrap();
    for _ in 0..2 {
        assert_eq!(lines(&persisted.clone().collect().await.unwrap()).len(), 60_175);
        assert!((1..=(6 << 20) / 4).contains(&pool.reserved()), "{}", pool.reserved());
    }
    drop(persisted);
    eventually("the memory is free", || pool.reserved() == 0).await;
}

#[tokio::test]
async fn a_checkpoint_cuts_the_lineage_and_is_a_table_for_others() {
    let ((context, _scratch), (other, _other_scratch), folder) =
        (context(), context(), tempfile::tempdir().unwrap());
    register_tpch(&context).await;
    let (computed, query) =
        (meter(&context), format!("{} ORDER BY c_name", JOINED.replace("count(*)", "seen(count(*))")));
    let kept = context.sql(&query).await.unwrap().checkpoint(folder.path()).await.unwrap();
    let found = lines(&kept.collect().await.unwrap());
    assert_eq!(computed.load(Ordering::Relaxed), 1000);
    assert!(found == rows(&context, &query).await);
    other.register_input("kept", folder.path()).await.unwrap();
    assert!(rows(&other, "SELECT * FROM kept ORDER BY c_name").await == found);
    assert!(!text(&other, "EXPLAIN SELECT * FROM kept ORDER BY c_name").await.contains("SortExec"));
}

#[tokio::test]
async fn a_frame_scanned_again_sees_what_was_inserted_meanwhile() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    let place = folder.path().join("t");
    rows(
        &context,
        &format!("CREATE EXTERNAL TABLE t (n BIGINT) STORED AS PARQUET LOCATION '{}'", place.display()),
    )
    .await;
    let table = context.sql("SELECT n + 1 FROM t").await.unwrap().into_source();
    for count in 1..=2 {
        rows(&context, "INSERT INTO t VALUES (1)").await;
        let scan = table.scan().build().unwrap();
        let batches: Vec<_> = scan.read_all(scan.plan().await.unwrap().splits).try_collect().await.unwrap();
        assert_eq!(lines(&batches).len(), count);
    }
}
