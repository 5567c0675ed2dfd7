//! Running one shuffle of a dataset, and dividing its output among tasks.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use overhand_sdk::Result;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_shuffle_core::internal::{combine_and_sort, lock, normalize_all};
use overhand_shuffle_core::{
    MapId, PartitionId, PartitionSize, RangePartitioner, RangeSample, ReadRange, Serializer, ShuffleSizes,
};
use overhand_shuffle_storage::StorageLevel;
use overhand_shuffle_storage::internal::Digest;

use super::prepare;
use crate::partitions::{
    Cached, Dependency, DeterministicLevel, Parts, Written, determinism_after_combining, even_share,
};
use crate::plan::{Distribution, Exchange, Plan, Step, shuffle_identity};
use crate::scheduler::{Job, Task};

/// With no count given, partitions are coalesced into parts of at most about this many stored bytes.
pub(crate) const PART_BYTES: u64 = 64 << 20;
/// The stored bytes for each task, where one value of a sink's partition columns has too many for one.
const FILE_BYTES: NonZeroU64 = NonZeroU64::new(128 << 20).unwrap();

/// The rows of `input` as `exchange` wants them. They are shuffled only if they are in other partitions.
pub(crate) async fn exchange(job: &Arc<Job>, input: &Plan, exchange: &Exchange) -> Result<Parts> {
    let properties = job.properties(input).await?;
    if !exchange.is_met_by(&properties.partitioning) {
        return Ok(divide(job, exchange, shuffle_once(job, input, exchange).await?));
    }
    let parts = prepare(job, input).await?;
    if exchange.has_order_in(&properties.partitioning) {
        return Ok(parts);
    }
    let (handle, session) = (exchange.unregistered(&input.schema, Serializer::Packed)?, job.session.clone());
    let determinism = determinism_after_combining(&handle);
    Ok(parts.weakened(|input| input.min(determinism)).map_streams(move |batches, _, task| {
        combine_and_sort(
            normalize_all(batches, handle.normalized_input().clone()),
            &handle,
            false,
            session.spiller(task),
        )
    }))
}

/// Equal shuffles in one job run once.
pub(crate) async fn shuffle_once(job: &Arc<Job>, input: &Plan, exchange: &Exchange) -> Result<Written> {
    let properties = job.properties(input).await?;
    let identity = shuffle_identity(properties.identity, exchange);
    if let Some(equal) = job.equal_shuffle(identity) {
        return Ok(equal);
    }
    let mut parts = prepare(job, input).await?;
    let mut dependency = exchange.dependency(&input.schema, job.session.0.serializer, properties.bytes)?;
    let (partitions, mut bounds) = (dependency.partitioner.partitions(), Digest::default());
    if matches!(exchange.by, Distribution::Range) && partitions > 1 {
        let sampled = match input.step {
            // Or the sample would be of other rows, and a command would run twice.
            _ if parts.determinism == DeterministicLevel::Indeterminate => {
                parts =
                    Cached::new(&job.session, parts, input.schema.clone(), StorageLevel::DISK_ONLY).parts();
                parts.clone()
            }
            Step::Scan(_) => prepare(job, &input.select(key_columns(exchange))?).await?,
            _ => parts.clone(),
        };
        let partitioner = sample(job, &input.schema, sampled, exchange, partitions).await?;
        (bounds, dependency.partitioner) = (Digest::of(partitioner.bounds()), Arc::new(partitioner));
    }
    let written = job.write_shuffle(parts, dependency, bounds).await?;
    job.share_shuffle(identity, &written);
    Ok(written)
}

/// Shuffles `input` for one use.
pub(crate) async fn shuffle_parts(
    job: &Arc<Job>,
    input: Parts,
    schema: &SchemaRef,
    exchange: &Exchange,
    bytes: Option<u64>,
) -> Result<Parts> {
    let dependency = exchange.dependency(schema, job.session.0.serializer, bytes)?;
    Ok(divide(job, exchange, job.write_shuffle(input, dependency, Digest::default()).await?))
}

