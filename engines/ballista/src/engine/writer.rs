//! Writing a task's output. Each of its partitions is one map, with a file of its own.

use std::fmt;
use std::sync::{Arc, Mutex};

use ballista_core::JobId;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_core::utils::collect_plan_metrics;
use ballista_executor::execution_engine::QueryStageExecutor;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::internal_datafusion_err;
use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, displayable};
use datafusion::prelude::SessionConfig;
use overhand_datafusion::internal::{EngineHash, arrow_bytes, record_write, task_in, to_engine};
use overhand_sdk::{Error, async_trait, random_id};
use overhand_shuffle::internal::lock;
use overhand_shuffle::{
    MapId, MapStatus, PartitionId, PartitionSize, Partitioner, RowPosition, ShuffleWriter,
};

use super::Node;
use super::steps::StepRunner;
use crate::blocks::{MapFile, folder_of_job, upload};
use crate::plan::{ROUTE, for_scheduler};
use crate::protocol::{JobOptions, Setting, StorageFolder, TaskNotes};

#[derive(Debug, Clone)]
pub(super) enum Routing {
    Hash(Vec<Arc<dyn PhysicalExpr>>, usize),
    /// The last column names each row's partition, among so many.
    Given(usize),
    /// Rows stay in their partitions, in order. These are the partitions' numbers within the stage.
    Kept(Vec<usize>),
}

impl Routing {
    pub(super) fn by(keys: &[Arc<dyn PhysicalExpr>], partitions: usize) -> Self {
        match keys {
            [key] if key.downcast_ref::<Column>().is_some_and(|own| own.name() == ROUTE) => {
                Self::Given(partitions)
            }
            _ => Self::Hash(keys.to_vec(), partitions),
        }
    }
}

/// Sends each row where its last column says, unless there is only one partition.
#[derive(Debug)]
struct AsGiven(u32);

impl Partitioner for AsGiven {
    fn partitions(&self) -> u32 {
        self.0
    }

    fn assign(&self, batch: &RecordBatch, _: RowPosition) -> overhand_sdk::Result<Vec<PartitionId>> {
        if self.0 == 1 {
            return Ok(vec![PartitionId(0); batch.num_rows()]);
        }
        let routes = batch.columns().last().and_then(|last| last.as_primitive_opt::<UInt32Type>());
        let routes = routes.ok_or_else(|| Error::invalid_data("rows have lost their route"))?;
        Ok(routes.values().iter().copied().map(PartitionId).collect())
    }
}

#[derive(Debug, Clone)]
pub(super) struct StageWriter {
    node: Arc<Node>,
    stage: (JobId, usize),
    input: Arc<dyn ExecutionPlan>,
    routing: Routing,
    steps: Vec<Arc<StepRunner>>,
    options: Option<JobOptions>,
    metrics: ExecutionPlanMetricsSet,
    notes: Arc<Mutex<TaskNotes>>,
}

impl StageWriter {
    pub(super) fn new(
        node: Arc<Node>,
        stage: (JobId, usize),
        input: Arc<dyn ExecutionPlan>,
        routing: Routing,
        steps: Vec<Arc<StepRunner>>,
        config: &SessionConfig,
    ) -> Self {
        let notes = TaskNotes {
            rows: vec![0; input.output_partitioning().partition_count()],
            ..TaskNotes::default()
        };
        let (options, notes) = (JobOptions::of(config), Arc::new(Mutex::new(notes)));
        Self { node, stage, input, routing, steps, options, metrics: ExecutionPlanMetricsSet::new(), notes }
    }

    fn maps(&self) -> usize {
        self.input.output_partitioning().partition_count()
    }

