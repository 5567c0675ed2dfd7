//! Whether two plans give the same rows. A plan's text does not tell, so only known nodes can be equal.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr_common::physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::udaf::AggregateFunctionExpr;

use super::ShuffleExec;
use crate::scan::ScanExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Whether the node itself calls a function such as `random()`.
pub(crate) fn is_volatile(node: &dyn ExecutionPlan) -> bool {
    let outcome = node.apply_expressions(&mut |expr| {
        Ok(if physical_expr::is_volatile(expr) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    !matches!(outcome, Ok(TreeNodeRecursion::Continue))
}

fn both<T: ExecutionPlan>(a: &Plan, b: &Plan, are_equal: impl Fn(&T, &T) -> bool) -> bool {
    a.downcast_ref::<T>().zip(b.downcast_ref::<T>()).is_some_and(|(a, b)| are_equal(a, b))
}

pub(crate) fn give_equal_rows(a: &Plan, b: &Plan) -> bool {
    if a.is::<ShuffleExec>() {
        return both::<ShuffleExec>(a, b, |a, b| Arc::ptr_eq(&a.exchange, &b.exchange));
    }
    let is_same_step = both(a, b, ScanExec::reads_as)
        || both::<FilterExec>(a, b, |a, b| {
            a.predicate() == b.predicate() && a.projection() == b.projection()
        })
        || both::<ProjectionExec>(a, b, |a, b| a.expr() == b.expr())
        || both::<RepartitionExec>(a, b, |a, b| a.partitioning() == b.partitioning())
        || both::<CoalescePartitionsExec>(a, b, |_, _| true)
        || both::<CooperativeExec>(a, b, |_, _| true)
        || both(a, b, aggregate_alike)
        || both(a, b, join_alike);
    is_same_step
        && a.schema() == b.schema()
        && a.fetch() == b.fetch()
        && !is_volatile(&**a)
        && a.children().into_iter().zip(b.children()).all(|(a, b)| give_equal_rows(a, b))
}

fn aggregate_alike(a: &AggregateExec, b: &AggregateExec) -> bool {
    let is_same = |(a, b): (&Arc<AggregateFunctionExpr>, &Arc<AggregateFunctionExpr>)| {
        a == b
            && (a.is_distinct(), a.ignore_nulls(), a.order_bys())
                == (b.is_distinct(), b.ignore_nulls(), b.order_bys())
    };
    (a.mode(), a.group_expr(), a.filter_expr()) == (b.mode(), b.group_expr(), b.filter_expr())
        && [a, b].iter().all(|one| one.limit_options().is_none())
        && a.aggr_expr().len() == b.aggr_expr().len()
        && a.aggr_expr().iter().zip(b.aggr_expr()).all(is_same)
}

fn join_alike(a: &HashJoinExec, b: &HashJoinExec) -> bool {
    let [own, other] = [a, b].map(|join| {
        let filter = join.filter().map(|filter| (filter.expression(), filter.column_indices()));
        (
            join.on(),
            filter,
            join.join_type(),
            join.partition_mode(),
            join.null_equality(),
            join.null_aware,
            &join.projection,
        )
    });
    own == other
}
