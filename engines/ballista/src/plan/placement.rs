//! Where a stage's tasks must or should run.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::scan::SplitScanExec;
use super::step::{Step, StepExec};

/// How many tasks the barrier stage in `plan` has, if there is one.
pub(crate) fn gang_in(plan: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    let mut tasks = None;
    let _ = plan.apply(|node| {
        if node.downcast_ref::<StepExec>().is_some_and(|own| matches!(own.step, Step::Barrier { .. })) {
            tasks = Some(node.output_partitioning().partition_count());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    tasks
}

/// For each partition of `plan`, the executor that holds its state or its persisted rows.
pub(crate) fn preferences(plan: &Arc<dyn ExecutionPlan>) -> Vec<Option<String>> {
    let (count, children) =
        (plan.output_partitioning().partition_count(), plan.children().into_iter().map(preferences));
    if plan.is::<UnionExec>() {
        return children.flatten().collect();
    }
    let of_step = plan.downcast_ref::<StepExec>().map(|own| own.preferred.to_vec());
    let of_scan = plan.downcast_ref::<SplitScanExec>().map(|own| own.preferred.to_vec());
    let mut candidates = of_step.into_iter().chain(of_scan).chain(children);
    candidates
        .find(|own| own.len() == count && own.iter().any(Option::is_some))
        .unwrap_or_else(|| vec![None; count])
}
