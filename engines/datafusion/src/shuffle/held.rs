//! One map of an exchange. Its batches are handed over in memory while they fit, and else written.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::size::BATCH_BYTES;
use overhand_sdk::types::has_type;
use overhand_sdk::{BatchStream, batch_stream};

use crate::memory::{arrow_bytes, limit_of};

/// Beside its values, each piece of a column takes about this much.
const BYTES_PER_ARRAY: usize = 200;

/// The pieces of each partition.
pub(super) struct Held {
    partitions: Vec<Vec<RecordBatch>>,
    reservation: MemoryReservation,
}

impl Held {
    /// Arrow cannot cut up or join all arrays of the other types: keys overflow, and empty values lose their count.
    pub(super) fn can_hold(schema: &Schema) -> bool {
        use DataType as T;
        let is_awkward = |own: &T| {
            matches!(
                own,
                T::Dictionary(..)
                    | T::RunEndEncoded(..)
                    | T::Union(..)
                    | T::FixedSizeBinary(0)
                    | T::FixedSizeList(_, 0)
            )
        };
        !schema.fields().iter().any(|field| has_type(field.data_type(), &is_awkward))
    }

    /// All of `batches` by partition, or else the same rows as a stream again.
    pub(super) async fn fill(
        mut batches: SendableRecordBatchStream,
        (keys, partitions): (Vec<Arc<dyn PhysicalExpr>>, usize),
        most_bytes: usize,
        context: &TaskContext,
    ) -> Result<Result<Self, SendableRecordBatchStream>> {
        let pool = context.memory_pool();
        // What is held cannot be taken back, so most of a limited pool is left to the operators.
        let is_pool_full = || limit_of(&**pool).is_some_and(|limit| pool.reserved() > limit / 4);
        let reservation = MemoryConsumer::new("OverhandShuffleExec").register(pool);
        let mut held = Self { partitions: vec![Vec::new(); partitions], reservation };
        let mut partitioner = BatchPartitioner::new_hash_partitioner(keys, partitions, Time::new())?;
        let mut buffers = RecordBatchMemoryCounter::new();
        while let Some(batch) = batches.try_next().await? {
            let mut bytes = 0;
            partitioner.partition(batch, |partition, piece| {
                bytes += buffers.count_batch(&piece) + BYTES_PER_ARRAY * piece.num_columns();
                held.partitions[partition].push(piece);
                Ok(())
            })?;
            if held.reservation.try_grow(bytes).is_err()
                || held.reservation.size() > most_bytes
                || is_pool_full()
            {
                return Ok(Err(held.followed_by(batches)));
            }
        }
        Ok(Ok(held))
    }

    /// The rows of one partition of all `maps`, in batches of about `batch_rows`.
    pub(super) fn read(
        maps: Vec<Arc<Self>>,
        partition: usize,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> BatchStream {
        let pieces = maps.into_iter().flat_map(move |map| {
            (0..map.partitions[partition].len()).map(move |at| map.partitions[partition][at].clone())
        });
        let (mut pieces, is_small) = (pieces.peekable(), move |rows: usize| rows < batch_rows / 4);
        batch_stream(std::iter::from_fn(move || {
            let mut all = vec![pieces.next()?];
            let (mut rows, mut bytes) = (all[0].num_rows(), 0);
            while is_small(rows)
                && let Some(piece) = pieces.next_if(|next| {
                    bytes += arrow_bytes(next);
                    bytes < BATCH_BYTES
                })
            {
                rows += piece.num_rows();
                all.push(piece);
            }
            Some(concat_batches(&schema, &all))
        }))
    }

    fn followed_by(self, rest: SendableRecordBatchStream) -> SendableRecordBatchStream {
        // The writer needs the room, and packs these pieces as it takes them.
        self.reservation.free();
        let (schema, pieces) = (rest.schema(), self.partitions.into_iter().flatten().map(Ok));
        Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(pieces).chain(rest)))
    }
}
