//! Comparing a column with a constant or with another column, exactly.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::hash::Hash;

use super::CompareOp;
use super::coerce::{is_binary, repeat};
use crate::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum, Decimal256Array, Float64Array, Scalar,
    downcast_integer_array,
};
use crate::arrow::compute::cast;
use crate::arrow::compute::kernels::cmp;
use crate::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Float64Type, i256,
};
use crate::arrow::error::ArrowError;
use crate::value::{Fraction, compare_floats};
use crate::{Error, ErrorKind, Result, Value, type_name};

/// `array op value`, where `value` has been coerced to the array's type.
pub(super) fn compare_with(array: &ArrayRef, op: CompareOp, value: &Value) -> Result<BooleanArray> {
    if *value == Value::Null || array.data_type().is_null() {
        return Ok(BooleanArray::new_null(array.len()));
    }
    if let Value::Float(number) = value {
        let test = |float| op.accepts(compare_floats(float, *number));
        return Ok(BooleanArray::from_unary(&as_floats(array)?, test));
    }
    if let Some((floor, is_exact)) = in_stored_units(value, array.data_type()) {
        if let Some(constant) = held_exactly(value, array.data_type()) {
            return Ok(kernel(op)(array, &Scalar::new(constant))?);
        }
        let at_floor = if is_exact { Ordering::Equal } else { Ordering::Less };
        return test_stored(array, |stored| op.accepts(stored.cmp(&floor).then(at_floor)));
    }
    let array = comparable(array)?;
    let constant = cast(&repeat(value, 1)?, array.data_type())?;
    Ok(kernel(op)(&array, &Scalar::new(constant))?)
}

/// `value` in the column's own type, if that loses nothing. Arrow's vector kernels can then compare them.
fn held_exactly(value: &Value, data_type: &DataType) -> Option<ArrayRef> {
    let constant = cast(&repeat(value, 1).ok()?, data_type).ok()?;
    Value::from_array(&constant, 0)?.compare(value)?.is_eq().then_some(constant)
}

/// `array IN (values)`, in time that grows with the sum of their sizes.
pub(super) fn is_in(array: &ArrayRef, values: &[Value]) -> Result<BooleanArray> {
    let data_type = array.data_type();
    let found = if data_type.is_floating() {
        let bits = |float: f64| if float.is_nan() { u64::MAX } else { (float + 0.0).to_bits() };
        let set = set_of(values, |value| match value {
            Value::Float(float) => Some(bits(*float)),
            _ => None,
        });
        BooleanArray::from_unary(&as_floats(array)?, |float| set.contains(&bits(float)))
    } else if Fraction::unit_of(data_type).is_some() {
        let set = set_of(values, |value| {
            in_stored_units(value, data_type).and_then(|(stored, exact)| exact.then_some(stored))
        });
        test_stored(array, |stored| set.contains(&stored))?
    } else if data_type.is_string() || is_binary(data_type) {
        let set = set_of(values, |value| match value {
            Value::Text(text) => Some(text.as_bytes()),
            Value::Binary(bytes) => Some(bytes.as_slice()),
            _ => None,
        });
        let bytes = cast(array, &DataType::BinaryView)?;
        BooleanArray::from_unary(bytes.as_binary_view(), |bytes| set.contains(bytes))
    } else {
        let truths = cast(array, &DataType::Boolean)?;
        let listed = [false, true].map(|truth| values.contains(&truth.into()));
        BooleanArray::from_unary(truths.as_boolean(), |truth| listed[usize::from(truth)])
    };
    if values.contains(&Value::Null) {
        return Ok(crate::arrow::compute::or_kleene(&found, &BooleanArray::new_null(found.len()))?);
    }
    Ok(found)
}

fn set_of<'a, K: Hash + Eq>(values: &'a [Value], key: impl Fn(&'a Value) -> Option<K>) -> HashSet<K> {
    values.iter().filter_map(key).collect()
}

