//! A request for many blocks of one executor, and the messages that answer it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use overhand_sdk::bytes::Bytes;
use overhand_sdk::{Error, Result};

use super::file::{MapFile, entries_of, folder_of_job, locate};

/// A message ends at so many bytes, or pieces.
pub(super) const MESSAGE_BYTES: u64 = 1 << 20;
const MESSAGE_PIECES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, prost::Message, serde::Serialize, serde::Deserialize)]
pub(crate) struct Block {
    #[prost(fixed64, tag = 1)]
    pub(crate) file: u64,
    /// Its place in that file.
    #[prost(uint32, tag = 2)]
    pub(crate) number: u32,
}

/// Blocks of one stage, and how far they have come.
#[derive(Clone, prost::Message)]
pub(crate) struct Wanted {
    #[prost(string, tag = 1)]
    pub(super) job: String,
    #[prost(uint64, tag = 2)]
    pub(super) stage: u64,
    /// Those that are still wanted, last first.
    #[prost(message, repeated, tag = 3)]
    pub(super) blocks: Vec<Block>,
    /// The bytes of the next one that have come already.
    #[prost(uint64, tag = 4)]
    pub(super) skip: u64,
    /// Whether the answer ends after one message.
    #[prost(bool, tag = 5)]
    pub(crate) is_paced: bool,
}

/// Part of a block, or all of it.
#[derive(Clone, prost::Message)]
pub(crate) struct Piece {
    #[prost(bytes = "bytes", tag = 1)]
    pub(super) bytes: Bytes,
    /// Only a block's last piece has this: the low half of its count of rows.
    #[prost(uint32, optional, tag = 2)]
    pub(super) rows: Option<u32>,
}

#[derive(Clone, prost::Message)]
pub(crate) struct Pieces {
    #[prost(message, repeated, tag = 1)]
    pub(super) all: Vec<Piece>,
}

impl Wanted {
    pub(crate) fn is_done(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Takes note of the next piece, and gives its block.
    pub(super) fn advance(&mut self, piece: &Piece) -> Result<Block> {
        let block =
            *self.blocks.last().ok_or_else(|| Error::invalid_data("more blocks came than were asked for"))?;
        self.skip += piece.bytes.len() as u64;
        if piece.rows.is_some() {
            (_, self.skip) = (self.blocks.pop(), 0);
        }
        Ok(block)
    }

    /// Reads the next message from this executor's files, and goes past it.
    pub(crate) fn read_in(&mut self, work_dir: &Path) -> Result<Pieces> {
        let (folder, mut pieces, mut room) = (folder_of_job(work_dir, &self.job)?, Vec::new(), MESSAGE_BYTES);
        while let Some(block) = self.blocks.last().filter(|_| room > 0 && pieces.len() < MESSAGE_PIECES) {
            let path = MapFile::new(&folder, self.stage, block.file).path;
            let piece =
                read_piece(&path, *block, self.skip, room).map_err(|error| error.at(path.display()))?;
            room -= piece.bytes.len() as u64;
            self.advance(&piece)?;
            pieces.push(piece);
        }
        Ok(Pieces { all: pieces })
    }
}

fn read_piece(path: &Path, block: Block, skip: u64, most: u64) -> Result<Piece> {
    let file = File::open(path)?;
    let read = |start: u64, len: u64| {
        let mut bytes = vec![0; len as usize];
        file.read_exact_at(&mut bytes, start).map(|()| bytes)
    };
    let entries = entries_of(block);
    let (bytes, rows) = locate(block, &read(entries.start, entries.end - entries.start)?)?;
    let start = bytes.start.saturating_add(skip);
    let left = bytes.end.saturating_sub(start);
    Ok(Piece { bytes: read(start, left.min(most))?.into(), rows: (left <= most).then_some(rows) })
}
