//! Running one shuffle of a dataset, and dividing its output among tasks.

use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Result};

use super::ShuffleReport;
use super::job::Job;
use super::plan::{Distribution, Exchange};
use super::stages::{Parts, even_share};
use crate::sync::lock;
use crate::{
    HashPartitioner, MapId, PartitionId, PartitionSize, Partitioner, RangeSample, ReadRange,
    RoundRobinPartitioner, Serializer, ShuffleDependency, ShuffleHandle, ShuffleManager, ShuffleSizes,
    Spills, TaskContext, write_map,
};

/// As in Spark.
pub(super) const DEFAULT_PARTITIONS: u32 = 200;
/// With no count given, larger inputs get a partition for each so many bytes.
const PARTITION_BYTES: u64 = 32 << 20;
const MOST_DEFAULT_PARTITIONS: u64 = 1 << 16;
/// With no count given, partitions are joined into parts of at most about this many stored bytes.
const PART_BYTES: u64 = 64 << 20;

impl Exchange {
    /// How many partitions the shuffle has. A sort has several for each part that was asked for,
    /// because small ones sort in cache and need no merge.
    fn shuffle_partitions(&self, input_bytes: Option<u64>) -> u32 {
        let by_size =
            input_bytes.map_or(0, |bytes| bytes.div_ceil(PARTITION_BYTES).min(MOST_DEFAULT_PARTITIONS));
        match (&self.by, self.partitions) {
            (Distribution::Hash(columns), _) if columns.is_empty() => 1,
            (Distribution::Range, Some(parts @ 1..)) => parts * (DEFAULT_PARTITIONS / parts).max(1),
            (_, Some(partitions)) => partitions,
            (_, None) => DEFAULT_PARTITIONS.max(by_size as u32),
        }
    }

    /// The dependency, with a range partitioner that has no bounds yet.
    pub(super) fn dependency(
        &self,
        schema: &SchemaRef,
        serializer: Serializer,
        input_bytes: Option<u64>,
    ) -> Result<ShuffleDependency> {
        let partitions = self.shuffle_partitions(input_bytes);
        let partitioner: Arc<dyn Partitioner> = match &self.by {
            Distribution::Hash(columns) | Distribution::Rebalance(columns) => {
                Arc::new(HashPartitioner::new(columns, partitions))
            }
            Distribution::Range => {
                Arc::new(RangeSample::new(schema, self.ordering.clone(), partitions)?.into_partitioner())
            }
            Distribution::RoundRobin => Arc::new(RoundRobinPartitioner::new(partitions)),
            Distribution::Custom(partitioner) => partitioner.clone(),
        };
        Ok(ShuffleDependency {
            schema: schema.clone(),
            partitioner,
            serializer,
            key_ordering: self.ordering.clone(),
            aggregator: self.aggregation.clone(),
            map_side_combine: self.aggregation.is_some(),
        })
    }

    /// The number of each part that has rows, and what it reads.
    fn parts(
        &self,
        shuffle: &ShuffleHandle,
        sizes: &ShuffleSizes,
        threads: usize,
    ) -> Vec<(usize, ReadRange)> {
        let Some(parts) = self.partitions else {
            let target = even_share(sizes.total_bytes(), PART_BYTES, threads as u64);
            let ranges =
                if self.may_split_keys() { sizes.split_skewed(target) } else { sizes.coalesce(target) };
            return ranges
                .into_iter()
                .filter(|range| !sizes.filled(&range.partitions).is_empty())
                .enumerate()
                .collect();
        };
        let each = (shuffle.partitions() / parts).max(1);
        let filled = sizes.filled(&(PartitionId(0)..PartitionId(shuffle.partitions())));
        let mut numbers: Vec<u32> = filled.iter().map(|size| size.partition.0 / each).collect();
        numbers.dedup();
        numbers
            .into_iter()
            .map(|part| (part as usize, ReadRange::partitions(part * each..(part + 1) * each)))
            .collect()
    }

    fn may_split_keys(&self) -> bool {
        matches!(self.by, Distribution::Rebalance(_))
    }
}

