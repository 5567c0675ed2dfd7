//! Filters as SQL. One is written only where the server means by it exactly what the SDK does.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{CompareOp, Filter, Value};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::types::Type;

use super::source::Column;

pub(super) struct Columns<'a> {
    pub(super) find: &'a dyn Fn(&str) -> Option<&'a Column>,
    /// In another encoding, bytes have another order and some text cannot be spelled.
    pub(super) is_utf8: bool,
}

impl Columns<'_> {
    pub(super) fn sql(&self, filter: &Filter) -> Option<String> {
        let joined = |terms: &[Filter], word: &str, if_none: &str| {
            let terms: Vec<String> = terms.iter().map(|term| self.sql(term)).collect::<Option<_>>()?;
            Some(if terms.is_empty() { if_none.to_owned() } else { format!("({})", terms.join(word)) })
        };
        match filter {
            Filter::IsNull(name) => Some(format!("{} IS NULL", self.for_null_test(name)?)),
            Filter::IsNotNull(name) => Some(format!("{} IS NOT NULL", self.for_null_test(name)?)),
            Filter::And(terms) => joined(terms, " AND ", "TRUE"),
            Filter::Or(terms) => joined(terms, " OR ", "FALSE"),
            Filter::In(_, values) if values.is_empty() => Some("FALSE".into()),
            Filter::In(name, values) => self.test(name, "IN", values),
            Filter::Compare(name, op, value) => self.test(name, operator(*op), std::slice::from_ref(value)),
            _ => None,
        }
    }

    /// A cast hides a column from its index. But a row of nulls `IS NULL`, and its text is not.
    fn for_null_test(&self, name: &str) -> Option<&str> {
        (self.find)(name)
            .map(|column| if column.stored == Type::UUID { &*column.name } else { &*column.expression })
    }

    fn test(&self, name: &str, operator: &str, values: &[Value]) -> Option<String> {
        let column @ Column { expression, data_type, .. } = (self.find)(name)?;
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

fn operator(op: CompareOp) -> &'static str {
    match op {
        CompareOp::Eq => "=",
        CompareOp::NotEq => "<>",
        CompareOp::Lt => "<",
        CompareOp::LtEq => "<=",
        CompareOp::Gt => ">",
        CompareOp::GtEq => ">=",
    }
}

/// `None` where the server would round the value, or cannot spell it.
fn literal(value: &Value, column: &DataType) -> Option<String> {
    let is_common_year = |year: i32| (1..=9999).contains(&year);
    let (text, sql_type) = match (value, column) {
        (Value::Boolean(truth), DataType::Boolean) => (truth.to_string(), "bool"),
        (Value::Int(number), _) if column.is_integer() => (number.to_string(), "int8"),
        (Value::Int(_) | Value::Decimal { .. }, _) if !column.is_floating() => (value.to_string(), "numeric"),
        // As in the SDK, NaN equals NaN and is above every number, and the two zeros are equal.
        (Value::Float(number), _) if column.is_floating() => (format!("{number:e}"), "float8"),
        (Value::Text(text), DataType::Utf8) if !text.contains('\0') => (text.clone(), "text"),
        (Value::Binary(bytes), DataType::Binary) => {
            (bytes.iter().fold("\\x".to_owned(), |hex, byte| hex + &format!("{byte:02x}")), "bytea")
        }
        (Value::Date(days), DataType::Date32) => (
            NaiveDate::from_epoch_days(*days).filter(|date| is_common_year(date.year()))?.to_string(),
            "date",
        ),
        (Value::Timestamp(nanos), DataType::Timestamp(_, zone)) if nanos % 1000 == 0 => {
            let at = DateTime::from_timestamp_micros((nanos / 1000).try_into().ok()?)
                .filter(|at| is_common_year(at.year()))?;
            (at.naive_utc().to_string(), if zone.is_some() { "timestamptz" } else { "timestamp" })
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
