//! Telling an executor that a stage's output is for other stages.
//!
//! Ballista writes broadcasts, the inputs of merges and a job's result alike, as Arrow IPC with no
//! checksum. The client must be able to read the result. The others can be packed and verified, but
//! only the scheduler knows which they are.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};

/// Passes its input on. At the top of a stage, it says that the client will not read that stage.
#[derive(Debug)]
pub(crate) struct InnerStageExec(pub(super) Arc<dyn ExecutionPlan>);

/// Marks each place where Ballista's planner cuts a stage without a hash.
#[derive(Debug)]
pub(crate) struct MarkInnerStages;

impl PhysicalOptimizerRule for MarkInnerStages {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let mark = |node: Arc<dyn ExecutionPlan>| {
            let broadcasts = |join: &HashJoinExec| {
                *join.partition_mode() == PartitionMode::CollectLeft
                    && !join.left().is::<CoalescePartitionsExec>()
            };
            let is_cut = node.is::<CoalescePartitionsExec>()
                || node.is::<SortPreservingMergeExec>()
                || node.downcast_ref().is_some_and(broadcasts);
            if !is_cut {
                return Ok(Transformed::no(node));
            }
            let mut children: Vec<_> = node.children().into_iter().cloned().collect();
            children[0] = Arc::new(InnerStageExec(children[0].clone()));
            replace_children_if_necessary(node, children).map(Transformed::yes)
        };
        Ok(plan.transform_up(mark)?.data)
    }

    fn name(&self) -> &str {
        "overhand_inner_stages"
    }

    fn schema_check(&self) -> bool {
        true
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
        Ok(inputs[0].clone())
    }
}
