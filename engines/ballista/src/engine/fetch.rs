//! Fetching and decoding an earlier stage's blocks, and telling the scheduler whose are lost.

use std::ops::Range;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::PartitionStats;
use ballista_core::serde::scheduler::{PartitionLocation, ShuffleFileKind};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use overhand_datafusion::internal::to_engine;
use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_shuffle::PackedDecoder;

use super::files::Files;

const MAX_FETCH: u64 = 1 << 20;
const MIN_FETCH: u64 = 4 << 10;

/// One request's part of a block.
struct Chunk {
    location: Arc<PartitionLocation>,
    bytes: Range<u64>,
    block: Range<u64>,
}

/// Only this error makes the scheduler run the stage before again.
fn fetch_failed(location: &PartitionLocation, why: &str) -> DataFusionError {
    let (executor, partition) = (location.executor_meta.id.clone(), &location.partition_id);
    BallistaError::FetchFailed(executor, partition.stage_id, partition.partition_id, why.to_owned())
        .into_datafusion()
}

/// The rows of the blocks at `locations`, in that order.
pub(super) fn rows_of(
    files: Arc<Files>,
    locations: Vec<PartitionLocation>,
    schema: SchemaRef,
    bytes_in_flight: u64,
) -> Result<SendableRecordBatchStream> {
    let fetch_len = (bytes_in_flight / 8).clamp(MIN_FETCH, MAX_FETCH);
    let decoding = Decoding {
        chunks: fetched(files, locations, fetch_len, (bytes_in_flight / fetch_len).max(1) as usize),
        decoder: PackedDecoder::new(&schema).map_err(to_engine)?,
        fetch_len,
        found: (0, 0),
    };
    let next = async |mut decoding: Decoding| Ok(decoding.next_batch().await?.map(|batch| (batch, decoding)));
    let batches = stream::try_unfold(decoding, next).fuse();
    Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, batches))))
}

fn fetched(
    files: Arc<Files>,
    locations: Vec<PartitionLocation>,
    fetch_len: u64,
    at_once: usize,
) -> BoxStream<'static, Result<(Chunk, Bytes)>> {
    let locator = files.clone();
    let locate = move |location: PartitionLocation| {
        let (files, location) = (locator.clone(), Arc::new(location));
        async move {
            let block =
                files.locate(&location).await.map_err(|error| fetch_failed(&location, error.message()))?;
            let starts = block.clone().step_by(fetch_len as usize);
            let chunk = move |start: u64| Chunk {
                location: location.clone(),
                bytes: start..block.end.min(start.saturating_add(fetch_len)),
                block: block.clone(),
            };
            Ok::<_, DataFusionError>(stream::iter(starts.map(chunk).map(Ok)))
        }
    };
    let fetch = move |chunk: Chunk| {
        let files = files.clone();
        async move {
            match files.read(&chunk.location, ShuffleFileKind::Data, chunk.bytes.clone()).await {
                Ok(bytes) if bytes.len() as u64 == chunk.bytes.end - chunk.bytes.start => Ok((chunk, bytes)),
                Ok(_) => Err(fetch_failed(&chunk.location, "a block is cut off")),
                Err(error) => Err(fetch_failed(&chunk.location, error.message())),
            }
        }
    };
    let chunks = stream::iter(locations).map(locate).buffered(at_once).try_flatten();
    chunks.map_ok(fetch).try_buffered(at_once).fuse().boxed()
}

struct Decoding {
    chunks: BoxStream<'static, Result<(Chunk, Bytes)>>,
    decoder: PackedDecoder,
    fetch_len: u64,
    /// The verified rows and bytes of the block that is arriving.
    found: (u64, u64),
}

impl Decoding {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.decoder.next_batch().map_err(to_engine)? {
                return Ok(Some(batch));
            }
            // Small blocks wait for each other, so that they make one batch.
            let mut waiting = 0;
            while waiting < self.fetch_len
                && let Some((chunk, bytes)) = self.chunks.try_next().await?
            {
                waiting += bytes.len() as u64;
                self.receive(&chunk, bytes)?;
            }
            if waiting == 0 {
                return Ok(None);
            }
        }
    }

    /// An index has no checksum, and a wrong offset could skip whole frames. The scheduler's count shows that.
    fn receive(&mut self, Chunk { location, bytes: range, block }: &Chunk, bytes: Bytes) -> Result<()> {
        let damaged = |why: &str| fetch_failed(location, &format!("a block is damaged: {why}"));
        for frame in self.decoder.push(bytes).map_err(|error| damaged(error.message()))? {
            if frame.partition.0 as usize != location.partition_id.partition_id {
                return Err(damaged("it belongs to another partition"));
            }
            self.found = (self.found.0 + frame.rows, self.found.1 + frame.bytes);
        }
        let rows = Into::<PartitionStats>::into(location.partition_stats).num_rows as u64;
        match range.end < block.end || std::mem::take(&mut self.found) == (rows, block.end - block.start) {
            true => Ok(()),
            false => Err(damaged("it holds another number of rows than were written")),
        }
    }
}
