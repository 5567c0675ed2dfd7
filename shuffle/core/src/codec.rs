//! Packed blocks without a shuffle, for an engine that stores or sends them itself.

use std::collections::VecDeque;
use std::fmt;
use std::io::Write;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::schema::differing_columns;
use overhand_sdk::types::without_category_order;
use overhand_sdk::{Error, Result};

use crate::block::{BLOCK_BYTES, Decoder, Format, Frame, Frames, Layout, Run, Serializer, damaged};
use crate::normalize::{BATCH_ROWS, batch_size, normalize_batch, normalized_schema, restore_batch, slices};
use crate::{PartitionId, PartitionSize, ShuffleCompression};

fn packed_format(schema: &SchemaRef) -> Result<Format> {
    let schema = without_category_order(schema);
    Ok(Format {
        serializer: Serializer::Packed,
        compression: ShuffleCompression::Size,
        normalized: normalized_schema(&schema)?,
        schema,
    })
}

/// Turns batches into the checksummed blocks that a shuffle stores. Blocks do not hold their schema.
///
/// ```
/// use overhand_shuffle_core::arrow::array::{ArrayRef, Int64Array, RecordBatch};
/// use overhand_shuffle_core::{PackedDecoder, PackedEncoder, PartitionId};
///
/// let ids: ArrayRef = std::sync::Arc::new(Int64Array::from_iter_values(0..1000));
/// let batch = RecordBatch::try_from_iter([("id", ids)])?;
///
/// let mut bytes = Vec::new();
/// PackedEncoder::new(&batch.schema())?.encode(PartitionId(0), [&batch], &mut bytes)?;
///
/// let mut decoder = PackedDecoder::new(&batch.schema())?;
/// decoder.push(bytes)?;
/// assert_eq!(decoder.next_batch()?, Some(batch));
/// decoder.finish()?;
/// # overhand_shuffle_core::Result::<()>::Ok(())
/// ```
pub struct PackedEncoder {
    format: Format,
    /// Kept for its buffers, unless a failure left rows in it.
    idle: Option<Run>,
}

impl PackedEncoder {
    /// An encoder of batches that have `schema`.
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let format = packed_format(schema)?;
        Ok(Self { idle: Some(Run::new(&format)?), format })
    }

    /// Writes all rows of `batches` as blocks of `partition`. Small batches pack better in one call than in many.
    pub fn encode<'a>(
        &mut self,
        partition: PartitionId,
        batches: impl IntoIterator<Item = &'a RecordBatch>,
        out: &mut dyn Write,
    ) -> Result<PartitionSize> {
        let mut run = self.idle.take().map_or_else(|| Run::new(&self.format), Ok)?;
        let mut written = PartitionSize::new(partition, 0, 0);
        let mut drain = |run: &mut Run, rows: usize| {
            let layout = Layout { segments: vec![(partition, rows)], ..Layout::unchanged(rows) };
            run.drain(&layout, &mut |block| {
                written.rows += block.rows as u64;
                written.bytes += block.bytes.len() as u64;
                Ok(out.write_all(block.bytes)?)
            })
        };
        let (mut rows, mut bytes) = (0, 0);
        for batch in batches {
            self.check_columns(batch)?;
            for slice in slices(batch) {
                let slice = slice?;
                run.push(&normalize_batch(&slice, &self.format.normalized)?)?;
                (rows, bytes) = (rows + slice.num_rows(), bytes + batch_size(&slice));
                if rows >= BATCH_ROWS || bytes >= BLOCK_BYTES {
                    drain(&mut run, rows)?;
                    (rows, bytes) = (0, 0);
                }
            }
        }
        if rows > 0 {
            drain(&mut run, rows)?;
        }
        self.idle = Some(run);
        Ok(written)
    }

    /// Gives `take` a block for each `rows` rows of `batch`, for a store that reads few rows at a time.
    /// A block may have fewer. The batch must be no larger than [`slices`] makes them.
    #[doc(hidden)]
    pub fn encode_pages(
        &mut self,
        batch: &RecordBatch,
        rows: usize,
        mut take: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut run, count) =
            (self.idle.take().map_or_else(|| Run::new(&self.format), Ok)?, batch.num_rows());
        let pages =
            (0..count).step_by(rows.max(1)).map(|start| (PartitionId(0), rows.max(1).min(count - start)));
        self.check_columns(batch)?;
        run.push(&normalize_batch(batch, &self.format.normalized)?)?;
        let layout = Layout { segments: pages.collect(), ..Layout::unchanged(count) };
        run.drain(&layout, &mut |block| take(block.rows, block.bytes))?;
        self.idle = Some(run);
        Ok(())
    }

    fn check_columns(&self, batch: &RecordBatch) -> Result<()> {
        match differing_columns(batch.schema_ref().fields(), self.format.schema.fields(), PartialEq::eq) {
            None => Ok(()),
            Some([given, wanted]) => Err(Error::invalid_argument(format!(
                "the batch has columns ({given}), but the encoder has ({wanted})"
            ))),
        }
    }
}

