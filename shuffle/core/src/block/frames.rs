//! The header that every block carries, and finding whole blocks in a stream of bytes.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use overhand_sdk::Result;

use super::{Block, END_OF_STREAM, Serializer, damaged};
use crate::PartitionId;

/// Sixteen little-endian bytes:
///
/// ```text
/// | CRC-32 | payload length | partition | rows | payload …
/// ```
///
/// The CRC covers every other byte of the frame. A packed frame starts with its header; an Arrow
/// IPC message holds it in the padding that ends its metadata.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub(crate) payload_len: usize,
    pub(crate) partition: PartitionId,
    pub(crate) rows: usize,
}

impl Header {
    pub(crate) const LEN: usize = 16;

    pub(crate) fn parse(bytes: &[u8; Self::LEN]) -> Self {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self { payload_len: word(1) as usize, partition: PartitionId(word(2)), rows: word(3) as usize }
    }

    /// Fills in the header at `frame[at..]`. The rest of `frame` is its payload.
    pub(crate) fn seal(frame: &mut [u8], at: usize, partition: PartitionId, rows: usize) {
        let payload_len = (frame.len() - at - Self::LEN) as u32;
        let words = [payload_len, partition.0, rows as u32].map(u32::to_le_bytes);
        frame[at + 4..at + Self::LEN].copy_from_slice(words.as_flattened());
        let sum = checksum(frame, at);
        frame[at..at + 4].copy_from_slice(&sum);
    }
}

fn checksum(frame: &[u8], header_at: usize) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    if header_at > 0 {
        hasher.update(&frame[..header_at]);
    }
    hasher.update(&frame[header_at + 4..]);
    hasher.finalize().to_le_bytes()
}

/// A block whose checksum holds.
pub struct Frame {
    pub(crate) bytes: Bytes,
    /// `None` for the marker that ends an IPC stream.
    header: Option<Header>,
}

impl Frame {
    /// How many rows it holds.
    pub fn rows(&self) -> usize {
        self.header.map_or(0, |header| header.rows)
    }

    /// `None` for a frame that holds no block.
    pub fn partition(&self) -> Option<PartitionId> {
        self.header.map(|header| header.partition)
    }

    /// What follows the header.
    pub fn payload(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - self.header.map_or(0, |header| header.payload_len)..]
    }

    pub(crate) fn as_block(&self, partition: PartitionId) -> Block<'_> {
        Block { partition, rows: self.rows(), bytes: &self.bytes }
    }
}

/// Splits a known number of bytes, which arrive in chunks of any size, into frames.
pub struct Frames {
    serializer: Serializer,
    chunks: VecDeque<Bytes>,
    buffered: usize,
    /// The bytes not yet returned as frames, whether or not they have arrived.
    remaining: u64,
}

impl Frames {
    /// Waits for the first chunk.
    pub fn new(serializer: Serializer) -> Self {
        Self { serializer, chunks: VecDeque::new(), buffered: 0, remaining: 0 }
    }

    /// Announces the next `bytes` bytes, which hold whole frames.
    pub fn expect(&mut self, bytes: u64) {
        self.remaining = bytes;
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.remaining
    }

    pub(crate) fn buffered(&self) -> usize {
        self.buffered
    }

    /// Adds the next stored bytes, which may end anywhere.
    pub fn feed(&mut self, chunk: Bytes) {
        self.buffered += chunk.len();
        self.chunks.push_back(chunk);
    }

    /// The next frame, or `None` until more is fed.
    pub fn next_frame(&mut self) -> Result<Option<Frame>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let mut header_at = 0;
        if self.serializer == Serializer::ArrowIpc {
            let Some(prefix) = self.peek::<8>(0)? else { return Ok(None) };
            if prefix == END_OF_STREAM {
                return Ok(Some(Frame { bytes: self.take(prefix.len()), header: None }));
            }
            let metadata_len = (u64::from_le_bytes(prefix) >> 32) as usize;
            header_at = metadata_len.checked_sub(Header::LEN).ok_or_else(cut_short)? + prefix.len();
        }
        let Some(stored) = self.peek(header_at)? else { return Ok(None) };
        let header = Header::parse(&stored);
        let len = header_at + Header::LEN + header.payload_len;
        if !self.has(len)? {
            return Ok(None);
        }
        let bytes = self.take(len);
        if checksum(&bytes, header_at) != stored[..4] {
            return Err(damaged("its checksum does not match"));
        }
        Ok(Some(Frame { bytes, header: Some(header) }))
    }

    fn has(&self, bytes: usize) -> Result<bool> {
        match bytes as u64 > self.remaining {
            true => Err(cut_short()),
            false => Ok(bytes <= self.buffered),
        }
    }

    fn peek<const N: usize>(&self, at: usize) -> Result<Option<[u8; N]>> {
        if !self.has(at + N)? {
            return Ok(None);
        }
        if let Some(bytes) = self.chunks.front().and_then(|chunk| chunk.get(at..)?.first_chunk()) {
            return Ok(Some(*bytes));
        }
        let mut bytes = self.chunks.iter().flat_map(|chunk| chunk.iter()).skip(at);
        Ok(Some(std::array::from_fn(|_| bytes.next().copied().unwrap_or(0))))
    }

    fn take(&mut self, len: usize) -> Bytes {
        self.buffered -= len;
        self.remaining -= len as u64;
        let mut joined = Vec::new();
        while let Some(mut chunk) = self.chunks.pop_front() {
            let wanted = len - joined.len();
            if joined.is_empty() && chunk.len() >= len {
                if chunk.len() > len {
                    self.chunks.push_front(chunk.split_off(len));
                }
                return chunk;
            }
            joined.reserve_exact(wanted);
            joined.extend_from_slice(&chunk[..wanted.min(chunk.len())]);
            if chunk.len() > wanted {
                chunk.advance(wanted);
                self.chunks.push_front(chunk);
            }
            if joined.len() == len {
                break;
            }
        }
        joined.into()
    }
}

fn cut_short() -> overhand_sdk::Error {
    damaged("its length does not fit the bytes that hold it")
}
