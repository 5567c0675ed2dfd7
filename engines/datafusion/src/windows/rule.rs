//! `hop` and `session` are no functions of one row. This gives each a step of its own, below the one that calls it.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::expr::WindowFunction as WindowCall;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, WindowUDF};
use datafusion::optimizer::AnalyzerRule;

use super::{Sessions, WindowFunction};

/// It must run after type coercion.
#[derive(Debug)]
pub(crate) struct WindowRule;

impl AnalyzerRule for WindowRule {
    fn name(&self) -> &str {
        "overhand_windows"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

/// The position of the session among the keys of a grouping, and its arguments.
pub(crate) fn session_among(keys: &[Expr]) -> Option<(usize, &[Expr])> {
    keys.iter().enumerate().find_map(|(at, key)| match WindowFunction::of(key)? {
        (WindowFunction::Session | WindowFunction::StreamSession, arguments) => Some((at, arguments)),
        _ => None,
    })
}

fn calls_in(node: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut calls = Vec::new();
    node.apply_expressions(|expr| {
        expr.apply(|expr| {
            let is_call =
                matches!(WindowFunction::of(expr), Some((WindowFunction::Hop | WindowFunction::Session, _)));
            calls.extend(
                (is_call && !matches!(expr, Expr::Alias(_)) && !calls.contains(expr)).then(|| expr.clone()),
            );
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(calls)
}

fn rewrite(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let calls = calls_in(&node)?;
    let call = match &calls[..] {
        [] => return Ok(Transformed::no(node)),
        [only] => only,
        _ => {
            return plan_err!(
                "one step of a query can have only one hop or session: put the other in a subquery"
            );
        }
    };
    let (input, column) = match (WindowFunction::of(call), &node) {
        (Some((WindowFunction::Hop, arguments)), LogicalPlan::Aggregate(_) | LogicalPlan::Projection(_)) => {
            let (input, name) = (node.inputs()[0], format!("each {}", call.schema_name()));
            let list = WindowFunction::HopList.call(arguments.to_vec()).alias(&name);
            let columns = input.schema().columns().into_iter().map(Expr::from).chain([list]);
            let column = Column::new_unqualified(name);
            (
                LogicalPlanBuilder::from(input.clone())
                    .project(columns)?
                    .unnest_column(column.clone())?
                    .build()?,
                column,
            )
        }
        (Some((WindowFunction::Session, _)), LogicalPlan::Aggregate(grouping))
            if let Some((at, arguments)) = session_among(&grouping.group_expr) =>
        {
            let others = grouping
                .group_expr
                .iter()
                .enumerate()
                .filter(|(own, _)| *own != at)
                .map(|(_, key)| key.clone().unalias());
            let sessions =
                Expr::from(WindowCall::new(Arc::new(WindowUDF::from(Sessions)), arguments.to_vec()));
            let sessions = sessions
                .partition_by(others.collect())
                .order_by(vec![arguments[0].clone().sort(true, false)])
                .build()?;
            let name = format!("each {}", call.schema_name());
            (
                LogicalPlanBuilder::from(grouping.input.clone()).window([sessions.alias(&name)])?.build()?,
                Column::new_unqualified(name),
            )
        }
        (Some((WindowFunction::Hop, _)), _) => return plan_err!("hop stands only in GROUP BY or SELECT"),
        _ => return plan_err!("session stands only as a key of GROUP BY"),
    };
    let names = NamePreserver::new(&node);
    let replace = |expr: Expr| {
        Ok(if expr == *call { Transformed::yes(column.clone().into()) } else { Transformed::no(expr) })
    };
    let node = node.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_down(replace)?.update_data(|expr| name.restore(expr)))
    })?;
    node.data.recompute_schema().map(Transformed::yes)
}
