//! The bytes of a file on their way out. The `parquet` crate writes a row group in one go, however large it is.

use std::io::{self, Write};

use bytes::Bytes;
use overhand_sdk::Result;

use super::queue::ByteQueue;
use crate::parquet::bands::{Spool, in_spool};

/// A usual row group fits.
const MAX_BYTES_IN_MEMORY: usize = 24 << 20;
const PIECE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(in crate::parquet) struct Output {
    first: ByteQueue,
    /// What came after those, and how much of it has been taken.
    rest: Option<(Spool, u64)>,
}

impl Output {
    /// The next bytes, if there are any.
    pub(in crate::parquet) fn take(&mut self) -> Result<Option<Bytes>> {
        if let Some(piece) = self.first.pop() {
            return Ok(Some(piece));
        }
        let Some((mut spool, start)) = self.rest.take() else { return Ok(None) };
        let end = spool.len().min(start + PIECE_BYTES);
        let piece = spool.read(start..end).map_err(in_spool)?;
        self.rest = (end < spool.len()).then_some((spool, end));
        Ok(Some(piece.into()))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.rest.is_none() && self.first.len() + bytes.len() <= MAX_BYTES_IN_MEMORY {
            self.first.write_all(bytes)?;
        } else {
            self.rest
                .get_or_insert_with(|| (Spool::new(), 0))
                .0
                .append(bytes)
                .map_err(|error| io::Error::other(in_spool(error)))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
