//! Block formats: how rows become checksummed bytes, and back. `docs/format.md` has every byte.

mod compression;
mod frames;
mod ipc;
pub(crate) mod packed;

use std::fmt;
use std::str::FromStr;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Result};

pub use compression::ShuffleCompression;
pub(crate) use frames::Header;
pub use frames::{Frame, Frames};
pub use ipc::check_ipc_schema;
pub(crate) use ipc::{END_OF_STREAM, stream_start};

use crate::PartitionId;

/// Blocks are cut to about this many decoded bytes, unless one row has more.
pub const BLOCK_BYTES: usize = 2 << 20;

/// How a shuffle stores rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Serializer {
    /// Narrowed and bit-packed columns. The fast and small one.
    #[default]
    Packed,
    /// A standard Arrow IPC stream for each partition, which any Arrow library reads.
    ArrowIpc,
}

impl Serializer {
    /// Whether stored rows can be reordered and joined by copying their bytes.
    pub fn is_relocatable(self) -> bool {
        self == Self::Packed
    }
}

impl fmt::Display for Serializer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Packed => "packed",
            Self::ArrowIpc => "arrow-ipc",
        })
    }
}

impl FromStr for Serializer {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |serializer: &Self| serializer.to_string().eq_ignore_ascii_case(name);
        [Self::Packed, Self::ArrowIpc].into_iter().find(is_named).ok_or_else(|| {
            Error::invalid_argument(format!("there is no serializer `{name}`"))
                .with_hint("the serializers are packed and arrow-ipc")
        })
    }
}

/// A schema as the user sees it, with its normalized form and its serializer.
#[derive(Debug, Clone)]
pub(crate) struct Format {
    pub(crate) serializer: Serializer,
    pub(crate) compression: ShuffleCompression,
    pub(crate) schema: SchemaRef,
    pub(crate) normalized: SchemaRef,
}

impl Format {
    /// Spills are always packed: no other program reads them.
    pub(crate) fn for_spills(normalized: &SchemaRef) -> Self {
        Self {
            serializer: Serializer::Packed,
            compression: ShuffleCompression::Size,
            schema: normalized.clone(),
            normalized: normalized.clone(),
        }
    }
}

/// Where each row of a `Run` goes.
pub struct Layout {
    /// For each row, its place in the output. Rows of one partition are adjacent.
    pub places: Vec<u32>,
    /// Each partition that has rows, and how many, in ascending order.
    pub segments: Vec<(PartitionId, usize)>,
}

impl Layout {
    /// All rows in partition 0, as they came.
    pub fn unchanged(rows: usize) -> Self {
        Self { places: (0..rows as u32).collect(), segments: vec![(PartitionId(0), rows)] }
    }
}

/// Encoded rows of one partition.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub(crate) partition: PartitionId,
    pub(crate) rows: usize,
    pub bytes: &'a [u8],
}

pub(crate) type BlockSink<'a> = &'a mut dyn FnMut(Block<'_>) -> Result<()>;

/// Rows in memory, in the form that their serializer encodes fastest.
pub(crate) enum Run {
    Packed(packed::Stage),
    Ipc(ipc::Stage),
}

impl Run {
    pub(crate) fn new(format: &Format) -> Result<Self> {
        Ok(match format.serializer {
            Serializer::Packed => {
                Self::Packed(packed::Stage::with_compression(&format.normalized, format.compression)?)
            }
            Serializer::ArrowIpc => Self::Ipc(ipc::Stage::new(format.clone())),
        })
    }

    pub(crate) fn push(&mut self, normalized: &RecordBatch) -> Result<()> {
        match self {
            Self::Packed(stage) => stage.push(normalized),
            Self::Ipc(stage) => stage.push(normalized),
        }
    }

    /// Takes back the last push, before which it had `rows` rows.
    pub(crate) fn undo_push(&mut self, rows: usize) {
        match self {
            Self::Packed(stage) => stage.truncate(rows),
            Self::Ipc(stage) => stage.undo_push(),
        }
    }

    /// The bytes held, with the headroom that [`drain`](Self::drain) needs.
    pub(crate) fn memory(&self) -> usize {
        match self {
            Self::Packed(stage) => stage.memory(),
            Self::Ipc(stage) => stage.memory(),
        }
    }

    /// Encodes all rows, in the order of `layout`, and leaves the run empty.
    pub(crate) fn drain(&mut self, layout: &Layout, sink: BlockSink) -> Result<()> {
        match self {
            Self::Packed(stage) => stage.drain(layout, BLOCK_BYTES, sink),
            Self::Ipc(stage) => stage.drain(layout, sink),
        }
    }

    /// As [`drain`](Self::drain), into packed blocks whatever the serializer.
    pub(crate) fn drain_packed(&mut self, layout: &Layout, sink: BlockSink) -> Result<()> {
        match self {
            Self::Packed(stage) => stage.drain(layout, BLOCK_BYTES, sink),
            Self::Ipc(stage) => stage.repack()?.drain(layout, BLOCK_BYTES, sink),
        }
    }
}

/// Turns verified frames into normalized batches, coalescing small blocks into full-size batches.
pub(crate) enum Decoder {
    Packed(packed::Decoder),
    Ipc(ipc::Decoder),
}

impl Decoder {
    pub(crate) fn new(format: &Format) -> Result<Self> {
        Ok(match format.serializer {
            Serializer::Packed => Self::Packed(packed::Decoder::new(&format.normalized)?),
            Serializer::ArrowIpc => Self::Ipc(ipc::Decoder::new(format.clone())?),
        })
    }

    /// Decodes `frame`. If it did not fit beside the earlier ones, returns those.
    ///
    /// `bytes_to_come` guesses how much follows, so that buffers are sized once.
    pub(crate) fn push(&mut self, frame: &Frame, bytes_to_come: u64) -> Result<Option<RecordBatch>> {
        let (rows, bytes) = match self {
            Self::Packed(decoder) => decoder.held(),
            Self::Ipc(decoder) => decoder.held(),
        };
        let is_full = rows + frame.rows() > crate::normalize::BATCH_ROWS || bytes >= BLOCK_BYTES;
        let full = if is_full { self.finish()? } else { None };
        match self {
            Self::Packed(decoder) => decoder.push(frame.rows(), frame.payload(), bytes_to_come)?,
            Self::Ipc(decoder) => decoder.push(frame)?,
        }
        Ok(full)
    }

    /// The rows not yet returned, if there are any.
    pub(crate) fn finish(&mut self) -> Result<Option<RecordBatch>> {
        match self {
            Self::Packed(decoder) => decoder.finish(),
            Self::Ipc(decoder) => decoder.finish(),
        }
    }
}

/// The error for stored bytes that are not those that were written.
pub fn damaged(what: &str) -> Error {
    Error::invalid_data(what)
}
