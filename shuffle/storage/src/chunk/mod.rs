//! Rows as chunks: some megabytes of them, with each column in packed blocks of its own, so that a
//! reader can leave columns out. A chunk's rows are cut into pages alike in all columns, and a
//! block's header holds its page's number where a shuffle's holds the partition.

mod file;

use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Result};
use overhand_shuffle_core::internal::packed::{Decoder, Stage};
use overhand_shuffle_core::internal::{
    BATCH_ROWS, BLOCK_BYTES, Frame, Frames, Layout, batch_of, batch_size, damaged, generate,
    normalized_schema, restore_all,
};
use overhand_shuffle_core::{PartitionId, Serializer};

pub(crate) use file::*;

/// A chunk ends once it has this many rows, or bytes as Arrow.
const CHUNK_ROWS: usize = 128 << 10;
const CHUNK_BYTES: usize = 12 << 20;
pub(crate) const MAX_CHUNK_ROWS: usize = CHUNK_ROWS + BATCH_ROWS;

pub(crate) type Chunks = BoxStream<'static, Result<Chunk>>;

#[derive(Clone)]
pub(crate) struct Chunk {
    pub(crate) rows: usize,
    pub(crate) columns: Vec<Bytes>,
}

impl Chunk {
    pub(crate) fn bytes(&self) -> usize {
        self.columns.iter().map(Bytes::len).sum()
    }

    /// Checks every block's checksum.
    pub(crate) fn verify(&self) -> Result<()> {
        self.columns.iter().try_for_each(|column| frames_of(column.clone()).map(drop))
    }
}

fn each_column(normalized: &SchemaRef) -> impl Iterator<Item = SchemaRef> {
    normalized.fields().iter().map(|field| Arc::new(Schema::new([field.clone()])))
}

/// Packs batches that are normalized to `normalized`.
///
/// `observe` gets the batches of each chunk, and for each column its [extremes](Stage::extremes).
pub(crate) fn encode(
    mut batches: BatchStream,
    normalized: SchemaRef,
    mut observe: impl FnMut(&[RecordBatch], Vec<Option<ArrayRef>>) -> Result<()> + Send + 'static,
) -> Chunks {
    generate(async move |mut out| {
        let stages = each_column(&normalized).map(|column| Stage::new(&column)).collect::<Result<_>>()?;
        let mut encoder = Encoder { stages, pages: Vec::new(), page_bytes: 0, rows: 0, bytes: 0 };
        let (mut held, mut has_ended) = (Vec::new(), false);
        while !has_ended {
            let next = batches.try_next().await?;
            next.iter().try_for_each(|batch| encoder.push(batch))?;
            has_ended = next.is_none();
            held.extend(next);
            if encoder.rows >= CHUNK_ROWS || encoder.bytes >= CHUNK_BYTES || (has_ended && encoder.rows > 0) {
                let stages = encoder.stages.iter().zip(normalized.fields());
                let extremes = stages.map(|(stage, field)| stage.extremes(0, field.data_type())).collect();
                observe(&std::mem::take(&mut held), extremes)?;
                out.give(encoder.take()?).await?;
            }
        }
        Ok(())
    })
}

struct Encoder {
    stages: Vec<Stage>,
    pages: Vec<(PartitionId, usize)>,
    page_bytes: usize,
    rows: usize,
    bytes: usize,
}

impl Encoder {
    fn push(&mut self, normalized: &RecordBatch) -> Result<()> {
        let (rows, bytes) = (normalized.num_rows(), batch_size(normalized));
        match self.pages.last_mut() {
            Some((_, held)) if *held + rows <= BATCH_ROWS && self.page_bytes + bytes <= BLOCK_BYTES => {
                (*held, self.page_bytes) = (*held + rows, self.page_bytes + bytes);
            }
            _ => {
                self.pages.push((PartitionId(self.pages.len() as u32), rows));
                self.page_bytes = bytes;
            }
        }
        (self.rows, self.bytes) = (self.rows + rows, self.bytes + bytes);
        let mut stages = self.stages.iter_mut().enumerate();
        stages.try_for_each(|(column, stage)| stage.push(&normalized.project(&[column])?))
    }

    fn take(&mut self) -> Result<Chunk> {
        let layout = Layout { segments: std::mem::take(&mut self.pages), ..Layout::unchanged(self.rows) };
        let mut blocks = Vec::new();
        let pack = |stage: &mut Stage| {
            blocks.clear();
            stage.drain(&layout, BLOCK_BYTES, &mut |block| {
                blocks.extend_from_slice(block.bytes);
                Ok(())
            })?;
            Ok(Bytes::copy_from_slice(&blocks))
        };
        let columns = self.stages.iter_mut().map(pack).collect::<Result<_>>()?;
        self.bytes = 0;
        Ok(Chunk { rows: std::mem::take(&mut self.rows), columns })
    }
}

fn frames_of(column: Bytes) -> Result<Vec<Frame>> {
    let mut frames = Frames::new(Serializer::Packed);
    frames.expect(column.len() as u64);
    frames.feed(column);
    std::iter::from_fn(|| frames.next_frame().transpose()).collect()
}

/// The rows of `chunks`, whose columns are those of `schema`.
pub(crate) fn decode(chunks: Chunks, schema: SchemaRef) -> BatchStream {
    let normalized = match normalized_schema(&schema) {
        Ok(normalized) => normalized,
        Err(error) => return stream::iter([Err(error)]).boxed(),
    };
    let pages = chunks.map(move |chunk| Pages::of(chunk?, &normalized).map(stream::iter));
    restore_all(pages.try_flatten().boxed(), schema)
}

/// One chunk, a page at a time.
struct Pages {
    normalized: SchemaRef,
    columns: Vec<(Decoder, std::iter::Peekable<std::vec::IntoIter<Frame>>)>,
    rows_left: usize,
    next: PartitionId,
}

impl Pages {
    fn of(chunk: Chunk, normalized: &SchemaRef) -> Result<Self> {
        let open = |(schema, bytes)| Ok((Decoder::new(&schema)?, frames_of(bytes)?.into_iter().peekable()));
        let columns = each_column(normalized).zip(chunk.columns).map(open).collect::<Result<_>>()?;
        Ok(Self { normalized: normalized.clone(), columns, rows_left: chunk.rows, next: PartitionId(0) })
    }

    fn read(&mut self) -> Result<RecordBatch> {
        let mut arrays: Vec<ArrayRef> = Vec::new();
        for (decoder, frames) in &mut self.columns {
            while let Some(frame) = frames.next_if(|frame| frame.partition() == Some(self.next)) {
                decoder.push(frame.rows(), frame.payload(), 0)?;
            }
            arrays.push(decoder.finish()?.ok_or_else(|| damaged("a column lacks a page"))?.column(0).clone());
        }
        let rows = arrays.first().map_or(self.rows_left, |array| array.len());
        self.rows_left = self.rows_left.checked_sub(rows).ok_or_else(|| damaged("it has too many rows"))?;
        self.next.0 += 1;
        batch_of(&self.normalized, arrays, rows)
    }
}

impl Iterator for Pages {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.rows_left > 0).then(|| self.read().inspect_err(|_| self.rows_left = 0))
    }
}
