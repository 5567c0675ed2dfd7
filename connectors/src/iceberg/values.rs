//! Between the crate's single values and ours.

use iceberg::spec::{Datum, PrimitiveLiteral, PrimitiveType};
use overhand_sdk::{Error, Result, Value};

use super::iceberg_error;

pub(super) fn value_of(literal: &PrimitiveLiteral, data_type: &PrimitiveType) -> Option<Value> {
    use {PrimitiveLiteral as L, PrimitiveType as P};
    Some(match (literal, data_type) {
        (L::Boolean(truth), _) => Value::Boolean(*truth),
        (L::Int(days), P::Date) => Value::Date(*days),
        (L::Int(number), _) => Value::Int((*number).into()),
        (L::Long(micros), P::Time) => Value::Time(micros.checked_mul(1000)?),
        (L::Long(micros), P::Timestamp | P::Timestamptz) => Value::Timestamp(i128::from(*micros) * 1000),
        (L::Long(number), _) => Value::Int(*number),
        (L::Float(number), _) => Value::Float(number.0.into()),
        (L::Double(number), _) => Value::Float(number.0),
        (L::String(text), _) => Value::Text(text.clone()),
        (L::Binary(bytes), _) => Value::Binary(bytes.clone()),
        (L::UInt128(uuid), _) => Value::Binary(uuid.to_be_bytes().into()),
        (L::Int128(unscaled), P::Decimal { scale, .. }) => {
            Value::Decimal { unscaled: *unscaled, scale: (*scale).try_into().ok()? }
        }
        _ => return None,
    })
}

/// A bound that can be compared with our values. Java orders UUIDs by signed halves, and Parquet by their bytes.
pub(super) fn bound_of(datum: &Datum) -> Option<Value> {
    value_of(datum.literal(), datum.data_type())
        .filter(|_| !datum.is_nan() && *datum.data_type() != PrimitiveType::Uuid)
}

/// By way of the specification's single-value serialization.
pub(super) fn datum_of(value: &Value, data_type: &PrimitiveType) -> Result<Datum> {
    let bytes = match (value, data_type) {
        (Value::Boolean(truth), _) => vec![u8::from(*truth)],
        (Value::Int(number), PrimitiveType::Int) => (*number as i32).to_le_bytes().into(),
        (Value::Int(number), _) => number.to_le_bytes().into(),
        (Value::Date(days), _) => days.to_le_bytes().into(),
        (Value::Time(nanos), _) => (nanos / 1000).to_le_bytes().into(),
        (Value::Timestamp(nanos), _) => ((nanos / 1000) as i64).to_le_bytes().into(),
        (Value::Float(number), PrimitiveType::Float) => (*number as f32).to_le_bytes().into(),
        (Value::Float(number), _) => number.to_le_bytes().into(),
        (Value::Decimal { unscaled, .. }, _) => unscaled.to_be_bytes().into(),
        (Value::Text(text), _) => text.clone().into(),
        (Value::Binary(bytes), _) => bytes.clone(),
        _ => return Err(Error::invalid_data(format!("{value} is no {data_type}"))),
    };
    Datum::try_from_bytes(&bytes, data_type.clone()).map_err(iceberg_error)
}