pub(super) fn divide(job: &Job, exchange: &Exchange, (shuffled, sizes): Written) -> Parts {
    let source = shuffled.clone();
    // With no keys, even no rows give a result.
    if exchange.aggregation.as_ref().is_some_and(|aggregation| aggregation.keys().is_empty()) {
        return shuffled
            .behind(Parts::new([0], move |_, task| source.clone().read(PartitionId(0).into(), task)));
    }
    let (numbers, ranges): (Vec<_>, Vec<_>) = ranges_of(exchange, &sizes, job.threads()).into_iter().unzip();
    let division = Digest::of(Vec::from_iter(ranges.iter().map(|range| (&range.partitions, &range.maps))));
    let parts = Parts::new(numbers, move |index, task| {
        // Each partition has a reader of its own, so that it sorts or combines in cache.
        let (source, task, range): (_, _, &ReadRange) = (source.clone(), task.clone(), &ranges[index]);
        let alone = |size: &PartitionSize| one_partition(size.partition, range.maps.clone());
        let each: Vec<_> = sizes.filled(&range.partitions).iter().map(alone).collect();
        stream::iter(each).flat_map(move |range| source.clone().read(range, &task)).boxed()
    });
    shuffled.behind(Parts { division, ..parts })
}

pub(crate) fn one_partition(partition: PartitionId, maps: Option<Range<MapId>>) -> ReadRange {
    let mut range = ReadRange::from(partition);
    range.maps = maps;
    range
}

/// The number of each part that has rows, and what it reads.
fn ranges_of(exchange: &Exchange, sizes: &ShuffleSizes, threads: usize) -> Vec<(usize, ReadRange)> {
    let Some(parts) = exchange.partitions else {
        let target = even_share(sizes.total_bytes(), PART_BYTES, threads as u64);
        let ranges = match exchange.by {
            Distribution::Rebalance(_) => sizes.split_skewed(target),
            Distribution::Cluster(_) if sizes.partitions().any(|size| size.bytes > 2 * FILE_BYTES.get()) => {
                sizes.split_skewed(FILE_BYTES)
            }
            _ => sizes.coalesce(target),
        };
        return ranges
            .into_iter()
            .filter(|range| !sizes.filled(&range.partitions).is_empty())
            .enumerate()
            .collect();
    };
    let partitions = sizes.partitions().len() as u32;
    let each = (partitions / parts).max(1);
    let filled = sizes.filled(&(PartitionId(0)..PartitionId(partitions)));
    let mut numbers: Vec<u32> = filled.iter().map(|size| size.partition.0 / each).collect();
    numbers.dedup();
    numbers
        .into_iter()
        .map(|part| (part as usize, ReadRange::partitions(part * each..(part + 1) * each)))
        .collect()
}

/// All that a source has to read for a sample.
fn key_columns(exchange: &Exchange) -> Vec<String> {
    let mut keys: Vec<_> = exchange.ordering.iter().map(|key| key.column.clone()).collect();
    keys.sort();
    keys.dedup();
    keys
}

/// Finds bounds from a pass over `parts`.
async fn sample(
    job: &Arc<Job>,
    schema: &SchemaRef,
    parts: Parts,
    exchange: &Exchange,
    partitions: u32,
) -> Result<RangePartitioner> {
    let empty = RangeSample::new(schema, exchange.ordering.clone(), partitions)?;
    let whole = Arc::new(Mutex::new(empty.fork(0)));
    let shared = whole.clone();
    let sample = move |task: Task| {
        let whole = shared.clone();
        async move {
            let (mut own, mut batches) = (lock(&whole).fork(task.index as u64), task.batches());
            while let Some(batch) = batches.try_next().await? {
                own.add(&batch)?;
            }
            lock(&whole).merge(own);
            Ok(())
        }
    };
    job.count_reads(true);
    job.run_stage("sampling", &parts, (0..parts.len()).collect(), sample).await?;
    // Rows that went into a cache are not read again, so that pass is the one that counts.
    job.count_reads(parts.dependencies.iter().any(|dependency| matches!(dependency, Dependency::Cache(_))));
    Ok(std::mem::replace(&mut *lock(&whole), empty).into_partitioner())
}
