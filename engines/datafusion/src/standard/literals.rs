//! A literal takes its type from what it is compared with.
//!
//! DataFusion reads a time in nanoseconds, which end in 2262, a date beside an instant as midnight in UTC, a number
//! with a point as a double, and a UUID's text as its bytes.

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast, cast, lit};
use overhand_sdk::types::{is_uuid, parse_uuid};
use overhand_sdk::{Error, type_name};

use super::{ExactFunction, is_comparison};
use crate::error::to_engine;
use crate::types::value_type;

/// A double keeps any number of this many digits.
const MAX_EXACT_DIGITS: usize = f64::DIGITS as usize;
const UNITS: [(TimeUnit, i128); 4] = [
    (TimeUnit::Second, 1_000_000_000),
    (TimeUnit::Millisecond, 1_000_000),
    (TimeUnit::Microsecond, 1_000),
    (TimeUnit::Nanosecond, 1),
];

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match &mut expr {
        Expr::BinaryExpr(both) if is_comparison(both.op) => match is_literal(&both.left) {
            true => suit(&mut both.right, vec![&mut both.left], schema)?,
            false => suit(&mut both.left, vec![&mut both.right], schema)?,
        },
        Expr::Between(range) => suit(&mut range.expr, vec![&mut range.low, &mut range.high], schema)?,
        Expr::InList(list) => suit(&mut list.expr, list.list.iter_mut().collect(), schema)?,
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            match (&**value, field.data_type()) {
                (Expr::Literal(ScalarValue::Float64(Some(number)), _), to) if to.is_decimal() => {
                    if let Some(digits) = digits_of(*number, to)? {
                        **value = lit(digits);
                    }
                }
                (value, DataType::Timestamp(TimeUnit::Nanosecond, zone))
                    if text_of(value).and_then(|text| nanos_of(text, None)).is_some_and(is_beyond_nanos) =>
                {
                    let in_micros = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
                    *field = field.as_ref().clone().with_data_type(in_micros).into();
                }
                (text, DataType::Date32) if may_have_a_time(text, schema) => {
                    **value = ExactFunction::WrittenDay.call(vec![text.clone()]);
                }
                _ => return Ok(Transformed::no(expr)),
            }
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

fn may_have_a_time(text: &Expr, schema: &DFSchema) -> bool {
    text.get_type(schema).is_ok_and(|own| value_type(&own).is_string())
        && text_of(text).is_none_or(|text| text.contains(':'))
        && !matches!(text, Expr::ScalarFunction(call) if call.func.inner().downcast_ref() == Some(&ExactFunction::WrittenDay))
}

fn is_literal(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(..)) || time_text_of(expr).is_some()
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// The text of `'…'`, `TIMESTAMP '…'` and `DATE '…'`.
fn time_text_of(expr: &Expr) -> Option<&str> {
    let Expr::Cast(Cast { expr, field }) = expr else { return text_of(expr) };
    text_of(expr).filter(|text| match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => true,
        DataType::Timestamp(TimeUnit::Microsecond, None) => nanos_of(text, None).is_some_and(is_beyond_nanos),
        DataType::Date32 => text.len() <= "2024-01-31".len(),
        _ => false,
    })
}

/// Text with no offset is a time of day in `zone`.
fn nanos_of(text: &str, zone: Option<&str>) -> Option<i128> {
    let time = string_to_datetime(&zone.unwrap_or("+00:00").parse::<Tz>().ok()?, text).ok()?;
    Some(i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos()))
}

fn is_beyond_nanos(nanos: i128) -> bool {
    i64::try_from(nanos).is_err()
}

