//! The node that divides all of its input by key, in memory or through a shuffle, and then gives each partition.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr,
    PlanProperties, apply_expression_roots,
};
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_shuffle::{HandleKind, MapId, PartitionId, ShuffleManager};

use super::held::Held;
use super::{EngineHash, Registered, Shuffles, Slot};
use crate::memory::task_in;
use crate::scan::PlannedScan;

/// A hash repartition through a [`ShuffleManager`]. Each row gets the partition that
/// `RepartitionExec` would give it, and no order is kept.
///
/// The map side starts when any partition is first polled. The files go when the last stream is dropped.
#[derive(Debug)]
pub struct ShuffleExec {
    input: Arc<dyn ExecutionPlan>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    shuffles: Shuffles,
    writer: HandleKind,
    /// How much its maps may hold together, in place of writing it.
    memory_bytes: usize,
    pub(crate) exchange: Arc<Exchange>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// What equal nodes share. Whichever is executed first runs its own input for all.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    written: Slot<Vec<MapOutput>>,
    /// How many nodes will read it, where that is more than one.
    pub(crate) uses: AtomicUsize,
}

#[derive(Clone)]
enum MapOutput {
    Held(Arc<Held>),
    /// Of one map, or of all.
    Written(Arc<Registered>),
}

impl ShuffleExec {
    /// Shuffles `input` by the hash of `keys`. It fails if the manager cannot store such rows.
    pub fn try_new(
        input: Arc<dyn ExecutionPlan>,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        partitions: usize,
        manager: Arc<dyn ShuffleManager>,
    ) -> Result<Self> {
        Self::through(&Shuffles::new(manager), input, keys, partitions, 0)
    }

    pub(crate) fn through(
        shuffles: &Shuffles,
        input: Arc<dyn ExecutionPlan>,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        partitions: usize,
        memory_bytes: usize,
    ) -> Result<Self> {
        let writer = shuffles.writer_for(input.schema(), EngineHash::new(keys.clone(), partitions))?;
        let memory_bytes = if Held::can_hold(&input.schema()) { memory_bytes } else { 0 };
        let stock = RepartitionExec::try_new(input.clone(), Partitioning::Hash(keys.clone(), partitions))?;
        let mut equivalences = stock.properties().eq_properties.clone();
        equivalences.clear_orderings();
        let properties = PlanProperties::clone(stock.properties())
            .with_eq_properties(equivalences)
            .with_emission_type(EmissionType::Final)
            .with_scheduling_type(SchedulingType::Cooperative);
        let (shuffles, metrics) = (shuffles.clone(), ExecutionPlanMetricsSet::new());
        Ok(Self {
            input,
            keys,
            shuffles,
            writer,
            memory_bytes,
            exchange: Arc::default(),
            properties: properties.into(),
            metrics,
        })
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// How many nodes of the plan give its rows.
    pub(crate) fn uses(&self) -> usize {
        self.exchange.uses.load(Ordering::Relaxed).max(1)
    }

    /// The same exchange, over an input with the same rows, as far as its readers have a use for them.
    pub(crate) fn over(&self, input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        Ok(Self { exchange: self.exchange.clone(), ..self.anew_over(input)? })
    }

    fn anew_over(&self, input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        Self::through(&self.shuffles, input, self.keys.clone(), self.partitions(), self.memory_bytes)
    }

    fn run_maps(&self, context: Arc<TaskContext>) -> impl Future<Output = Result<Vec<MapOutput>>> + use<> {
        let (input, shuffles, metrics) = (self.input.clone(), self.shuffles.clone(), self.metrics.clone());
        let (by, memory_bytes) = ((self.keys.clone(), self.partitions()), self.memory_bytes);
        async move {
            let maps = input.output_partitioning().partition_count();
            let hash = |by: &(Vec<_>, usize)| EngineHash::new(by.0.clone(), by.1);
            let for_all = (memory_bytes == 0)
                .then(|| shuffles.register(input.schema(), maps, hash(&by)))
                .transpose()?;
            let mut tasks = JoinSet::new();
            for map in 0..maps {
                let (input, context, shuffles) = (input.clone(), context.clone(), shuffles.clone());
                let (for_all, by, metrics) = (for_all.clone(), by.clone(), metrics.clone());
                tasks.spawn(async move {
                    let batches = input.execute(map, context.clone())?;
                    let (shuffle, id, batches) = match for_all {
                        Some(shuffle) => (shuffle, map, batches),
                        None => match Held::fill(batches, by.clone(), memory_bytes / maps, &context).await? {
                            Ok(held) => return Ok((map, MapOutput::Held(Arc::new(held)))),
                            Err(batches) => (shuffles.register(input.schema(), 1, hash(&by))?, 0, batches),
                        },
                    };
                    let task = task_in(&context, maps);
                    shuffle.write(MapId(id as u32), &task, batches, |_| {}).await?;
                    record_write(&metrics, map, &task);
                    Ok::<_, DataFusionError>((map, MapOutput::Written(shuffle)))
                });
            }
            let mut outputs = BTreeMap::new();
            while let Some(output) = tasks.join_next().await {
                outputs.extend([output.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??]);
            }
            Ok(for_all.map_or_else(|| outputs.into_values().collect(), |all| vec![MapOutput::Written(all)]))
        }
    }
}

/// Shows what the writers of `task` did in `EXPLAIN ANALYZE`.
pub fn record_write(
    metrics: &ExecutionPlanMetricsSet,
    partition: usize,
    task: &overhand_shuffle::TaskContext,
) {
    let (written, metric) = (task.metrics().write, || MetricBuilder::new(metrics));
    metric().counter("shuffle_rows_written", partition).add(written.rows as usize);
    metric().counter("shuffle_bytes_written", partition).add(written.bytes as usize);
    metric().subset_time("shuffle_write_time", partition).add_duration(written.time);
    metric().spill_count(partition).add(written.spills.count as usize);
    metric().spilled_bytes(partition).add(written.spills.bytes as usize);
}

impl DisplayAs for ShuffleExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (by, maps) = (&self.properties.partitioning, self.input.output_partitioning().partition_count());
        write!(f, "{}: partitioning={by}, input_partitions={maps}, writer={}", self.name(), self.writer)?;
        match self.uses() {
            1 => Ok(()),
            uses => write!(f, ", shared_by={uses}"),
        }
    }
}

impl ExecutionPlan for ShuffleExec {
    fn name(&self) -> &str {
        "OverhandShuffleExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.keys, visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().ok_or_else(|| internal_datafusion_err!("a shuffle needs an input"))?;
        Ok(Arc::new(self.anew_over(input)?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let readers = self.uses() * self.partitions();
        let (task, schema, metrics) =
            (task_in(&context, self.partitions()), self.schema(), self.metrics.clone());
        let batch_rows = context.session_config().batch_size();
        let written = self.exchange.written.take(readers, || self.run_maps(context));
        let read = written.and_then(async move |outputs| {
            let (mut held, mut written) = (Vec::new(), Vec::new());
            for output in outputs {
                match output {
                    MapOutput::Held(own) => held.push(own),
                    MapOutput::Written(own) => written.push(own),
                }
            }
            let read = move |own: Arc<Registered>| own.read(PartitionId(partition as u32).into(), &task);
            let written = stream::iter(written).map(read).try_flatten();
            let batches = Held::read(held, partition, schema.clone(), batch_rows).chain(written).boxed();
            Ok(PlannedScan::stream(schema, batches, batch_rows, &metrics, partition))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(read).try_flatten())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(PlannedScan::statistics_of(&inputs[0], args.partition(), self.partitions()))
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }
}
