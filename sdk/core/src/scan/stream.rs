//! Streams of record batches.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::arrow::array::RecordBatch;
use crate::{Error, Result};

/// The rows of one partition.
pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// A stream over an iterator, such as one of Arrow's readers. Batches are made as they are asked for.
pub fn batch_stream<E: Into<Error>>(
    batches: impl IntoIterator<Item = Result<RecordBatch, E>, IntoIter: Send + 'static>,
) -> BatchStream {
    stream::iter(batches).map(|batch| batch.map_err(Into::into)).boxed()
}

/// The first `limit` rows of `batches`. Nothing further is asked of it.
pub fn limit_stream(batches: BatchStream, limit: usize) -> BatchStream {
    stream::try_unfold((batches, limit), |(mut batches, left)| async move {
        if left == 0 {
            return Ok(None);
        }
        Ok(batches.try_next().await?.map(|batch| {
            let rows = batch.num_rows().min(left);
            (batch.slice(0, rows), (batches, left - rows))
        }))
    })
    .boxed()
}
