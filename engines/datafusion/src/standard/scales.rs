//! A constant that is added to a decimal gets that decimal's scale once. Arrow would scale both sides for each row,
//! which takes several times as long as the addition. The result keeps its type.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) = &mut expr else {
        return Transformed::no(expr);
    };
    let (constant, other) = if is_constant(left) { (left, right) } else { (right, left) };
    let Some(scaled) = scaled_type(constant, other, schema) else { return Transformed::no(expr) };
    **constant = cast(std::mem::take(constant), scaled);
    Transformed::yes(expr)
}

fn is_constant(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(..))
        || matches!(expr, Expr::Cast(own) if matches!(*own.expr, Expr::Literal(..)))
}

fn scaled_type(constant: &Expr, other: &Expr, schema: &DFSchema) -> Option<DataType> {
    let DataType::Decimal128(digits, own) = is_constant(constant).then(|| constant.get_type(schema))?.ok()?
    else {
        return None;
    };
    let DataType::Decimal128(_, scale) = other.get_type(schema).ok()? else { return None };
    let digits =
        digits.checked_add(scale.abs_diff(own)).filter(|digits| *digits <= DECIMAL128_MAX_PRECISION)?;
    (own < scale).then_some(DataType::Decimal128(digits, scale))
}
