//! Text, a block at a time. A block grows until it holds a whole row.

use bytes::{Buf, Bytes};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, MemoryQuota, QuotaReservation, Result};

use super::encoding::Chunks;
use super::line::AtLine;

/// A block has at least this much text, unless the file ends.
const MIN_BLOCK: usize = 200 << 10;
/// It takes in at most this much at a time, since its fields take several times its size.
const MAX_PIECE: usize = 512 << 10;
/// While a block grows there is the old one and the new, and then the columns that are made of it.
const COPIES_OF_A_BLOCK: u64 = 3;

pub(crate) struct Blocks {
    chunks: Chunks,
    /// The rest of the latest chunk.
    pending: Bytes,
    /// The text from the start of the latest block on.
    pub(crate) block: Bytes,
    /// How much of `block` has been read.
    pub(crate) used: usize,
    /// Whether `block` reaches to the end of the text.
    pub(crate) is_last: bool,
    /// What lines are counted by.
    pub(crate) line_end: u8,
    max_row_bytes: usize,
    bytes_passed: u64,
    /// A place in `block`, and the lines that have been passed up to it.
    counted: (usize, u64),
    memory: QuotaReservation,
}

impl Blocks {
    pub(crate) fn new(chunks: Chunks, max_row_bytes: usize, memory: &MemoryQuota) -> Self {
        Self {
            chunks: chunks.fuse().boxed(),
            pending: Bytes::new(),
            block: Bytes::new(),
            used: 0,
            is_last: false,
            line_end: b'\n',
            max_row_bytes,
            bytes_passed: 0,
            counted: (0, 0),
            memory: memory.reservation(),
        }
    }

    /// What has not been read of the block.
    pub(crate) fn rest(&self) -> &[u8] {
        &self.block[self.used..]
    }

    /// Drops what was read, and takes in text up to a block's usual size.
    pub(crate) async fn advance(&mut self) -> Result<()> {
        self.fill(MIN_BLOCK).await
    }

    /// For when the rest holds no whole row. It takes in more, unless the row is too long already.
    pub(crate) async fn grow(&mut self) -> Result<bool> {
        // A row's limit leaves out its line end.
        let (len, longest) = (self.rest().len(), self.max_row_bytes + 2);
        if len > longest {
            return Ok(false);
        }
        self.fill(MIN_BLOCK.max((2 * len).min(longest + 1))).await.map(|()| true)
    }

    async fn fill(&mut self, wanted: usize) -> Result<()> {
        let lines = self.line_at(self.used) - 1;
        (self.counted, self.bytes_passed) = ((0, lines), self.bytes_used());
        self.block.advance(std::mem::take(&mut self.used));
        let (mut len, mut pieces) = (self.block.len(), vec![self.block.clone()]);
        while len < wanted && !self.is_last {
            if self.pending.is_empty() {
                let chunk = self.chunks.try_next().await?;
                (self.is_last, self.pending) = (chunk.is_none(), chunk.unwrap_or_default());
            }
            pieces.push(self.pending.split_to(self.pending.len().min(MAX_PIECE)));
            len += pieces[pieces.len() - 1].len();
            let room = self.memory.grow_to(COPIES_OF_A_BLOCK * len as u64, "reading the row");
            room.map_err(|error| AtLine::wrap(error, lines + 1))?;
        }
        pieces.retain(|piece| !piece.is_empty());
        self.block = if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() };
        Ok(())
    }

    /// The line of a place in the block, counted from where the text began.
    pub(crate) fn line_at(&mut self, place: usize) -> u64 {
        let (from, lines) = self.counted;
        let count = |text: &[u8]| memchr::memchr_iter(self.line_end, text).count() as u64;
        let lines = match place >= from {
            true => lines + count(&self.block[from..place]),
            false => lines - count(&self.block[place..from]),
        };
        self.counted = (place, lines);
        lines + 1
    }

    /// `error`, with the line of a place in the block.
    pub(crate) fn locate(&mut self, error: Error, place: usize) -> Error {
        AtLine::wrap(error, self.line_at(place))
    }

    /// How far into the text a place in the block is.
    pub(crate) fn offset_of(&self, place: usize) -> u64 {
        self.bytes_passed + place as u64
    }

    /// The bytes of text that have been read.
    pub(crate) fn bytes_used(&self) -> u64 {
        self.offset_of(self.used)
    }
}
