//! A committed data or index file, wherever it is.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;
use overhand_sdk::{Error, Result};

use super::remote::Object;
use super::spool::Chunks;
use crate::block::damaged;
use crate::scratch::io_error;

#[derive(Debug)]
pub(super) struct Stored {
    pub(super) len: u64,
    source: Source,
}

#[derive(Debug)]
enum Source {
    File(File, PathBuf),
    Memory(Chunks),
    #[cfg_attr(not(feature = "object-store"), expect(dead_code))]
    Object(Object),
}

impl Stored {
    pub(super) fn file(path: PathBuf) -> Result<Self> {
        let open = |file: File| Ok((file.metadata()?.len(), file));
        let (len, file) = File::open(&path).and_then(open).map_err(|error| io_error(error, &path))?;
        Ok(Self { len, source: Source::File(file, path) })
    }

    pub(super) fn memory(chunks: Chunks) -> Self {
        Self { len: chunks.len(), source: Source::Memory(chunks) }
    }

    #[cfg(feature = "object-store")]
    pub(super) fn object(object: Object, len: u64) -> Self {
        Self { len, source: Source::Object(object) }
    }

    pub(super) fn located(&self, error: Error) -> Error {
        match &self.source {
            Source::File(_, path) => error.at(path.display()),
            Source::Memory(_) => error,
            Source::Object(object) => object.located(error),
        }
    }

    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let too_short = || self.located(damaged("the file is too short"));
        if range.start > range.end || range.end > self.len {
            return Err(too_short());
        }
        let len = (range.end - range.start) as usize;
        match &self.source {
            _ if len == 0 => Ok(Bytes::new()),
            Source::Memory(chunks) => Ok(chunks.read(range)),
            Source::File(file, path) => {
                let mut bytes = vec![0; len];
                match file.read_exact_at(&mut bytes, range.start) {
                    Ok(()) => Ok(bytes.into()),
                    Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(too_short()),
                    Err(error) => Err(io_error(error, path)),
                }
            }
            Source::Object(object) => Box::pin(object.read(range, self.len)).await?.ok_or_else(too_short),
        }
    }
}
