//! Joins on `IS NOT DISTINCT FROM` get plain keys. DataFusion has one rule for nulls in each join, and mixes the
//! keys of `=` up with these when it merges joins and filters.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result, ScalarValue};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Operator, binary_expr, lit, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::ExactFunction;

/// It must run right after the rule that finds a join's keys.
#[derive(Debug)]
pub(super) struct NullSafeRule;

impl OptimizerRule for NullSafeRule {
    fn name(&self) -> &str {
        "overhand_null_safe_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        use JoinType::{Full, Inner, Left, Right};
        match plan {
            // No filter above a semi or anti join can name both sides, so those gain no keys.
            LogicalPlan::Join(join)
                if join.null_equality == NullEquality::NullEqualsNull
                    && matches!(join.join_type, Inner | Left | Right | Full) =>
            {
                with_plain_keys(join).map(LogicalPlan::Join).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}

fn with_plain_keys(join: Join) -> Result<Join> {
    let (mut on, mut tests) = (Vec::new(), Vec::from_iter(join.filter));
    for (left, right) in join.on {
        let stand_in = ScalarValue::new_default(&left.get_type(join.left.schema())?).ok();
        match stand_in.filter(|own| !own.is_null() && !left.is_volatile() && !right.is_volatile()) {
            Some(stand_in) => {
                let filled =
                    |key: &Expr| when(key.clone().is_null(), lit(stand_in.clone())).otherwise(key.clone());
                // `IS NULL` would do too, but would have one name for a column and for its cast.
                let is_stand_in = |key| binary_expr(key, Operator::IsNotDistinctFrom, lit(stand_in.clone()));
                on.extend([(filled(&left)?, filled(&right)?), (is_stand_in(left), is_stand_in(right))]);
            }
            None => tests.push(ExactFunction::Opaque.call(vec![binary_expr(
                left,
                Operator::IsNotDistinctFrom,
                right,
            )])),
        }
    }
    Ok(Join { on, filter: conjunction(tests), null_equality: NullEquality::NullEqualsNothing, ..join })
}
