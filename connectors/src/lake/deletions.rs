//! The rows that a data file still holds, but the table no longer has.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch};
use overhand_sdk::arrow::row::{RowConverter, SortField};
use overhand_sdk::{MemoryQuota, QuotaReservation, Result, column_index, select};
use roaring::RoaringTreemap;

use super::Column;

#[derive(Default, Clone)]
pub(crate) struct Deletions {
    /// Counted from the file's first row.
    pub(crate) positions: Arc<RoaringTreemap>,
    pub(crate) keys: Vec<Arc<KeySet>>,
}

impl Deletions {
    pub(super) fn has_position_in(&self, rows: Range<u64>) -> bool {
        self.positions_from(rows.start).next().is_some_and(|position| position < rows.end)
    }

    fn positions_from(&self, first: u64) -> impl Iterator<Item = u64> {
        let mut positions = self.positions.iter();
        positions.advance_to(first);
        positions
    }

    /// `batch` has the columns of all keys. `first` is the position of its first row, if positions matter.
    pub(super) fn apply(&self, batch: RecordBatch, first: Option<u64>) -> Result<RecordBatch> {
        if first.is_none() && self.keys.is_empty() {
            return Ok(batch);
        }
        let mut kept = BooleanBufferBuilder::new(batch.num_rows());
        kept.append_n(batch.num_rows(), true);
        if let Some(first) = first {
            let rows = self.positions_from(first).map(|position| position - first);
            rows.take_while(|row| *row < batch.num_rows() as u64)
                .for_each(|row| kept.set_bit(row as usize, false));
        }
        for set in &self.keys {
            let column =
                |own: &Column| Ok(batch.column(column_index(batch.schema_ref(), own.name())?).clone());
            let keys = set
                .converter
                .convert_columns(&set.columns.iter().map(column).collect::<Result<Vec<_>>>()?)?;
            let deleted = keys.iter().enumerate().filter(|(_, key)| set.contains(key.data()));
            deleted.for_each(|(row, _)| kept.set_bit(row, false));
        }
        select::filter(&batch, &BooleanArray::new(kept.finish(), None))
    }
}

/// Turns values of `columns` into bytes that are equal where the values are. A null equals only a null.
pub(crate) fn key_converter(columns: &[Column]) -> Result<RowConverter> {
    Ok(RowConverter::new(columns.iter().map(|own| SortField::new(own.field.data_type().clone())).collect())?)
}

/// Values of some columns, in memory that is taken from the budget.
pub(crate) struct KeySet {
    pub(super) columns: Vec<Column>,
    converter: RowConverter,
    keys: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    bytes: u64,
    memory: QuotaReservation,
}

impl KeySet {
    /// A slot with room to grow, and the allocator's share.
    pub(crate) const BYTES_PER_KEY: u64 = 56;

    pub(crate) fn new(columns: Vec<Column>, memory: &MemoryQuota) -> Result<Self> {
        let (converter, memory) = (key_converter(&columns)?, memory.reservation());
        Ok(Self { columns, converter, keys: HashSet::default(), bytes: 0, memory })
    }

    pub(crate) fn extend(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.converter.convert_columns(columns)?.iter().try_for_each(|key| self.insert(key.data()).map(drop))
    }

    /// Whether it is new.
    pub(crate) fn insert(&mut self, key: &[u8]) -> Result<bool> {
        let is_new = self.keys.insert(key.into());
        self.bytes += if is_new { key.len() as u64 + Self::BYTES_PER_KEY } else { 0 };
        self.memory.grow_to(self.bytes, "a set of the keys of deleted rows").map(|()| is_new)
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        self.keys.contains(key)
    }
}
