//! `x IN (SELECT …)` is null, and not false, where no row matches but a null might have.
//!
//! DataFusion knows that only of a `NOT IN` that is a whole term of its filter, and whose subquery is not
//! correlated. Everywhere else that null and false differ, the third value is spelled out.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, exists, lit,
};

/// Where a condition stands in its filter.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// Under nothing but `AND`.
    Term,
    /// Under nothing but `AND` and `OR`, so that null drops a row as false does.
    Alternative,
    Elsewhere,
}

pub(super) fn rewrite(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        return Ok(Transformed::no(node));
    }
    let schema = merge_schema(&node.inputs());
    node.map_expressions(|condition| {
        match condition.exists(|expr| Ok(matches!(expr, Expr::InSubquery(_))))? {
            true => at(Position::Term, condition, &schema),
            false => Ok(Transformed::no(condition)),
        }
    })
}

fn at(position: Position, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let below = match &expr {
        Expr::InSubquery(test) if !is_right_at(position, test, schema)? => {
            return three_valued(&with_own_name(test)?).map(Transformed::yes);
        }
        Expr::InSubquery(test) if position != Position::Term => {
            return Ok(Transformed::yes(Expr::InSubquery(with_own_name(test)?)));
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => position,
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) if position != Position::Elsewhere => {
            Position::Alternative
        }
        Expr::IsTrue(_) => Position::Alternative,
        _ => Position::Elsewhere,
    };
    expr.map_children(|child| at(below, child, schema))
}

/// Within a larger condition, DataFusion takes a computed column for two of the same name, and fails.
fn with_own_name(test: &InSubquery) -> Result<InSubquery> {
    let mut test = test.clone();
    if let [column @ Column { relation: None, name, .. }] = &test.subquery.subquery.schema().columns()[..] {
        let value = Expr::from(column.clone()).alias(format!("value of {name}"));
        test.subquery.subquery =
            LogicalPlanBuilder::from(test.subquery.subquery).project([value])?.build()?.into();
    }
    Ok(test)
}

fn is_right_at(position: Position, test: &InSubquery, schema: &DFSchema) -> Result<bool> {
    let rows = &test.subquery.subquery;
    let has_nulls = test.expr.nullable(schema)? || rows.schema().fields().iter().any(|one| one.is_nullable());
    // Its anti join misses a null that is a constant.
    let is_plain = !test.expr.column_refs().is_empty() && rows.all_out_ref_exprs().is_empty();
    Ok(match (position, test.negated) {
        (Position::Term | Position::Alternative, false) => true,
        (Position::Term, true) => is_plain || !has_nulls,
        _ => !has_nulls,
    })
}

fn three_valued(test: &InSubquery) -> Result<Expr> {
    let rows = LogicalPlanBuilder::from(test.subquery.subquery.clone());
    let is_null = rows.schema().columns().into_iter().map(|column| Expr::from(column).is_null());
    let nulls = rows.clone().filter(is_null.reduce(Expr::or).unwrap_or(lit(false)))?;
    // Each outer row would meet every row of a subquery that is not correlated.
    let any = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let is_correlated = !rows.plan().all_out_ref_exprs().is_empty();
        Ok(exists(Arc::new(if is_correlated { rows.build()? } else { rows.limit(0, Some(1))?.build()? })))
    };
    let is_unknown = any(nulls)?.or(test.expr.clone().is_null().and(any(rows)?));
    let is_found = Expr::InSubquery(InSubquery { negated: false, ..test.clone() }).is_true();
    let is_in = is_found.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(if test.negated { !is_in } else { is_in })
}
