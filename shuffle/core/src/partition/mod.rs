//! Deciding which partition each row goes to.

mod hash;
mod murmur3;
mod range;

use std::fmt;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;

pub use hash::HashPartitioner;
pub use range::{RangePartitioner, RangeSample};

use crate::{MapId, PartitionId};

/// Sends each row to a partition. An engine implements it to supply its own partition ids.
///
/// ```
/// use overhand_shuffle_core::arrow::array::{AsArray, RecordBatch};
/// use overhand_shuffle_core::{PartitionId, Partitioner, Result, RowPosition};
///
/// /// True rows go to partition 1, all others to partition 0.
/// #[derive(Debug)]
/// struct ByFlag;
///
/// impl Partitioner for ByFlag {
///     fn partitions(&self) -> u32 {
///         2
///     }
///
///     fn assign(&self, batch: &RecordBatch, _: RowPosition) -> Result<Vec<PartitionId>> {
///         let flags = batch.column(0).as_boolean().iter();
///         Ok(flags.map(|flag| PartitionId((flag == Some(true)).into())).collect())
///     }
/// }
/// ```
pub trait Partitioner: Send + Sync + fmt::Debug {
    /// How many partitions there are.
    fn partitions(&self) -> u32;

    /// The partition of each row of `batch`, whose first row is at `position`.
    fn assign(&self, batch: &RecordBatch, position: RowPosition) -> Result<Vec<PartitionId>>;

    /// Fails early if rows with only these columns cannot be partitioned.
    fn check(&self, _schema: &SchemaRef) -> Result<()> {
        Ok(())
    }

    /// The positions in `schema` of all columns that decide a row's partition, if it can tell. A shuffle that
    /// aggregates holds them to its keys. Without them it tries [`check`](Self::check) on the keys alone.
    fn key_columns(&self, _schema: &SchemaRef) -> Option<Vec<usize>> {
        None
    }

    /// Whether a row's partition follows from its values alone. If not, a map that is run again
    /// may place rows differently, so a lost output is not replaced: the whole shuffle must run again.
    fn is_repeatable(&self) -> bool {
        true
    }
}

impl<P: Partitioner + ?Sized> Partitioner for Arc<P> {
    fn partitions(&self) -> u32 {
        (**self).partitions()
    }

    fn assign(&self, batch: &RecordBatch, position: RowPosition) -> Result<Vec<PartitionId>> {
        (**self).assign(batch, position)
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        (**self).check(schema)
    }

    fn key_columns(&self, schema: &SchemaRef) -> Option<Vec<usize>> {
        (**self).key_columns(schema)
    }

    fn is_repeatable(&self) -> bool {
        (**self).is_repeatable()
    }
}

/// Where a row stands in a shuffle's input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowPosition {
    /// The map task that holds it.
    pub map: MapId,
    /// How many rows of that map came before it.
    pub row: u64,
}

impl RowPosition {
    /// Row number `row` of `map`.
    pub fn new(map: MapId, row: u64) -> Self {
        Self { map, row }
    }
}

/// Deals rows out in turn, so that partitions are even whatever the values.
#[derive(Debug, Clone)]
pub struct RoundRobinPartitioner {
    partitions: u32,
}

impl RoundRobinPartitioner {
    /// Deals to `partitions` partitions.
    pub fn new(partitions: u32) -> Self {
        Self { partitions }
    }
}

impl Partitioner for RoundRobinPartitioner {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    fn assign(&self, batch: &RecordBatch, position: RowPosition) -> Result<Vec<PartitionId>> {
        // Maps start far apart, or many small ones would all fill the first partitions.
        let count = u64::from(self.partitions.max(1));
        let start = (u64::from(position.map.0.wrapping_mul(0x9E37_79B9)) * count) >> 32;
        let first = ((start + position.row) % count) as u32;
        let turns = (first..count as u32).chain((0..count as u32).cycle());
        Ok(turns.take(batch.num_rows()).map(PartitionId).collect())
    }

    fn is_repeatable(&self) -> bool {
        false
    }
}
