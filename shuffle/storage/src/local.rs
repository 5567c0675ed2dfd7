//! A folder on a local disk. Its futures never wait, so eviction can use it from plain code.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::random_id;
use overhand_sdk::{Folder, FolderWriter, Result, async_trait};
use overhand_shuffle_core::internal::{Scratch, io_error, unless_missing};
use tempfile::{PathPersistError, TempPath};

/// The name that a file will have. Until it is whole it is `.<name>.<random>.tmp`, so that two writers of one name
/// do not meet. Earlier releases left `<name>.tmp`.
pub(crate) fn finished_name(name: &str) -> &str {
    let Some(unfinished) = name.strip_suffix(".tmp") else { return name };
    let hidden = unfinished.strip_prefix('.').and_then(|rest| rest.rsplit_once('.'));
    hidden.filter(|(_, random)| random.len() == 16).map_or(unfinished, |(name, _)| name)
}

pub struct LocalFolder {
    path: PathBuf,
    /// Set for a folder that goes with the process, where nothing needs syncing.
    scratch: Option<Arc<Scratch>>,
}

impl LocalFolder {
    pub(crate) fn lasting(path: &Path) -> Self {
        Self { path: path.components().collect(), scratch: None }
    }

    /// Each of the folders of `scratch`.
    pub fn all_of(scratch: &Arc<Scratch>) -> Vec<Arc<dyn Folder>> {
        let folder =
            |path: &Path| Arc::new(Self { path: path.to_owned(), scratch: Some(scratch.clone()) }) as _;
        scratch.folders().map(folder).collect()
    }

    fn start(&self, path: PathBuf) -> io::Result<NewFile> {
        let folder = path.parent().unwrap_or(&self.path);
        let made: Vec<_> = folder.ancestors().take_while(|folder| !is_there(folder)).collect();
        let name = path.file_name().unwrap_or_default().display();
        let unfinished = folder.join(format!(".{name}.{:016x}.tmp", random_id()));
        let create = || fs::create_dir_all(folder).and_then(|()| File::create_new(&unfinished));
        // Another writer removes the folder once it has emptied it.
        let file = create().or_else(|_| create())?;
        let to_sync = folder.ancestors().take(made.len() + 1).filter(|_| self.scratch.is_none());
        let to_sync = to_sync.map(Path::to_owned).collect();
        Ok(NewFile { file, unfinished: TempPath::try_from_path(unfinished)?, to_sync, path })
    }
}

fn rename_if_absent(file: TempPath, path: &Path) -> Result<(), PathPersistError> {
    use io::ErrorKind::{PermissionDenied, Unsupported};
    match file.persist_noclobber(path) {
        // Some mounted stores have neither links nor a guarded rename. They still serve one writer at a time.
        Err(refused) if matches!(refused.error.kind(), PermissionDenied | Unsupported) && !path.exists() => {
            refused.path.persist(path)
        }
        renamed => renamed,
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

    async fn create_if_absent(&self, name: &str, content: Bytes) -> Result<bool> {
        let path = self.path.join(name);
        let mut new = self.start(path.clone()).map_err(|error| io_error(error, &path))?;
        match new.file.write_all(&content).and_then(|()| new.publish(rename_if_absent)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true).map_err(|error| io_error(error, &path)),
        }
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
    unfinished: TempPath,
    path: PathBuf,
    /// The folders whose entries must last. Empty where nothing need.
    to_sync: Vec<PathBuf>,
}

impl NewFile {
    fn publish(self, rename: fn(TempPath, &Path) -> Result<(), PathPersistError>) -> io::Result<()> {
        if !self.to_sync.is_empty() {
            self.file.sync_all()?;
        }
        rename(self.unfinished, &self.path)?;
        self.to_sync.iter().try_for_each(|folder| File::open(or_current(folder))?.sync_all())
    }
}

#[async_trait]
impl FolderWriter for NewFile {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.file.write_all(&bytes).map_err(|error| io_error(error, &self.path))
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let path = self.path.clone();
        self.publish(|file, path| file.persist(path)).map_err(|error| io_error(error, &path))
    }
}
