//! Starting the files of bad rows anew, once for each session.
//!
//! A table replaces such a file only where no other holds a lock on it. Executors keep tables open after a
//! job and close them in the middle of one, so they cannot tell when that is due. The client can.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use overhand_sdk::{Error, Location, Result};

/// The files that this session has started, each with its lock.
#[derive(Debug, Clone, Default)]
pub(super) struct Rejects(Arc<Mutex<HashMap<PathBuf, File>>>);

impl Rejects {
    /// Opening the table has shown that `location` holds nothing but earlier rejects.
    pub(super) fn start(&self, location: &Location) -> Result<()> {
        let started = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut start = |path: &Path| {
            if path.exists() && !path.is_file() {
                return Ok(());
            }
            File::options().create(true).append(true).open(path)?;
            if let Entry::Vacant(entry) = started.entry(path.canonicalize()?) {
                // A new file, because a table of an earlier session may still write to the old one.
                std::fs::remove_file(entry.key())?;
                let file = File::create(entry.key())?;
                // Where the file system has no locks, each table takes the file to be its own.
                let _ = entry.insert(file).lock_shared();
            }
            Ok::<_, std::io::Error>(())
        };
        match start(Path::new(location.as_str())) {
            // The folder may be only on the executors' hosts.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(|error| Error::from(error).at(location)),
        }
    }
}
