//! Rows of state, in the order of their keys.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use overhand_sdk::arrow::buffer::ScalarBuffer;
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options, take_record_batch};
use overhand_sdk::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use overhand_sdk::types::map_fields;

/// Where a row is filed: under a time or 0, and then a hash or an id. Many rows may have one key.
pub type Key = (i64, i64);

/// The key's two parts, and the time at which the row expires.
const HEAD_COLUMNS: usize = 3;

/// How rows with the columns of `payload` are stored. Views and dictionaries would keep other rows' bytes alive.
pub(super) fn stored_schema(payload: &Schema) -> SchemaRef {
    fn plain(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::Dictionary(_, values) => plain(values),
            other => other.clone(),
        }
    }
    let payload = map_fields(payload, &mut |field| {
        let data_type = plain(field.data_type());
        field.with_data_type(data_type)
    });
    let types = std::iter::repeat_n(&DataType::Int64, HEAD_COLUMNS)
        .chain(payload.fields().iter().map(|field| field.data_type()));
    Arc::new(Schema::new(Vec::from_iter(
        types.enumerate().map(|(at, own)| Field::new(format!("c{at}"), own.clone(), true)),
    )))
}

fn cast_all<'a>(columns: impl Iterator<Item = &'a ArrayRef>, schema: &Schema) -> Result<Vec<ArrayRef>> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let cast = |(column, field): (&ArrayRef, &Arc<Field>)| match column.data_type() == field.data_type() {
        true => Ok(column.clone()),
        false => Ok(cast_with_options(column, field.data_type(), &strict)?),
    };
    columns.zip(schema.fields()).map(cast).collect()
}

/// Some rows of a store.
#[derive(Clone)]
pub struct Entries {
    pub(super) batch: RecordBatch,
    head: [ScalarBuffer<i64>; HEAD_COLUMNS],
}

impl Entries {
    pub(super) fn of(batch: RecordBatch) -> Self {
        Self {
            head: [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>().values().clone()),
            batch,
        }
    }

    /// Rows with one key stay in the order given.
    pub(super) fn sorted(
        schema: &SchemaRef,
        keys: &[Key],
        expires: &[i64],
        payload: &[ArrayRef],
    ) -> Result<Self> {
        let head: [ArrayRef; HEAD_COLUMNS] = [
            Arc::new(Int64Array::from_iter_values(keys.iter().map(|key| key.0))),
            Arc::new(Int64Array::from_iter_values(keys.iter().map(|key| key.1))),
            Arc::new(Int64Array::from(expires.to_vec())),
        ];
        let all =
            Self::of(RecordBatch::try_new(schema.clone(), cast_all(head.iter().chain(payload), schema)?)?);
        let mut order = Vec::from_iter(keys.iter().copied().zip(0..));
        order.sort_unstable();
        all.take(order.into_iter().map(|(_, row)| row).collect())
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The key of a row.
    #[inline]
    pub fn key(&self, row: usize) -> Key {
        (self.head[0][row], self.head[1][row])
    }

    /// When each row expires.
    pub fn expires(&self) -> &[i64] {
        &self.head[2]
    }

    /// The columns that were stored, which have the types of `schema`.
    pub fn payload(&self, schema: &Schema) -> Result<Vec<ArrayRef>> {
        cast_all(self.batch.columns()[HEAD_COLUMNS..].iter(), schema)
    }

    pub(super) fn take(&self, rows: Vec<u32>) -> Result<Self> {
        Ok(Self::of(take_record_batch(&self.batch, &UInt32Array::from(rows))?))
    }

    /// The first row from `start` on whose key is not below `key`. It is quick if that is near.
    pub(super) fn seek(&self, start: usize, key: Key) -> usize {
        let (mut low, mut step) = (start, 1);
        while low + step < self.len() && self.key(low + step) < key {
            (low, step) = (low + step, 2 * step);
        }
        let mut high = self.len().min(low + step);
        while low < high {
            let middle = low.midpoint(high);
            if self.key(middle) < key { low = middle + 1 } else { high = middle }
        }
        low
    }

    pub(super) fn bytes(&self) -> usize {
        self.batch.columns().iter().map(|column| column.get_array_memory_size()).sum()
    }
}
