//! Turning a reader's blocks into rows, and saying whose are lost.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result};
use overhand_shuffle::PackedDecoder;

use super::fetch::{Fetching, Share, Transfer};
use super::pieces::{Block, MESSAGE_BYTES, Piece};

/// So many executors are asked ahead, each for a message or two.
const SHARES_AT_ONCE: usize = 8;

/// The cause of an error that computing one executor's output again would cure.
#[derive(Debug, Clone)]
pub(crate) struct Lost {
    pub(crate) holder: String,
    pub(crate) stage: usize,
    why: String,
}

impl Lost {
    fn because(&self, why: &str) -> Error {
        Error::from_cause(ErrorKind::FetchFailed, Self { why: why.to_owned(), ..self.clone() })
    }
}

impl std::fmt::Display for Lost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Lost {}

/// Pieces, with whom to blame if they are damaged.
type Arrived = (Lost, Vec<(Block, Piece)>);

async fn next_of(mut transfer: Transfer) -> Result<Option<(Arrived, Transfer)>> {
    let blamed = Lost {
        holder: transfer.holder.id.clone(),
        stage: transfer.wanted.stage as usize,
        why: String::new(),
    };
    let pieces = transfer.next().await.map_err(|error| blamed.because(error.message()))?;
    Ok((!pieces.is_empty()).then_some(((blamed, pieces), transfer)))
}

/// The rows of `shares`, in that order.
pub(crate) fn rows_of(fetching: Fetching, shares: Vec<Share>, schema: &SchemaRef) -> Result<BatchStream> {
    let fetching = Arc::new(fetching);
    let start = move |share| {
        let mut messages = stream::try_unfold(Transfer::new(fetching.clone(), share), next_of).fuse().boxed();
        async move { stream::iter(messages.next().await).chain(messages) }
    };
    let messages = stream::iter(shares).map(start).buffered(SHARES_AT_ONCE).flatten().fuse().boxed();
    let decoding = Decoding { messages, decoder: PackedDecoder::new(schema)?, rows: 0, unverified: 0 };
    let next = async |mut decoding: Decoding| Ok(decoding.next_batch().await?.map(|batch| (batch, decoding)));
    Ok(stream::try_unfold(decoding, next).fuse().boxed())
}

struct Decoding {
    messages: BoxStream<'static, Result<Arrived>>,
    decoder: PackedDecoder,
    /// Of the block that is arriving: the low half of its verified rows, and its bytes beyond those.
    rows: u32,
    unverified: u64,
}

impl Decoding {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.decoder.next_batch()? {
                return Ok(Some(batch));
            }
            // Small blocks wait for each other, so that they make one batch.
            let mut waiting = 0;
            while waiting < MESSAGE_BYTES
                && let Some((blamed, pieces)) = self.messages.try_next().await?
            {
                for (block, piece) in pieces {
                    waiting += piece.bytes.len() as u64;
                    let damaged =
                        |error: Error| blamed.because(&format!("a block is damaged: {}", error.message()));
                    self.receive(block, piece).map_err(damaged)?;
                }
            }
            if waiting == 0 {
                return Ok(None);
            }
        }
    }

    /// Each frame has a checksum. The index's count of rows shows one that is missing altogether.
    fn receive(&mut self, block: Block, Piece { bytes, rows }: Piece) -> Result<()> {
        self.unverified += bytes.len() as u64;
        for frame in self.decoder.push(bytes)? {
            if frame.partition.0 != block.number {
                return Err(Error::invalid_data("it belongs to another partition"));
            }
            (self.rows, self.unverified) =
                (self.rows.wrapping_add(frame.rows as u32), self.unverified - frame.bytes);
        }
        match rows.is_none_or(|rows| (std::mem::take(&mut self.rows), self.unverified) == (rows, 0)) {
            true => Ok(()),
            false => Err(Error::invalid_data("it holds another number of rows than were written")),
        }
    }
}
