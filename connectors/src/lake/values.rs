//! Single values from a table's log.

use std::sync::Arc;

use overhand_sdk::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringArray,
    Time64NanosecondArray, TimestampMicrosecondArray, new_null_array,
};
use overhand_sdk::arrow::compute::kernels::cast_utils::string_to_datetime;
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{Error, Options, Result, Value, type_name};

use crate::columns::convert::convert;

/// An array of just `value`, unless `data_type` cannot hold it exactly. Text is parsed.
pub(crate) fn array_of(value: &Value, data_type: &DataType) -> Result<ArrayRef> {
    let unfit = || Error::invalid_data(format!("{value} is no {}", type_name(data_type)));
    let array: ArrayRef = match value {
        Value::Null => new_null_array(data_type, 1),
        Value::Boolean(truth) => Arc::new(BooleanArray::from(vec![*truth])),
        Value::Int(number) => Arc::new(Int64Array::from(vec![*number])),
        Value::Float(number) => Arc::new(Float64Array::from(vec![*number])),
        Value::Decimal { unscaled, scale } => {
            Arc::new(Decimal128Array::from(vec![*unscaled]).with_precision_and_scale(38, *scale as i8)?)
        }
        Value::Text(text) => Arc::new(StringArray::from(vec![text.as_str()])),
        Value::Binary(bytes) => Arc::new(BinaryArray::from_vec(vec![bytes])),
        Value::Date(days) => Arc::new(Date32Array::from(vec![*days])),
        Value::Time(nanos) => Arc::new(Time64NanosecondArray::from(vec![*nanos])),
        Value::Timestamp(nanos) if nanos % 1000 == 0 => {
            Arc::new(TimestampMicrosecondArray::from(vec![i64::try_from(nanos / 1000).map_err(|_| unfit())?]))
        }
        _ => return Err(unfit()),
    };
    convert(&array, data_type)
}

/// The time that the option `key` gives, in milliseconds since 1970. Without an offset it is in UTC.
pub(crate) fn instant_of(options: &Options, key: &str) -> Result<Option<i64>> {
    let parse = |text| {
        string_to_datetime(&chrono::Utc, text).map(|time| time.timestamp_millis()).map_err(|_| {
            Error::invalid_argument(format!("option `{key}` must be a time"))
                .with_hint("write it as 2026-01-31T12:00:00Z")
        })
    };
    options.get(key).map(parse).transpose()
}
