//! One partition of an operator under a limited pool.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::PartitionMode;
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, Metric, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::operator::{Operator, emits_build_rows_last};
use super::stored::{BUCKETS, Stored, runs_within};
use crate::memory::{arrow_bytes, task_in};
use crate::shuffle::{EngineHash, Shuffles, Slot, record_write};

type Stream = SendableRecordBatchStream;

/// A partition may work in this much even where the pool is empty, or it could never go on.
const MIN_BUDGET: usize = 512 << 10;
/// With [`BUCKETS`] at each level, this is 8 million buckets.
const MAX_LEVELS: u64 = 3;

pub(super) struct Work {
    pub(super) operator: Operator,
    pub(super) shuffles: Shuffles,
    pub(super) metrics: ExecutionPlanMetricsSet,
    pub(super) context: Arc<TaskContext>,
    pub(super) partition: usize,
    pub(super) limit: usize,
}

/// An operator's first input, once all of it has been read.
enum First {
    /// The reservation covers all that the operator will make of it.
    Held(Stream, MemoryReservation),
    Stored(Stored),
}

/// A build side that all partitions share.
#[derive(Clone)]
pub(super) enum Collected {
    /// With the copy of the join that reads it.
    Held(Arc<dyn ExecutionPlan>, Arc<MemoryReservation>),
    Stored(Stored),
}

pub(super) fn once_ready(
    schema: SchemaRef,
    opened: impl Future<Output = Result<Stream>> + Send + 'static,
) -> Stream {
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(opened).try_flatten()))
}

/// Keeps `held` until `batches` end, and no longer.
fn holding(batches: Stream, held: impl Send + 'static) -> Stream {
    let schema = batches.schema();
    let next = async |(mut batches, held): (Stream, _)| Some((batches.next().await?, (batches, held)));
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::unfold((batches, held), next).fuse()))
}

impl Work {
    pub(super) fn start(self: Arc<Self>, slot: &Slot<Collected>) -> Result<Stream> {
        let (plan, partitions) = (self.operator.plan.clone(), self.partitions());
        if partitions > 1
            && self.operator.join().is_some_and(|join| *join.partition_mode() == PartitionMode::CollectLeft)
        {
            let collected = slot.take(partitions, || self.clone().collect());
            return Ok(once_ready(plan.schema(), async move { self.probe(collected.await?).await }));
        }
        let mut inputs = Vec::from_iter((0..plan.children().len()).map(|at| self.input(at, self.partition)));
        Ok(once_ready(plan.schema(), async move {
            match self.read_first(inputs.remove(0), partitions).await? {
                First::Stored(first) => self.in_buckets(first, inputs).await,
                First::Held(first, reservation) => {
                    let inputs = std::iter::once(first).chain(inputs).map(|input| vec![input]);
                    self.whole(&self.operator.over(inputs.collect(), false)?, 0, Arc::new(reservation))
                }
            }
        }))
    }

    fn partitions(&self) -> usize {
        self.operator.plan.output_partitioning().partition_count()
    }

    async fn collect(self: Arc<Self>) -> Result<Collected> {
        let build = self.operator.plan.children()[0].execute(0, self.context.clone())?;
        Ok(match self.read_first(build, 1).await? {
            First::Stored(build) => Collected::Stored(build),
            First::Held(build, reservation) => {
                let probes = (0..self.partitions()).map(|partition| self.input(1, partition)).collect();
                Collected::Held(self.operator.over(vec![vec![build], probes], false)?, Arc::new(reservation))
            }
        })
    }

    /// It starts when it is first polled.
    fn input(&self, at: usize, partition: usize) -> Stream {
        let (input, context) = (self.operator.plan.children()[at].clone(), self.context.clone());
        once_ready(input.schema(), async move { input.execute(partition, context) })
    }

    async fn probe(self: Arc<Self>, collected: Collected) -> Result<Stream> {
        let build = match collected {
            Collected::Held(join, reservation) => return self.whole(&join, self.partition, reservation),
            Collected::Stored(build) => build,
        };
        let own = self.input(1, self.partition);
        // Such a join promises nothing of which partition a row is in, so the first can give them all.
        let probe = match (
            self.operator.join().is_some_and(|join| emits_build_rows_last(*join.join_type())),
            self.partition,
        ) {
            (false, _) => own,
            (true, 0) => {
                let all =
                    stream::select_all((0..self.partitions()).map(|partition| self.input(1, partition)));
                Box::pin(RecordBatchStreamAdapter::new(own.schema(), all))
            }
            (true, _) => return Ok(Box::pin(EmptyRecordBatchStream::new(self.operator.plan.schema()))),
        };
        self.in_buckets(build, vec![probe]).await
    }

    fn reservation(&self) -> MemoryReservation {
        MemoryConsumer::new(format!("{}[{}]", self.operator.plan.name(), self.partition))
            .register(self.context.memory_pool())
    }

    /// Half of what is free is left for the operators above and below, which run at the same time.
    fn share(&self, own: &MemoryReservation, takers: usize) -> usize {
        self.limit.saturating_sub(self.context.memory_pool().reserved().saturating_sub(own.size()))
            / 2
            / takers
    }

