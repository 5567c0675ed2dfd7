//! `EXISTS`, `IN`, `ANY` and `ALL` over a correlated subquery.
//!
//! DataFusion turns it into a join, in which an outer row with no partner meets no row, and a `LIMIT` means nothing. But
//! an aggregate with no groups gives a row even for no input. Such a subquery becomes a scalar one, for which
//! DataFusion knows that.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, Subquery, binary_expr, lit, scalar_subquery,
};
use overhand_sdk::Error;

use crate::error::to_engine;

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

fn gives_a_row_for_none(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(aggregate) = plan else { return false };
    aggregate.group_expr.iter().all(|key| matches!(key, Expr::GroupingSet(_))) && is_correlated(plan)
}

/// `plan` below the steps that give a row for each of its rows.
fn core_of(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(step) => core_of(&step.input),
        LogicalPlan::SubqueryAlias(step) => core_of(&step.input),
        core => core,
    }
}

/// Whether `rows` has its one row, if it is an aggregate with no groups.
fn has_its_row(rows: &Arc<LogicalPlan>) -> Result<Option<Expr>> {
    let is_total = |plan: &LogicalPlan| {
        matches!(plan, LogicalPlan::Aggregate(own) if own.group_expr.is_empty() && !needs_more_than_a_join(&own.input))
            && is_correlated(plan)
    };
    Ok(match core_of(rows) {
        core if is_total(core) => Some(lit(true)),
        // The condition becomes the value, so that the subquery always has a row.
        LogicalPlan::Filter(having) if is_total(&having.input) => {
            let holds = LogicalPlanBuilder::from(having.input.clone())
                .project([having.predicate.clone().alias("holds")])?;
            Some(scalar_subquery(holds.build()?.into()).is_true())
        }
        _ => None,
    })
}

fn needs_more_than_a_join(plan: &LogicalPlan) -> bool {
    let is_cut = |node: &LogicalPlan| matches!(node, LogicalPlan::Limit(_)) && is_correlated(node);
    plan.exists(|node| Ok(gives_a_row_for_none(node) || is_cut(node))).unwrap_or(true)
}

fn refuse_if_a_join_is_wrong(rows: &LogicalPlan) -> Result<()> {
    // Whether there is any row does not depend on a last `LIMIT`.
    let rows = match core_of(rows) {
        LogicalPlan::Limit(limit) if matches!(limit.get_skip_type()?, SkipType::Literal(0)) => &limit.input,
        core => core,
    };
    if !needs_more_than_a_join(rows) {
        return Ok(());
    }
    let error = Error::unsupported(
        "a subquery that sees the outer row cannot have OFFSET, an inner LIMIT, or an inner total",
    );
    Err(to_engine(
        error.with_hint("compare (SELECT count(*) …) with a number, or join with a query that has GROUP BY"),
    ))
}

pub(super) fn rewrite(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Exists(Exists { subquery, .. })
    | Expr::InSubquery(InSubquery { subquery, .. })
    | Expr::SetComparison(SetComparison { subquery, .. })) = &expr
    else {
        return Ok(Transformed::no(expr));
    };
    let Subquery { subquery: rows, .. } = subquery;
    let Some(has_row) = has_its_row(rows)? else {
        return refuse_if_a_join_is_wrong(rows).map(|()| Transformed::no(expr));
    };
    let compared = |value: &Expr, op| binary_expr(value.clone(), op, scalar_subquery(rows.clone()));
    let (test, is_negated) = match &expr {
        Expr::InSubquery(own) => (has_row.and(compared(&own.expr, Operator::Eq)), own.negated),
        Expr::SetComparison(own) => match own.quantifier {
            SetQuantifier::Any => (has_row.and(compared(&own.expr, own.op)), false),
            SetQuantifier::All => ((!has_row).or(compared(&own.expr, own.op)), false),
        },
        _ => (has_row, matches!(expr, Expr::Exists(Exists { negated: true, .. }))),
    };
    Ok(Transformed::yes(if is_negated { !test } else { test }))
}
