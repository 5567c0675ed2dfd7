//! Listing a folder again and again, for the files that a stream has not read.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use overhand_sdk::{Error, Location, Result};

use super::arrivals::{Arrivals, is_unfinished};
use crate::files::FileSource;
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
    /// The files that were read, and have another size now, or only another time.
    pub(super) resized: Vec<String>,
    pub(super) touched: Vec<String>,
    next_listing: Instant,
}

/// The files of `root` that may hold rows. An empty one may yet get some.
pub(super) async fn list(source: &FileSource, root: &Root) -> Result<Listing> {
    let mut listing = root.snapshot(&everything).await?;
    listing.files.retain(|(path, version)| !is_unfinished(path) && version.size() > 0);
    listing.refuse_unreadable(root)?;
    source.refuse_strangers(&Location::from(&root.place.name), &listing).map(|()| listing)
}

impl Watch {
    pub(super) fn new(settle: Duration) -> Self {
        let (waiting, growing, gone, resized, touched) = Default::default();
        Self {
            arrivals: Arrivals::new(settle),
            waiting,
            growing,
            gone,
            resized,
            touched,
            next_listing: Instant::now(),
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.waiting.is_empty() && Instant::now() >= self.next_listing
    }

    pub(super) async fn look(
        &mut self,
        source: &FileSource,
        root: &Root,
        seen: &HashMap<String, Version>,
    ) -> Result<()> {
        let (started, files) = (Instant::now(), list(source, root).await?.files);
        let present: HashSet<&String> = files.iter().map(|(path, _)| path).collect();
        self.gone = seen.keys().filter(|path| !present.contains(path)).cloned().collect();
        (self.resized, self.touched) = Default::default();
        let mut new = Vec::new();
        for (path, version) in files {
            match seen.get(&path) {
                None => new.push((path, version)),
                Some(read) if read.size() != version.size() => self.resized.push(path),
                Some(read) if !read.is_same(&version) => self.touched.push(path),
                Some(_) => {}
            }
        }
        let sorted = self.arrivals.sort(&root.place, new);
        (self.waiting, self.growing) = (sorted.whole.into(), sorted.growing);
        let pause = if root.place.local().is_some() { MIN_PAUSE } else { MIN_PAUSE_ON_A_STORE };
        self.next_listing = Instant::now() + pause.max(9 * started.elapsed());
        Ok(())
    }

    /// What was added to a file after it was read would be lost in silence.
    pub(super) fn refuse_resized(&self, root: &Root) -> Result<()> {
        let Some(path) = self.resized.first() else { return Ok(()) };
        Err(root.at(path, Error::invalid_data("this file has changed since the stream read it")).with_hint(
            "move it away, and add its new rows as a new file; write files under a name that ends in .tmp and then \
             rename them, or raise the option settle_seconds; on_data_loss=skip passes over changes",
        ))
    }
}