pub(super) async fn run_exchange(
    job: &Job,
    exchange: &Exchange,
    schema: &SchemaRef,
    input: Parts,
    to_sample: Parts,
) -> Result<Parts> {
    let session = &job.session.0;
    let mut dependency = exchange.dependency(schema, session.serializer, input.bytes)?;
    let partitions = dependency.partitioner.partitions();
    if matches!(exchange.by, Distribution::Range) && partitions > 1 {
        let sample = RangeSample::new(schema, exchange.ordering.clone(), partitions)?;
        dependency.partitioner = Arc::new(sample_keys(job, sample, to_sample).await?.into_partitioner());
    }
    let shuffle =
        session.manager.register_shuffle(job.session.next_shuffle_id(), input.len() as u32, dependency)?;
    lock(&job.ledger).registered.push(shuffle.id());

    let output = Output { manager: session.manager.clone(), shuffle, spills: Arc::default() };
    let (input_bytes, writing) = (input.bytes, output.clone());
    let write = move |task: super::job::Task| {
        let (Output { manager, shuffle, spills }, input) = (writing.clone(), input.clone());
        async move {
            let batches = task.watch(input.open(task.index, &task.context));
            let status =
                write_map(&*manager, &shuffle, MapId(task.index as u32), &task.context, batches).await?;
            let Spills { count, bytes } = task.context.metrics().write.spills;
            lock(&spills).add(count, bytes);
            Ok(status)
        }
    };
    let statuses = job.run_stage("shuffling", output.shuffle.maps() as usize, write).await?;
    let sizes = ShuffleSizes::new(&output.shuffle, statuses);
    let writer = output.shuffle.choice().clone();
    let report = ShuffleReport {
        writer,
        serializer: session.serializer,
        sizes: sizes.clone(),
        spills: Spills::default(),
    };
    lock(&job.ledger).shuffles.push((report, output.spills.clone()));

    let bytes = input_bytes.filter(|_| exchange.aggregation.is_none());
    // With no keys, even no rows give a result.
    if exchange.aggregation.as_ref().is_some_and(|aggregation| aggregation.keys().is_empty()) {
        return Ok(Parts::new([0], bytes, move |_, task| output.read(PartitionId(0).into(), task)));
    }
    let (numbers, ranges): (Vec<_>, Vec<_>) =
        exchange.parts(&output.shuffle, &sizes, job.threads()).into_iter().unzip();
    Ok(Parts::new(numbers, bytes, move |index, task| {
        // Each partition has a reader of its own, so that it sorts or combines in cache.
        let (output, task, range): (_, _, &ReadRange) = (output.clone(), task.clone(), &ranges[index]);
        let alone = |size: &PartitionSize| ReadRange { maps: range.maps.clone(), ..size.partition.into() };
        let each: Vec<_> = sizes.filled(&range.partitions).iter().map(alone).collect();
        stream::iter(each).flat_map(move |range| output.read(range, &task)).boxed()
    }))
}

#[derive(Clone)]
struct Output {
    manager: Arc<dyn ShuffleManager>,
    shuffle: ShuffleHandle,
    spills: Arc<Mutex<Spills>>,
}

impl Output {
    fn read(&self, range: ReadRange, task: &TaskContext) -> BatchStream {
        let (task, spills, mut counted) = (task.child(), self.spills.clone(), Spills::default());
        let reader = self.manager.reader(&self.shuffle, range, &task);
        let count_spills = move |_: &_| {
            let now = task.metrics().read.spills;
            lock(&spills).add(now.count - counted.count, now.bytes - counted.bytes);
            counted = now;
        };
        stream::iter([reader]).try_flatten().inspect_ok(count_spills).boxed()
    }
}

async fn sample_keys(job: &Job, whole: RangeSample, input: Parts) -> Result<RangeSample> {
    let (empty, tasks) = (whole.fork(0), input.len());
    let whole = Arc::new(Mutex::new(whole));
    let shared = whole.clone();
    let sample = move |task: super::job::Task| {
        let (whole, input) = (shared.clone(), input.clone());
        async move {
            let mut own = lock(&whole).fork(task.index as u64);
            let mut batches = task.watch(input.open(task.index, &task.context));
            while let Some(batch) = batches.try_next().await? {
                own.add(&batch)?;
            }
            lock(&whole).merge(own);
            Ok(())
        }
    };
    job.run_stage("sampling", tasks, sample).await?;
    Ok(std::mem::replace(&mut lock(&whole), empty))
}