    async fn read_first(&self, mut input: Stream, takers: usize) -> Result<First> {
        let (schema, reservation) = (input.schema(), self.reservation());
        let (mut held, mut buffers, mut fits) = (Vec::new(), RecordBatchMemoryCounter::new(), true);
        while fits && let Some(batch) = input.try_next().await? {
            let bytes = arrow_bytes(&batch);
            let more = self.operator.memory_for(bytes, batch.num_rows())
                + buffers.count_batch(&batch).saturating_sub(bytes);
            fits = reservation.size() + more <= self.share(&reservation, takers)
                && reservation.try_grow(more).is_ok();
            held.push(Ok(batch));
        }
        if fits {
            return Ok(First::Held(
                Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(held))),
                reservation,
            ));
        }
        let held =
            holding(Box::pin(RecordBatchStreamAdapter::new(schema.clone(), stream::iter(held))), reservation);
        self.store(0, Box::pin(RecordBatchStreamAdapter::new(schema, held.chain(input))), 0)
            .await
            .map(First::Stored)
    }

    async fn store(&self, input: usize, batches: Stream, level: u64) -> Result<Stored> {
        let by = EngineHash::new(self.operator.keys[input].clone(), BUCKETS as usize).salted(level);
        let shuffle = self.shuffles.register(self.operator.plan.children()[input].schema(), 1, by)?;
        let task = task_in(&self.context, self.partitions());
        let stored = Stored::write(&self.operator, shuffle, &task, batches).await?;
        record_write(&self.metrics, self.partition, &task);
        Ok(stored)
    }

    /// For a copy whose memory is reserved already, so that no other operator can take that meanwhile.
    fn prepaid_context(&self) -> Result<Arc<TaskContext>> {
        let runtime = RuntimeEnvBuilder::from_runtime_env(&self.context.runtime_env())
            .with_memory_pool(Arc::new(UnboundedMemoryPool::default()))
            .build_arc()?;
        Ok(Arc::new(
            TaskContext::default()
                .with_session_config(self.context.session_config().clone())
                .with_runtime(runtime),
        ))
    }

    /// Runs a copy over all of the rows. An aggregation reserves for itself, because only it knows the size of its states.
    fn whole(
        &self,
        copy: &Arc<dyn ExecutionPlan>,
        partition: usize,
        reservation: Arc<MemoryReservation>,
    ) -> Result<Stream> {
        let batches = match self.operator.join() {
            Some(_) => holding(copy.execute(partition, self.prepaid_context()?)?, reservation),
            None => copy.execute(partition, self.context.clone())?,
        };
        for metric in copy
            .metrics()
            .iter()
            .flat_map(MetricsSet::iter)
            .filter(|metric| metric.partition() == Some(partition))
        {
            let own =
                Metric::new(metric.value().clone(), Some(self.partition)).with_type(metric.metric_type());
            self.metrics.register(Arc::new(own));
        }
        Ok(batches)
    }

    async fn in_buckets(self: Arc<Self>, first: Stored, others: Vec<Stream>) -> Result<Stream> {
        let mut inputs = vec![first];
        for batches in others {
            inputs.push(self.store(inputs.len(), batches, 0).await?);
        }
        let reservation = self.reservation();
        let mut budget = self.share(&reservation, self.partitions());
        if self.operator.join().is_some() {
            while budget > MIN_BUDGET && reservation.try_grow(budget).is_err() {
                budget /= 2;
            }
            reservation.resize(budget.max(MIN_BUDGET));
        }
        let (fetch, baseline) =
            (self.operator.plan.fetch(), BaselineMetrics::new(&self.metrics, self.partition));
        let batches = holding(self.each_run(inputs, budget.max(MIN_BUDGET), 0), reservation);
        Ok(Box::pin(LimitStream::new(batches, 0, fetch, baseline)))
    }

    /// The input that takes the least to hold, of those that the operator can hold, and how much.
    fn smallest(&self, inputs: &[Stored], buckets: &Range<u32>) -> (usize, usize) {
        let first = (0, inputs[0].memory(buckets));
        let second =
            inputs.get(1).filter(|_| self.operator.may_swap()).map(|second| (1, second.memory(buckets)));
        second.filter(|second| second.1 < first.1).unwrap_or(first)
    }

    fn each_run(self: Arc<Self>, inputs: Vec<Stored>, budget: usize, level: u64) -> Stream {
        let (schema, runs) =
            (self.operator.plan.schema(), runs_within(budget, |buckets| self.smallest(&inputs, buckets).1));
        let batches =
            stream::iter(runs).then(move |buckets| self.clone().run(inputs.clone(), buckets, budget, level));
        Box::pin(RecordBatchStreamAdapter::new(schema, batches.try_flatten()))
    }

    fn run(
        self: Arc<Self>,
        inputs: Vec<Stored>,
        buckets: Range<u32>,
        budget: usize,
        level: u64,
    ) -> BoxFuture<'static, Result<Stream>> {
        async move {
            let ((held, memory), task) =
                (self.smallest(&inputs, &buckets), task_in(&self.context, self.partitions()));
            let readers = inputs
                .iter()
                .map(|input| input.read(&buckets, &task, self.context.session_config().batch_size()))
                .collect::<Result<Vec<_>>>()?;
            // A bucket that holds nearly all rows has one key, which no hash divides.
            if memory > budget
                && level + 1 < MAX_LEVELS
                && memory < inputs[held].memory(&(0..BUCKETS)) / 10 * 9
            {
                let mut divided = Vec::new();
                for batches in readers {
                    divided.push(self.store(divided.len(), batches, level + 1).await?);
                }
                return Ok(self.each_run(divided, budget, level + 1));
            }
            MetricBuilder::new(&self.metrics).counter("pieces", self.partition).add(1);
            let is_prepaid = memory <= budget && self.operator.join().is_some();
            let context = if is_prepaid { self.prepaid_context()? } else { self.context.clone() };
            self.operator
                .over(readers.into_iter().map(|input| vec![input]).collect(), held == 1)?
                .execute(0, context)
        }
        .boxed()
    }
}
