//! `EXCEPT ALL` and `INTERSECT ALL`, which count the copies of a row.
//!
//! DataFusion plans them as an anti or a semi join, in which one row on the right takes or keeps all of its copies on
//! the left. With the copies numbered on both sides, each meets only its own.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, Projection, col,
};

/// Only a set operation joins so: on every column, and with nulls as equal.
fn counts_copies(join: &Join) -> bool {
    let is_decorrelated = matches!(&*join.right, LogicalPlan::SubqueryAlias(own) if own.alias.table().starts_with("__correlated_sq"));
    matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && [&join.left, &join.right].iter().all(|side| side.schema().fields().len() == join.on.len())
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
        && !is_decorrelated
}

/// `side` with a column that numbers the rows of each key, and that column.
fn numbered(side: &Arc<LogicalPlan>, keys: Vec<Expr>, mut name: String) -> Result<(Arc<LogicalPlan>, Expr)> {
    while side.schema().has_column_with_unqualified_name(&name) {
        name.push('_');
    }
    let number = row_number().partition_by(keys).build()?.alias(&name);
    Ok((LogicalPlanBuilder::from(side.clone()).window([number])?.build()?.into(), col(name)))
}

pub(super) fn rewrite(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let join = match node {
        LogicalPlan::Join(join) if counts_copies(&join) => join,
        other => return Ok(Transformed::no(other)),
    };
    let Join { left, right, mut on, join_type, join_constraint, null_equality, schema, .. } = join;
    let (left_keys, right_keys) = on.iter().cloned().unzip();
    let (left, left_number) = numbered(&left, left_keys, "left_copy".into())?;
    let (right, right_number) = numbered(&right, right_keys, "right_copy".into())?;
    on.push((left_number, right_number));
    let join = Join::try_new(left, right, on, None, join_type, join_constraint, null_equality, false)?;
    let columns = Projection::new_from_schema(Arc::new(LogicalPlan::Join(join)), schema);
    Ok(Transformed::yes(LogicalPlan::Projection(columns)))
}
