//! Listing a folder again and again, for the files that a stream has not read.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use overhand_sdk::{Error, Location, Result};

use super::arrivals::{Arrivals, is_unfinished};
use super::log::FileLog;
use crate::files::FileSource;
use crate::files::compression::Compression;
use crate::files::listing::{Listing, Root, everything};
use crate::files::stored::Version;

/// A folder is not listed more often, nor for more than a tenth of the time.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MIN_PAUSE_ON_A_STORE: Duration = Duration::from_secs(1);

pub(super) struct Watch {
    arrivals: Arrivals,
    /// The whole files that no batch has taken, oldest first.
    pub(super) waiting: VecDeque<(String, Version)>,
    pub(super) growing: Vec<String>,
    /// The files that were read, and that the latest listing lacks.
    pub(super) gone: Vec<String>,
    /// The files that were read, and have another size or time now.
    pub(super) changed: Vec<String>,
    /// Those that have only another tag, as after a move to another disk.
    pub(super) retagged: Vec<String>,
    /// The new names of files that were read.
    pub(super) renamed: Vec<Renamed>,
    next_listing: Instant,
}

pub(super) struct Renamed {
    pub(super) from: String,
    pub(super) to: (String, Version),
}

/// The files of `root` that may hold rows. An empty one may yet get some.
pub(super) async fn list(source: &FileSource, root: &Root) -> Result<Listing> {
    let mut listing = root.snapshot(&everything).await?;
    listing.files.retain(|(path, version)| !is_unfinished(path) && version.size() > 0);
    listing.refuse_unreadable(root)?;
    // A glob would be another source to a query that has a checkpoint.
    let cure = "move that away, or start its name with _; a new query can choose its files with a glob";
    let refused = source.refuse_strangers(&Location::from(&root.place.name), &listing);
    refused.map(|()| listing).map_err(|error| error.with_hint(cure))
}

impl Watch {
    pub(super) fn new(settle: Duration) -> Self {
        let (waiting, growing, gone, changed, retagged, renamed) = Default::default();
        Self {
            arrivals: Arrivals::new(settle),
            waiting,
            growing,
            gone,
            changed,
            retagged,
            renamed,
            next_listing: Instant::now(),
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.waiting.is_empty() && Instant::now() >= self.next_listing
    }

    pub(super) async fn look(&mut self, source: &FileSource, root: &Root, log: &FileLog) -> Result<()> {
        let (started, files) = (Instant::now(), list(source, root).await?.files);
        let present: HashSet<&String> = files.iter().map(|(path, _)| path).collect();
        self.gone = log.seen.keys().filter(|path| !present.contains(path)).cloned().collect();
        // The files of a batch that has failed may have been mended.
        let pending: HashSet<&String> = log.pending.values().flatten().map(|(path, _)| path).collect();
        // On a disk a tag is of the inode, size and time, which a rename keeps. On a store it may be of the content.
        let is_renamed = |path: &&String| root.place.local().is_some() && !pending.contains(path);
        let old_names: HashMap<&Version, &String> =
            self.gone.iter().filter(is_renamed).map(|path| (&log.seen[path], path)).collect();
        let old_name = |path: &str, version: &Version| {
            let unpacked = Compression::of_name(path).and_then(|own| path.strip_suffix(own.suffix()));
            let unpacked = unpacked.and_then(|name| log.seen.get_key_value(name)).map(|(name, _)| name);
            old_names.get(version).copied().or(unpacked.filter(|name| !pending.contains(name))).cloned()
        };
        let (mut new, mut changed, mut retagged, mut renamed) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (path, version) in files {
            match log.seen.get(&path) {
                None if let Some(from) = old_name(&path, &version) => {
                    renamed.push(Renamed { from, to: (path, version) })
                }
                None => new.push((path, version)),
                Some(read) if read.is_same(&version) || pending.contains(&path) => {}
                Some(read)
                    if (read.size(), read.modified_second())
                        == (version.size(), version.modified_second()) =>
                {
                    retagged.push(path)
                }
                Some(_) => changed.push(path),
            }
        }
        (self.changed, self.retagged, self.renamed) = (changed, retagged, renamed);
        let sorted = self.arrivals.sort(&root.place, new);
        (self.waiting, self.growing) = (sorted.whole.into(), sorted.growing);
        let pause = if root.place.local().is_some() { MIN_PAUSE } else { MIN_PAUSE_ON_A_STORE };
        self.next_listing = Instant::now() + pause.max(9 * started.elapsed());
        Ok(())
    }

    /// What is new in a changed file would be lost, and the rows of a renamed one doubled.
    pub(super) fn refuse_changes(&self, root: &Root) -> Result<()> {
        if let Some(Renamed { from, to: (path, _) }) = self.renamed.first() {
            let error = Error::invalid_data(format!("the stream seems to have read this file, as {from}"));
            return Err(root.at(path, error).with_hint(
                "move it out of the folder, or into one whose name starts with _; if its rows are new, copy it to \
                 another name instead; on_data_loss=skip passes over such files",
            ));
        }
        let Some(path) = self.changed.first() else { return Ok(()) };
        Err(root.at(path, Error::invalid_data("this file has changed since the stream read it")).with_hint(
            "move it away, and add its new rows under a new name; write files under a name that ends in .tmp and then \
             rename them, or raise the option settle_seconds; on_data_loss=skip passes over changes",
        ))
    }
}
