//! Cached partitions: their levels, eviction, pins and replicas.

use std::sync::Arc;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Location, Registry, Table};
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{Meter, ROWS, assert_all_rows, files_named, flip, session, session_with, table};
use crate::support::cells::rows_of;
use crate::support::{batch, fails, files_in, random, row_count};

const LEVELS: [StorageLevel; 5] = [
    StorageLevel::MEMORY_ONLY,
    StorageLevel::MEMORY_ONLY_PACKED,
    StorageLevel::MEMORY_AND_DISK,
    StorageLevel::MEMORY_AND_DISK_PACKED,
    StorageLevel::DISK_ONLY,
];

#[tokio::test]
async fn each_level_computes_once_until_it_is_unpersisted() {
    let ((session, scratch), meter) =
        (session_with(|builder| builder.memory(64 << 20).fail_on_pin_leak(true)), Meter::default());
    for level in LEVELS {
        let cached = meter.after(session.table(table())).persist(level).unwrap();
        let later = cached.clone().filter_sql("id >= 0").unwrap();
        assert_eq!(cached.clone().union(cached.clone()).unwrap().count().await.unwrap(), 2 * ROWS as u64);
        assert_all_rows(&later.collect().await.unwrap());
        assert_eq!(row_count(&later.clone().limit(5).collect().await.unwrap()), 5);
        let usage = cached.storage_usage();
        assert_eq!(
            (meter.take(), usage.partitions, usage.disk_bytes > 0),
            (ROWS, 6, level == StorageLevel::DISK_ONLY)
        );
        assert!(later.explain().await.unwrap().contains(&format!("Persist {level}\n  stored: 6 partitions")));

        cached.unpersist().await.unwrap();
        assert_all_rows(&later.collect().await.unwrap());
        assert_eq!(
            (meter.take(), cached.storage_usage(), files_in(scratch.path())),
            (ROWS, StorageUsage::default(), vec![])
        );
    }
}

