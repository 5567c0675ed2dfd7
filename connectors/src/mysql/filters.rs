//! Tests of columns, in MySQL's SQL. Text is written in hex, which no setting of the server reads otherwise.

use std::ops::Range;

use mysql_async::consts::ColumnType;
use overhand_sdk::Value;
use overhand_sdk::arrow::datatypes::DataType;

use super::decode::ZeroDates;
use super::source::{Column, Source};
use crate::database::cells::NANOS_PER_DAY;
use crate::database::sql::select::{Dialect, common_date, common_time};
use crate::database::{hex, joined};

/// The scale of a float that is declared with none. Others are compared within a tolerance.
const FLOATING: u8 = 31;
/// From 1970 to 2038. An index takes a `TIMESTAMP` beyond that for another.
const INSTANTS: Range<i128> = NANOS_PER_DAY..24_855 * NANOS_PER_DAY;

/// `None` where the server would round the value, or cannot spell it.
pub(super) fn literal(value: &Value, column: &Column) -> Option<String> {
    Some(match (value, &column.data_type) {
        (Value::Int(_) | Value::Decimal { scale: ..=30, .. }, own)
            if own.is_numeric() && !own.is_floating() =>
        {
            value.to_string()
        }
        (Value::Float(number), own) if own.is_floating() && number.is_finite() => format!("{number:e}"),
        (Value::Text(text), DataType::Utf8) => format!("_utf8mb4 X'{}'", hex(text.as_bytes())),
        (Value::Binary(bytes), DataType::Binary) => format!("X'{}'", hex(bytes)),
        (Value::Date(days), DataType::Date32) => format!("DATE '{}'", common_date(*days)?),
        (Value::Timestamp(nanos), DataType::Timestamp(_, zone))
            if zone.is_none() || INSTANTS.contains(nanos) =>
        {
            format!("TIMESTAMP '{}'", common_time(*nanos)?)
        }
        _ => return None,
    })
}

impl Source {
    /// `None` where the server sees a value, and the reader a null.
    fn agreed(&self, name: &str) -> Option<&Column> {
        self.column(name).filter(|column| self.zero_dates == ZeroDates::Fail || !column.is_dated())
    }
}

/// What compares as the SDK does. A collation may hold `a`, `A` and `a ` equal, and bytes do not.
fn comparable(Column { expression, data_type, stored, .. }: &Column) -> Option<String> {
    match data_type {
        _ if matches!(
            stored.column_type(),
            ColumnType::MYSQL_TYPE_JSON | ColumnType::MYSQL_TYPE_GEOMETRY
        ) =>
        {
            None
        }
        DataType::Utf8 => Some(format!("CAST(CONVERT({expression} USING utf8mb4) AS BINARY)")),
        own if own.is_floating() && stored.decimals() < FLOATING => None,
        DataType::Null | DataType::List(_) | DataType::Duration(_) => None,
        _ => Some(expression.clone()),
    }
}

impl Dialect for Source {
    fn relation(&self) -> &str {
        &self.from
    }

    fn test(&self, name: &str, operator: &str, values: &[Value]) -> Option<String> {
        let column = self.agreed(name)?;
        let literals = values.iter().map(|value| literal(value, column)).collect::<Option<Vec<_>>>()?;
        if column.data_type != DataType::Utf8 {
            // Beside an index, the server rounds a constant that has more places than its column.
            return values
                .iter()
                .all(|value| has_room(column, value))
                .then_some(())
                .and(comparable(column).map(|own| format!("{own} {operator} ({})", literals.join(", "))));
        }
        let as_bytes = joined(&literals, ", ", |text| text.replace("_utf8mb4 ", ""));
        let exact = format!("{} {operator} ({as_bytes})", comparable(column)?);
        // The first test is there for the column's index. Text that its character set lacks would be an error.
        let is_ascii = values.iter().all(|value| matches!(value, Value::Text(text) if text.is_ascii()));
        match column.character_set.as_ref().filter(|own| is_ascii || *own == "utf8mb4") {
            Some(_) if matches!(operator, "=" | "IN") => {
                Some(format!("({} {operator} ({}) AND {exact})", column.expression, literals.join(", ")))
            }
            _ => Some(exact),
        }
    }

    /// `IS NULL` is true of a zero date too, in a column that is `NOT NULL`.
    fn null_test(&self, name: &str) -> Option<String> {
        Some(format!("{} <=> NULL", self.agreed(name)?.expression))
    }

    fn ordered(&self, name: &str) -> Option<(String, DataType)> {
        let column = self.agreed(name)?;
        Some((comparable(column)?, column.data_type.clone()))
    }
}

fn has_room(column: &Column, value: &Value) -> bool {
    let places = u32::from(column.stored.decimals());
    match *value {
        Value::Decimal { unscaled, scale } => {
            unscaled % 10_i128.pow(u32::from(scale).saturating_sub(places)) == 0
        }
        Value::Timestamp(nanos) => nanos % 10_i128.pow(9_u32.saturating_sub(places)) == 0,
        Value::Float(number) if column.data_type == DataType::Float32 => f64::from(number as f32) == number,
        _ => true,
    }
}
