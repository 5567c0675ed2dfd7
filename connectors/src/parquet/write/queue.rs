//! Bytes in pieces, each freed once it is read. A row group is copied twice on its way out, and so is held only once.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Mutex;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::sync::lock;

const PIECE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct ByteQueue {
    pieces: VecDeque<Vec<u8>>,
    /// How much of the first piece has been read.
    read: usize,
    /// What a new piece has room for, if that is known.
    expected: usize,
}

impl ByteQueue {
    /// For about `bytes`.
    pub(super) fn expecting(bytes: usize) -> Self {
        Self { expected: bytes.min(PIECE_BYTES), ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.pieces.iter().map(Vec::len).sum::<usize>() - self.read
    }

    pub(super) fn pop(&mut self) -> Option<Bytes> {
        Some(Bytes::from(self.pieces.pop_front()?).slice(std::mem::take(&mut self.read)..))
    }
}

impl Write for ByteQueue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut last = self.pieces.pop_back_if(|last| last.len() < PIECE_BYTES).unwrap_or_else(|| {
            Vec::with_capacity(if self.pieces.is_empty() { self.expected } else { PIECE_BYTES })
        });
        let len = bytes.len().min(PIECE_BYTES - last.len());
        last.extend_from_slice(&bytes[..len]);
        self.pieces.extend(Some(last).filter(|last| !last.is_empty()));
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for ByteQueue {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(first) = self.pieces.front() else { return Ok(0) };
        let len = (&first[self.read..]).read(buffer)?;
        self.read += len;
        if self.read == first.len() {
            self.pop();
        }
        Ok(len)
    }
}

/// A column chunk, which the `parquet` crate reads once from its start.
pub(super) struct ReadOnce(pub(super) Mutex<ByteQueue>);

impl Length for ReadOnce {
    fn len(&self) -> u64 {
        lock(&self.0).len() as u64
    }
}

impl ChunkReader for ReadOnce {
    type T = ByteQueue;

    fn get_read(&self, start: u64) -> Result<ByteQueue> {
        if start == 0 { Ok(std::mem::take(&mut *lock(&self.0))) } else { Err(out_of_order()) }
    }

    fn get_bytes(&self, _start: u64, _length: usize) -> Result<Bytes> {
        Err(out_of_order())
    }
}

fn out_of_order() -> ParquetError {
    ParquetError::General("an encoded column chunk can only be read from its start".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_as_they_came() {
        let (mut random, mut queue) = (fastrand::Rng::with_seed(1), ByteQueue::expecting(10));
        let all = Vec::from_iter((0..2 * PIECE_BYTES + 77).map(|at| (at % 251) as u8));
        let mut rest = &all[..];
        while !rest.is_empty() {
            queue
                .write_all(rest.split_off(..random.usize(..PIECE_BYTES / 3).min(rest.len())).unwrap())
                .unwrap();
        }
        let mut out = vec![0; PIECE_BYTES + 5];
        queue.read_exact(&mut out).unwrap();
        assert_eq!(queue.len(), all.len() - out.len());
        out.extend(std::iter::from_fn(|| queue.pop()).flatten());
        assert!(out == all);
    }
}
