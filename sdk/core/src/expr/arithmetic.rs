//! Arithmetic on columns of numbers.

use std::sync::Arc;

use super::coerce::coerce_literal;
use super::compare::compare_with;
use super::{ArithmeticOp, CompareOp};
use crate::arrow::array::{ArrayRef, NullArray};
use crate::arrow::compute::kernels::numeric;
use crate::arrow::compute::{CastOptions, cast_with_options, nullif};
use crate::arrow::datatypes::DataType;
use crate::{Error, Result, Value, type_name};

pub(super) fn calculate(left: &ArrayRef, op: ArithmeticOp, right: &ArrayRef) -> Result<ArrayRef> {
    let (a, b) = (left.data_type(), right.data_type());
    if a.is_null() || b.is_null() {
        return Ok(Arc::new(NullArray::new(left.len())));
    }
    if !a.is_numeric() || !b.is_numeric() {
        let (a, b) = (type_name(a), type_name(b));
        return Err(Error::invalid_argument(format!("`{op}` takes numbers, not {a} and {b}")));
    }
    let widen = |array: &ArrayRef| {
        let is_small = |t: &DataType| t.is_integer() && *t != DataType::UInt64;
        let wide = match array.data_type() {
            _ if op == ArithmeticOp::Divide || a.is_floating() || b.is_floating() => DataType::Float64,
            _ if is_small(a) && is_small(b) => DataType::Int64,
            DataType::Decimal32(_, scale)
            | DataType::Decimal64(_, scale)
            | DataType::Decimal128(_, scale)
            | DataType::Decimal256(_, scale) => DataType::Decimal256(76, *scale),
            _ => DataType::Decimal256(76, 0),
        };
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(array, &wide, &strict)
    };
    let (left, right) = (widen(left)?, widen(right)?);
    let divisor = || -> Result<ArrayRef> {
        let zero = coerce_literal(Value::Int(0), right.data_type())?;
        Ok(nullif(&right, &compare_with(&right, CompareOp::Eq, &zero)?)?)
    };
    Ok(match op {
        ArithmeticOp::Add => numeric::add(&left, &right)?,
        ArithmeticOp::Subtract => numeric::sub(&left, &right)?,
        ArithmeticOp::Multiply => numeric::mul(&left, &right)?,
        ArithmeticOp::Divide => numeric::div(&left, &divisor()?)?,
        ArithmeticOp::Remainder => numeric::rem(&left, &divisor()?)?,
    })
}