/// Turns the blocks of a [`PackedEncoder`] or of a shuffle's data file into batches, in the order pushed.
///
/// A batch may hold rows of several blocks, so push one partition's blocks to one decoder. After an error it gives no more rows.
pub struct PackedDecoder {
    schema: SchemaRef,
    frames: Frames,
    verified: VecDeque<Frame>,
    verified_bytes: u64,
    decoder: Decoder,
    decoded: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
    has_failed: bool,
}

impl PackedDecoder {
    /// A decoder of blocks that were written with `schema`. Keep that with them: blocks do not hold their types, so
    /// other types of the same layout cannot be noticed.
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let (format, mut frames) = (packed_format(schema)?, Frames::new(Serializer::Packed));
        frames.expect(u64::MAX);
        Ok(Self {
            decoder: Decoder::new(&format)?,
            schema: format.schema,
            frames,
            verified: VecDeque::new(),
            verified_bytes: 0,
            decoded: Box::new(std::iter::empty()),
            has_failed: false,
        })
    }

    /// Takes the next bytes, cut anywhere. Verifies each block that they complete, and returns its partition and
    /// size. A block that is missing altogether shows only in those.
    pub fn push(&mut self, bytes: impl Into<Bytes>) -> Result<Vec<PartitionSize>> {
        self.unless_failed(|own| {
            own.frames.feed(bytes.into());
            let mut blocks = Vec::new();
            while let Some(frame) = own.frames.next_frame().map_err(|error| error.at("a packed block"))? {
                let (rows, bytes) = (frame.rows() as u64, frame.bytes.len() as u64);
                blocks.extend(frame.partition().map(|partition| PartitionSize::new(partition, rows, bytes)));
                own.verified_bytes += bytes;
                own.verified.push_back(frame);
            }
            Ok(blocks)
        })
    }

    /// The next rows, or `None` until more is pushed. Small blocks that wait together come as one batch.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.unless_failed(|own| {
            loop {
                if let Some(batch) = own.decoded.next() {
                    return batch.map(Some);
                }
                // The checksum was good, so these are the bytes that were written.
                let unfit = |error: Error| {
                    error.at("a packed block").with_hint("decode it with the schema that it was written with")
                };
                let Some(normalized) = own.decode().map_err(unfit)? else { return Ok(None) };
                own.decoded = Box::new(restore_batch(normalized, &own.schema));
            }
        })
    }

    /// Fails if the bytes end within a block, or rows have not been taken.
    pub fn finish(mut self) -> Result<()> {
        if self.next_batch()?.is_some() {
            return Err(Error::invalid_argument("the decoder still holds rows")
                .with_hint("call `next_batch` until it gives `None`"));
        }
        if self.frames.buffered() > 0 {
            Err(damaged("the last block is cut off, or damaged"))
        } else {
            Ok(())
        }
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(frame) = self.verified.pop_front() {
            self.verified_bytes -= frame.bytes.len() as u64;
            if let Some(full) = self.decoder.push(&frame, self.verified_bytes)? {
                return Ok(Some(full));
            }
        }
        self.decoder.finish()
    }

    fn unless_failed<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.has_failed {
            return Err(Error::invalid_argument("the decoder has failed before").with_hint("make a new one"));
        }
        step(self).inspect_err(|_| self.has_failed = true)
    }
}

impl fmt::Debug for PackedEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedEncoder").field("schema", &self.format.schema).finish_non_exhaustive()
    }
}

impl fmt::Debug for PackedDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedDecoder").field("schema", &self.schema).finish_non_exhaustive()
    }
}
