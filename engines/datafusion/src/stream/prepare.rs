//! Optimizing a streaming query, once. Two of its steps must be kept from the optimizer, which would rewrite them.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Distinct, Expr, Extension, LogicalPlan, Projection, ScalarUDF, UserDefinedLogicalNodeCore, Volatility,
};
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use overhand_streaming::OutputMode;

use super::table::{refusal, streams_in};
use crate::windows::{WindowFunction, session_among};

const UNFIT_RULES: [&str; 2] = [
    // It would make two groupings of `count(DISTINCT …)`, of which the lower could never close.
    "single_distinct_aggregation_to_group_by",
    // It would turn inner joins into semi joins, which do not run on streams.
    "eliminate_join",
];

/// No filter passes it, and no column is pruned through it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Marker {
    /// What it marks.
    pub input: LogicalPlan,
    /// If it has any, only the first row with each value of these passes.
    pub distinct_on: Vec<Expr>,
}

impl UserDefinedLogicalNodeCore for Marker {
    fn name(&self) -> &str {
        "StreamMarker"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        self.distinct_on.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, distinct_on: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        inputs
            .pop()
            .map_or_else(|| internal_err!("a marker needs an input"), |input| Ok(Self { input, distinct_on }))
    }
}

fn marked(input: LogicalPlan, distinct_on: Vec<Expr>) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(Marker { input, distinct_on }) })
}

/// A filter on a session must not reach the rows that make it up.
fn mark_sessions(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(grouping) = &mut node else { return Ok(Transformed::no(node)) };
    let Some((at, _)) = session_among(&grouping.group_expr)
        .filter(|_| streams_in(&grouping.input).is_ok_and(|all| !all.is_empty()))
    else {
        return Ok(Transformed::no(node));
    };
    let on_stream = |mut expr: Expr| {
        if let (Some((WindowFunction::Session, _)), Expr::ScalarFunction(call)) =
            (WindowFunction::of(&expr.clone()), &mut expr)
        {
            call.func = Arc::new(ScalarUDF::from(WindowFunction::StreamSession));
        }
        Ok(Transformed::yes(expr))
    };
    grouping.group_expr[at] = grouping.group_expr[at].clone().transform_up(on_stream)?.data;
    Ok(Transformed::yes(marked(node, Vec::new())))
}

/// `DISTINCT ON` would become a grouping, which gives its row only at the end.
fn mark_distinct(
    state: &SessionState,
    node: LogicalPlan,
    mode: OutputMode,
) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Distinct(Distinct::On(distinct)) = &node else { return Ok(Transformed::no(node)) };
    let is_ordered = distinct.sort_expr.as_ref().is_some_and(|order| order.len() > distinct.on_expr.len());
    match mode {
        _ if streams_in(&node)?.is_empty() => return Ok(Transformed::no(node)),
        OutputMode::Append if is_ordered => {
            return Err(refusal(
                "DISTINCT ON with ORDER BY cannot append: a later row may come first in that order",
                "leave ORDER BY out to keep the first row that arrives, or choose the output mode update",
            ));
        }
        OutputMode::Complete => return Ok(Transformed::no(node)),
        // The order chooses each key's row. The keys themselves cannot be sorted.
        _ if is_ordered => {
            let grouped = ReplaceDistinctWithAggregate::new().rewrite(node, state)?.data;
            return grouped.map_children(|child| match child {
                LogicalPlan::Sort(sort) => Ok(Transformed::yes(Arc::unwrap_or_clone(sort.input))),
                other => Ok(Transformed::no(other)),
            });
        }
        _ => {}
    }
    let firsts = marked(distinct.input.as_ref().clone(), distinct.on_expr.clone());
    let columns = Projection::try_new_with_schema(
        distinct.select_expr.clone(),
        firsts.into(),
        distinct.schema.clone(),
    )?;
    Ok(Transformed::yes(LogicalPlan::Projection(columns)))
}

/// The session, with `time` for `now()`.
fn session_at(state: &SessionState, time: Option<SystemTime>) -> SessionState {
    let mut state = state.clone();
    state.execution_props_mut().query_execution_start_time = time.map(Into::into);
    state
}

/// It leaves `now()` as it is.
pub(super) fn optimize(state: &SessionState, plan: LogicalPlan, mode: OutputMode) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(mark_sessions)?.data;
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let plan = plan.transform_up_with_subqueries(|node| mark_distinct(state, node, mode))?.data;
    let rules = state.optimizers().iter().filter(|rule| !UNFIT_RULES.contains(&rule.name())).cloned();
    Optimizer::with_rules(rules.collect()).optimize(plan, &session_at(state, None), |_, _| {})
}

pub(super) fn asks_for_time(plan: &LogicalPlan) -> Result<bool> {
    let is_stable = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable),
        )
    };
    let stop_at_one = |expr: &Expr| {
        Ok(if expr.exists(is_stable)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    Ok(plan.apply_with_subqueries(|node| node.apply_expressions(stop_at_one))? == TreeNodeRecursion::Stop)
}

/// `plan`, with `time` for `now()`.
pub(super) fn at_time(state: &SessionState, plan: LogicalPlan, time: SystemTime) -> Result<LogicalPlan> {
    if !asks_for_time(&plan)? {
        return Ok(plan);
    }
    let context = session_at(state, Some(time));
    Optimizer::with_rules(vec![Arc::new(SimplifyExpressions::new())]).optimize(plan, &context, |_, _| {})
}