#[tokio::test]
async fn rows_of_any_type_come_back_from_every_level_and_from_a_checkpoint() {
    let (session, _scratch) = session();
    for seed in 0..90 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let fields: Vec<_> =
            (0..random.usize(..4)).map(|at| random::field(random, &format!("c{at}"), 2)).collect();
        let schema = Arc::new(arrow::datatypes::Schema::new(fields));
        let batches: Vec<_> = [0, 40, 1, 300].map(|rows| random::batch(random, &schema, rows)).into();
        let rows = session.table(Table::from_batches(schema, vec![batches.clone(), Vec::new()]));
        let kept = match LEVELS.get(seed as usize % 6) {
            Some(level) => rows.persist(*level).unwrap(),
            None => rows.local_checkpoint().await.unwrap(),
        };
        for _ in 0..2 {
            assert_eq!(rows_of(&kept.collect().await.unwrap()), rows_of(&batches), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn what_does_not_fit_streams_through_or_goes_to_disk() {
    let (budget, meter) = (MemoryBudget::new(MemoryBudget::MIN).unwrap(), Meter::default());
    let (session, _scratch) = session_with(|builder| builder.memory_pool(budget.clone()));
    let one_partition = meter.after(session.table(table()).limit(usize::MAX));
    for (level, computed) in [(StorageLevel::MEMORY_ONLY, 2 * ROWS), (StorageLevel::MEMORY_AND_DISK, ROWS)] {
        let cached = one_partition.clone().persist(level).unwrap();
        assert_all_rows(&cached.collect().await.unwrap());
        assert_all_rows(&cached.collect().await.unwrap());
        assert_eq!((meter.take(), cached.storage_usage().memory_bytes, budget.held()), (computed, 0, 0));
    }
    assert!(budget.peak() <= budget.limit());
}

#[tokio::test]
async fn a_shuffle_pushes_cached_blocks_out() {
    let ((session, _scratch), meter) =
        (session_with(|builder| builder.memory(2400 << 10).threads(1)), Meter::default());
    let cached = meter.after(session.table(table())).persist(StorageLevel::MEMORY_AND_DISK).unwrap();
    cached.count().await.unwrap();
    let before = cached.storage_usage();
    let sorted = session.table(table()).repartition(1).unwrap().sort_within_partitions(["key"]).unwrap();
    assert_all_rows(&sorted.collect().await.unwrap());
    assert!(cached.storage_usage().partitions_in_memory < before.partitions_in_memory, "{before:?}");
    assert_all_rows(&cached.collect().await.unwrap());
    assert_eq!(meter.take(), ROWS);
}

/// A manager with room for three of its blocks.
struct Blocks {
    manager: BlockManager,
    task: TaskContext,
    _scratch: TempDir,
}

impl Blocks {
    fn new(fail_on_pin_leak: bool) -> Self {
        let (scratch, mut config) = (TempDir::new().unwrap(), StorageConfig::default());
        (config.scratch, config.fail_on_pin_leak) = (vec![scratch.path().into()], fail_on_pin_leak);
        let manager =
            BlockManager::new(&config, MemoryBudget::new(MemoryBudget::MIN).unwrap(), &Registry::new())
                .unwrap();
        Self { task: TaskContext::new(manager.task_pool()), manager, _scratch: scratch }
    }

    /// The one block of `dataset`, of which it has read the first batch.
    async fn open(&self, dataset: u32) -> BatchStream {
        let rows: RecordBatch = batch!("n" => Int64Array::from_iter_values(0..20_000));
        let (id, schema) = (BlockId::new(DatasetId(dataset), PartitionId(0)), rows.schema());
        let compute = move || stream::iter([Ok(rows.clone()), Ok(rows)]).boxed();
        let mut batches =
            self.manager.get_or_compute(id, StorageLevel::MEMORY_ONLY, schema, &self.task, compute);
        batches.try_next().await.unwrap().unwrap();
        batches
    }

    fn held(&self) -> Vec<u32> {
        (0..9).filter(|dataset| self.manager.usage(DatasetId(*dataset)).partitions == 1).collect()
    }
}

#[tokio::test]
async fn the_least_recently_used_block_leaves_first_unless_it_is_pinned() {
    let blocks = Blocks::new(false);
    let pinned = blocks.open(0).await;
    for dataset in [1, 2, 1, 3] {
        drop(blocks.open(dataset).await);
    }
    assert_eq!(blocks.held(), [0, 1, 3]);
    drop(pinned);
    drop(blocks.open(4).await);
    assert_eq!(blocks.held(), [1, 3, 4]);
    assert_eq!(blocks.manager.end_task(&blocks.task).unwrap(), []);
}

#[tokio::test]
async fn a_pin_that_outlasts_its_task_is_reported_and_released() {
    let (lenient, strict) = (Blocks::new(false), Blocks::new(true));
    let _leaked = (lenient.open(7).await, strict.open(7).await);
    assert_eq!(
        lenient.manager.end_task(&lenient.task).unwrap(),
        [BlockId::new(DatasetId(7), PartitionId(0))]
    );
    fails(strict.manager.end_task(&strict.task), &["partition 0 of dataset 7", "pinned"]);
    assert_eq!(strict.manager.end_task(&strict.task).unwrap(), []);

    let (session, _scratch) = session_with(|builder| builder.fail_on_pin_leak(true));
    let (cached, kept) = (session.table(table()).cache(), Arc::new(std::sync::Mutex::new(Vec::new())));
    let leaking = cached.clone().map_partitions(cached.schema(), move |batches| {
        let kept = kept.clone();
        let first = async move {
            let (first, rest) = batches.into_future().await;
            kept.lock().unwrap().push(rest);
            first.unwrap()
        };
        stream::once(first).boxed()
    });
    fails(leaking.count().await, &["still pinned"]);
}

#[tokio::test]
async fn replicas_go_to_other_failure_domains_and_stand_in_for_lost_blocks() {
    let (stores, meter) = (TempDir::new().unwrap(), Meter::default());
    let in_store = |name: &str| files_named(&stores.path().join(name), "cache_");
    let rack = |store: &Location| if store.as_str().ends_with("-b") { "b" } else { "a" }.to_owned();
    for is_proactive in [true, false] {
        let (session, scratch) = session_with(|builder| {
            let all = ["near-a", "far-b"].map(|name| stores.path().join(name));
            builder.replica_stores(all).topology(rack).proactive_replication(is_proactive)
        });
        fails(session.table(table()).persist(StorageLevel::DISK_ONLY.replicated(4)), &["3 replica stores"]);
        let cached =
            meter.after(session.table(table())).persist(StorageLevel::DISK_ONLY.replicated(2)).unwrap();
        cached.count().await.unwrap();
        let local = files_named(scratch.path(), "cache_");
        assert_eq!((local.len(), in_store("near-a").len(), in_store("far-b").len()), (6, 0, 6));

        std::fs::remove_file(&local[0]).unwrap();
        flip(&local[1], 500).unwrap();
        std::fs::remove_file(&in_store("far-b")[2]).unwrap();
        assert_all_rows(&cached.collect().await.unwrap());
        let copies = (files_named(scratch.path(), "cache_").len(), in_store("far-b").len());
        assert_eq!((meter.take(), copies), (ROWS, if is_proactive { (6, 6) } else { (4, 5) }));
        drop(cached);
        assert_eq!((files_in(scratch.path()), files_in(stores.path())), (vec![], vec![]));
    }
}

#[tokio::test]
async fn an_object_store_takes_replicas() {
    let ((session, scratch), meter) =
        (session_with(|builder| builder.replica_stores(["memory://replicas"])), Meter::default());
    let cached = meter.after(session.table(table())).persist(StorageLevel::DISK_ONLY.replicated(2)).unwrap();
    cached.count().await.unwrap();
    files_named(scratch.path(), "cache_").iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert_all_rows(&cached.collect().await.unwrap());
    assert_eq!(
        (meter.take(), cached.storage_usage().replica_bytes),
        (ROWS, cached.storage_usage().disk_bytes)
    );
    session.close().await.unwrap();
    assert_eq!(cached.storage_usage(), StorageUsage::default());
}
