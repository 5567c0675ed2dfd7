//! The file to which bad rows go.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;

use overhand_sdk::{Error, Location, Result};

use super::StoredFile;
use crate::sync::lock;

const HEADER: &[u8] = b"file,line,reason,row\n";

pub(crate) struct Rejects {
    path: PathBuf,
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    /// Created by the first scan, so that only looking at the schema changes nothing.
    file: Option<File>,
    /// How far into each input rows have been noted. A job may scan it twice.
    noted_up_to: HashMap<String, u64>,
}

impl Drop for Written {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is just starting has a copy of the descriptor.
        let _ = self.file.as_ref().map(File::unlock);
    }
}

pub(crate) struct Rejected<'a> {
    pub(crate) line: u64,
    /// Where it starts in the input's text. One line of JSON may hold many rows.
    pub(crate) offset: u64,
    pub(crate) reason: String,
    pub(crate) row: &'a [u8],
}

impl Rejects {
    /// Refuses a path that holds anything but earlier rejects, which are replaced, and one of the `inputs`.
    pub(crate) fn new(path: &str, inputs: &[StoredFile]) -> Result<Self> {
        let (location, mut start) = (Location::from(path), Vec::new());
        if location.scheme().is_some() {
            return Err(Error::unsupported("option `rejects` must be a local path"));
        }
        let identity = |path: &str| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let local = |input: &StoredFile| identity(input.name().trim_start_matches("file://"));
        if identity(path).is_some_and(|own| inputs.iter().any(|input| local(input) == Some(own))) {
            return Err(Error::invalid_argument("this is an input, and would be lost")
                .at(location)
                .with_hint("give the option rejects a path outside the input"));
        }
        match File::open(path).and_then(|file| file.take(HEADER.len() as u64).read_to_end(&mut start)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::from(error).at(location)),
            Ok(1..) if start != HEADER => {
                Err(Error::invalid_argument("this is no file of rejects, and would be lost")
                    .at(location)
                    .with_hint("give the option rejects another path"))
            }
            _ => Ok(Self { path: path.into(), written: Mutex::default() }),
        }
    }

    /// While the result is open, no reader empties the file: a stream's earlier runs have their bad rows in it.
    pub(crate) fn keep(path: &str) -> Result<File> {
        Self::new(path, &[])?;
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .map_err(|error| Error::from(error).at(path))?;
        let _ = file.lock_shared();
        Ok(file)
    }

    /// Notes `rows` of `input`, which come in their order.
    pub(crate) fn note(&self, input: &str, rows: &[Rejected]) -> Result<()> {
        let new = {
            let noted_up_to = &mut lock(&self.written).noted_up_to;
            let noted = noted_up_to.get(input).copied().unwrap_or(0);
            noted_up_to.extend(rows.last().map(|row| (input.to_owned(), noted.max(row.offset + 1))));
            Vec::from_iter(rows.iter().filter(|row| row.offset >= noted))
        };
        self.append(input, &new)
    }

    /// As [`note`](Self::note), for rows that come in no order, and so may be listed again.
    pub(crate) fn append(&self, input: &str, rows: &[&Rejected]) -> Result<()> {
        let (written, mut text) = (&mut *lock(&self.written), Vec::new());
        for Rejected { line, reason, row, .. } in rows {
            write_quoted(input.as_bytes(), b'"', &mut text);
            text.extend_from_slice(format!(",{line},").as_bytes());
            write_quoted(reason.as_bytes(), b'"', &mut text);
            text.push(b',');
            write_quoted(String::from_utf8_lossy(row).as_bytes(), b'"', &mut text);
            text.push(b'\n');
        }
        let mut append = || match &mut written.file {
            Some(file) => file.write_all(&text),
            none => none.insert(self.open()?).write_all(&text),
        };
        append().map_err(|error| Error::from(error).at(self.path.display()))
    }

    /// Empties the file, unless another table that is still open writes to it, in any process.
    fn open(&self) -> std::io::Result<File> {
        let file = File::options().create(true).append(true).open(&self.path)?;
        let is_alone = !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_alone || file.metadata()?.len() < HEADER.len() as u64 {
            // Not appended, so that two who find it empty leave one header.
            File::options().write(true).truncate(is_alone).open(&self.path)?.write_all(HEADER)?;
        }
        // Where the file system has no locks, each table takes the file to be its own.
        let _ = file.lock_shared();
        Ok(file)
    }
}

/// Appends a field of CSV in its quotes.
pub(crate) fn write_quoted(field: &[u8], quote: u8, text: &mut Vec<u8>) {
    text.push(quote);
    for piece in field.split_inclusive(|byte| *byte == quote) {
        text.extend_from_slice(piece);
        text.extend(piece.last().filter(|last| **last == quote));
    }
    text.push(quote);
}
