//! A partition's rows in either form: on their way in, or held in memory.

use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, UInt32Array};
use overhand_sdk::arrow::compute::take_record_batch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Result};
use overhand_shuffle_core::internal::{Lease, batch_size, normalize_all, normalized_schema};

use super::MemoryForm;
use crate::chunk::{Chunk, Chunks, decode, encode};

pub(super) enum Rows {
    Arrow(BatchStream),
    Packed(Chunks),
}

pub(super) struct InMemory {
    content: Content,
    pub(super) lease: Lease,
}

enum Content {
    Arrow(Vec<RecordBatch>),
    Packed(Vec<Chunk>),
}

/// What came of trying to hold rows.
pub(super) enum Unrolled<Whole, All> {
    Fitted(Whole),
    /// All rows, those that were held included.
    TooLarge(All),
}

impl Rows {
    pub(super) fn into_batches(self, schema: &SchemaRef) -> BatchStream {
        match self {
            Self::Arrow(batches) => batches,
            Self::Packed(chunks) => decode(chunks, schema.clone()),
        }
    }

    pub(super) fn into_chunks(self, schema: &SchemaRef) -> Result<Chunks> {
        match self {
            Self::Arrow(batches) => normalized_schema(schema).map(|normalized| {
                encode(normalize_all(batches, normalized.clone()), normalized, |_, _| Ok(()))
            }),
            Self::Packed(chunks) => Ok(chunks),
        }
    }

    /// Holds the rows in `form`, for as long as `grow` finds room.
    pub(super) async fn unroll(
        self,
        form: MemoryForm,
        schema: &SchemaRef,
        lease: Lease,
        grow: impl Fn(&mut Lease, usize) -> bool,
    ) -> Result<Unrolled<InMemory, Self>> {
        Ok(match form {
            MemoryForm::Arrow => {
                let batches = self.into_batches(schema).map(|batch| compact(batch?)).boxed();
                match hold(batches, RecordBatch::get_array_memory_size, lease, grow).await? {
                    Unrolled::Fitted((all, lease)) => {
                        Unrolled::Fitted(InMemory { content: Content::Arrow(all), lease })
                    }
                    Unrolled::TooLarge(batches) => Unrolled::TooLarge(Self::Arrow(batches)),
                }
            }
            MemoryForm::Packed => match hold(self.into_chunks(schema)?, Chunk::bytes, lease, grow).await? {
                Unrolled::Fitted((all, lease)) => {
                    Unrolled::Fitted(InMemory { content: Content::Packed(all), lease })
                }
                Unrolled::TooLarge(chunks) => Unrolled::TooLarge(Self::Packed(chunks)),
            },
        })
    }
}

/// A slice would keep all of its parent's buffers alive.
fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    const SLACK_PER_COLUMN: usize = 1024;
    if batch.get_array_memory_size() <= 2 * batch_size(&batch) + SLACK_PER_COLUMN * batch.num_columns() {
        return Ok(batch);
    }
    Ok(take_record_batch(&batch, &UInt32Array::from_iter_values(0..batch.num_rows() as u32))?)
}

type Items<T> = BoxStream<'static, Result<T>>;

async fn hold<T: Send + 'static>(
    mut items: Items<T>,
    size: fn(&T) -> usize,
    mut lease: Lease,
    grow: impl Fn(&mut Lease, usize) -> bool,
) -> Result<Unrolled<(Vec<T>, Lease), Items<T>>> {
    let mut held = Vec::new();
    while let Some(item) = items.try_next().await? {
        let fits = grow(&mut lease, size(&item));
        held.push(item);
        if !fits {
            let while_leased = move |item| {
                let _ = &lease;
                Ok(item)
            };
            return Ok(Unrolled::TooLarge(stream::iter(held).map(while_leased).chain(items).boxed()));
        }
    }
    Ok(Unrolled::Fitted((held, lease)))
}

impl InMemory {
    /// They keep the memory leased for as long as they are read.
    pub(super) fn rows(self: Arc<Self>) -> Rows {
        fn each<T: Clone + Send + 'static>(held: Arc<InMemory>, items: &[T]) -> Items<T> {
            let while_leased = move |item| {
                let _ = &held;
                Ok(item)
            };
            stream::iter(Vec::from(items)).map(while_leased).boxed()
        }
        match &self.content {
            Content::Arrow(batches) => Rows::Arrow(each(self.clone(), batches)),
            Content::Packed(chunks) => Rows::Packed(each(self.clone(), chunks)),
        }
    }
}
