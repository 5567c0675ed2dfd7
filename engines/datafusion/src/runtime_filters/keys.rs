//! The keys of a join's build side, as a set that is quick to ask. It may hold keys that were never put in.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::common::hash_utils::create_hashes;
use datafusion::error::Result;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use overhand_sdk::{CompareOp, Filter, RuntimeFilter, Value};

use crate::error::from_engine;

/// So few keys are named one by one, for servers and statistics.
const MAX_LISTED: usize = 100;
/// With three bits set for each key, about one other value in 100 passes.
const BLOOM_BITS_PER_KEY: usize = 16;
/// A bitmap of this many bits is cheap however few of them are set.
const SMALL_BITMAP: usize = 1 << 22;

/// Whether the join finds two such keys equal exactly if their bytes are.
pub(super) fn is_key_type(data_type: &DataType) -> bool {
    is_whole(data_type)
        || data_type.is_string()
        || data_type.is_decimal()
        || matches!(data_type, DataType::UInt64 | DataType::FixedSizeBinary(_))
        || data_type.is_binary()
}

fn is_whole(data_type: &DataType) -> bool {
    (data_type.is_integer() && *data_type != DataType::UInt64)
        || matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// Whole numbers as they are, and the hashes of other keys.
fn as_numbers(keys: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    match keys.data_type() {
        DataType::Int32 => {
            Ok(keys.as_primitive::<Int32Type>().values().iter().map(|key| i64::from(*key)).collect())
        }
        whole if is_whole(whole) => {
            Ok(cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
        }
        _ => {
            let mut hashes = vec![0; keys.len()];
            create_hashes(std::slice::from_ref(keys), REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
            Ok(hashes.into_iter().map(u64::cast_signed).collect())
        }
    }
}

/// The keys so far.
#[derive(Debug, Default)]
pub(super) struct Gathered {
    numbers: Vec<i64>,
    /// All of them, while they are few.
    listed: Vec<Option<Value>>,
}

impl Gathered {
    pub(super) fn len(&self) -> usize {
        self.numbers.len()
    }

    pub(super) fn add(&mut self, keys: &ArrayRef) -> Result<()> {
        let numbers = as_numbers(keys)?;
        match keys.nulls() {
            Some(nulls) => self.numbers.extend(nulls.valid_indices().map(|row| numbers[row])),
            None => self.numbers.extend_from_slice(&numbers),
        }
        if self.len() <= MAX_LISTED {
            let rows = (0..keys.len()).filter(|row| keys.is_valid(*row));
            self.listed.extend(rows.map(|row| Value::from_array(keys, row)));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct KeySet {
    words: Vec<u64>,
    /// For a bitmap, the key of its first bit. Otherwise it is a Bloom filter.
    first: Option<i64>,
    bounds: Option<(Value, Value)>,
    listed: Option<Vec<Value>>,
    passes_null: bool,
}

/// The word of a Bloom filter that `number` belongs to, and its bits there.
#[inline]
fn bloom_bits(number: i64, words: usize) -> (usize, u64) {
    let product = u128::from(number.cast_unsigned()) * 0x9E37_79B9_7F4A_7C15;
    let hash = ((product >> 64) as u64 ^ product as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    (
        (((hash >> 32) * words as u64) >> 32) as usize,
        1 << (hash >> 14 & 63) | 1 << (hash >> 20 & 63) | 1 << (hash >> 26 & 63),
    )
}

impl KeySet {
    pub(super) fn new(keys: Gathered, data_type: &DataType, passes_null: bool) -> Self {
        let Gathered { numbers, listed } = keys;
        let range =
            numbers.iter().copied().min().zip(numbers.iter().copied().max()).filter(|_| is_whole(data_type));
        let most_bits = SMALL_BITMAP.max(4 * BLOOM_BITS_PER_KEY * numbers.len()) as u64;
        let dense = range.filter(|(min, max)| max.abs_diff(*min) < most_bits);
        let bits = dense.map_or(BLOOM_BITS_PER_KEY * numbers.len(), |(min, max)| max.abs_diff(min) as usize);
        let mut words = vec![0; bits / 64 + 1];
        for number in &numbers {
            let (word, bits) = match dense {
                Some((min, _)) => ((number.abs_diff(min) / 64) as usize, 1 << (number.abs_diff(min) % 64)),
                None => bloom_bits(*number, words.len()),
            };
            words[word] |= bits;
        }
        let value = |number: i64| {
            Value::from_array(&cast(&Int64Array::from(vec![number]), data_type).ok()?, 0)
                .filter(|own| *own != Value::Null)
        };
        Self {
            words,
            first: dense.map(|(min, _)| min),
            bounds: range.and_then(|(min, max)| value(min).zip(value(max))),
            listed: listed.into_iter().collect::<Option<_>>().filter(|_| numbers.len() <= MAX_LISTED),
            passes_null,
        }
    }

    fn test(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        let (numbers, words) = (&as_numbers(keys)?[..], &self.words[..]);
        let found = match self.first {
            Some(first) => BooleanBuffer::collect_bool(numbers.len(), |row| {
                let bit = numbers[row].wrapping_sub(first).cast_unsigned();
                let word = (bit / 64) as usize;
                (word < words.len()) & (words[word.min(words.len() - 1)] >> (bit % 64) & 1 == 1)
            }),
            None => BooleanBuffer::collect_bool(numbers.len(), |row| {
                let (word, bits) = bloom_bits(numbers[row], words.len());
                words[word] & bits == bits
            }),
        };
        Ok(match keys.nulls() {
            None => found,
            Some(nulls) if self.passes_null => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
        })
    }

    pub(super) fn filter_on(self: Arc<Self>, column: &str) -> RuntimeFilter {
        let bound = |op, value: &Value| Filter::Compare(column.into(), op, value.clone());
        let bounds = self
            .bounds
            .iter()
            .flat_map(|(min, max)| [bound(CompareOp::GtEq, min), bound(CompareOp::LtEq, max)]);
        let listed = self.listed.iter().map(|values| Filter::In(column.into(), values.clone()));
        let mut outline = Filter::And(bounds.chain(listed).collect());
        if self.passes_null {
            outline = Filter::Or(vec![Filter::IsNull(column.into()), outline]);
        }
        RuntimeFilter::new(column, outline, move |keys| self.test(keys).map_err(from_engine))
    }
}
