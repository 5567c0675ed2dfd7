//! The execution engine: Ballista's stages, with our writer at the top and our readers at the leaves.

mod barrier;
mod node;
mod queries;
mod readable;
mod reader;
mod service;
mod steps;
mod stream;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering;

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
use overhand_datafusion::internal::{GraceHashExec, ShuffleSortExec, StageExec};

pub(crate) use node::{Functions, Node, NodeConfig};
pub(crate) use readable::task_error_in;
pub(crate) use service::flight_service;

use crate::plan::{InnerStageExec, MapsExec, StepExec};
use readable::Readable;
use reader::ReaderExec;
use steps::StepRunner;
use writer::{Routing, StageWriter};

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) struct Engine(pub(crate) Arc<Node>);

impl Engine {
    fn with_our_reader(&self, node: Plan) -> Result<Transformed<Plan>> {
        let is_ours =
            |all: &[Vec<PartitionLocation>]| all.iter().flatten().any(|location| location.is_sort_shuffle);
        let work_dir = || self.0.work_dir.to_string_lossy().into_owned();
        let adapted: Plan = if let Some(maps) = node.downcast_ref::<MapsExec>() {
            Arc::new(ReaderExec::of_maps(maps, self.0.clone())?)
        } else if let Some(stock) = node.downcast_ref::<ShuffleReaderExec>() {
            match is_ours(&stock.partition) {
                true => Arc::new(ReaderExec::unordered(stock, self.0.clone())),
                false => Arc::new(stock.with_work_dir(work_dir())),
            }
        } else if let Some(stock) = node.downcast_ref::<RangeShuffleReaderExec>() {
            match is_ours(&stock.partition) {
                true => Arc::new(ReaderExec::merging(stock, self.0.clone())),
                false => Arc::new(stock.with_work_dir(work_dir())),
            }
        } else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::yes(adapted))
    }

    /// Each of `steps` comes after those that it reads.
    fn adapt(
        &self,
        node: Plan,
        numbers: &[usize],
        steps: &mut Vec<Arc<StepRunner>>,
    ) -> Result<Transformed<Plan>> {
        if let Some(stage) = node.downcast_ref::<StageExec>() {
            ShuffleSortExec::under(Arc::new(stage.numbered(numbers)), &self.0.shuffles).map(Transformed::yes)
        } else if let Some(step) = node.downcast_ref::<StepExec>() {
            let (runner, mut step) = (StepRunner::new(self.0.clone(), step.clone()), step.clone());
            steps.push(runner.clone());
            step.runner = Some(runner);
            Ok(Transformed::yes(Arc::new(step)))
        } else {
            Ok(GraceHashExec::around(node, &self.0.shuffles))
        }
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
        let (plan, mut steps) = (plan.transform_down(|node| self.with_our_reader(node))?.data, Vec::new());
        let plan = plan.transform_up(|node| self.adapt(node, &partition_numbers, &mut steps))?.data;
        let by_hash =
            plan.downcast_ref::<SortShuffleWriterExec>().map(|stock| stock.shuffle_output_partitioning());
        let routing = match by_hash {
            Some(Partitioning::Hash(keys, partitions)) => Routing::by(keys, *partitions),
            _ if plan.is::<ShuffleWriterExec>() && plan.children()[0].is::<InnerStageExec>() => {
                Routing::Kept(partition_numbers)
            }
            _ => {
                let stock = DefaultExecutionEngine::new();
                let stock = stock.create_query_stage_exec(
                    job,
                    stage,
                    task,
                    partition_numbers,
                    plan,
                    work_dir,
                    config,
                )?;
                return Ok(Arc::new(Readable(stock)));
            }
        };
        let writer = StageWriter::new(
            self.0.clone(),
            (job, stage),
            plan.children()[0].clone(),
            routing,
            steps,
            config,
        );
        Ok(Arc::new(Readable(Arc::new(writer))))
    }
}
