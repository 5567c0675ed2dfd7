//! Arithmetic that fails where its result does not fit. DataFusion's integers wrap around, and its decimals
//! outgrow their precision, so that they lose digits when they are written.

use datafusion::arrow::datatypes::{
    DECIMAL32_MAX_PRECISION, DECIMAL64_MAX_PRECISION, DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION,
    DataType,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};

use super::ExactFunction;

pub(super) fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let (checked, left, right) = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus => (Some(ExactFunction::Add), left, right),
            Operator::Minus => (Some(ExactFunction::Subtract), left, right),
            Operator::Multiply => (Some(ExactFunction::Multiply), left, right),
            Operator::Divide => (None, left, right),
            _ => return Ok(Transformed::no(expr)),
        },
        Expr::Negative(value) if type_of(value).is_signed_integer() => {
            let zero = lit(ScalarValue::new_zero(&type_of(value))?);
            return Ok(Transformed::yes(ExactFunction::Subtract.call(vec![zero, *value.clone()])));
        }
        _ => return Ok(Transformed::no(expr)),
    };
    // The right side is asked first: it is the short one in a long chain.
    let operands = type_of(right);
    Ok(match (checked, &expr) {
        (Some(checked), _) if operands.is_integer() && type_of(left) == operands => {
            Transformed::yes(checked.call(vec![*left.clone(), *right.clone()]))
        }
        _ if operands.is_decimal() && has_max_precision(&type_of(&expr)) => {
            Transformed::yes(ExactFunction::WithinPrecision.call(vec![expr]))
        }
        _ => Transformed::no(expr),
    })
}

/// A result gets as many digits as it can need, up to this.
pub(super) fn has_max_precision(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Decimal32(DECIMAL32_MAX_PRECISION, _)
            | DataType::Decimal64(DECIMAL64_MAX_PRECISION, _)
            | DataType::Decimal128(DECIMAL128_MAX_PRECISION, _)
            | DataType::Decimal256(DECIMAL256_MAX_PRECISION, _)
    )
}
