//! Range partitioning, with bounds found by sampling.

use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, UInt32Array};
use overhand_sdk::arrow::compute::take_record_batch;
use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::{Error, Result, SortKey};

use super::{Partitioner, RowPosition};
use crate::PartitionId;
use crate::keys::{KeyEncoder, prefix_of};
use crate::normalize::{normalize_batch, normalized_schema, slices};

const SAMPLES_PER_PARTITION: usize = 100;
const MAX_SAMPLES: usize = 200_000;
const MAX_SAMPLE_BYTES: usize = 16 << 20;
/// A bound need not be a whole key: any bytes divide the keys in order.
const MAX_BOUND_BYTES: usize = 1024;

/// The key columns of a schema, and their encoding.
#[derive(Debug)]
struct RangeKeys {
    keys: Vec<SortKey>,
    normalized: SchemaRef,
    encoder: KeyEncoder,
}

impl RangeKeys {
    fn columns_in(keys: &[SortKey], schema: &Schema) -> Result<Vec<usize>> {
        keys.iter().map(|key| key.index_in(schema)).collect()
    }

    fn project(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(batch.project(&Self::columns_in(&self.keys, batch.schema_ref())?)?)
    }
}

/// An even sample of keys, from which a [`RangePartitioner`] takes its bounds.
///
/// Sample each map's input with a [`fork`](Self::fork), and [`merge`](Self::merge) the results.
#[derive(Debug)]
pub struct RangeSample {
    keys: Arc<RangeKeys>,
    partitions: u32,
    /// Each row draws a random ticket, and the sample is the rows with the lowest ones.
    entries: Vec<(f64, Box<[u8]>)>,
    bytes: usize,
    highest_ticket: f64,
    random: fastrand::Rng,
}

impl RangeSample {
    /// An empty sample, for dividing rows of `schema` by `keys` into `partitions` ranges.
    pub fn new(
        schema: &SchemaRef,
        keys: impl IntoIterator<Item = impl Into<SortKey>>,
        partitions: u32,
    ) -> Result<Self> {
        let keys: Vec<SortKey> = keys.into_iter().map(Into::into).collect();
        if keys.is_empty() {
            return Err(Error::invalid_argument("a range partitioner needs at least one key"));
        }
        let normalized =
            normalized_schema(&Arc::new(schema.project(&RangeKeys::columns_in(&keys, schema)?)?))?;
        let mut projected = keys.clone();
        projected.iter_mut().enumerate().for_each(|(at, key)| key.position = Some(at));
        let encoder = KeyEncoder::new(&normalized, &projected)?;
        Ok(Self::empty(Arc::new(RangeKeys { keys, normalized, encoder }), partitions, 0))
    }

    fn empty(keys: Arc<RangeKeys>, partitions: u32, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { keys, partitions, entries: Vec::new(), bytes: 0, highest_ticket: 1.0, random }
    }

    /// An empty sample with the same keys. Give each fork another `seed`, such as its map's number.
    #[must_use]
    pub fn fork(&self, seed: u64) -> Self {
        let mut sample = Self::empty(self.keys.clone(), self.partitions, seed);
        sample.random = sample.random.fork();
        sample
    }

