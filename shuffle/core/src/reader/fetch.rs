//! Fetching byte ranges and decoding them into normalized batches.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Error, Result};

use super::BlockStoreShuffleReader as Reader;
use crate::block::{Decoder, Frames, damaged};
use crate::{BlockError, MapId, PartitionId};

const LARGEST_FETCH: u64 = 1 << 20;
const SMALLEST_FETCH: u64 = 4 << 10;
/// Small enough to be decoded while it is still in cache.
const LOCAL_FETCH: u64 = 256 << 10;

/// Part of the one range that holds a map's share of the reader's partitions.
#[derive(Clone)]
struct FetchRequest {
    map: MapId,
    bytes: Range<u64>,
    whole: Range<u64>,
}

pub(super) fn decoded(reader: Reader) -> BatchStream {
    let reader = Arc::new(reader);
    let decoding = Decoder::new(&reader.shuffle.0.stored).map(|decoder| Decoding {
        requests: fetch_requests(reader.clone()).fuse().boxed(),
        frames: Frames::new(reader.shuffle.0.stored.serializer),
        decoder,
        request: FetchRequest { map: MapId(reader.maps.start), bytes: 0..0, whole: 0..0 },
        fetched: (0, 0),
        reader,
    });
    stream::try_unfold(decoding, |decoding| async {
        let mut decoding = decoding?;
        Ok(decoding.next_batch().await?.map(|batch| (batch, Ok(decoding))))
    })
    .boxed()
}

fn fetch_requests(reader: Arc<Reader>) -> BoxStream<'static, Result<(FetchRequest, Bytes)>> {
    let in_flight = reader.bytes_in_flight as u64;
    let request_len =
        if in_flight == 0 { LOCAL_FETCH } else { (in_flight / 8).clamp(SMALLEST_FETCH, LARGEST_FETCH) };
    let at_once = (in_flight / request_len) as usize;
    let maps = stream::iter(reader.maps.clone().map(MapId));
    let locator = reader.clone();
    let locate = move |map| {
        let reader = locator.clone();
        async move {
            let whole = reader.locate(map, reader.partitions.clone()).await;
            let whole = whole.map_err(|error| reader.block_error(error, map, reader.partitions.start))?;
            let starts = whole.clone().step_by(request_len as usize);
            let request = move |start: u64| FetchRequest {
                map,
                bytes: start..whole.end.min(start.saturating_add(request_len)),
                whole: whole.clone(),
            };
            Ok::<_, Error>(stream::iter(starts.map(request).map(Ok)))
        }
    };
    let fetch = move |request| {
        let reader = reader.clone();
        async move { reader.fetch(request).await }
    };
    match at_once {
        0 | 1 => maps.then(locate).try_flatten().and_then(fetch).boxed(),
        _ => maps.map(locate).buffered(at_once).try_flatten().map_ok(fetch).try_buffered(at_once).boxed(),
    }
}

impl Reader {
    async fn locate(&self, map: MapId, partitions: Range<PartitionId>) -> Result<Range<u64>> {
        let bytes = self.blocks.locate(&self.shuffle, map, partitions).await?;
        if bytes.start > bytes.end { Err(damaged("its index runs backwards")) } else { Ok(bytes) }
    }

    async fn fetch(&self, request: FetchRequest) -> Result<(FetchRequest, Bytes)> {
        let error = match self.blocks.fetch(&self.shuffle, request.map, request.bytes.clone()).await {
            Ok(bytes) if bytes.len() as u64 == request.bytes.end - request.bytes.start => {
                return Ok((request, bytes));
            }
            Ok(_) => damaged("another number of bytes arrived than was asked for"),
            Err(error) => error,
        };
        Err(self.error_at(error, request.map, request.bytes.start).await)
    }

    /// Blames the partition that holds the byte at `offset`. A damaged header cannot tell which.
    async fn error_at(&self, error: Error, map: MapId, offset: u64) -> Error {
        let Range { start: PartitionId(mut first), end: PartitionId(mut end) } = self.partitions;
        while end - first > 1 {
            let middle = first + (end - first) / 2;
            match self.locate(map, PartitionId(middle)..PartitionId(end)).await {
                Ok(bytes) if bytes.start <= offset => first = middle,
                _ => end = middle,
            }
        }
        self.block_error(error, map, PartitionId(first))
    }

    fn block_error(&self, error: Error, map: MapId, partition: PartitionId) -> Error {
        self.local.forget(&self.shuffle, map);
        BlockError::wrap(error, &self.shuffle, map, partition)
    }
}

struct Decoding {
    reader: Arc<Reader>,
    requests: BoxStream<'static, Result<(FetchRequest, Bytes)>>,
    /// The latest to arrive.
    request: FetchRequest,
    frames: Frames,
    decoder: Decoder,
    /// The ranges and bytes not yet added to the task's metrics.
    fetched: (u64, u64),
}

impl Decoding {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.reader.task.check_cancelled()?;
        let batch = loop {
            let offset = self.request.whole.end - self.frames.remaining();
            let outcome = match self.decode_frame() {
                Ok(Step::Decoded) => continue,
                Ok(Step::Full(batch)) => Ok(Some(batch)),
                Ok(Step::Starved) => match self.requests.try_next().await? {
                    Some((request, bytes)) => {
                        self.receive(request, bytes);
                        continue;
                    }
                    None => self.decoder.finish(),
                },
                Err(error) => Err(error),
            };
            match outcome {
                Ok(batch) => break batch,
                Err(error) => return Err(self.reader.error_at(error, self.request.map, offset).await),
            }
        };
        let (fetches, bytes) = std::mem::take(&mut self.fetched);
        self.reader.task.record(|metrics| {
            metrics.read.fetches += fetches;
            metrics.read.bytes += bytes;
            metrics.read.rows += batch.as_ref().map_or(0, RecordBatch::num_rows) as u64;
        });
        Ok(batch)
    }

    fn receive(&mut self, request: FetchRequest, bytes: Bytes) {
        if request.bytes.start == request.whole.start {
            self.frames.expect(request.whole.end - request.whole.start);
        }
        self.fetched = (self.fetched.0 + 1, self.fetched.1 + bytes.len() as u64);
        self.frames.feed(bytes);
        self.request = request;
    }

    fn decode_frame(&mut self) -> Result<Step> {
        let Some(frame) = self.frames.next_frame()? else { return Ok(Step::Starved) };
        if frame.partition().is_some_and(|partition| !self.reader.partitions.contains(&partition)) {
            return Err(damaged("it belongs to another partition"));
        }
        let FetchRequest { map, whole, .. } = &self.request;
        let in_later_maps =
            (whole.end - whole.start).saturating_mul((self.reader.maps.end - map.0 - 1).into());
        let full = self.decoder.push(&frame, in_later_maps.saturating_add(self.frames.remaining()))?;
        Ok(full.map_or(Step::Decoded, Step::Full))
    }
}

enum Step {
    Decoded,
    Full(RecordBatch),
    Starved,
}
