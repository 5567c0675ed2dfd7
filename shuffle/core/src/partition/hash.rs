//! Spark's hash partitioning.

use multiversion::multiversion;
use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    Array, ArrayAccessor, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch,
};
use overhand_sdk::arrow::buffer::NullBuffer;
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{DataType, SchemaRef, TimeUnit};

use super::murmur3::{hash_big_integer, hash_bytes, hash_int, hash_long};
use super::{Partitioner, RowPosition};
use crate::PartitionId;
use crate::keys::{Columns, canonical};
use crate::normalize::{normalize, primitive_bytes};

const SEED: u32 = 42;
/// Spark holds decimals of up to this many digits as longs.
const LONG_DIGITS: u8 = 18;

/// Sends a row to `pmod(hash(columns), partitions)`, bit for bit as Spark does.
///
/// A type that Spark lacks hashes as the type that Spark reads it as from Parquet. Encodings such
/// as dictionaries and views make no difference.
#[derive(Debug, Clone)]
pub struct HashPartitioner {
    columns: Columns,
    partitions: u32,
}

impl HashPartitioner {
    /// Hashes `columns` into `partitions` partitions.
    pub fn new(columns: impl IntoIterator<Item = impl Into<String>>, partitions: u32) -> Self {
        Self { columns: Columns::named(columns), partitions }
    }

    /// Hashes the columns at `positions`, from 0. Columns may then share a name.
    pub fn by_position(positions: impl IntoIterator<Item = usize>, partitions: u32) -> Self {
        Self { columns: Columns::at(positions), partitions }
    }

    /// What Spark's `hash(columns)` gives for each row.
    pub fn hashes(&self, batch: &RecordBatch) -> Result<Vec<i32>> {
        let mut hashes = vec![SEED; batch.num_rows()];
        for column in self.columns.find_in(batch.schema_ref())? {
            hash_column(&canonical(&normalize(batch.column(column))?)?, None, &mut hashes)?;
        }
        Ok(hashes.into_iter().map(u32::cast_signed).collect())
    }
}

impl Partitioner for HashPartitioner {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    fn assign(&self, batch: &RecordBatch, _position: RowPosition) -> Result<Vec<PartitionId>> {
        Ok(positive_remainders(self.hashes(batch)?, self.partitions.max(1)))
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        self.columns.find_in(schema).map(drop)
    }

    fn key_columns(&self, schema: &SchemaRef) -> Option<Vec<usize>> {
        self.columns.find_in(schema).ok()
    }
}

/// Divides in floating point, which is exact for 32-bit numbers and, unlike `%`, vectorises.
#[multiversion(targets = "simd")]
fn positive_remainders(hashes: Vec<i32>, partitions: u32) -> Vec<PartitionId> {
    const TO_LOW_BITS: f64 = (1_u64 << 52) as f64;
    let divisor = f64::from(partitions);
    let mut ids = vec![PartitionId(0); hashes.len()];
    for (id, hash) in ids.iter_mut().zip(&hashes) {
        let rest = f64::from(*hash) - (f64::from(*hash) / divisor).floor() * divisor;
        *id = PartitionId((rest + TO_LOW_BITS).to_bits() as u32);
    }
    ids
}

