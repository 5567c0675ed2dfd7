//! PostgreSQL's `->`, which gives JSON, and `->>`, which gives text.
//!
//! DataFusion's parser binds them more loosely than a comparison, and so reads `j ->> 'a' = 'x'` as
//! `j ->> ('a' = 'x')`. A truth value is neither JSON nor a path, so such a tree can be set right.
//! Any other might have had its parentheses written, of which no trace is left, and is refused.

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Like, Operator, ScalarUDF};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::JsonFunction;

#[derive(Debug)]
pub(crate) struct JsonOperators;

impl ExprPlanner for JsonOperators {
    fn plan_binary_op(&self, both: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let function = match both.op {
            BinaryOperator::Arrow => JsonFunction::Extract,
            BinaryOperator::LongArrow => JsonFunction::ExtractString,
            _ => return Ok(PlannerResult::Original(both)),
        };
        let RawBinaryExpr { mut left, mut right, op } = both;
        let (is_compared, is_tested) =
            (last_operand(&mut left).is_some(), first_operand(&mut right).is_some());
        let json = last_operand(&mut left).map(|own| own.clone()).unwrap_or_else(|| left.clone());
        let path = first_operand(&mut right).map(|own| own.clone()).unwrap_or_else(|| right.clone());
        if (is_compared && is_tested) || !matches!(path, Expr::Literal(..) | Expr::Column(_)) {
            return plan_err!(
                "it is not clear where the path after {op} ends. Write parentheses, as in (j {op} 'a') || 'x', \
                 or json_extract_string(j, path) for a path that is computed"
            );
        }
        let call = ScalarUDF::from(function).call(vec![json, path]);
        Ok(PlannerResult::Planned(if let Some(operand) = last_operand(&mut left) {
            *operand = call;
            left
        } else if let Some(operand) = first_operand(&mut right) {
            *operand = call;
            right
        } else {
            call
        }))
    }
}

fn compares(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// What `test` starts with, if it is a comparison or the like.
fn first_operand(test: &mut Expr) -> Option<&mut Expr> {
    match test {
        Expr::BinaryExpr(BinaryExpr { left, op, .. }) if compares(*op) => Some(left),
        Expr::IsNull(first)
        | Expr::IsNotNull(first)
        | Expr::Like(Like { expr: first, .. })
        | Expr::InList(InList { expr: first, .. })
        | Expr::Between(Between { expr: first, .. }) => Some(first),
        _ => None,
    }
}

/// What `test` ends with, if it is a comparison.
fn last_operand(test: &mut Expr) -> Option<&mut Expr> {
    match test {
        Expr::BinaryExpr(BinaryExpr { right, op, .. }) if compares(*op) => Some(right),
        _ => None,
    }
}
