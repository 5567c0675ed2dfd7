//! Writing a task's output. Each of its partitions is one map, which is written straight to Ballista's files.

use std::fmt;
use std::fs::{self, File};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::execution_plans::create_shuffle_path;
use ballista_core::execution_plans::sort_shuffle::get_index_path;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_core::utils::collect_plan_metrics;
use ballista_executor::execution_engine::QueryStageExecutor;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, displayable};
use overhand_datafusion::internal::{EngineHash, arrow_bytes, record_write, task_in, to_engine};
use overhand_sdk::async_trait;
use overhand_sdk::random_id;
use overhand_shuffle::{
    MapId, MapStatus, PartitionId, PartitionSize, Partitioner, RowPosition, ShuffleWriter,
};

use super::{Node, extent};

#[derive(Debug, Clone)]
pub(super) enum Routing {
    Hash(Vec<Arc<dyn PhysicalExpr>>, usize),
    /// Rows stay in their partitions, in order. These are the partitions' numbers within the stage.
    Kept(Vec<usize>),
}

/// Sends every row to one partition.
#[derive(Debug)]
struct Only(PartitionId);

impl Partitioner for Only {
    fn partitions(&self) -> u32 {
        self.0.0.saturating_add(1)
    }

    fn assign(&self, batch: &RecordBatch, _: RowPosition) -> overhand_sdk::Result<Vec<PartitionId>> {
        Ok(vec![self.0; batch.num_rows()])
    }
}

#[derive(Debug, Clone)]
pub(super) struct StageWriter {
    node: Arc<Node>,
    stage: (JobId, usize),
    input: Arc<dyn ExecutionPlan>,
    routing: Routing,
    metrics: ExecutionPlanMetricsSet,
}

impl StageWriter {
    pub(super) fn new(
        node: Arc<Node>,
        stage: (JobId, usize),
        input: Arc<dyn ExecutionPlan>,
        routing: Routing,
    ) -> Self {
        Self { node, stage, input, routing, metrics: ExecutionPlanMetricsSet::new() }
    }

    fn maps(&self) -> usize {
        self.input.output_partitioning().partition_count()
    }

    async fn write_map(self, map: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        let (shuffles, schema) = (self.node.shuffles(), self.input.schema());
        let shuffle = match &self.routing {
            Routing::Hash(keys, partitions) => {
                shuffles.register(schema, 1, EngineHash::new(keys.clone(), *partitions))?
            }
            Routing::Kept(numbers) => {
                let number = numbers
                    .get(map)
                    .ok_or_else(|| internal_datafusion_err!("partition {map} has no number"))?;
                shuffles.register(schema, 1, Only(PartitionId(*number as u32)))?
            }
        };
        let (task, mut rows, mut in_memory) = (task_in(&context, self.maps()), 0, 0);
        let count = |batch: &RecordBatch| {
            (rows, in_memory) = (rows + batch.num_rows(), in_memory + arrow_bytes(batch))
        };
        let writer = shuffle.fill(MapId(0), &task, self.input.execute(map, context)?, count).await?;
        // The id is drawn anew for each attempt, so that a file's bytes never change under a reader or a cache.
        let file_id = Some(random_id() >> 1);
        let status = match rows {
            0 => MapStatus::new(MapId(0), []),
            _ => self.store(writer, file_id).await?,
        };
        record_write(&self.metrics, map, &task);
        MetricBuilder::new(&self.metrics).output_rows(map).add(rows);
        let mut end = 0;
        let describe = |size: PartitionSize| {
            end += size.bytes;
            ShuffleWritePartition {
                partition_id: size.partition.0.into(),
                num_batches: extent::pack(end - size.bytes..end),
                num_rows: size.rows,
                // The planner picks joins by this, so it is the size in memory.
                num_bytes: (in_memory as u128 * u128::from(size.rows) / u128::from(status.rows())).max(1)
                    as u64,
                file_id,
                is_sort_shuffle: true,
            }
        };
        Ok(status.partitions().map(describe).collect())
    }

    /// No reader learns of the files unless the task succeeds.
    async fn store(&self, writer: Box<dyn ShuffleWriter>, file_id: Option<u64>) -> Result<MapStatus> {
        let (job, stage) = &self.stage;
        let data = create_shuffle_path(&self.node.work_dir, job, *stage, 0, file_id, true)?;
        let index = get_index_path(&data);
        let write = async {
            data.parent().map(fs::create_dir_all).transpose()?;
            writer.finish_to(&mut File::create_new(&data)?, &mut File::create_new(&index)?).await
        };
        write.await.map_err(|error| {
            // A full disk gets its room back now. What stays goes with the job's folder.
            _ = [&data, &index].map(fs::remove_file);
            to_engine(error.at(data.display()))
        })
    }
}

#[async_trait]
impl QueryStageExecutor for StageWriter {
    async fn execute_query_stage(
        &self,
        _task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let (mut maps, mut written) = (JoinSet::new(), Vec::new());
        for map in 0..self.maps() {
            maps.spawn(self.clone().write_map(map, context.clone()));
        }
        while let Some(map) = maps.join_next().await {
            written.extend(map.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??);
        }
        Ok(written)
    }

    /// The scheduler matches these to its own plan by position.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        std::iter::once(self.metrics.clone_inner()).chain(collect_plan_metrics(&*self.input)).collect()
    }
}

impl fmt::Display for StageWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "OverhandStageWriter: {}\n{}",
            self.metrics.clone_inner(),
            displayable(&*self.input).indent(false)
        )
    }
}
