//! A batch's values one by one, in the few forms that a server's encoder must know.

use std::ops::Range;

use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, StringViewArray, new_null_array,
};
use overhand_sdk::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result, Value, type_name};

pub(crate) const NANOS_PER_DAY: i128 = 86_400_000_000_000;

#[derive(Clone)]
pub(crate) enum Cell<'a> {
    Null,
    Boolean(bool),
    Int(i128),
    Float(f64),
    /// The digits, and how many of them follow the point.
    Decimal(i256, i8),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// In days since 1970. The next three are in nanoseconds.
    Date(i32),
    Timestamp(i128),
    Time(i128),
    Duration(i128),
    Interval(IntervalMonthDayNano),
    /// The column of all items, and which are this list's.
    List(&'a Cells, Range<usize>),
    /// As a list, with the keys and the values.
    Map(&'a [Cells; 2], Range<usize>),
    /// The fields, and the row.
    Struct(&'a [Cells], usize),
}

/// One column.
pub(crate) struct Cells {
    pub(crate) field: FieldRef,
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Null,
    Boolean(BooleanBuffer),
    Int(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, i8),
    WideDecimal(ScalarBuffer<i256>, i8),
    Text(StringViewArray),
    Bytes(BinaryViewArray),
    Date(ScalarBuffer<i32>),
    /// Counts, and the nanoseconds in each.
    Timestamp(ScalarBuffer<i64>, i128),
    Time(ScalarBuffer<i64>, i128),
    Duration(ScalarBuffer<i64>, i128),
    Interval(ScalarBuffer<IntervalMonthDayNano>),
    List(OffsetBuffer<i64>, Box<Cells>),
    Map(OffsetBuffer<i32>, Box<[Cells; 2]>),
    Struct(Vec<Cells>),
}

fn nanos_per(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

pub(crate) fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn natives<T: ArrowPrimitiveType>(column: &ArrayRef, to: &DataType) -> Result<ScalarBuffer<T::Native>> {
    Ok(cast(column, to)?.as_primitive::<T>().values().clone())
}

impl Cells {
    pub(crate) fn of_batch(batch: &RecordBatch) -> Result<Vec<Self>> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        columns
            .map(|(field, column)| Self::new(field, column).map_err(|error| in_column(field, error)))
            .collect()
    }

    /// One value of the type of `field`, with which an encoder can be tried before there are rows.
    pub(crate) fn example(field: &FieldRef) -> Result<Self> {
        let decoded = match field.data_type() {
            DataType::Dictionary(_, values) => values,
            DataType::RunEndEncoded(_, values) => values.data_type(),
            other => other,
        };
        Ok(Self { nulls: None, ..Self::new(field, &new_null_array(decoded, 1))? })
    }

    fn new(field: &FieldRef, column: &ArrayRef) -> Result<Self> {
        use DataType as T;
        let counts = || natives::<Int64Type>(column, &T::Int64);
        let values = match column.data_type() {
            T::Dictionary(_, values) => return Self::new(field, &cast(column, values)?),
            T::RunEndEncoded(_, values) => return Self::new(field, &cast(column, values.data_type())?),
            T::Null => Values::Null,
            T::Boolean => Values::Boolean(column.as_boolean().values().clone()),
            T::UInt64 => Values::Unsigned(natives::<UInt64Type>(column, &T::UInt64)?),
            own if own.is_integer() => Values::Int(counts()?),
            own if own.is_floating() => Values::Float(natives::<Float64Type>(column, &T::Float64)?),
            T::Decimal32(digits, scale) | T::Decimal64(digits, scale) | T::Decimal128(digits, scale) => {
                Values::Decimal(natives::<Decimal128Type>(column, &T::Decimal128(*digits, *scale))?, *scale)
            }
            own @ T::Decimal256(_, scale) => {
                Values::WideDecimal(natives::<Decimal256Type>(column, own)?, *scale)
            }
            own if own.is_string() => Values::Text(cast(column, &T::Utf8View)?.as_string_view().clone()),
            own if own.is_binary() => Values::Bytes(cast(column, &T::BinaryView)?.as_binary_view().clone()),
            T::Date32 | T::Date64 => Values::Date(natives::<Date32Type>(column, &T::Date32)?),
            T::Timestamp(unit, _) => Values::Timestamp(counts()?, nanos_per(unit)),
            T::Time32(unit) => {
                Values::Time(natives::<Int64Type>(&cast(column, &T::Int32)?, &T::Int64)?, nanos_per(unit))
            }
            T::Time64(unit) => Values::Time(counts()?, nanos_per(unit)),
            T::Duration(unit) => Values::Duration(counts()?, nanos_per(unit)),
            T::Interval(_) => Values::Interval(natives::<IntervalMonthDayNanoType>(
                column,
                &IntervalMonthDayNanoType::DATA_TYPE,
            )?),
            T::List(item)
            | T::LargeList(item)
            | T::FixedSizeList(item, _)
            | T::ListView(item)
            | T::LargeListView(item) => {
                let lists = cast(column, &T::LargeList(item.clone()))?;
                let lists = lists.as_list::<i64>();
                Values::List(lists.offsets().clone(), Box::new(Self::new(item, lists.values())?))
            }
            T::Map(..) => {
                let (map, (key, value)) = (column.as_map(), column.as_map().entries_fields());
                let part = |field: &Field, column| Self::new(&field.clone().into(), column);
                Values::Map(
                    map.offsets().clone(),
                    Box::new([part(key, map.keys())?, part(value, map.values())?]),
                )
            }
            T::Struct(fields) => {
                let columns = fields.iter().zip(column.as_struct().columns());
                Values::Struct(
                    columns.map(|(field, column)| Self::new(field, column)).collect::<Result<_>>()?,
                )
            }
            other => return Err(no_type("a database", other)),
        };
        Ok(Self { field: field.clone(), nulls: column.logical_nulls(), values })
    }

    #[inline(always)]
    pub(crate) fn get(&self, row: usize) -> Cell<'_> {
        match &self.values {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Cell::Null,
            Values::Null => Cell::Null,
            Values::Boolean(values) => Cell::Boolean(values.value(row)),
            Values::Int(values) => Cell::Int(values[row].into()),
            Values::Unsigned(values) => Cell::Int(values[row].into()),
            Values::Float(values) => Cell::Float(values[row]),
            Values::Decimal(values, scale) => Cell::Decimal(i256::from_i128(values[row]), *scale),
            Values::WideDecimal(values, scale) => Cell::Decimal(values[row], *scale),
            Values::Text(values) => Cell::Text(values.value(row)),
            Values::Bytes(values) => Cell::Bytes(values.value(row)),
            Values::Date(values) => Cell::Date(values[row]),
            Values::Timestamp(counts, nanos) => Cell::Timestamp(i128::from(counts[row]) * nanos),
            Values::Time(counts, nanos) => Cell::Time(i128::from(counts[row]) * nanos),
            Values::Duration(counts, nanos) => Cell::Duration(i128::from(counts[row]) * nanos),
            Values::Interval(values) => Cell::Interval(values[row]),
            Values::List(ends, items) => Cell::List(items, ends[row] as usize..ends[row + 1] as usize),
            Values::Map(ends, entries) => Cell::Map(entries, ends[row] as usize..ends[row + 1] as usize),
            Values::Struct(fields) => Cell::Struct(fields, row),
        }
    }
}

impl<'a> Cell<'a> {
    /// A filter's constant.
    pub(crate) fn of_value(value: &'a Value) -> Option<Self> {
        Some(match value {
            Value::Boolean(truth) => Self::Boolean(*truth),
            Value::Int(number) => Self::Int((*number).into()),
            Value::Decimal { unscaled, scale } => {
                Self::Decimal(i256::from_i128(*unscaled), (*scale).try_into().ok()?)
            }
            Value::Float(number) => Self::Float(*number),
            Value::Text(text) => Self::Text(text),
            Value::Binary(bytes) => Self::Bytes(bytes),
            Value::Date(days) => Self::Date(*days),
            Value::Timestamp(nanos) => Self::Timestamp(*nanos),
            Value::Time(nanos) => Self::Time((*nanos).into()),
            _ => return None,
        })
    }
}

/// `nanos` in the server's `unit`, which has `per_unit` of them. Nothing is rounded.
pub(crate) fn in_units(nanos: i128, per_unit: i128, unit: &str) -> Result<i64> {
    if nanos % per_unit != 0 {
        return Err(Error::invalid_data(format!(
            "it holds a time finer than {unit}, which the server would round"
        ))
        .with_hint(format!("convert it to {unit} first")));
    }
    i64::try_from(nanos / per_unit).map_err(|_| out_of_range("a time"))
}

pub(crate) fn out_of_range(what: &str) -> Error {
    Error::invalid_data(format!("it holds {what} that the server has no room for"))
        .with_hint("leave the column or those rows out")
}

pub(crate) fn no_type(server: &str, data_type: &DataType) -> Error {
    Error::unsupported(format!("{server} has no type for {}", type_name(data_type)))
        .with_hint("leave the column out, or convert it")
}

pub(crate) fn in_column(field: &Field, error: Error) -> Error {
    error.at(format_args!("column `{}`", field.name()))
}
