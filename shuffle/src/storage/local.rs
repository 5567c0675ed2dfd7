//! A folder on a local disk. Its futures never wait, so eviction can use it from plain code.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::{Folder, FolderWriter, Result, async_trait};

use crate::scratch::{Scratch, io_error, unless_missing};

/// Added to a file's name until it is whole.
pub(crate) const UNFINISHED: &str = ".tmp";

pub(crate) struct LocalFolder {
    path: PathBuf,
    /// Set for a folder that goes with the process, where nothing needs syncing.
    scratch: Option<Arc<Scratch>>,
}

impl LocalFolder {
    pub(super) fn lasting(path: &Path) -> Self {
        Self { path: path.components().collect(), scratch: None }
    }

    /// Each of the folders of `scratch`.
    pub(crate) fn all_of(scratch: &Arc<Scratch>) -> Vec<Arc<dyn Folder>> {
        let folder =
            |path: &Path| Arc::new(Self { path: path.to_owned(), scratch: Some(scratch.clone()) }) as _;
        scratch.folders().map(folder).collect()
    }

    fn start(&self, path: PathBuf) -> io::Result<NewFile> {
        let folder = path.parent().unwrap_or(&self.path);
        let made: Vec<_> = folder.ancestors().take_while(|folder| !is_there(folder)).collect();
        fs::create_dir_all(folder)?;
        let to_sync = folder.ancestors().take(made.len() + 1).filter(|_| self.scratch.is_none());
        let (to_sync, unfinished) =
            (to_sync.map(Path::to_owned).collect(), path.with_added_extension(&UNFINISHED[1..]));
        Ok(NewFile { file: File::create(&unfinished)?, unfinished, to_sync, path })
    }
}

fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

fn is_there(folder: &Path) -> bool {
    or_current(folder).exists()
}

impl std::fmt::Display for LocalFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}

#[async_trait]
impl Folder for LocalFolder {
    async fn create(&self, name: &str) -> Result<Box<dyn FolderWriter>> {
        let path = self.path.join(name);
        Ok(Box::new(self.start(path.clone()).map_err(|error| io_error(error, &path))?))
    }

    async fn read(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let (path, Range { start, end }) = (self.path.join(name), range.unwrap_or(0..u64::MAX));
        let read = |mut file: File| {
            let len = end.min(file.metadata()?.len()).saturating_sub(start);
            let mut bytes = Vec::with_capacity(len as usize);
            file.seek(SeekFrom::Start(start))?;
            file.take(len).read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        File::open(&path).and_then(read).map_err(|error| io_error(error, &path))
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        let (mut files, mut pending) = (Vec::new(), vec![String::new()]);
        while let Some(within) = pending.pop() {
            let folder = self.path.join(&within);
            let mut list = || {
                for entry in fs::read_dir(&folder)? {
                    let entry = entry?;
                    let name = format!("{within}{}", entry.file_name().to_string_lossy());
                    match entry.metadata() {
                        Ok(found) if found.is_dir() => pending.push(name + "/"),
                        Ok(found) => files.push((name, found.len())),
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        Err(error) => return Err(error),
                    }
                }
                Ok(())
            };
            unless_missing(list(), &folder)?;
        }
        Ok(files)
    }

    async fn delete(&self, names: &[String]) -> Result<()> {
        let mut paths = names.iter().map(|name| self.path.join(name));
        paths.try_for_each(|path| unless_missing(fs::remove_file(&path), &path))?;
        if self.scratch.is_none() && !names.is_empty() {
            // Failing is how the system says that it is not empty.
            let _ = fs::remove_dir(&self.path);
        }
        Ok(())
    }
}

struct NewFile {
    file: File,
    unfinished: PathBuf,
    path: PathBuf,
    /// The folders whose entries must last. Empty where nothing need.
    to_sync: Vec<PathBuf>,
}

#[async_trait]
impl FolderWriter for NewFile {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.file.write_all(&bytes).map_err(|error| io_error(error, &self.path))
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let publish = || {
            if !self.to_sync.is_empty() {
                self.file.sync_all()?;
            }
            fs::rename(&self.unfinished, &self.path)?;
            self.to_sync.iter().try_for_each(|folder| File::open(or_current(folder))?.sync_all())
        };
        publish().map_err(|error| io_error(error, &self.path))
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        // After the rename there is nothing to remove.
        let _ = fs::remove_file(&self.unfinished);
    }
}
