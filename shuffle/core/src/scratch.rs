//! The folders that hold a manager's files, and the removal of those that dead processes left.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use overhand_sdk::random_id;
use overhand_sdk::{Error, Result};

const PREFIX: &str = "overhand-scratch-";

/// One folder for each disk.
#[derive(Debug)]
pub struct Scratch {
    folders: Vec<Folder>,
    next_spill: AtomicUsize,
}

#[derive(Debug)]
struct Folder {
    path: PathBuf,
    /// Held on a private folder for as long as its owner lives. The system frees it on any death.
    owner_lock: Option<File>,
}

impl Scratch {
    /// A new private folder in each of `parents`, removed on drop.
    pub fn private(parents: &[PathBuf]) -> Result<Self> {
        let create = |parent: &PathBuf| Folder::private(parent).map_err(|error| io_error(error, parent));
        let folders = match parents {
            [] => Err(Error::invalid_argument("none is given")),
            _ => parents.iter().map(create).collect(),
        };
        folders.map(Self::of).map_err(|error| error.at("cannot use the scratch folder"))
    }

    /// A folder that other processes use too. It stays.
    pub(crate) fn shared(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(|error| io_error(error, path))?;
        Ok(Self::of(vec![Folder { path: path.to_owned(), owner_lock: None }]))
    }

    fn of(folders: Vec<Folder>) -> Self {
        Self { folders, next_spill: AtomicUsize::new(0) }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.folders.iter().any(|folder| folder.owner_lock.is_none())
    }

    /// Folders take turns.
    pub(crate) fn folder(&self, turn: usize) -> &Path {
        &self.folders[turn % self.folders.len()].path
    }

    /// The private folder on each disk.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(|folder| folder.path.as_path())
    }

    /// A file with no name, so that nothing can leave it behind, and the folder that it is in.
    pub(crate) fn spill_file(&self) -> Result<(File, &Path)> {
        let folder = self.folder(self.next_spill.fetch_add(1, Ordering::Relaxed));
        Ok((tempfile::tempfile_in(folder).map_err(|error| io_error(error, folder))?, folder))
    }

    /// Removes the private folders with all that is in them.
    pub(crate) fn remove(&self) -> Result<()> {
        let mut private = self.folders.iter().filter(|folder| folder.owner_lock.is_some());
        private.try_for_each(|folder| unless_missing(fs::remove_dir_all(&folder.path), &folder.path))
    }
}

impl Folder {
    fn private(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        remove_abandoned(parent);
        let path = std::path::absolute(parent)?.join(format!("{PREFIX}{:016x}", random_id()));
        // It takes its real name only once locked, or another process might take it for abandoned.
        let unlocked = path.with_extension("new");
        DirBuilder::new().mode(0o700).create(&unlocked)?;
        let mut folder = Self { owner_lock: Some(File::open(&unlocked)?), path: unlocked };
        folder.owner_lock.iter().try_for_each(File::lock)?;
        fs::rename(&folder.path, &path)?;
        folder.path = path;
        Ok(folder)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.owner_lock.is_some() {
            // What cannot be removed now is removed as abandoned by the next run.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// Best effort: another user's folder is not ours to remove, and must not stop this run.
fn remove_abandoned(parent: &Path) {
    let is_scratch = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        id.is_some_and(|id| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten().filter(is_scratch) {
        if File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// `error`, naming `path`.
pub fn io_error(error: io::Error, path: &Path) -> Error {
    Error::from(error).at(path.display())
}

/// For removals: what is gone already is no failure.
pub fn unless_missing(outcome: io::Result<()>, path: &Path) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(io_error(error, path)),
        _ => Ok(()),
    }
}
