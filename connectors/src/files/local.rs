//! Changes to a local folder in which other processes make and remove folders too.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::{Builder, TempPath};

/// Each retry takes another process that removed the folder in that very moment.
const MAX_TRIES: usize = 16;

/// Calls `make`, and again once the folder of `path` is there.
pub(super) fn in_folder_of<T>(path: &Path, mut make: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..MAX_TRIES {
        match make() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            made => return made,
        }
        match path.parent().map_or(Ok(()), fs::create_dir_all) {
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {
                return Err(error);
            }
            _ => {}
        }
    }
    make()
}

/// A hidden, synced file in `folder` that holds `bytes`, and goes unless it is renamed.
pub(super) fn draft(folder: &Path, bytes: &[u8]) -> io::Result<TempPath> {
    let mut builder = Builder::new();
    // As for any new file, the umask decides who may read it.
    builder.permissions(Permissions::from_mode(0o666));
    let mut file = in_folder_of(&folder.join("draft"), || builder.tempfile_in(folder))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.into_temp_path())
}

/// Makes a folder that whoever may write to its parent may write to.
pub(super) fn make_shared_folder(path: &Path) -> io::Result<()> {
    match in_folder_of(path, || fs::create_dir(path)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
        Ok(()) => {
            // Some file systems have no permissions to set.
            let _ =
                path.join("..").metadata().and_then(|parent| fs::set_permissions(path, parent.permissions()));
            Ok(())
        }
    }
}

pub(super) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// The names of what is in `folder`, at the cost of no call for each.
pub(super) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = unless_missing(fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// What `object_store` leaves out of a folder's listing without a word, each with the reason.
pub(super) fn unlisted_in(folder: &Path) -> io::Result<Vec<(String, &'static str)>> {
    let mut unlisted = Vec::new();
    for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let (name, is_link) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.file_type().is_ok_and(|kind| kind.is_symlink()),
        );
        let is_numbered = name
            .split_once('#')
            .is_some_and(|(_, rest)| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit()));
        if is_link && !entry.path().exists() {
            unlisted.push((name, "this link leads nowhere"));
        } else if is_numbered && entry.path().is_file() {
            unlisted
                .push((name, "a name that ends in # and digits marks a file that is still being written"));
        }
    }
    Ok(unlisted)
}
