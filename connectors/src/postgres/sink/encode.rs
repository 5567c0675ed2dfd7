//! From Arrow columns to the server's types, and to the text that its input functions read.

use chrono::{Datelike, NaiveDate};
use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::{Error, Result};

/// The calendar repeats every 400 years.
const DAYS_PER_ERA: i64 = 146_097;
const SECONDS_PER_DAY: i64 = 86_400;
/// 4714-11-24 BC, in days from 1970.
const MIN_DAY: i64 = -2_440_588;

/// The type that holds every value of `data_type`.
pub(super) fn sql_type(data_type: &DataType) -> Result<String> {
    use DataType as T;
    Ok(match data_type {
        T::Boolean => "boolean",
        T::Int8 | T::UInt8 | T::Int16 => "smallint",
        T::UInt16 | T::Int32 => "integer",
        T::UInt32 | T::Int64 => "bigint",
        T::UInt64 => "numeric(20,0)",
        T::Float16 | T::Float32 => "real",
        T::Float64 => "double precision",
        T::Decimal32(digits, scale)
        | T::Decimal64(digits, scale)
        | T::Decimal128(digits, scale)
        | T::Decimal256(digits, scale) => {
            return Ok(if *scale < 0 { "numeric".into() } else { format!("numeric({digits},{scale})") });
        }
        T::Null | T::Utf8 | T::LargeUtf8 | T::Utf8View => "text",
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => "bytea",
        T::Date32 | T::Date64 => "date",
        T::Time32(_) | T::Time64(_) => "time without time zone",
        T::Timestamp(_, None) => "timestamp without time zone",
        T::Timestamp(_, Some(_)) => "timestamp with time zone",
        T::Dictionary(_, values) => return sql_type(values),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) if !item.data_type().is_nested() => {
            return Ok(sql_type(item.data_type())? + "[]");
        }
        other => {
            return Err(Error::unsupported(format!(
                "PostgreSQL has no type for {}",
                overhand_sdk::type_name(other)
            ))
            .with_hint("leave the column out"));
        }
    }
    .to_owned())
}

fn column_texts(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields()).map(|(column, field)| {
        texts(column).map_err(|error| error.at(format_args!("column `{}`", field.name())))
    });
    columns.collect()
}

/// Each row as a JSON array of texts and nulls.
pub(super) fn json_rows(batch: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    let columns = column_texts(batch)?;
    let row = |row: usize| {
        let values: Vec<_> = columns.iter().map(|column| &column[row]).collect();
        serde_json::to_vec(&values).map_err(Error::external)
    };
    (0..batch.num_rows()).map(row).collect()
}

/// Each value as the server's input function reads it.
fn texts(column: &ArrayRef) -> Result<Vec<Option<String>>> {
    use DataType as T;
    let cast = |column: &ArrayRef, to: &T| {
        cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })
    };
    let in_micros = match column.data_type() {
        T::Dictionary(_, values) => return texts(&cast(column, values)?),
        T::Date64 => return texts(&cast(column, &T::Date32)?),
        T::Float16 => return texts(&cast(column, &T::Float32)?),
        T::List(item) | T::FixedSizeList(item, _) => {
            return texts(&cast(column, &T::LargeList(item.clone()))?);
        }
        T::LargeList(_) => {
            return column.as_list::<i64>().iter().map(|items| items.map(array_text).transpose()).collect();
        }
        T::Date32 => {
            let date = |days: i32| dated(days.into(), "");
            return column
                .as_primitive::<Date32Type>()
                .iter()
                .map(|days| days.map(date).transpose())
                .collect();
        }
        T::Timestamp(unit, zone) => {
            let (ticks, text) = (cast(column, &T::Int64)?, |ticks| timestamp(ticks, *unit, zone.is_some()));
            return ticks
                .as_primitive::<Int64Type>()
                .iter()
                .map(|ticks| ticks.map(text).transpose())
                .collect();
        }
        T::Time64(TimeUnit::Nanosecond) => Some(T::Time64(TimeUnit::Microsecond)),
        _ => None,
    };
    if let Some(in_micros) = in_micros
        && *cast(&cast(column, &in_micros)?, column.data_type())? != **column
    {
        return Err(nanoseconds());
    }
    let (options, nulls) = (FormatOptions::new().with_display_error(false), column.logical_nulls());
    let formatter = ArrayFormatter::try_new(column, &options)?;
    let mark = if sql_type(column.data_type())? == "bytea" { "\\x" } else { "" };
    let text = |row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
        true => Ok(None),
        false => {
            let mut text = mark.to_owned();
            formatter.value(row).write(&mut text)?;
            Ok(Some(text))
        }
    };
    (0..column.len()).map(text).collect()
}

pub(super) fn nanoseconds() -> Error {
    Error::invalid_data("it holds nanoseconds, which PostgreSQL would round")
        .with_hint("convert it to microseconds first")
}

fn max_year(has_time: bool) -> i64 {
    if has_time { 294_276 } else { 5_874_897 }
}

pub(super) fn outside_calendar(has_time: bool) -> Error {
    Error::invalid_data(format!(
        "it holds a day outside PostgreSQL's, from 4714 BC to {}",
        max_year(has_time)
    ))
    .with_hint("leave the column or those rows out")
}

fn timestamp(ticks: i64, unit: TimeUnit, is_instant: bool) -> Result<String> {
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let (seconds, nanos) =
        (ticks.div_euclid(per_second), ticks.rem_euclid(per_second) * (1_000_000_000 / per_second));
    if nanos % 1000 != 0 {
        return Err(nanoseconds());
    }
    let (second, zone) = (seconds.rem_euclid(SECONDS_PER_DAY), if is_instant { "+00" } else { "" });
    let time =
        format!(" {:02}:{:02}:{:02}.{:06}{zone}", second / 3600, second / 60 % 60, second % 60, nanos / 1000);
    dated(seconds.div_euclid(SECONDS_PER_DAY), &time)
}

/// The server knows no year 0 and no signs, and its years go further than chrono's.
fn dated(days: i64, time: &str) -> Result<String> {
    let max_year = max_year(!time.is_empty());
    let in_first_era = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_ERA) as i32);
    let found = in_first_era.map(|date| (i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_ERA), date));
    let Some((year, date)) = found.filter(|(year, _)| days >= MIN_DAY && *year <= max_year) else {
        return Err(outside_calendar(!time.is_empty()));
    };
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    Ok(format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day()))
}

fn array_text(items: ArrayRef) -> Result<String> {
    let quoted = |item: Option<String>| {
        item.map_or("NULL".into(), |text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
    };
    Ok(format!("{{{}}}", texts(&items)?.into_iter().map(quoted).collect::<Vec<_>>().join(",")))
}
