//! Ruling out row groups by their bloom filters.

use std::collections::HashMap;

use overhand_sdk::arrow::datatypes::{DataType, Schema, TimeUnit};
use overhand_sdk::{CompareOp, Filter, Result, Value};
use parquet::basic::Type;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ColumnChunkMetaData;

use super::chunks::Chunks;
use super::footer::Footer;
use super::statistics::converter;
use super::{guarded, parquet_error};
use crate::StoredFile;

/// Several are read at once. A row group whose filter is larger is just read.
const MAX_BLOOM_BYTES: u64 = 8 << 20;

/// False only if the bloom filters of `group` prove that no row passes `filter`.
pub(super) async fn may_match(
    file: &StoredFile,
    footer: &Footer,
    group: usize,
    filter: &Filter,
    tested: &Schema,
) -> Result<bool> {
    let mut blooms = HashMap::new();
    for field in tested.fields().iter().filter(|field| looks_up(filter, field.name())) {
        let Some(leaf) = converter(footer, field)
            .and_then(|(own, is_rebased)| own.parquet_column_index().filter(|_| !is_rebased))
        else {
            continue;
        };
        let chunk = footer.metadata().row_group(group).column(leaf);
        let Some(start) = chunk.bloom_filter_offset().and_then(|start| u64::try_from(start).ok()) else {
            continue;
        };
        // Old writers leave the length out. A filter larger than its column is not worth reading.
        let len =
            chunk.bloom_filter_length().map_or(chunk.compressed_size().max(4096), i64::from).unsigned_abs();
        if len > MAX_BLOOM_BYTES {
            continue;
        }
        let bytes =
            Chunks::open(file, Vec::from_iter(Some(start..file.size().min(start.saturating_add(len)))))
                .await?;
        // Without it the rows are only read.
        let bloom =
            guarded(|| Sbbf::read_from_column_chunk(chunk, &bytes).map_err(parquet_error)).ok().flatten();
        blooms.extend(
            bloom
                .filter(|bloom| bloom.num_blocks() > 0)
                .map(|bloom| (field.name(), (bloom, chunk, field.data_type()))),
        );
    }
    let may_hold = |column: &String, value: &Value| {
        blooms.get(column).is_none_or(|(bloom, chunk, data_type)| {
            stored_bytes(value, data_type, chunk).is_none_or(|bytes| bloom.check(bytes.as_slice()))
        })
    };
    Ok(allows(filter, &may_hold))
}

fn looks_up(filter: &Filter, name: &str) -> bool {
    match filter {
        Filter::Compare(column, CompareOp::Eq, _) | Filter::In(column, _) => column == name,
        Filter::And(terms) | Filter::Or(terms) => terms.iter().any(|term| looks_up(term, name)),
        _ => false,
    }
}

fn allows(filter: &Filter, may_hold: &impl Fn(&String, &Value) -> bool) -> bool {
    match filter {
        Filter::Compare(column, CompareOp::Eq, value) => may_hold(column, value),
        Filter::In(column, values) => values.iter().any(|value| may_hold(column, value)),
        Filter::And(terms) => terms.iter().all(|term| allows(term, may_hold)),
        Filter::Or(terms) => terms.iter().any(|term| allows(term, may_hold)),
        _ => true,
    }
}

/// The bytes that a writer hashed for `value`: those of its stored width. `None` where they are not
/// certain, as for a float, whose two zeros are equal.
fn stored_bytes(value: &Value, data_type: &DataType, chunk: &ColumnChunkMetaData) -> Option<Vec<u8>> {
    let number = match (value, data_type) {
        (Value::Text(text), _) if chunk.column_type() == Type::BYTE_ARRAY => {
            return Some(text.clone().into());
        }
        (_, DataType::Timestamp(..)) if chunk.column_type() != Type::INT64 => return None,
        (Value::Binary(bytes), _) => return Some(bytes.clone()),
        (Value::Date(days), DataType::Date32) => (*days).into(),
        (Value::Timestamp(nanos), DataType::Timestamp(unit, _)) => match unit {
            TimeUnit::Second => return None,
            TimeUnit::Millisecond => nanos / 1_000_000,
            TimeUnit::Microsecond => nanos / 1_000,
            TimeUnit::Nanosecond => *nanos,
        },
        (Value::Int(number), _) => rescaled((*number).into(), 0, data_type)?,
        (Value::Decimal { unscaled, scale }, _) => rescaled(*unscaled, *scale, data_type)?,
        _ => return None,
    };
    // A value that was cut or rounded on the way is in no row, so either answer is right for it.
    match chunk.column_type() {
        Type::INT32 => Some((number as i32).to_le_bytes().into()),
        Type::INT64 => Some((number as i64).to_le_bytes().into()),
        Type::FIXED_LEN_BYTE_ARRAY => {
            let width = usize::try_from(chunk.column_descr().type_length()).ok()?;
            Some(number.to_be_bytes()[size_of::<i128>().checked_sub(width)?..].into())
        }
        _ => None,
    }
}

fn rescaled(unscaled: i128, scale: u8, to: &DataType) -> Option<i128> {
    let stored_scale = match to {
        DataType::Decimal32(_, own) | DataType::Decimal64(_, own) | DataType::Decimal128(_, own) => {
            u8::try_from(*own).ok()?
        }
        integer if integer.is_integer() => 0,
        _ => return None,
    };
    let power = 10_i128.checked_pow(stored_scale.abs_diff(scale).into())?;
    if stored_scale >= scale { unscaled.checked_mul(power) } else { Some(unscaled / power) }
}