    /// Offers the rows of `batch`, which needs only the key columns if they are found by name.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        for slice in slices(&self.keys.project(batch)?) {
            let slice = slice?;
            let (mut tickets, mut rows) = (Vec::new(), Vec::new());
            let mut row = self.rows_to_next_winner();
            while row < slice.num_rows() {
                tickets.push(self.random.f64() * self.highest_ticket);
                rows.push(row as u32);
                row = self.rows_to_next_winner().saturating_add(row + 1);
            }
            if !rows.is_empty() {
                let normalized = normalize_batch(&slice, &self.keys.normalized)?;
                let keys =
                    self.keys.encoder.encode(&take_record_batch(&normalized, &UInt32Array::from(rows))?)?;
                let keys = keys.iter().map(|key| key.data()[..key.data().len().min(MAX_BOUND_BYTES)].into());
                self.admit(tickets.into_iter().zip(keys));
            }
        }
        Ok(())
    }

    /// Skipping by a geometric distribution spares drawing a ticket for each row.
    fn rows_to_next_winner(&mut self) -> usize {
        ((1.0 - self.random.f64()).ln() / (-self.highest_ticket).ln_1p()) as usize
    }

    /// Adds the rows that `other` has seen.
    pub fn merge(&mut self, other: Self) {
        self.highest_ticket = self.highest_ticket.min(other.highest_ticket);
        // With losers gone first, the sample does not depend on the order of merging.
        self.drop_losers();
        let highest_ticket = self.highest_ticket;
        self.admit(other.entries.into_iter().filter(|(ticket, _)| *ticket <= highest_ticket));
    }

    fn admit(&mut self, entries: impl Iterator<Item = (f64, Box<[u8]>)>) {
        self.entries.extend(entries.inspect(|(_, key)| self.bytes += key.len()));
        let wanted =
            (self.partitions.max(50) as usize).saturating_mul(SAMPLES_PER_PARTITION).min(MAX_SAMPLES);
        while self.entries.len() > 2 * wanted || self.bytes > MAX_SAMPLE_BYTES {
            self.highest_ticket /= 2.0;
            self.drop_losers();
        }
    }

    fn drop_losers(&mut self) {
        self.entries.retain(|(ticket, _)| *ticket <= self.highest_ticket);
        self.bytes = self.entries.iter().map(|(_, key)| key.len()).sum();
    }

    /// The partitioner whose ranges divide the sample evenly.
    pub fn into_partitioner(self) -> RangePartitioner {
        let mut keys: Vec<_> = self.entries.into_iter().map(|(_, key)| key).collect();
        keys.sort_unstable();
        let ranges = keys.len().min(self.partitions as usize);
        let mut bounds: Vec<_> =
            (1..ranges).map(|range| keys[range * keys.len() / ranges - 1].clone()).collect();
        bounds.dedup();
        RangePartitioner {
            keys: self.keys,
            partitions: self.partitions,
            prefixes: bounds.iter().map(|bound| prefix_of(bound)).collect(),
            bounds,
        }
    }
}

/// Sends rows to partitions in key order: every key of one is below every key of the next.
///
/// A key equal to a bound goes to the lower partition. With few distinct keys, the last
/// partitions stay empty. [`RangeSample`] builds it.
#[derive(Clone)]
pub struct RangePartitioner {
    keys: Arc<RangeKeys>,
    partitions: u32,
    bounds: Vec<Box<[u8]>>,
    prefixes: Vec<u128>,
}

impl RangePartitioner {
    #[doc(hidden)]
    pub fn bounds(&self) -> &[Box<[u8]>] {
        &self.bounds
    }

    fn partition_of(&self, key: &[u8]) -> PartitionId {
        let prefix = prefix_of(key);
        let mut below = self.prefixes.partition_point(|bound| *bound < prefix);
        if self.prefixes.get(below) == Some(&prefix) {
            below += self.bounds[below..].partition_point(|bound| **bound < *key);
        }
        PartitionId(below as u32)
    }
}

impl Partitioner for RangePartitioner {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    fn assign(&self, batch: &RecordBatch, _position: RowPosition) -> Result<Vec<PartitionId>> {
        let normalized = normalize_batch(&self.keys.project(batch)?, &self.keys.normalized)?;
        let keys = self.keys.encoder.encode(&normalized)?;
        Ok(keys.iter().map(|key| self.partition_of(key.data())).collect())
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        self.assign(&RecordBatch::new_empty(schema.clone()), RowPosition::new(crate::MapId(0), 0)).map(drop)
    }

    fn key_columns(&self, schema: &SchemaRef) -> Option<Vec<usize>> {
        RangeKeys::columns_in(&self.keys.keys, schema).ok()
    }
}

// The bounds are users' data, so they stay out of logs.
impl std::fmt::Debug for RangePartitioner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RangePartitioner")
            .field("keys", &self.keys.keys)
            .field("partitions", &self.partitions)
            .finish_non_exhaustive()
    }
}
