//! Telling the files that are whole from those that are still being written.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use crate::files::store_path::StorePath;
use crate::files::stored::Version;

/// What copying and downloading programs call a file until it is whole.
const UNFINISHED: [&str; 9] = [
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".inprogress",
    ".uploading",
    ".crdownload",
    "._COPYING_",
];

pub(super) fn is_unfinished(path: &str) -> bool {
    UNFINISHED.iter().any(|ending| path.ends_with(ending))
}

/// The new files on a disk, each with the time since which it has not changed. A store shows only whole ones.
pub(super) struct Arrivals {
    settle: Duration,
    unchanged: HashMap<String, (Version, Instant)>,
}

#[derive(Default)]
pub(super) struct Sorted {
    /// Oldest first.
    pub(super) whole: Vec<(String, Version)>,
    pub(super) growing: Vec<String>,
}

impl Arrivals {
    pub(super) fn new(settle: Duration) -> Self {
        Self { settle, unchanged: HashMap::new() }
    }

    pub(super) fn sort(&mut self, root: &StorePath, new: Vec<(String, Version)>) -> Sorted {
        let (mut before, mut dated) = (std::mem::take(&mut self.unchanged), Vec::new());
        let folder = root.local().filter(|_| !new.is_empty());
        let (open, mut growing) = (folder.map(|_| open_for_writing()).unwrap_or_default(), Vec::new());
        for (path, version) in new {
            let Some(file) = folder.map(|folder| folder.join(&path)) else {
                let second = Duration::from_secs(version.modified_second().try_into().unwrap_or(0));
                dated.push((SystemTime::UNIX_EPOCH + second, path, version));
                continue;
            };
            let Ok(found) = file.metadata() else { continue };
            let modified = found.modified().unwrap_or(SystemTime::UNIX_EPOCH);
            // Its time may lie in the future, if another machine wrote it.
            let since = before.remove(&path).filter(|(known, _)| known.is_same(&version));
            let since = since.map_or_else(Instant::now, |(_, since)| since);
            let rest = since.elapsed().max(modified.elapsed().unwrap_or_default());
            self.unchanged.insert(path.clone(), (version.clone(), since));
            match rest >= self.settle && found.len() == version.size() && !open.contains(&file) {
                true => dated.push((modified, path, version)),
                false => growing.push(path),
            }
        }
        dated.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        Sorted { whole: dated.into_iter().map(|(_, path, version)| (path, version)).collect(), growing }
    }
}

/// The files that processes of this machine have open for writing, as far as this user may see.
fn open_for_writing() -> HashSet<PathBuf> {
    let within = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors = within("/proc".into()).flat_map(|process| within(process.path().join("fd")));
    // The permissions of a descriptor's link are its mode.
    let writers =
        descriptors.filter(|link| link.metadata().is_ok_and(|own| own.permissions().mode() & 0o200 != 0));
    writers.filter_map(|link| std::fs::read_link(link.path()).ok()).collect()
}
