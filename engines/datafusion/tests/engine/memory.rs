//! Joins and aggregations that are larger than the pool.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use overhand_datafusion::SessionContextExt;
use overhand_sdk::Table;
use overhand_shuffle::ShuffleConfig;

use crate::support::*;
use crate::{config, context_with, sorted};

const LIMIT: usize = 2 << 20;

/// `rows` rows of about 100 bytes. One key in 20 is null, and `hot` in 100 are 7.
fn table(seed: u64, rows: usize, hot: u32) -> Table {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut batch = |rows| {
        let mut key = || match random.u32(..100) {
            roll if roll < hot => Some(7),
            95.. => None,
            _ => Some(random.i64(..100_000).rem_euclid(100_000)),
        };
        let keys = Int64Array::from_iter((0..rows).map(|_| key()));
        let notes = StringArray::from_iter_values((0..rows).map(|_| format!("{:080}", random.u32(..))));
        RecordBatch::try_from_iter_with_nullable([
            ("k", Arc::new(keys) as ArrayRef, true),
            ("note", Arc::new(notes), true),
        ])
        .unwrap()
    };
    let parts: Vec<Vec<_>> = (0..3).map(|_| (0..rows / 3000).map(|_| batch(1000)).collect()).collect();
    Table::from_batches(parts[0][0].schema(), parts)
}

fn with_tables(context: SessionContext, hot: u32) -> SessionContext {
    context.register_source("a", table(1, 45_000, hot)).unwrap();
    context.register_source("b", table(2, 60_000, 0)).unwrap();
    context
}

fn stock(config: SessionConfig, pool: Option<Arc<dyn MemoryPool>>) -> SessionContext {
    let runtime = pool.into_iter().fold(RuntimeEnvBuilder::new(), RuntimeEnvBuilder::with_memory_pool);
    SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap())
}

fn joins() -> Vec<String> {
    let both = "count(*), count(a.k), count(b.k), sum(a.k), sum(b.k), max(a.note), min(b.note)";
    let on = "ON a.k = b.k AND right(a.note, 1) <> right(b.note, 1)";
    let mut all = Vec::from(
        ["INNER", "LEFT", "RIGHT", "FULL"].map(|kind| format!("SELECT {both} FROM a {kind} JOIN b {on}")),
    );
    for (kind, side) in [("LEFT SEMI", "a"), ("LEFT ANTI", "a"), ("RIGHT SEMI", "b"), ("RIGHT ANTI", "b")] {
        all.push(format!("SELECT count(*), sum({side}.k), max({side}.note) FROM a {kind} JOIN b {on}"));
    }
    all.push(
        "SELECT count(*), max(note) FROM a WHERE k < 50 OR EXISTS (SELECT 1 FROM b WHERE a.k = b.k)".into(),
    );
    all
}

async fn assert_agree_in_buckets(
    config: SessionConfig,
    pool: Arc<dyn MemoryPool>,
    hot: u32,
    queries: &[String],
) {
    let reference = with_tables(stock(config.clone(), None), hot);
    let (context, scratch) = context_with(config, ShuffleConfig::default(), Some(pool.clone()));
    let context = with_tables(context, hot);
    for query in queries {
        assert_eq!(sorted(rows(&context, query).await), sorted(rows(&reference, query).await), "{query}");
    }
    assert_has(&text(&context, &format!("EXPLAIN ANALYZE {}", queries[0])).await, &["pieces="]);
    eventually("all is freed", || files_in(scratch.path()).is_empty() && pool.reserved() == 0).await;
}

#[tokio::test]
async fn partitioned_joins_of_every_kind_finish_where_datafusion_cannot() {
    let limited = with_tables(stock(config(), Some(Arc::new(GreedyMemoryPool::new(LIMIT)))), 0);
    assert_has(&error_of(&limited, &joins()[0]).await, &["Resources exhausted"]);
    assert_agree_in_buckets(config(), Arc::new(GreedyMemoryPool::new(LIMIT)), 0, &joins()).await;
}

#[tokio::test]
async fn a_build_side_that_was_taken_for_small_is_divided_too() {
    let mut config = config();
    config.options_mut().optimizer.hash_join_single_partition_threshold = usize::MAX;
    config.options_mut().optimizer.hash_join_single_partition_threshold_rows = usize::MAX;
    assert_has(
        &text(&with_tables(stock(config.clone(), None), 0), &format!("EXPLAIN {}", joins()[1])).await,
        &["CollectLeft"],
    );
    assert_agree_in_buckets(config, Arc::new(FairSpillPool::new(LIMIT)), 0, &joins()).await;
}

#[tokio::test]
async fn a_key_that_fills_the_build_side_is_joined_from_the_other() {
    assert_agree_in_buckets(config(), Arc::new(FairSpillPool::new(LIMIT)), 70, &joins()[..6]).await;
}

#[tokio::test]
async fn a_limit_holds_over_all_buckets() {
    let queries = ["SELECT count(*), min(length(x || y)) FROM (SELECT a.note x, b.note y FROM a JOIN b USING (k) LIMIT 9000)".into()];
    assert_agree_in_buckets(
        config().with_target_partitions(1),
        Arc::new(FairSpillPool::new(LIMIT)),
        0,
        &queries,
    )
    .await;
}

#[tokio::test]
async fn aggregations_finish_in_buckets() {
    let queries = [
        "SELECT count(*), sum(n), max(m) FROM (SELECT note, count(*) n, max(k) m FROM b GROUP BY note)".into(),
        "SELECT count(*), sum(cardinality(l)), sum(d) FROM (SELECT array_agg(note) l, count(DISTINCT note) d FROM b GROUP BY k)".into(),
        "SELECT count(*), sum(n) FROM (SELECT count(*) n FROM b GROUP BY ROLLUP (k, note))".into(),
    ];
    assert_agree_in_buckets(
        config().with_batch_size(512),
        Arc::new(FairSpillPool::new(4 * LIMIT)),
        0,
        &queries,
    )
    .await;
}

#[tokio::test]
async fn tpch_in_a_small_pool() {
    let mut config = SessionConfig::new().with_target_partitions(2).with_batch_size(1024);
    config.options_mut().execution.sort_spill_reservation_bytes = 64 << 10;
    let (context, _scratch) =
        context_with(config, ShuffleConfig::default(), Some(Arc::new(FairSpillPool::new(4 * LIMIT))));
    register_tpch(&context).await;
    assert_stock_answers(&context).await;
}
