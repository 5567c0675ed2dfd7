//! The shuffle in place of DataFusion's exchange.

use std::sync::Arc;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use overhand_connectors::tpch_queries::TABLES;
use overhand_datafusion::{Overhand, WithOverhand};
use overhand_sdk::futures::StreamExt;
use overhand_shuffle::{HandleKind, ShuffleConfig};

use crate::support::*;
use crate::{config, context, context_with};

const BY_ORDER: &str = "SELECT l_orderkey, sum(l_quantity) AS total FROM lineitem GROUP BY 1";

fn always_writing() -> ShuffleConfig {
    ShuffleConfig::default().with_forced_writer(HandleKind::BypassMergeSort)
}

#[tokio::test]
async fn an_exchange_writes_only_the_maps_that_outgrow_its_memory() {
    for (bytes, writes) in [(1 << 30, false), (60_000, true), (0, true)] {
        let overhand = Overhand::new(overhand_cli::registry()).with_exchange_memory(bytes);
        let context = SessionContext::new_with_config(config()).with_overhand(overhand).unwrap();
        register_tpch(&context).await;
        let plan = text(&context, &format!("EXPLAIN ANALYZE {BY_ORDER}")).await;
        assert_eq!(plan.contains("shuffle_bytes_written"), writes, "{plan}");
        if bytes > 0 {
            assert_stock_answers(&context).await;
        }
    }
}

async fn answers_with(writer: HandleKind) {
    let (context, scratch) =
        context_with(config(), ShuffleConfig::default().with_forced_writer(writer), None);
    register_tpch(&context).await;
    assert_stock_answers(&context).await;
    let plan = text(&context, &format!("EXPLAIN ANALYZE {}", stock_answers().await[2].0)).await;
    assert_has(
        &plan,
        &["OverhandScanExec", &format!("writer={writer}"), "shuffle_bytes_written=", "shuffle_write_time="],
    );
    assert!(!plan.contains("RepartitionExec: partitioning=Hash"), "{plan}");
    eventually("the files go", || files_in(scratch.path()).is_empty()).await;
}

#[tokio::test]
async fn tpch_through_the_bypass_writer() {
    answers_with(HandleKind::BypassMergeSort).await;
}

#[tokio::test]
async fn tpch_through_the_serialized_writer() {
    answers_with(HandleKind::Serialized).await;
}

#[tokio::test]
async fn tpch_through_the_sort_writer() {
    answers_with(HandleKind::Base).await;
}

/// Its scans then apply a join's filter to each row, by the partition that DataFusion's hash gives it.
#[tokio::test]
async fn a_joins_dynamic_filter_loses_no_rows() {
    let mut config = config();
    config.options_mut().execution.parquet.pushdown_filters = true;
    let (context, _scratch) = context_with(config, ShuffleConfig::default(), None);
    for table in TABLES {
        let path = tpch_folder().await.join(table);
        context.register_parquet(table, path.to_str().unwrap(), ParquetReadOptions::default()).await.unwrap();
    }
    let (query, answer) = &stock_answers().await[2];
    assert_has(&text(&context, &format!("EXPLAIN {query}")).await, &["DynamicFilter", "OverhandShuffleExec"]);
    assert_eq!(rows(&context, query).await, *answer);
}

#[tokio::test]
async fn equal_exchanges_run_once_and_others_each() {
    let (context, _scratch) = context_with(config(), always_writing(), None);
    register_tpch(&context).await;
    let twice = |first: &str, second: &str| {
        format!(
            "SELECT count(*), sum(a.total + b.total) FROM ({first}) a JOIN ({second}) b USING (l_orderkey)"
        )
    };
    let plan = text(&context, &format!("EXPLAIN ANALYZE {}", twice(BY_ORDER, BY_ORDER))).await;
    assert_eq!(
        (plan.matches("shared_by=2").count(), plan.matches("shuffle_rows_written").count()),
        (2, 1),
        "{plan}"
    );
    assert_eq!(rows(&context, &twice(BY_ORDER, BY_ORDER)).await, ["15000|3072254.00"]);
    let filtered = |test: &str| BY_ORDER.replace("GROUP", &format!("WHERE {test} GROUP"));
    for (first, second) in [
        ("l_tax > 0.01", "l_tax > 0.02"),
        ("l_tax + 1 > 1.01", "l_tax + 1 > 1.02"),
        ("random() < 0.5", "random() < 0.5"),
    ] {
        let plan = text(&context, &format!("EXPLAIN {}", twice(&filtered(first), &filtered(second)))).await;
        assert!(!plan.contains("shared_by"), "{plan}");
    }
}

#[tokio::test]
async fn a_dropped_query_frees_its_files_and_memory_though_its_plan_is_kept() {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1 << 30));
    let (context, scratch) =
        context_with(config().with_batch_size(100), always_writing(), Some(pool.clone()));
    register_tpch(&context).await;
    let frame = context.sql("SELECT * FROM lineitem JOIN orders ON l_orderkey = o_orderkey").await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    let mut batches = execute_stream(plan.clone(), context.task_ctx()).unwrap();
    batches.next().await.unwrap().unwrap();
    assert!(!files_in(scratch.path()).is_empty() && pool.reserved() > 0);
    drop(batches);
    eventually("all is freed", || files_in(scratch.path()).is_empty() && pool.reserved() == 0).await;
}

#[tokio::test]
async fn a_failure_on_the_map_side_reaches_the_caller_and_leaves_no_files() {
    let (context, scratch) = context_with(config(), always_writing(), None);
    register_tpch(&context).await;
    let query = "SELECT 1 / (l_orderkey - 59975), count(*) FROM lineitem GROUP BY 1";
    assert_has(&error_of(&context, query).await, &["Divide by zero"]);
    eventually("the files go", || files_in(scratch.path()).is_empty()).await;
}

#[tokio::test]
async fn recursion_windows_and_unions_work() {
    let (context, _scratch) = context();
    register_tpch(&context).await;
    let walk = "WITH RECURSIVE walk(at) AS (SELECT CAST(24 AS BIGINT) UNION ALL \
        SELECT n_nationkey - 5 FROM walk JOIN nation ON at = n_nationkey) SELECT * FROM walk ORDER BY 1";
    assert_eq!(rows(&context, walk).await, ["-1", "4", "9", "14", "19", "24"]);
    let ranks = "SELECT max(r) FROM (SELECT rank() OVER (PARTITION BY l_orderkey ORDER BY l_linenumber) r FROM lineitem)";
    assert_eq!(rows(&context, ranks).await, ["7"]);
    let both = "SELECT count(*) FROM (SELECT l_orderkey FROM lineitem UNION SELECT o_orderkey FROM orders)";
    assert_eq!(rows(&context, both).await, ["15000"]);
}
