//! The node that writes all of its input through a shuffle, and then reads each partition back.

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
use overhand_sdk::futures::{TryFutureExt, TryStreamExt, stream};
use overhand_shuffle::{HandleKind, MapId, PartitionId, ShuffleManager};

use super::{EngineHash, Registered, Shuffles, Slot};
use crate::error::to_engine;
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
    pub(crate) exchange: Arc<Exchange>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// What equal nodes share. Whichever is executed first runs its own input for all.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    written: Slot<Arc<Registered>>,
    /// How many nodes will read it, where that is more than one.
    pub(crate) uses: AtomicUsize,
}

impl ShuffleExec {
    /// Shuffles `input` by the hash of `keys`. It fails if the manager cannot store such rows.
    pub fn try_new(
        input: Arc<dyn ExecutionPlan>,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        partitions: usize,
        manager: Arc<dyn ShuffleManager>,
    ) -> Result<Self> {
        Self::through(&Shuffles::new(manager), input, keys, partitions)
    }

    pub(crate) fn through(
        shuffles: &Shuffles,
        input: Arc<dyn ExecutionPlan>,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        partitions: usize,
    ) -> Result<Self> {
        let writer = shuffles.writer_for(input.schema(), EngineHash::new(keys.clone(), partitions))?;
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
            exchange: Arc::default(),
            properties: properties.into(),
            metrics,
        })
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn write_maps(&self, context: Arc<TaskContext>) -> impl Future<Output = Result<Arc<Registered>>> + use<> {
        let (input, shuffles, metrics) = (self.input.clone(), self.shuffles.clone(), self.metrics.clone());
        let by = EngineHash::new(self.keys.clone(), self.partitions());
        async move {
            let maps = input.output_partitioning().partition_count();
            let (shuffle, mut tasks) = (shuffles.register(input.schema(), maps, by)?, JoinSet::new());
            for map in 0..maps {
                let (input, context, shuffle, metrics) =
                    (input.clone(), context.clone(), shuffle.clone(), metrics.clone());
                tasks.spawn(async move {
                    let task = task_in(&context, maps);
                    shuffle.write(MapId(map as u32), &task, input.execute(map, context)?, |_| {}).await?;
                    record_write(&metrics, map, &task);
                    Ok::<_, DataFusionError>(())
                });
            }
            while let Some(written) = tasks.join_next().await {
                written.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??;
            }
            Ok(shuffle)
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
        match self.exchange.uses.load(Ordering::Relaxed) {
            0 | 1 => Ok(()),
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
        Ok(Arc::new(Self::through(&self.shuffles, input, self.keys.clone(), self.partitions())?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let readers = self.exchange.uses.load(Ordering::Relaxed).max(1) * self.partitions();
        let (task, schema, metrics) =
            (task_in(&context, self.partitions()), self.schema(), self.metrics.clone());
        let batch_rows = context.session_config().batch_size();
        let written = self.exchange.written.take(readers, || self.write_maps(context));
        let read = written.and_then(async move |shuffle| {
            let batches = shuffle.read(PartitionId(partition as u32).into(), &task).map_err(to_engine)?;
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