/// Gives `others` types that `operand` can be compared with exactly.
fn suit(operand: &mut Expr, mut others: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    let field_of = |expr: &Expr| expr.to_field(schema).ok().map(|(_, field)| field);
    let type_of = |expr: &Expr| field_of(expr).map(|field| value_type(field.data_type()).clone());
    let is_date = |expr: &Expr| matches!(type_of(expr), Some(DataType::Date32 | DataType::Date64));
    if is_date(operand)
        && let Some(DataType::Timestamp(_, zone)) = others
            .iter()
            .filter_map(|other| type_of(other))
            .find(|own| matches!(own, DataType::Timestamp(..)))
    {
        *operand = cast(std::mem::take(operand), DataType::Timestamp(TimeUnit::Second, zone));
    }
    let Some(field) = field_of(operand) else { return Ok(()) };
    let DataType::Timestamp(unit, zone) = value_type(field.data_type()) else {
        return others.into_iter().try_for_each(|other| suit_value(&field, other));
    };
    let times = Vec::from_iter(others.iter().map(|other| nanos_of(time_text_of(other)?, zone.as_deref())));
    // A column of nanoseconds holds no such time, and can give up its last digits to be compared with one.
    let is_far = |time: &Option<i128>| time.is_some_and(is_beyond_nanos);
    let mut unit = *unit;
    if unit == TimeUnit::Nanosecond && times.iter().all(is_far) {
        unit = TimeUnit::Microsecond;
        *operand = cast(std::mem::take(operand), DataType::Timestamp(unit, zone.clone()));
    }
    for (other, time) in others.iter_mut().zip(times) {
        let exact_in = |(own, step): (TimeUnit, i128)| {
            let count = time.filter(|nanos| own >= unit && nanos % step == 0)? / step;
            ScalarValue::Int64(Some(count.try_into().ok()?))
                .cast_to(&DataType::Timestamp(own, zone.clone()))
                .ok()
        };
        match UNITS.into_iter().find_map(exact_in) {
            Some(time) => **other = lit(time),
            None if is_date(other) => {
                **other = cast(std::mem::take(other), DataType::Timestamp(unit, zone.clone()))
            }
            None => {}
        }
    }
    Ok(())
}

fn suit_value(field: &FieldRef, other: &mut Expr) -> Result<()> {
    if let Some(text) = text_of(other).filter(|_| is_uuid(field)) {
        let bytes = parse_uuid(text).ok_or_else(|| {
            let error =
                Error::invalid_argument(format!("`{}` is a UUID, and '{text}' is none", field.name()));
            to_engine(error.with_hint("write it as '123e4567-e89b-12d3-a456-426614174000'"))
        })?;
        *other = lit(ScalarValue::FixedSizeBinary(16, Some(bytes.into())));
    } else if let Expr::Literal(ScalarValue::Float64(Some(number)), _) = other
        && let Some(decimal) = as_decimal(field.data_type())
        && let Some(digits) = digits_of(*number, &decimal)?
    {
        let (whole, fraction) = digits.trim_start_matches('-').split_once('.').unwrap_or((&digits, ""));
        if whole.len() + fraction.len() <= usize::from(DECIMAL128_MAX_PRECISION) {
            let own = DataType::Decimal128((whole.len() + fraction.len()) as u8, fraction.len() as i8);
            *other = lit(ScalarValue::try_from_string(digits, &own)?);
        }
    }
    Ok(())
}

/// For the types that have more digits than a double.
fn as_decimal(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Int64 | DataType::UInt64 => Some(DataType::Decimal128(20, 0)),
        other => other.is_decimal().then(|| other.clone()),
    }
}

/// The digits that the user wrote, if `number` still has them. It is refused if the lost ones could count in `decimal`.
fn digits_of(number: f64, decimal: &DataType) -> Result<Option<String>> {
    let digits = number.to_string();
    let significant = digits.replace(['-', '.'], "").trim_matches('0').len();
    let (DataType::Decimal32(_, scale)
    | DataType::Decimal64(_, scale)
    | DataType::Decimal128(_, scale)
    | DataType::Decimal256(_, scale)) = decimal
    else {
        return Ok(None);
    };
    let steps = number.abs() * 10_f64.powi(i32::from(*scale));
    if significant > MAX_EXACT_DIGITS && steps >= 10_f64.powi(MAX_EXACT_DIGITS as i32) {
        let error = Error::invalid_argument(format!(
            "the number near {digits} has more than {MAX_EXACT_DIGITS} digits, and SQL reads it as a DOUBLE, which rounds it"
        ));
        return Err(to_engine(
            error.with_hint(format!("put it in quotes: CAST('…' AS {})", type_name(decimal))),
        ));
    }
    Ok((number.is_finite() && significant <= MAX_EXACT_DIGITS).then_some(digits))
}
