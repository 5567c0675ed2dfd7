//! Reading an earlier stage's blocks, and telling the scheduler whose are lost.

use std::fmt;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use ballista_core::serde::protobuf;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use overhand_datafusion::internal::{random_id, task_in, to_engine};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error};
use overhand_shuffle::{
    BlockError, BlockStoreShuffleReader, HandleKind, PartitionId, ReadRange, ShuffleDependency,
    ShuffleHandle, ShuffleId, WriterChoice,
};

use super::Node;
use super::blocks::{Blocks, Files};
use super::writer::Only;

/// For each partition that is being read.
const BYTES_IN_FLIGHT: usize = 16 << 20;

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

/// Only this error makes the scheduler run the stage before again.
fn fetch_failed(location: &PartitionLocation, why: &str) -> DataFusionError {
    let (executor, partition) = (location.executor_meta.id.clone(), &location.partition_id);
    BallistaError::FetchFailed(executor, partition.stage_id, partition.partition_id, why.to_owned())
        .into_datafusion()
}

fn rows_in(location: &PartitionLocation) -> i64 {
    Into::<protobuf::PartitionStats>::into(location.partition_stats).num_rows
}

/// Reads some blocks into one stream.
#[derive(Clone)]
struct Reader {
    blocks: Arc<Blocks>,
    schema: SchemaRef,
    task: overhand_shuffle::TaskContext,
    bytes_in_flight: usize,
}

impl Reader {
    fn of(&self, locations: &[PartitionLocation], bytes_in_flight: usize) -> Self {
        let blocks = Blocks { files: self.blocks.files.clone(), locations: locations.to_vec() };
        Self { blocks: blocks.into(), bytes_in_flight, ..self.clone() }
    }

    fn decoded(&self) -> overhand_sdk::Result<BatchStream> {
        let numbers =
            || self.blocks.locations.iter().map(|location| location.partition_id.partition_id as u32);
        let (first, last) = (numbers().min().unwrap_or(0), numbers().max().unwrap_or(0));
        let (dependency, maps) =
            (ShuffleDependency::new(self.schema.clone(), Only(PartitionId(last))), numbers().count() as u32);
        let stage = self.blocks.locations.first().map_or(0, |location| location.partition_id.stage_id as u32);
        let handle =
            ShuffleHandle::new(ShuffleId(stage), maps, dependency, WriterChoice::new(HandleKind::Base, ""))?;
        let local = self.blocks.files.node.manager.index_resolver();
        let reader =
            BlockStoreShuffleReader::new(&handle, ReadRange::partitions(first..last + 1), &self.task, local)?;
        Ok(reader.with_resolver(self.blocks.clone()).with_bytes_in_flight(self.bytes_in_flight).read())
    }

    fn blamed(&self, error: Error) -> DataFusionError {
        match error.cause_as::<BlockError>().and_then(|lost| self.blocks.locations.get(lost.map.0 as usize)) {
            Some(location) => fetch_failed(location, error.message()),
            None => to_engine(error),
        }
    }

    /// An index has no checksum, and a wrong offset could skip whole frames. The scheduler's count shows that.
    async fn check_count(&self, rows: i64) -> Result<()> {
        if rows == self.blocks.locations.iter().map(rows_in).sum::<i64>() {
            return Ok(());
        }
        for location in &self.blocks.locations {
            let one = self.of(std::slice::from_ref(location), self.bytes_in_flight);
            let count = async |rows, batch: RecordBatch| Ok(rows + batch.num_rows() as i64);
            let rows = one.decoded().map_err(to_engine)?.try_fold(0, count).await;
            if rows.ok() != Some(rows_in(location)) {
                return Err(fetch_failed(location, "a block holds another number of rows than were written"));
            }
        }
        Err(internal_datafusion_err!("a partition gave another number of rows than were written"))
    }

    fn verified(self) -> Result<SendableRecordBatchStream> {
        let next =
            async |(reader, mut batches, rows): (Self, BatchStream, i64)| match batches.try_next().await {
                Ok(Some(batch)) => {
                    let rows = rows + batch.num_rows() as i64;
                    Ok(Some((batch, (reader, batches, rows))))
                }
                Ok(None) => reader.check_count(rows).await.map(|()| None),
                Err(error) => Err(reader.blamed(error)),
            };
        let (schema, batches) = (self.schema.clone(), self.decoded().map_err(to_engine)?);
        let batches = stream::try_unfold((self, batches, 0), next).fuse();
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, batches))))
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
        let files = Files::new(self.node.clone(), context.session_config(), &self.metrics, partition).into();
        let (blocks, task) =
            (Arc::new(Blocks { files, locations }), task_in(&context, self.partitions.len()));
        let reader = Reader { blocks, schema: self.schema(), task, bytes_in_flight: BYTES_IN_FLIGHT };
        let (baseline, locations) =
            (BaselineMetrics::new(&self.metrics, partition), &reader.blocks.locations);
        let Some((ordering, fetch)) = self.merge.as_ref().filter(|_| !locations.is_empty()) else {
            let batches = reader.verified()?.map_ok(move |batch| batch.record_output(&baseline));
            return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)));
        };
        let each =
            locations.chunks(1).map(|one| reader.of(one, BYTES_IN_FLIGHT / locations.len()).verified());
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
