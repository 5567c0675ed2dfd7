//! A source's figures, as DataFusion's optimizer takes them.

use std::fmt::Debug;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue};
use overhand_sdk::{Estimate, Statistics, Value};

/// `value` in `data_type`, if that holds it exactly. A float never counts: the two sides order them differently.
pub(crate) fn to_scalar(value: &Value, data_type: &DataType) -> Option<ScalarValue> {
    let whole = |nanos: i128, per_unit: i128| i64::try_from(nanos / per_unit).ok();
    let own = match (value, data_type) {
        (Value::Boolean(truth), _) => ScalarValue::from(*truth),
        (Value::Int(number), _) => ScalarValue::from(*number),
        (Value::Decimal { unscaled, scale }, _) => {
            ScalarValue::Decimal128(Some(*unscaled), 38, i8::try_from(*scale).ok()?)
        }
        (Value::Text(text), _) => ScalarValue::from(text.as_str()),
        (Value::Binary(bytes), _) => ScalarValue::Binary(Some(bytes.clone())),
        (Value::Date(days), _) => ScalarValue::Date32(Some(*days)),
        (Value::Time(nanos), _) => ScalarValue::Time64Nanosecond(Some(*nanos)),
        (Value::Timestamp(nanos), DataType::Timestamp(unit, _)) => ScalarValue::from(match unit {
            TimeUnit::Second => whole(*nanos, 1_000_000_000)?,
            TimeUnit::Millisecond => whole(*nanos, 1_000_000)?,
            TimeUnit::Microsecond => whole(*nanos, 1_000)?,
            TimeUnit::Nanosecond => whole(*nanos, 1)?,
        }),
        _ => return None,
    };
    let scalar = own.cast_to(data_type).ok()?;
    Value::from_array(&scalar.to_array().ok()?, 0)?.compare(value)?.is_eq().then_some(scalar)
}

fn precision<T, U: Debug + Clone + Eq + PartialOrd>(
    estimate: &Estimate<T>,
    convert: impl Fn(&T) -> Option<U>,
) -> Precision<U> {
    match estimate {
        Estimate::Exact(value) => convert(value).map_or(Precision::Absent, Precision::Exact),
        Estimate::Estimated(value) => convert(value).map_or(Precision::Absent, Precision::Inexact),
        Estimate::Unknown => Precision::Absent,
    }
}

fn count(estimate: &Estimate<u64>) -> Precision<usize> {
    precision(estimate, |count| usize::try_from(*count).ok())
}

/// A count summed over row groups can be far more than the integers between the bounds. DataFusion divides a
/// join's rows by it, and would then broadcast a large side.
fn distinct_between(
    counted: Precision<usize>,
    min: &Precision<ScalarValue>,
    max: &Precision<ScalarValue>,
) -> Precision<usize> {
    let bounds = min.get_value().zip(max.get_value()).filter(|(min, _)| min.data_type().is_integer());
    let most = bounds.and_then(|(min, max)| max.distance(min)?.checked_add(1)).unwrap_or(usize::MAX);
    counted.map(|count| count.min(most)).to_inexact()
}

pub(super) fn to_engine_statistics(
    statistics: &Statistics,
    schema: &Schema,
) -> datafusion::common::Statistics {
    let rows = count(&statistics.rows);
    // A source knows only the bytes of whole rows. What numbers do not take is shared by the other columns.
    let widths: Vec<_> = schema.fields().iter().map(|field| field.data_type().primitive_width()).collect();
    let fixed = |width: usize| rows.to_inexact().multiply(&Precision::Exact(width));
    let all_fixed = fixed(widths.iter().flatten().sum());
    let others = widths.iter().filter(|width| width.is_none()).count();
    let total =
        if others == 0 && all_fixed.get_value().is_some() { all_fixed } else { count(&statistics.bytes) };
    let share = match total.get_value().zip(all_fixed.get_value()).zip(rows.get_value()) {
        Some(((total, fixed), rows)) => {
            Precision::Inexact((total.saturating_sub(*fixed) / others.max(1)).max(*rows))
        }
        None => Precision::Absent,
    };
    let column = |(field, width): (&std::sync::Arc<Field>, &Option<usize>)| {
        let figures = statistics.columns.get(field.name()).cloned().unwrap_or_default();
        let bound = |bound| precision(bound, |value| to_scalar(value, field.data_type()));
        let (min, max) = (bound(&figures.min), bound(&figures.max));
        ColumnStatistics::new_unknown()
            .with_null_count(count(&figures.nulls))
            .with_distinct_count(distinct_between(count(&figures.distinct), &min, &max))
            .with_min_value(min)
            .with_max_value(max)
            .with_byte_size(width.map_or(share, fixed))
    };
    let column_statistics = schema.fields().iter().zip(&widths).map(column).collect();
    datafusion::common::Statistics { num_rows: rows, total_byte_size: total, column_statistics }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_integers_are_distinct_than_lie_between_the_bounds() {
        let between = |min: ScalarValue, max: ScalarValue| {
            distinct_between(Precision::Exact(500), &Precision::Exact(min), &Precision::Inexact(max))
        };
        assert_eq!(between((-4_i64).into(), 5_i64.into()), Precision::Inexact(10));
        assert_eq!(between(i64::MIN.into(), i64::MAX.into()), Precision::Inexact(500));
        assert_eq!(between("a".into(), "b".into()), Precision::Inexact(500));
    }
}