/// Mixes each row into its hash. A null, or a row under a null `parent`, changes nothing.
fn hash_column(normalized: &ArrayRef, parent: Option<&NullBuffer>, hashes: &mut [u32]) -> Result<()> {
    use DataType as T;
    let nulls = NullBuffer::union(normalized.nulls(), parent);
    let nulls = nulls.as_ref();
    macro_rules! each {
        ($native:ty, $hash:expr) => {{
            let values = primitive_bytes(normalized)?.as_chunks().0;
            mix_in(values, nulls, hashes, |bytes, seed| $hash(<$native>::from_le_bytes(*bytes), seed))
        }};
    }
    let int = |value: i64, seed| hash_int(value as i32, seed);
    match normalized.data_type() {
        T::Null => {}
        T::Boolean => {
            mix_each(normalized.as_boolean(), nulls, hashes, |flag, seed| hash_int(flag.into(), seed))
        }
        T::Int8 => each!(i8, |value, seed| int(i64::from(value), seed)),
        T::UInt8 => each!(u8, |value, seed| int(i64::from(value), seed)),
        T::Int16 => each!(i16, |value, seed| int(i64::from(value), seed)),
        T::UInt16 => each!(u16, |value, seed| int(i64::from(value), seed)),
        T::UInt32 => each!(u32, |value, seed| hash_long(i64::from(value), seed)),
        T::UInt64 => each!(u64, |value, seed| hash_big_integer(&i128::from(value).to_be_bytes(), seed)),
        T::Float16 => hash_column(&canonical(&cast(normalized, &T::Float32)?)?, parent, hashes)?,
        T::Date64 => each!(i64, |millis: i64, seed| int(millis.div_euclid(86_400_000), seed)),
        T::Timestamp(unit, _) | T::Duration(unit) if *unit != TimeUnit::Microsecond => {
            each!(i64, |value, seed| hash_long(in_micros(value, *unit), seed));
        }
        T::Decimal32(..) => each!(i32, |value, seed| hash_long(i64::from(value), seed)),
        T::Decimal128(..=LONG_DIGITS, _) => each!(i128, |value, seed| hash_long(value as i64, seed)),
        T::Decimal128(..) => each!(i128, |value: i128, seed| hash_big_integer(&value.to_be_bytes(), seed)),
        T::Decimal256(digits, _) => {
            use overhand_sdk::arrow::datatypes::i256;
            each!(i256, |value: i256, seed| match *digits <= LONG_DIGITS {
                true => hash_long(value.as_i128() as i64, seed),
                false => hash_big_integer(&value.to_be_bytes(), seed),
            });
        }
        T::Utf8 => mix_bytes(normalized.as_string::<i32>(), nulls, hashes),
        T::LargeUtf8 => mix_bytes(normalized.as_string::<i64>(), nulls, hashes),
        T::Utf8View => mix_bytes(normalized.as_string_view(), nulls, hashes),
        T::Binary => mix_bytes(normalized.as_binary::<i32>(), nulls, hashes),
        T::LargeBinary => mix_bytes(normalized.as_binary::<i64>(), nulls, hashes),
        T::BinaryView => mix_bytes(normalized.as_binary_view(), nulls, hashes),
        T::List(_) => hash_list(normalized.as_list::<i32>(), nulls, hashes)?,
        T::LargeList(_) => hash_list(normalized.as_list::<i64>(), nulls, hashes)?,
        T::Struct(_) => {
            let mut columns = normalized.as_struct().columns().iter();
            columns.try_for_each(|column| hash_column(column, nulls, hashes))?;
        }
        other => match other.primitive_width() {
            Some(4) => each!(i32, hash_int),
            Some(8) => each!(i64, hash_long),
            _ => each!(i128, |value: i128, seed| hash_bytes(&value.to_le_bytes(), seed)),
        },
    }
    Ok(())
}

fn in_micros(value: i64, unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => value.wrapping_mul(1_000_000),
        TimeUnit::Millisecond => value.wrapping_mul(1_000),
        TimeUnit::Microsecond => value,
        TimeUnit::Nanosecond => value.div_euclid(1_000),
    }
}

#[multiversion(targets = "simd")]
fn mix_in<T, F: Fn(&T, u32) -> u32>(values: &[T], nulls: Option<&NullBuffer>, hashes: &mut [u32], hash: F) {
    match nulls {
        Some(nulls) => nulls.valid_indices().for_each(|row| hashes[row] = hash(&values[row], hashes[row])),
        None => {
            for (seed, value) in hashes.iter_mut().zip(values) {
                *seed = hash(value, *seed);
            }
        }
    }
}

fn mix_each<A: ArrayAccessor>(
    array: A,
    nulls: Option<&NullBuffer>,
    hashes: &mut [u32],
    hash: impl Fn(A::Item, u32) -> u32,
) {
    for (row, seed) in hashes.iter_mut().enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            *seed = hash(array.value(row), *seed);
        }
    }
}

fn mix_bytes<A: ArrayAccessor<Item: AsRef<[u8]>>>(array: A, nulls: Option<&NullBuffer>, hashes: &mut [u32]) {
    mix_each(array, nulls, hashes, |value, seed| hash_bytes(value.as_ref(), seed));
}

/// Each item's hash seeds the next, so this mixes in all first items, then all second ones, and so on.
fn hash_list<O: OffsetSizeTrait>(
    list: &GenericListArray<O>,
    nulls: Option<&NullBuffer>,
    hashes: &mut [u32],
) -> Result<()> {
    use overhand_sdk::arrow::array::UInt64Array;
    let offsets = list.value_offsets();
    let mut rows: Vec<usize> = (0..list.len()).filter(|row| nulls.is_none_or(|n| n.is_valid(*row))).collect();
    for position in 0.. {
        rows.retain(|row| list.value_length(*row).as_usize() > position);
        if rows.is_empty() {
            break;
        }
        let items: UInt64Array =
            rows.iter().map(|row| (offsets[*row].as_usize() + position) as u64).collect();
        let mut seeds: Vec<u32> = rows.iter().map(|row| hashes[*row]).collect();
        hash_column(&overhand_sdk::arrow::compute::take(list.values(), &items, None)?, None, &mut seeds)?;
        rows.iter().zip(seeds).for_each(|(row, hash)| hashes[*row] = hash);
    }
    Ok(())
}
