//! Bytes being written: in memory while a lease allows it, and from then on in a temporary file.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::NamedTempFile;

use crate::memory::Lease;

/// Dropping it gives back its memory, or removes its file.
pub(super) struct Spool {
    folder: PathBuf,
    prefix: String,
    content: Content,
}

enum Content {
    Memory(Chunks),
    File(NamedTempFile),
}

#[derive(Debug)]
pub(super) struct Chunks {
    /// Each with the offset at which it ends.
    chunks: Vec<(u64, Bytes)>,
    lease: Lease,
}

impl Chunks {
    pub(super) fn len(&self) -> u64 {
        self.chunks.last().map_or(0, |(end, _)| *end)
    }

    /// The bytes of `range`, copied only if they lie in several chunks.
    pub(super) fn read(&self, range: Range<u64>) -> Bytes {
        let rest = &self.chunks[self.chunks.partition_point(|(end, _)| *end <= range.start)..];
        let mut pieces = rest.iter().map_while(|(end, chunk)| {
            let start = end - chunk.len() as u64;
            let within = |offset: u64| (offset.clamp(start, *end) - start) as usize;
            (start < range.end).then(|| chunk.slice(within(range.start)..within(range.end)))
        });
        match pieces.next().unwrap_or_default() {
            first if first.len() as u64 == range.end - range.start => first,
            first => std::iter::once(first).chain(pieces).collect::<Vec<_>>().concat().into(),
        }
    }
}

fn temporary_file(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(prefix).suffix(".tmp").tempfile_in(folder)
}

impl Spool {
    pub(super) fn new(folder: &Path, prefix: &str, lease: Option<Lease>) -> io::Result<Self> {
        let content = match lease {
            Some(lease) => Content::Memory(Chunks { chunks: Vec::new(), lease }),
            None => Content::File(temporary_file(folder, prefix)?),
        };
        Ok(Self { folder: folder.to_owned(), prefix: prefix.to_owned(), content })
    }

    fn copy_to_file(&self, held: &Chunks) -> io::Result<NamedTempFile> {
        let mut file = temporary_file(&self.folder, &self.prefix)?;
        held.chunks.iter().try_for_each(|(_, chunk)| file.as_file_mut().write_all(chunk))?;
        Ok(file)
    }

    pub(super) fn into_file(self) -> io::Result<NamedTempFile> {
        match self.content {
            Content::Memory(ref held) => self.copy_to_file(held),
            Content::File(file) => Ok(file),
        }
    }

    /// `None` while it is in memory.
    pub(super) fn path(&self) -> Option<&Path> {
        match &self.content {
            Content::Memory(_) => None,
            Content::File(file) => Some(file.path()),
        }
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.content, Content::Memory(_))
    }

    pub(super) fn into_chunks(self) -> Option<Chunks> {
        match self.content {
            Content::Memory(held) => Some(held),
            Content::File(_) => None,
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let held = match &mut self.content {
            Content::File(file) => return file.as_file_mut().write(bytes),
            Content::Memory(held) => held,
        };
        if held.lease.try_grow(bytes.len()) {
            held.chunks.push((held.len() + bytes.len() as u64, Bytes::copy_from_slice(bytes)));
            return Ok(bytes.len());
        }
        if let Content::Memory(held) = &self.content {
            self.content = Content::File(self.copy_to_file(held)?);
        }
        self.append(bytes)
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let located = |error: io::Error, folder: &Path| {
            io::Error::new(error.kind(), format!("{}: {error}", folder.display()))
        };
        self.append(bytes).map_err(|error| located(error, &self.folder))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
