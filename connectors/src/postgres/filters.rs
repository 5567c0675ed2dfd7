//! Tests of columns, in PostgreSQL's SQL.

use chrono::NaiveTime;
use overhand_sdk::Value;
use overhand_sdk::arrow::datatypes::DataType;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::types::Type;

use super::source::{Column, Source};
use crate::database::hex;
use crate::database::sql::select::{Dialect, common_date, common_time};

impl Source {
    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(self.schema.index_of(name).ok()?)
    }
}

impl Dialect for Source {
    fn relation(&self) -> &str {
        &self.from
    }

    /// A cast hides a column from its index. But a row of nulls `IS NULL`, and its text is not.
    fn null_test(&self, name: &str) -> Option<String> {
        let column = self.column(name)?;
        Some(format!(
            "{} IS NULL",
            if column.stored == Type::UUID { &column.name } else { &column.expression }
        ))
    }

    fn ordered(&self, name: &str) -> Option<(String, DataType)> {
        let Column { expression, data_type, .. } = self.column(name)?;
        let expression = match data_type {
            DataType::Utf8 if self.is_utf8 => format!("{expression} COLLATE \"C\""),
            own if own.is_numeric() || own.is_temporal() => expression.clone(),
            _ => return None,
        };
        Some((expression, data_type.clone()))
    }

    fn test(&self, name: &str, operator: &str, values: &[Value]) -> Option<String> {
        let column @ Column { expression, data_type, .. } = self.column(name)?;
        if column.stored == Type::UUID
            && let Some(test) = uuid_test(&column.name, operator, values)
        {
            return Some(test);
        }
        let values: Vec<String> =
            values.iter().map(|value| literal(value, data_type)).collect::<Option<_>>()?;
        let test = format!("{operator} ({})", values.join(", "));
        match (data_type, operator) {
            (DataType::Utf8, _) if !self.is_utf8 => None,
            // A collation may hold unequal texts equal. The first test is there for the column's index.
            (DataType::Utf8, "=" | "IN") => {
                Some(format!("({expression} {test} AND {expression} COLLATE \"C\" {test})"))
            }
            (DataType::Utf8, _) => Some(format!("{expression} COLLATE \"C\" {test}")),
            _ => Some(format!("{expression} {test}")),
        }
    }
}

/// A test that the column's index serves. UUIDs are in the same order as their texts.
fn uuid_test(column: &str, operator: &str, values: &[Value]) -> Option<String> {
    let mut uuids = Vec::new();
    for value in values {
        match value {
            Value::Text(text) if is_canonical_uuid(text) => uuids.push(format!("'{text}'::uuid")),
            // The server would take capitals or braces, but the column's text never has them.
            Value::Text(_) if matches!(operator, "=" | "IN") => {}
            _ => return None,
        }
    }
    Some(if uuids.is_empty() {
        "FALSE".into()
    } else {
        format!("{column} {operator} ({})", uuids.join(", "))
    })
}

fn is_canonical_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}

/// `None` where the server would round the value, or cannot spell it.
fn literal(value: &Value, column: &DataType) -> Option<String> {
    let (text, sql_type) = match (value, column) {
        (Value::Boolean(truth), DataType::Boolean) => (truth.to_string(), "bool"),
        (Value::Int(number), _) if column.is_integer() => (number.to_string(), "int8"),
        (Value::Int(_) | Value::Decimal { .. }, _) if !column.is_floating() => (value.to_string(), "numeric"),
        // As in the SDK, NaN equals NaN and is above every number, and the two zeros are equal.
        (Value::Float(number), _) if column.is_floating() => (format!("{number:e}"), "float8"),
        (Value::Text(text), DataType::Utf8) if !text.contains('\0') => (text.clone(), "text"),
        (Value::Binary(bytes), DataType::Binary) => (format!("\\x{}", hex(bytes)), "bytea"),
        (Value::Date(days), DataType::Date32) => (common_date(*days)?.to_string(), "date"),
        (Value::Timestamp(nanos), DataType::Timestamp(_, zone)) => {
            (common_time(*nanos)?.to_string(), if zone.is_some() { "timestamptz" } else { "timestamp" })
        }
        (Value::Time(nanos), DataType::Time64(_)) if nanos % 1000 == 0 => {
            let (seconds, rest) =
                ((nanos / 1_000_000_000).try_into().ok()?, (nanos % 1_000_000_000).try_into().ok()?);
            (NaiveTime::from_num_seconds_from_midnight_opt(seconds, rest)?.to_string(), "time")
        }
        _ => return None,
    };
    Some(format!("{}::{sql_type}", escape_literal(&text)))
}
