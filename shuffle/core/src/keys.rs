//! Keys as bytes that compare as Spark compares the values, and sorting by them.

use std::sync::Arc;

use overhand_sdk::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, make_array,
};
use overhand_sdk::arrow::compute::kernels::cmp;
use overhand_sdk::arrow::compute::{SortOptions, filter_record_batch};
use overhand_sdk::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type, Schema,
};
use overhand_sdk::arrow::row::{RowConverter, Rows, SortField};
use overhand_sdk::{Result, SortKey, column_at, column_index};

type F16 = <Float16Type as ArrowPrimitiveType>::Native;

/// A normalized array with one NaN, above all numbers, and one zero.
pub fn canonical(array: &ArrayRef) -> Result<ArrayRef> {
    macro_rules! floats {
        ($t:ty, $nan:expr, $zero:expr) => {{
            let one_of_each = |float: <$t as ArrowPrimitiveType>::Native| match float.is_nan() {
                true => $nan,
                false => float + $zero,
            };
            Arc::new(array.as_primitive::<$t>().unary::<_, $t>(one_of_each))
        }};
    }
    Ok(match array.data_type() {
        DataType::Float16 => floats!(Float16Type, F16::NAN, F16::ZERO),
        DataType::Float32 => floats!(Float32Type, f32::from_bits(0x7FC0_0000), 0.0),
        DataType::Float64 => floats!(Float64Type, f64::from_bits(0x7FF8 << 48), 0.0),
        nested if nested.is_nested() && has_floats(nested) => {
            let data = array.to_data();
            let child = |child: &ArrayData| Ok(canonical(&make_array(child.clone()))?.to_data());
            let children = data.child_data().iter().map(child).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

fn has_floats(normalized: &DataType) -> bool {
    match normalized {
        DataType::List(item) | DataType::LargeList(item) => has_floats(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        other => other.is_floating(),
    }
}

/// Some columns, either by name or by position.
#[derive(Debug, Clone)]
pub(crate) struct Columns {
    pub(crate) names: Vec<String>,
    pub(crate) positions: Vec<usize>,
}

impl Columns {
    pub(crate) fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), positions: Vec::new() }
    }

    pub(crate) fn at(positions: impl IntoIterator<Item = usize>) -> Self {
        Self { names: Vec::new(), positions: positions.into_iter().collect() }
    }

    pub(crate) fn find_in(&self, schema: &Schema) -> Result<Vec<usize>> {
        let by_name = self.names.iter().map(|name| column_index(schema, name));
        by_name.chain(self.positions.iter().map(|at| column_at(schema, *at))).collect()
    }
}

/// Turns the key columns of normalized batches into comparable bytes. These are never stored.
#[derive(Debug)]
pub struct KeyEncoder {
    columns: Vec<usize>,
    converter: RowConverter,
    starts_descending: bool,
}

impl KeyEncoder {
    pub(crate) fn new(normalized: &Schema, keys: &[SortKey]) -> Result<Self> {
        let columns: Vec<_> = keys.iter().map(|key| key.index_in(normalized)).collect::<Result<_>>()?;
        let fields = columns.iter().zip(keys).map(|(column, key)| {
            let options = SortOptions::new(key.descending, key.nulls_first);
            SortField::new_with_options(normalized.field(*column).data_type().clone(), options)
        });
        let starts_descending = keys.first().is_some_and(|key| key.descending);
        Ok(Self { converter: RowConverter::new(fields.collect())?, columns, starts_descending })
    }

    /// Keys that are the given columns, ascending.
    pub fn ascending(normalized: &Schema, columns: Vec<usize>) -> Result<Self> {
        let fields =
            columns.iter().map(|column| SortField::new(normalized.field(*column).data_type().clone()));
        Ok(Self { converter: RowConverter::new(fields.collect())?, columns, starts_descending: false })
    }

    pub(crate) fn converter(&self) -> &RowConverter {
        &self.converter
    }

    /// The rows that may come no later than `key`, by its first column alone. That is far quicker than encoding them.
    pub(crate) fn maybe_up_to(&self, key: &[u8], normalized: &RecordBatch) -> Result<RecordBatch> {
        let bounds = self.converter.convert_rows([self.converter.parser().parse(key)])?;
        let is_plain = |own: &DataType| own.is_primitive() || own.is_string();
        let Some(bound) = bounds.first().filter(|bound| is_plain(bound.data_type()) && bound.is_valid(0))
        else {
            return Ok(normalized.clone());
        };
        let is_after = if self.starts_descending { cmp::lt } else { cmp::gt };
        let (is_after, nulls) =
            is_after(&canonical(normalized.column(self.columns[0]))?, &Scalar::new(bound))?.into_parts();
        let is_after = nulls.map_or_else(|| is_after.clone(), |nulls| &is_after & nulls.inner());
        Ok(filter_record_batch(normalized, &BooleanArray::new(!&is_after, None))?)
    }

    /// An empty set of keys, to push onto.
    pub fn no_rows(&self) -> Rows {
        self.converter.empty_rows(0, 0)
    }

    pub(crate) fn append(&self, rows: &mut Rows, normalized: &RecordBatch) -> Result<()> {
        let keys = self.columns.iter().map(|column| canonical(normalized.column(*column)));
        Ok(self.converter.append(rows, &keys.collect::<Result<Vec<_>>>()?)?)
    }

    /// The key of each row, as bytes that compare in its order.
    pub fn encode(&self, normalized: &RecordBatch) -> Result<Rows> {
        let mut rows = self.no_rows();
        self.append(&mut rows, normalized)?;
        Ok(rows)
    }
}

/// The first 16 bytes of a key as a number. A smaller prefix means a smaller key.
#[inline]
pub(crate) fn prefix_of(key: &[u8]) -> u128 {
    if let Some(first) = key.first_chunk() {
        return u128::from_be_bytes(*first);
    }
    match key.first_chunk().zip(key.last_chunk()) {
        // The two words overlap, and agree where they do.
        Some((first, last)) => {
            u128::from(u64::from_be_bytes(*first)) << 64
                | u128::from(u64::from_be_bytes(*last)) << (128 - 8 * key.len())
        }
        None => key.iter().zip((0..16).rev()).map(|(byte, place)| u128::from(*byte) << (8 * place)).sum(),
    }
}

/// What [`sorted_order`] needs for each row.
pub(crate) const SORT_HEADROOM_PER_ROW: usize = 24;

/// The row numbers in key order. Equal keys keep their order.
///
/// Most key bytes are the same in every row, so only those that vary are packed into the
/// numbers that get sorted, with the row number below them.
pub(crate) fn sorted_order(keys: &Rows) -> Vec<u32> {
    const EXAMINED: usize = 64;
    const PACKED: usize = 12;
    let Some(first) = keys.iter().next().map(|row| row.data()) else {
        return Vec::new();
    };
    let (mut differences, mut shortest, mut longest) = ([0_u8; EXAMINED], usize::MAX, 0);
    for key in keys.iter().map(|row| row.data()) {
        (shortest, longest) = (shortest.min(key.len()), longest.max(key.len()));
        for ((difference, a), b) in differences.iter_mut().zip(key).zip(first) {
            *difference |= a ^ b;
        }
    }
    let varies = |at: &usize| *at >= shortest || differences[*at] != 0;
    let varying: Vec<usize> = (0..longest.min(EXAMINED)).filter(varies).collect();
    let packed = &varying[..varying.len().min(PACKED)];
    let is_decisive = longest <= EXAMINED && varying.len() <= PACKED && shortest == longest;
    let byte = |key: &[u8], at: usize| key.get(at).copied().unwrap_or(0);

    let row_bits = u32::BITS - (keys.num_rows() as u32).leading_zeros();
    if is_decisive && 8 * packed.len() as u32 + row_bits <= u64::BITS {
        let pack = |key: &[u8]| packed.iter().fold(0, |sum, at| sum << 8 | u64::from(byte(key, *at)));
        let mut sortable: Vec<u64> =
            keys.iter().zip(0..).map(|(key, row)| pack(key.data()) << row_bits | row).collect();
        sortable.sort_unstable();
        return sortable.iter().map(|entry| (entry & ((1 << row_bits) - 1)) as u32).collect();
    }
    let pack = |key: &[u8]| packed.iter().fold(0, |sum, at| sum << 8 | u128::from(byte(key, *at)));
    let mut sortable: Vec<u128> =
        keys.iter().zip(0..).map(|(key, row)| pack(key.data()) << 32 | row).collect();
    sortable.sort_unstable();
    if !is_decisive {
        for ties in sortable.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            ties.sort_by_key(|entry| keys.row(*entry as u32 as usize));
        }
    }
    sortable.iter().map(|entry| *entry as u32).collect()
}
