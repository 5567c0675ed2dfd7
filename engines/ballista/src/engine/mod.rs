//! The execution engine: Ballista's stages, with our writer at the top and our readers at the leaves.

mod extent;
mod fetch;
mod files;
mod readable;
mod reader;
mod transport;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ballista_core::JobId;
use ballista_core::execution_plans::{
    RangeShuffleReaderExec, ShuffleReaderExec, ShuffleWriterExec, SortShuffleWriterExec,
};
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion::prelude::SessionConfig;
use overhand_datafusion::internal::{GraceHashExec, ShuffleSortExec, Shuffles, StageExec};
use overhand_shuffle::SortShuffleManager;

use crate::plan::InnerStageExec;
use readable::Readable;
pub(crate) use readable::task_error_in;
use reader::ReaderExec;
use transport::Transport;
use writer::{Routing, StageWriter};

type Plan = Arc<dyn ExecutionPlan>;

/// What all tasks of an executor share.
#[derive(Debug)]
pub(crate) struct Node {
    executor_id: String,
    /// Within the manager's own folder, so that its files go when the manager does, or after a crash.
    pub(crate) work_dir: String,
    manager: Arc<SortShuffleManager>,
    transport: Transport,
    pub(crate) tasks_started: AtomicU64,
}

impl Node {
    pub(crate) fn new(executor_id: String, work_dir: String, manager: Arc<SortShuffleManager>) -> Self {
        Self { executor_id, work_dir, manager, transport: Transport::new(), tasks_started: 0.into() }
    }

    fn shuffles(&self) -> Shuffles {
        Shuffles::new(self.manager.clone())
    }
}

pub(crate) struct Engine(pub(crate) Arc<Node>);

impl Engine {
    fn adapt(&self, node: Plan, partition_numbers: &[usize]) -> Result<Transformed<Plan>> {
        let is_ours =
            |all: &[Vec<PartitionLocation>]| all.iter().flatten().any(|location| location.is_sort_shuffle);
        let adapted: Plan = if let Some(stock) = node.downcast_ref::<ShuffleReaderExec>() {
            match is_ours(&stock.partition) {
                true => Arc::new(ReaderExec::unordered(stock, self.0.clone())),
                false => Arc::new(stock.with_work_dir(self.0.work_dir.clone())),
            }
        } else if let Some(stock) = node.downcast_ref::<RangeShuffleReaderExec>() {
            match is_ours(&stock.partition) {
                true => Arc::new(ReaderExec::merging(stock, self.0.clone())),
                false => Arc::new(stock.with_work_dir(self.0.work_dir.clone())),
            }
        } else if let Some(stage) = node.downcast_ref::<StageExec>() {
            ShuffleSortExec::under(Arc::new(stage.numbered(partition_numbers)), &self.0.shuffles())?
        } else {
            return Ok(GraceHashExec::around(node, &self.0.shuffles()));
        };
        Ok(Transformed::yes(adapted))
    }
}

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partition_numbers: Vec<usize>,
        plan: Plan,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        self.0.tasks_started.fetch_add(1, Ordering::Relaxed);
        let plan = plan.transform_up(|node| self.adapt(node, &partition_numbers))?.data;
        let by_hash =
            plan.downcast_ref::<SortShuffleWriterExec>().map(|stock| stock.shuffle_output_partitioning());
        let routing = match by_hash {
            Some(Partitioning::Hash(keys, partitions)) => Some(Routing::Hash(keys.clone(), *partitions)),
            _ if plan.is::<ShuffleWriterExec>() && plan.children()[0].is::<InnerStageExec>() => {
                Some(Routing::Kept(partition_numbers.clone()))
            }
            _ => None,
        };
        let stock = DefaultExecutionEngine::new();
        Ok(Arc::new(Readable(match routing {
            Some(routing) => {
                Arc::new(StageWriter::new(self.0.clone(), (job, stage), plan.children()[0].clone(), routing))
            }
            None => {
                stock.create_query_stage_exec(job, stage, task, partition_numbers, plan, work_dir, config)?
            }
        })))
    }
}
