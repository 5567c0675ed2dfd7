//! The file to which bad rows go.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;

use overhand_sdk::{Error, Location, Result};

use super::general::write_quoted;
use crate::StoredFile;
use crate::sync::lock;

const HEADER: &[u8] = b"file,line,reason,row\n";

pub(super) struct Rejects {
    path: PathBuf,
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    /// Created by the first scan, so that only looking at the schema changes nothing.
    file: Option<File>,
    /// The last line noted for each input. A job may scan it twice.
    last_lines: HashMap<String, u64>,
}

impl Drop for Written {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is just starting has a copy of the descriptor.
        let _ = self.file.as_ref().map(File::unlock);
    }
}

pub(super) struct Rejected<'a> {
    pub(super) line: u64,
    pub(super) reason: String,
    pub(super) row: &'a [u8],
}

impl Rejects {
    /// Refuses a path that holds anything but earlier rejects, which are replaced, and one of the `inputs`.
    pub(super) fn new(path: &str, inputs: &[StoredFile]) -> Result<Self> {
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

    /// Notes `rows` of `input`, which come in the order of their lines.
    pub(super) fn note(&self, input: &str, rows: &[Rejected]) -> Result<()> {
        let written = &mut *lock(&self.written);
        let (last_line, mut text) = (written.last_lines.entry(input.to_owned()).or_default(), Vec::new());
        for Rejected { line, reason, row } in rows.iter().filter(|row| row.line > *last_line) {
            write_quoted(input.as_bytes(), b'"', &mut text);
            text.extend_from_slice(format!(",{line},").as_bytes());
            write_quoted(reason.as_bytes(), b'"', &mut text);
            text.push(b',');
            write_quoted(String::from_utf8_lossy(row).as_bytes(), b'"', &mut text);
            text.push(b'\n');
        }
        *last_line = rows.last().map_or(0, |row| row.line).max(*last_line);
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
