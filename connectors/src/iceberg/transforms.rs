//! The specification's partition transforms, on our version of Arrow.

use std::sync::Arc;

use chrono::Datelike;
use iceberg::spec::Transform;
use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int32Array, StringArray, new_null_array,
};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type};
use overhand_sdk::arrow::error::ArrowError;
use overhand_sdk::arrow::temporal_conversions::date32_to_datetime;
use overhand_sdk::{Error, Result, type_name};

const MICROS_PER_HOUR: i64 = 3_600_000_000;

/// `values` have the Arrow type of an Iceberg one.
pub(super) fn apply(transform: Transform, values: &ArrayRef) -> Result<ArrayRef> {
    let unfit = || {
        Error::unsupported(format!(
            "the partition transform {transform} takes no {}",
            type_name(values.data_type())
        ))
    };
    let beyond = || {
        ArrowError::ComputeError(format!(
            "a value lies beyond what the partition transform {transform} can take"
        ))
    };
    let is_time = matches!(values.data_type(), DataType::Timestamp(..));
    let periods = |length: i64| -> Result<Int32Array> {
        let micros = cast(values, &DataType::Int64)?;
        Ok(micros
            .as_primitive::<Int64Type>()
            .try_unary(|own| own.div_euclid(length).try_into().map_err(|_| beyond()))?)
    };
    let days = || match values.data_type() {
        DataType::Date32 => Ok(values.as_primitive::<Date32Type>().reinterpret_cast()),
        _ if is_time => periods(24 * MICROS_PER_HOUR),
        _ => Err(unfit()),
    };
    let months = |days: i32| {
        date32_to_datetime(days).map(|day| (day.year() - 1970) * 12 + day.month0() as i32).ok_or_else(beyond)
    };
    Ok(match transform {
        Transform::Identity => values.clone(),
        Transform::Void => new_null_array(values.data_type(), values.len()),
        Transform::Hour if is_time => Arc::new(periods(MICROS_PER_HOUR)?),
        Transform::Day => Arc::new(days()?.reinterpret_cast::<Date32Type>()),
        Transform::Month => Arc::new(days()?.try_unary::<_, Int32Type, _>(months)?),
        Transform::Year => {
            Arc::new(days()?.try_unary::<_, Int32Type, _>(|days| months(days).map(|own| own.div_euclid(12)))?)
        }
        Transform::Bucket(count @ 1..) => Arc::new(
            hashes(values)
                .ok_or_else(unfit)?
                .unary::<_, Int32Type>(|hash| ((hash & i32::MAX) as u32 % count) as i32),
        ),
        Transform::Truncate(width @ 1..) => match values.data_type() {
            DataType::Int32 | DataType::Int64 => {
                let numbers = cast(values, &DataType::Int64)?;
                let least = if *values.data_type() == DataType::Int32 { i32::MIN.into() } else { i64::MIN };
                let floor = |own: i64| {
                    own.checked_sub(own.rem_euclid(width.into()))
                        .filter(|own| *own >= least)
                        .ok_or_else(beyond)
                };
                cast(
                    &numbers.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(floor)?,
                    values.data_type(),
                )?
            }
            DataType::Decimal128(..) => {
                let floor = |own: i128| own.wrapping_sub(own.rem_euclid(width.into()));
                Arc::new(
                    values
                        .as_primitive::<Decimal128Type>()
                        .unary::<_, Decimal128Type>(floor)
                        .with_data_type(values.data_type().clone()),
                )
            }
            DataType::Utf8 => {
                let end =
                    |text: &str| text.char_indices().nth(width as usize).map_or(text.len(), |(end, _)| end);
                Arc::new(StringArray::from_iter(
                    values.as_string::<i32>().iter().map(|own| own.map(|own| &own[..end(own)])),
                ))
            }
            DataType::Binary => {
                let all = values.as_binary::<i32>().iter();
                Arc::new(BinaryArray::from_iter(
                    all.map(|own| own.map(|own| &own[..own.len().min(width as usize)])),
                ))
            }
            _ => return Err(unfit()),
        },
        _ => return Err(unfit()),
    })
}

fn hashes(values: &ArrayRef) -> Option<Int32Array> {
    // Reading from a slice cannot fail.
    let hash = |mut bytes: &[u8]| murmur3::murmur3_32(&mut bytes, 0).unwrap_or_default() as i32;
    Some(match values.data_type() {
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) => {
            cast(values, &DataType::Binary).ok()?.as_binary::<i32>().iter().map(|own| own.map(hash)).collect()
        }
        DataType::Decimal128(..) => values.as_primitive::<Decimal128Type>().unary(|own| {
            // The fewest bytes that keep the sign.
            let sign_bits = if own < 0 { own.leading_ones() } else { own.leading_zeros() };
            hash(&own.to_be_bytes()[(sign_bits as usize - 1) / 8..])
        }),
        DataType::Int32
        | DataType::Int64
        | DataType::Date32
        | DataType::Time64(_)
        | DataType::Timestamp(..) => cast(values, &DataType::Int64)
            .ok()?
            .as_primitive::<Int64Type>()
            .unary(|own| hash(&own.to_le_bytes())),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use iceberg::spec::{PrimitiveType, Type};
    use iceberg::transform::create_transform_function;
    use overhand_sdk::Value;

    use super::super::columns::arrow_type;
    use super::super::values::{datum_of, value_of};
    use super::*;
    use crate::lake::array_of;

    #[test]
    fn each_transform_gives_what_the_crates_own_does() {
        use {PrimitiveType as P, Transform as T};
        let (random, mut compared) = (&mut fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let number = random.i64(..) >> random.u32(9..63);
            let text =
                String::from_iter((0..random.usize(..9)).map(|_| random.choice(['a', 'é', '😀']).unwrap()));
            for (value, own) in [
                (Value::Int(number), P::Long),
                (Value::Int((number as i32 / 2).into()), P::Int),
                (
                    Value::Decimal { unscaled: number.into(), scale: 2 },
                    P::Decimal { precision: 20, scale: 2 },
                ),
                (Value::Date(number as i32 % 100_000), P::Date),
                (Value::Timestamp(i128::from(number) * 1000), P::Timestamptz),
                (Value::Time(number.rem_euclid(86_400_000_000) * 1000), P::Time),
                (Value::Binary(text.clone().into()), P::Binary),
                (Value::Text(text), P::String),
            ] {
                for transform in [
                    T::Bucket(random.u32(1..99)),
                    T::Truncate(random.u32(1..9)),
                    T::Year,
                    T::Month,
                    T::Day,
                    T::Hour,
                ] {
                    let ours = apply(transform, &array_of(&value, &arrow_type(&own).unwrap()).unwrap());
                    if transform.result_type(&Type::Primitive(own.clone())).is_err() {
                        assert!(ours.is_err(), "{transform} of {own}");
                        continue;
                    }
                    let theirs = create_transform_function(&transform)
                        .unwrap()
                        .transform_literal(&datum_of(&value, &own).unwrap());
                    // It has no truncation of single binary values.
                    let Ok(Some(theirs)) = theirs else { continue };
                    let plain = |value: Option<Value>| match value.unwrap() {
                        Value::Date(days) => days.to_string(),
                        Value::Decimal { unscaled, .. } => unscaled.to_string(),
                        other => other.to_string(),
                    };
                    let ours = plain(Value::from_array(&ours.unwrap(), 0));
                    assert_eq!(
                        ours,
                        plain(value_of(theirs.literal(), theirs.data_type())),
                        "{transform} of {value}"
                    );
                    compared += 1;
                }
            }
        }
        assert!(compared > 5000);
    }
}
