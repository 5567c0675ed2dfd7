//! Telling an executor that a stage's output is read only by our readers.
//!
//! Ballista writes broadcasts, the inputs of merges and a job's result alike, as Arrow IPC with no
//! checksum. They can be packed and verified instead, unless one of Ballista's own clients reads them,
//! and only the scheduler knows that.

use std::fmt;
use std::sync::Arc;

use ballista_core::execution_plans::ShuffleWriterExec;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};

/// Passes its input on. At the top of a stage, it says that the output may be packed.
#[derive(Debug)]
pub(crate) struct InnerStageExec(Arc<dyn ExecutionPlan>);

impl InnerStageExec {
    /// The size that it reports, so that Ballista's planner leaves a broadcast of it as it is.
    pub(crate) const CLAIMED_BYTES: usize = 1;

    pub(crate) fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        if input.is::<Self>() { input } else { Arc::new(Self(input)) }
    }

    /// `stage`, marked if its writer is the kind that also writes results.
    pub(crate) fn under_writer(stage: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        if !stage.is::<ShuffleWriterExec>() {
            return Ok(stage);
        }
        let marked = stage.children().into_iter().cloned().map(Self::over).collect();
        replace_children_if_necessary(stage, marked)
    }
}

impl DisplayAs for InnerStageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for InnerStageExec {
    fn name(&self) -> &str {
        "OverhandInnerStageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(children.pop().ok_or_else(|| internal_datafusion_err!("a stage needs an input"))?)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let total_byte_size = Precision::Inexact(Self::CLAIMED_BYTES);
        Ok(Arc::new(Statistics { total_byte_size, ..Statistics::clone(&inputs[0]) }))
    }
}
