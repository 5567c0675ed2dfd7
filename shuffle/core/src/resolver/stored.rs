//! A committed data or index file, wherever it is.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt};
use overhand_sdk::{Error, Result};

use super::remote::store_error;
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
    Object(Arc<dyn ObjectStore>, object_store::path::Path),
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

    pub(super) fn object(store: Arc<dyn ObjectStore>, path: object_store::path::Path, len: u64) -> Self {
        Self { len, source: Source::Object(store, path) }
    }

    pub(super) fn located(&self, error: Error) -> Error {
        match &self.source {
            Source::File(_, path) => error.at(path.display()),
            Source::Memory(_) => error,
            Source::Object(_, path) => error.at(path),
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
            Source::Object(store, path) => {
                let get = async {
                    match store.get_range(path, range).await {
                        Ok(bytes) => Some(bytes).filter(|bytes| bytes.len() == len).ok_or_else(too_short),
                        // Stores have no error of their own for a range that starts past the end.
                        Err(error) => match store.head(path).await {
                            Ok(found) if found.size < self.len => Err(too_short()),
                            _ => Err(store_error(error, path)),
                        },
                    }
                };
                Box::pin(get).await
            }
        }
    }
}
