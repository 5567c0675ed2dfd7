//! The plan node that reads an earlier stage's output.

use std::fmt;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_core::utils::GrpcClientConfig;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use datafusion::prelude::SessionConfig;
use overhand_datafusion::internal::to_engine;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, random_id};

use super::Node;
use crate::blocks::{Fetching, Lost, Share, rows_of};
use crate::plan::{Maps, MapsExec};
use crate::protocol::{Setting, StorageFolder};

/// Only this error makes the scheduler run the stage before again.
fn for_scheduler(error: Error) -> DataFusionError {
    match error.cause_as::<Lost>() {
        Some(lost) => {
            BallistaError::FetchFailed(lost.holder.clone(), lost.stage, 0, lost.to_string()).into_datafusion()
        }
        None => to_engine(error),
    }
}

#[derive(Debug)]
pub(super) struct ReaderExec {
    node: Arc<Node>,
    partitions: Vec<Vec<PartitionLocation>>,
    /// If it has these, `partitions` holds only stand-ins.
    maps: Option<Arc<Maps>>,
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
            maps: None,
            is_broadcast: stock.broadcast,
            merge: None,
            properties,
            metrics: Default::default(),
        }
    }

    pub(super) fn of_maps(maps: &MapsExec, node: Arc<Node>) -> Result<Self> {
        let stock = maps
            .reader
            .downcast_ref()
            .ok_or_else(|| internal_datafusion_err!("maps have lost their reader"))?;
        Ok(Self { maps: Some(maps.maps.clone()), ..Self::unordered(stock, node) })
    }

    fn fetching(&self, partition: usize, config: &SessionConfig) -> Fetching {
        let counter = |name| MetricBuilder::new(&self.metrics).counter(name, partition);
        let mut fetching = Fetching::new(self.node.fetcher.clone(), StorageFolder::of(config));
        fetching.grpc = GrpcClientConfig::from(&config.ballista_config());
        fetching.always_remote = config.ballista_shuffle_reader_force_remote_read();
        fetching.local_bytes = counter("shuffle_local_bytes_read");
        fetching.remote_bytes = counter("shuffle_remote_bytes_read");
        fetching.stored_bytes = counter("shuffle_stored_bytes_read");
        fetching.requests = counter("shuffle_requests");
        fetching
    }

    pub(super) fn merging(stock: &RangeShuffleReaderExec, node: Arc<Node>) -> Self {
        let (partitions, properties) = (stock.partition.clone(), stock.properties().clone());
        let merge = Some((stock.merge_ordering().clone(), stock.fetch()));
        Self {
            node,
            partitions,
            maps: None,
            is_broadcast: false,
            merge,
            properties,
            metrics: Default::default(),
        }
    }
}

impl DisplayAs for ReaderExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let each = self.maps.as_ref().map_or(1, |maps| maps.count());
        write!(f, "{}: blocks={}", self.name(), each * self.partitions.iter().map(Vec::len).sum::<usize>())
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
        let locations = locations.ok_or_else(|| internal_datafusion_err!("no partition {partition}"))?;
        let mut fetching = self.fetching(partition, context.session_config());
        fetching.is_paced = self.maps.is_none() && !self.is_broadcast;
        let read = |shares| -> Result<SendableRecordBatchStream> {
            let batches = rows_of(fetching.clone(), shares, &self.schema()).map_err(to_engine)?;
            Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
                self.schema(),
                batches.map_err(for_scheduler),
            ))))
        };
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let Some((ordering, fetch)) = self.merge.as_ref().filter(|_| !locations.is_empty()) else {
            let mut shares = match &self.maps {
                Some(maps) => {
                    locations.iter().flat_map(|stand_in| maps.shares_of(&stand_in.partition_id)).collect()
                }
                None => Share::joined(locations.iter().map(Share::at)),
            };
            // Readers that all began with the same executor would all wait for it.
            let start = random_id() as usize % shares.len().max(1);
            shares.rotate_left(start);
            let batches = read(shares)?.map_ok(move |batch| batch.record_output(&baseline));
            return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)));
        };
        let each = locations.iter().map(|one| read(vec![Share::at(one)]));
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
