//! Which files each offset added. `docs/format.md` has the format.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use overhand_sdk::{Error, Folder, Result};
use serde::{Deserialize, Serialize};

use crate::files::stored::Version;

const FORMAT: u32 = 1;
const MIN_ENTRIES: u64 = 32;
/// A summary lists every file, so the more there are, the more entries come between two.
const FILES_PER_ENTRY: u64 = 64;

pub(super) type Files = Vec<(String, Version)>;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    overhand_file_log: u32,
    files: T,
}

pub(super) struct FileLog {
    folder: Arc<dyn Folder>,
    /// Every file of an entry, unless it has gone from its folder since.
    pub(super) seen: HashMap<String, Version>,
    /// The entries that are not committed.
    pub(super) pending: BTreeMap<u64, Files>,
    /// The latest entry, and the latest that a summary covers.
    pub(super) last: u64,
    summarized: u64,
}

fn encode(files: &impl Serialize) -> Result<bytes::Bytes> {
    serde_json::to_vec(&Stored { overhand_file_log: FORMAT, files }).map(Into::into).map_err(Error::external)
}

fn number_of(name: &str, kind: &str) -> Option<u64> {
    name.strip_suffix(kind)?.parse().ok()
}

impl FileLog {
    pub(super) async fn load(folder: Arc<dyn Folder>, committed: u64) -> Result<Self> {
        let names = folder.list().await?;
        let latest = |kind| names.iter().filter_map(|(name, _)| number_of(name, kind)).max().unwrap_or(0);
        let (summarized, (seen, pending)) = (latest(".seen"), Default::default());
        let mut log =
            Self { folder, seen, pending, last: latest(".added").max(summarized).max(committed), summarized };
        if summarized > 0 {
            log.seen.extend(log.read(&format!("{summarized}.seen")).await?);
        }
        for number in summarized + 1..=log.last {
            let files = log.read(&format!("{number}.added")).await?;
            log.seen.extend(files.iter().cloned());
            log.pending.extend((number > committed).then_some((number, files)));
        }
        Ok(log)
    }

    async fn read(&self, name: &str) -> Result<Files> {
        let (place, cure) = (
            format!("{}/{name}", self.folder),
            "restore the checkpoint, or start with a new one and a new output",
        );
        let bytes = self.folder.read(name, None).await.map_err(|error| error.with_hint(cure))?;
        let damaged = |why| {
            Error::invalid_data(format!("this list of files is damaged: {why}")).at(&place).with_hint(cure)
        };
        match serde_json::from_slice::<Stored<serde::de::IgnoredAny>>(&bytes)
            .map_err(damaged)?
            .overhand_file_log
        {
            FORMAT => Ok(serde_json::from_slice::<Stored<Files>>(&bytes).map_err(damaged)?.files),
            later => {
                Err(Error::unsupported(format!("it has format {later}, and this release reads {FORMAT}"))
                    .at(&place)
                    .with_hint("use a newer release of Overhand"))
            }
        }
    }

    pub(super) async fn append(&mut self, files: Files) -> Result<()> {
        let (number, name) = (self.last + 1, format!("{}.added", self.last + 1));
        // Whoever made the entry, it is the one that counts.
        let files = match self.folder.create_if_absent(&name, encode(&files)?).await? {
            true => files,
            false => self.read(&name).await?,
        };
        self.seen.extend(files.iter().cloned());
        self.pending.insert(number, files);
        self.last = number;
        Ok(())
    }

    /// Puts `files` in the place of an entry that is not committed.
    pub(super) async fn replace(&mut self, number: u64, files: Files) -> Result<()> {
        self.write(&format!("{number}.added"), &files).await?;
        for (path, _) in self.pending.remove(&number).unwrap_or_default() {
            self.seen.remove(&path);
        }
        self.seen.extend(files.iter().cloned());
        self.pending.insert(number, files);
        Ok(())
    }

    async fn write(&self, name: &str, files: &(impl Serialize + Sync)) -> Result<()> {
        let mut file = self.folder.create(name).await?;
        file.write(encode(files)?).await?;
        file.finish().await
    }

    pub(super) fn needs_summary(&self) -> bool {
        let due = MIN_ENTRIES.max(self.seen.len() as u64 / FILES_PER_ENTRY);
        self.pending.is_empty() && self.last - self.summarized >= due
    }

    /// Puts one list of all that has been seen in the place of the entries.
    pub(super) async fn summarize(&mut self) -> Result<()> {
        self.write(&format!("{}.seen", self.last), &Vec::from_iter(&self.seen)).await?;
        self.summarized = self.last;
        let is_old = |name: &String| {
            number_of(name, ".added").is_some_and(|number| number <= self.last)
                || number_of(name, ".seen").is_some_and(|number| number < self.last)
        };
        let old = Vec::from_iter(self.folder.list().await?.into_iter().map(|(name, _)| name).filter(is_old));
        self.folder.delete(&old).await
    }
}
