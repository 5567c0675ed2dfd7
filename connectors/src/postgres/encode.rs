//! From Arrow columns to the server's types, and to the text that COPY takes.

use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::{DataType, TimeUnit};
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::{Error, Result};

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
            return Err(Error::unsupported(format!("PostgreSQL has no type for {other}"))
                .with_hint("leave the column out"));
        }
    }
    .to_owned())
}

/// A line for each row, which starts with `prefix`.
pub(super) fn copy_text(batch: &RecordBatch, prefix: &str) -> Result<Vec<u8>> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields()).map(|(column, field)| {
        texts(column).map_err(|error| error.at(format_args!("column `{}`", field.name())))
    });
    let (columns, mut lines): (Vec<_>, _) = (columns.collect::<Result<_>>()?, Vec::new());
    for row in 0..batch.num_rows() {
        lines.extend_from_slice(prefix.as_bytes());
        for column in &columns {
            lines.push(b'\t');
            let Some(text) = &column[row] else {
                lines.extend_from_slice(b"\\N");
                continue;
            };
            for byte in text.bytes() {
                match byte {
                    b'\\' => lines.extend_from_slice(b"\\\\"),
                    b'\t' => lines.extend_from_slice(b"\\t"),
                    b'\n' => lines.extend_from_slice(b"\\n"),
                    b'\r' => lines.extend_from_slice(b"\\r"),
                    other => lines.push(other),
                }
            }
        }
        lines.push(b'\n');
    }
    Ok(lines)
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
        T::Timestamp(TimeUnit::Nanosecond, zone) => Some(T::Timestamp(TimeUnit::Microsecond, zone.clone())),
        T::Time64(TimeUnit::Nanosecond) => Some(T::Time64(TimeUnit::Microsecond)),
        _ => None,
    };
    if let Some(in_micros) = in_micros
        && *cast(&cast(column, &in_micros)?, column.data_type())? != **column
    {
        return Err(Error::invalid_data("it holds nanoseconds, which PostgreSQL would round")
            .with_hint("convert it to microseconds first"));
    }
    // A zone's old offsets have seconds, which the text would lose.
    let in_utc = match column.data_type() {
        T::Timestamp(unit, Some(_)) => cast(column, &T::Timestamp(*unit, Some("+00:00".into())))?,
        _ => column.clone(),
    };
    let (options, nulls) = (FormatOptions::new().with_display_error(false), column.logical_nulls());
    let formatter = ArrayFormatter::try_new(&in_utc, &options)?;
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

fn array_text(items: ArrayRef) -> Result<String> {
    let quoted = |item: Option<String>| {
        item.map_or("NULL".into(), |text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
    };
    Ok(format!("{{{}}}", texts(&items)?.into_iter().map(quoted).collect::<Vec<_>>().join(",")))
}