    async fn write_map(self, map: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        let (shuffles, schema, config) = (&self.node.shuffles, self.input.schema(), context.session_config());
        let shuffle = match &self.routing {
            Routing::Hash(keys, partitions) => {
                shuffles.register(schema, 1, EngineHash::new(keys.clone(), *partitions))?
            }
            Routing::Given(partitions) => shuffles.register(schema, 1, AsGiven(*partitions as u32))?,
            Routing::Kept(_) => shuffles.register(schema, 1, AsGiven(1))?,
        };
        let (task, mut rows, mut in_memory) = (task_in(&context, self.maps()), 0, 0);
        let count = |batch: &RecordBatch| {
            (rows, in_memory) = (rows + batch.num_rows() as u64, in_memory + arrow_bytes(batch))
        };
        let writer = shuffle.fill(MapId(0), &task, self.input.execute(map, context.clone())?, count).await?;
        // The id is drawn anew for each attempt, so that a file's bytes never change under a reader or a cache.
        let (file, blocks) = (random_id() >> 1, shuffle.handle().partitions());
        let status = match rows {
            0 => MapStatus::new(MapId(0), []),
            _ => self
                .store(writer, file, blocks, config)
                .await
                .map_err(|error| for_scheduler(to_engine(error)))?,
        };
        record_write(&self.metrics, map, &task);
        MetricBuilder::new(&self.metrics).output_rows(map).add(rows as usize);
        let notes = &mut *lock(&self.notes);
        notes.rows[map] = rows;
        if self.options.as_ref().is_some_and(|own| own.wants_sizes)
            && !matches!(self.routing, Routing::Kept(_))
        {
            let unwritten = || (shuffle.handle().choice().kind.to_string(), vec![0; blocks as usize]);
            let (_, sizes) = notes.sizes.get_or_insert_with(unwritten);
            status.partitions().for_each(|size| sizes[size.partition.0 as usize] += size.bytes);
        }
        let record = |partition: usize, block: u32, own_rows: u64| ShuffleWritePartition {
            partition_id: partition as u64,
            num_batches: block.into(),
            num_rows: own_rows,
            // The planner picks joins by this, so it is the size in memory.
            num_bytes: (in_memory as u128 * u128::from(own_rows) / u128::from(rows)).max(1) as u64,
            file_id: Some(file),
            is_sort_shuffle: true,
        };
        Ok(match &self.routing {
            _ if rows == 0 => Vec::new(),
            Routing::Kept(numbers) => {
                let number = numbers
                    .get(map)
                    .ok_or_else(|| internal_datafusion_err!("partition {map} has no number"))?;
                vec![record(*number, 0, rows)]
            }
            // That planner cuts the next stage by the size of each block.
            _ if config.ballista_adaptive_query_planner_enabled() => {
                let of_block =
                    |size: PartitionSize| record(size.partition.0 as usize, size.partition.0, size.rows);
                status.partitions().map(of_block).collect()
            }
            _ => vec![record(0, 0, rows)],
        })
    }

    async fn store(
        &self,
        writer: Box<dyn ShuffleWriter>,
        id: u64,
        blocks: u32,
        config: &SessionConfig,
    ) -> overhand_sdk::Result<MapStatus> {
        let (job, stage) = (self.stage.0.as_str(), self.stage.1 as u64);
        // A task that was cancelled while it computed ends here, before it makes its job's folder anew.
        tokio::task::yield_now().await;
        let folder = folder_of_job(&self.node.work_dir, job)?;
        Node::note_job(&folder, config)?;
        let file = MapFile::new(&folder, stage, id);
        let status = file.write(writer, blocks).await?;
        if let Some(storage) = StorageFolder::of(config) {
            let uploaded =
                async { upload(&*self.node.fetcher.storage(&storage)?, (job, stage, id), &file.path).await };
            uploaded.await.map_err(|error| error.at("the shuffle storage"))?;
        }
        Ok(status)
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
        for step in self.steps.iter().rev() {
            let found = step.finish(&context).await?;
            lock(&self.notes).for_client.extend(found);
        }
        Ok(written)
    }

    /// The scheduler matches these to its own plan by position, once it has taken the notes off the end.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        let mut all = Vec::from_iter(
            [self.metrics.clone_inner()].into_iter().chain(collect_plan_metrics(&*self.input)),
        );
        let notes = &mut *lock(&self.notes);
        notes.spills = all.iter().filter_map(MetricsSet::spill_count).sum::<usize>() as u64;
        notes.spilled_bytes = all.iter().filter_map(MetricsSet::spilled_bytes).sum::<usize>() as u64;
        if self.options.as_ref().is_some_and(|own| !own.wants_metrics) {
            all.fill(MetricsSet::new());
        }
        all.push(notes.to_metrics());
        all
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