pub(super) fn compare_columns(left: &ArrayRef, op: CompareOp, right: &ArrayRef) -> Result<BooleanArray> {
    let (a, b) = (left.data_type(), right.data_type());
    if a.is_null() || b.is_null() {
        return Ok(BooleanArray::new_null(left.len()));
    }
    if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) {
        let test = |x, y| op.accepts(compare_floats(x, y));
        return Ok(BooleanArray::from_binary(&as_floats(left)?, &as_floats(right)?, test));
    }
    if a == b && !a.is_nested() {
        return Ok(kernel(op)(left, right)?);
    }
    if let Some((x, y)) = Fraction::unit_of(a).zip(Fraction::unit_of(b))
        && x.family == y.family
    {
        let left = scaled(left, x.numerator.checked_mul(y.denominator))?;
        let right = scaled(right, y.numerator.checked_mul(x.denominator))?;
        return Ok(kernel(op)(&left, &right)?);
    }
    let common = match (a, b) {
        _ if a.is_string() && b.is_string() => DataType::Utf8View,
        _ if is_binary(a) && is_binary(b) => DataType::BinaryView,
        _ => {
            return Err(Error::invalid_argument(format!(
                "cannot compare {} with {}",
                type_name(a),
                type_name(b)
            )));
        }
    };
    Ok(kernel(op)(&cast(left, &common)?, &cast(right, &common)?)?)
}

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

fn kernel(op: CompareOp) -> Kernel {
    match op {
        CompareOp::Eq => cmp::eq,
        CompareOp::NotEq => cmp::neq,
        CompareOp::Lt => cmp::lt,
        CompareOp::LtEq => cmp::lt_eq,
        CompareOp::Gt => cmp::gt,
        CompareOp::GtEq => cmp::gt_eq,
    }
}

/// A fixed-size column cannot hold a constant of another length.
fn comparable(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::FixedSizeBinary(_) => cast(array, &DataType::LargeBinary)?,
        _ => array.clone(),
    })
}

pub(super) fn as_floats(array: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

/// The largest stored number that is not above `value`, and whether it equals it.
fn in_stored_units(value: &Value, data_type: &DataType) -> Option<(i256, bool)> {
    let (value, unit) = (value.fraction()?, Fraction::unit_of(data_type)?);
    let beyond_all = if value.numerator.is_negative() { i256::MIN } else { i256::MAX };
    let Some(numerator) = value.numerator.checked_mul(unit.denominator) else {
        return Some((beyond_all, false));
    };
    let denominator = value.denominator.checked_mul(unit.numerator)?;
    let (quotient, rest) = (numerator.checked_div(denominator)?, numerator.checked_rem(denominator)?);
    let floor = if rest.is_negative() { quotient - i256::ONE } else { quotient };
    Some((floor, rest == i256::ZERO))
}

/// Evaluates `$body` with `$typed` as the stored integers, and `$widen` to make each an `i256`.
macro_rules! with_stored {
    ($array:expr, |$typed:ident, $widen:ident| $body:expr) => {{
        fn narrow(stored: impl Into<i128>) -> i256 {
            i256::from_i128(stored.into())
        }
        let integers = match $array.data_type() {
            temporal if temporal.is_temporal() => cast($array, &DataType::Int64)?,
            _ => $array.clone(),
        };
        let $typed = integers.as_ref();
        downcast_integer_array!(
            $typed => { let $widen = narrow; $body }
            DataType::Decimal32(..) => { let ($typed, $widen) = ($typed.as_primitive::<Decimal32Type>(), narrow); $body }
            DataType::Decimal64(..) => { let ($typed, $widen) = ($typed.as_primitive::<Decimal64Type>(), narrow); $body }
            DataType::Decimal128(..) => { let ($typed, $widen) = ($typed.as_primitive::<Decimal128Type>(), narrow); $body }
            DataType::Decimal256(..) => { let ($typed, $widen) = ($typed.as_primitive::<Decimal256Type>(), |wide: i256| wide); $body }
            other => return Err(Error::unsupported(format!("cannot compare values of type {}", type_name(other))))
        )
    }};
}

fn test_stored(array: &ArrayRef, test: impl Fn(i256) -> bool) -> Result<BooleanArray> {
    Ok(with_stored!(array, |typed, widen| BooleanArray::from_unary(typed, |stored| test(widen(stored)))))
}

fn scaled(array: &ArrayRef, factor: Option<i256>) -> Result<Decimal256Array> {
    let times = |stored: i256| {
        factor.and_then(|factor| stored.checked_mul(factor)).ok_or_else(|| {
            Error::new(ErrorKind::Overflow, "the columns' scales are too far apart to compare")
        })
    };
    with_stored!(array, |typed, widen| typed.try_unary(|stored| times(widen(stored))))
}
