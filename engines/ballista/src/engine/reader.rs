//! The plan node that reads an earlier stage's output.

use std::fmt;
use std::sync::Arc;

use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::random_id;

use super::Node;
use super::fetch::rows_of;
use super::files::Files;

/// For each partition that is being read.
const BYTES_IN_FLIGHT: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct ReaderExec {
    node: Arc<Node>,
    partitions: Vec<Vec<PartitionLocation>>,
    is_broadcast: bool,
    /// The order of each block, which is to be kept, and how many rows are wanted.
    merge: Option<(LexOrdering, Option<usize>)>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ReaderExec {
    pub(super) fn unordered(stock: &ShuffleReaderExec, node: Arc<Node>) -> Self {
        let (partitions, properties) = (stock.partition.clone(), stock.properties().clone());
        Self {
            node,
            partitions,
            is_broadcast: stock.broadcast,
            merge: None,
            properties,
            metrics: Default::default(),
        }
    }

    pub(super) fn merging(stock: &RangeShuffleReaderExec, node: Arc<Node>) -> Self {
        let (partitions, properties) = (stock.partition.clone(), stock.properties().clone());
        let merge = Some((stock.merge_ordering().clone(), stock.fetch()));
        Self { node, partitions, is_broadcast: false, merge, properties, metrics: Default::default() }
    }
}

impl DisplayAs for ReaderExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: blocks={}", self.name(), self.partitions.iter().map(Vec::len).sum::<usize>())
    }
}

impl ExecutionPlan for ReaderExec {
    fn name(&self) -> &str {
        "OverhandShuffleReaderExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let locations = self.partitions.get(if self.is_broadcast { 0 } else { partition });
        let mut locations =
            locations.ok_or_else(|| internal_datafusion_err!("no partition {partition}"))?.clone();
        // Readers that all began with the same block would all wait for the same executor.
        let start = random_id() as usize % locations.len().max(1);
        locations.rotate_left(start);
        let files =
            Arc::new(Files::new(self.node.clone(), context.session_config(), &self.metrics, partition));
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let Some((ordering, fetch)) = self.merge.as_ref().filter(|_| !locations.is_empty()) else {
            let batches = rows_of(files, locations, self.schema(), BYTES_IN_FLIGHT)?;
            let batches = batches.map_ok(move |batch| batch.record_output(&baseline));
            return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)));
        };
        let share = BYTES_IN_FLIGHT / locations.len() as u64;
        let each = locations.into_iter().map(|one| rows_of(files.clone(), vec![one], self.schema(), share));
        StreamingMergeBuilder::new()
            .with_streams(each.collect::<Result<_>>()?)
            .with_schema(self.schema())
            .with_expressions(ordering)
            .with_fetch(*fetch)
            .with_batch_size(context.session_config().batch_size())
            .with_metrics(baseline)
            .with_reservation(MemoryConsumer::new(self.name()).register(context.memory_pool()))
            .build()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
