//! Grouping a source by the columns that it is partitioned by needs no shuffle.
//!
//! A source's partitions follow Spark's hash or none, so DataFusion cannot be told of them. The
//! repartition is taken out afterwards, where nothing above counts on its hash.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr};

use crate::scan::ScanExec;
use crate::types::index_of;
use crate::write::{CommitExec, StageExec};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn without_needless_repartitions(plan: Plan) -> Result<Plan> {
    rewrite(plan, false)
}

fn rewrite(plan: Plan, hash_is_needed: bool) -> Result<Plan> {
    if !hash_is_needed && let Some(partial) = whole_groups(&plan) {
        return replace_children_if_necessary(plan, vec![partial]);
    }
    let takes_any_partitions = plan.is::<CoalescePartitionsExec>()
        || plan.is::<SortPreservingMergeExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<StageExec>()
        || plan.is::<CommitExec>()
        || plan.is::<datafusion::physical_plan::analyze::AnalyzeExec>();
    let passes_them_on = plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<SortExec>()
        || plan.downcast_ref::<AggregateExec>().is_some_and(|own| *own.mode() == AggregateMode::Partial);
    let is_needed_below = !takes_any_partitions && (hash_is_needed || !passes_them_on);
    let children = plan.children().into_iter().map(|child| rewrite(child.clone(), is_needed_below));
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}

/// The partial aggregation below a final one, if each of its groups is in one partition already.
fn whole_groups(plan: &Plan) -> Option<Plan> {
    let last =
        plan.downcast_ref::<AggregateExec>().filter(|own| *own.mode() == AggregateMode::FinalPartitioned)?;
    let below = last.input().downcast_ref::<RepartitionExec>()?.input();
    let partial =
        below.downcast_ref::<AggregateExec>().filter(|own| *own.mode() == AggregateMode::Partial)?;
    let keys = columns_of(partial.group_expr().expr().iter().map(|(key, _)| key));
    let is_plain = partial.group_expr().is_single() && plan.output_ordering().is_none();
    (is_plain && keeps_together(partial.input(), keys)).then(|| below.clone())
}

fn columns_of<'a>(exprs: impl Iterator<Item = &'a Arc<dyn PhysicalExpr>>) -> Vec<usize> {
    exprs.filter_map(index_of).collect()
}

fn keeps_together(plan: &Plan, columns: Vec<usize>) -> bool {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return keeps_together(
            projection.input(),
            columns_of(columns.iter().map(|at| &projection.expr()[*at].expr)),
        );
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let before = |at: usize| filter.projection().as_ref().map_or(at, |kept| kept[at]);
        return keeps_together(filter.input(), columns.into_iter().map(before).collect());
    }
    let is_key = |name: &String| plan.schema().index_of(name).is_ok_and(|at| columns.contains(&at));
    plan.downcast_ref::<ScanExec>()
        .is_some_and(|scan| !scan.clustering().is_empty() && scan.clustering().iter().all(is_key))
}
