//! Committing by the creation of a file, among other writers, on a store whose calls may fail or go unanswered.

use std::time::Duration;

use bytes::Bytes;
use overhand_sdk::{Begin, CommitOutcome, Error, ErrorKind, JobId, Result, SaveMode, random_id};

use crate::files::{CREATING, StorePath, background, foreign, is_denied};

/// Pauses between tries, which grow and are spread so that rivals fall out of step.
pub(crate) struct Retries {
    made: u32,
    most: u32,
}

impl Retries {
    /// Each lost race means that another writer has won, so the table as a whole gets on.
    pub(crate) fn of_races() -> Self {
        Self { made: 0, most: 200 }
    }

    pub(crate) fn of_failures() -> Self {
        Self { made: 0, most: 4 }
    }

    /// Waits before the next try, or gives `error` if there is none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<()> {
        const LONGEST_MILLIS: u64 = 1000;
        self.made += 1;
        if self.made > self.most {
            return Err(error);
        }
        let longest = LONGEST_MILLIS.min(10 << self.made.min(10));
        background::sleep(Duration::from_millis(random_id() % longest)).await
    }

    pub(crate) async fn after_lost_race(&mut self) -> Result<()> {
        let error = Error::new(ErrorKind::Io, format!("other writers committed first, {} times", self.most));
        self.after(error.with_hint("run the job again")).await
    }
}

/// Creates the file of a commit, whose `bytes` no other commit has. False if another writer's is there.
pub(crate) async fn publish(place: &StorePath, bytes: Bytes) -> Result<bool> {
    let (mut retries, mut may_have_landed) = (Retries::of_failures(), false);
    loop {
        let error = match place.create_guarded(bytes.clone(), &place.parent()).await {
            Ok(true) => {
                // It is visible already, so a failure here cannot be one of the commit.
                let _ = place.parent().sync();
                return Ok(true);
            }
            Err(error)
                if !may_have_landed && (error.kind() == ErrorKind::Unsupported || is_denied(&error)) =>
            {
                return Err(error.with_commit_outcome(CommitOutcome::NotCommitted));
            }
            // The store's client may have tried twice, and met its own first try.
            Ok(false) => Error::new(ErrorKind::Io, "it exists, but cannot be read").at(&place.name),
            Err(error) => error,
        };
        may_have_landed = true;
        if let Ok(Some(found)) = place.get().await {
            return Ok(found == bytes);
        }
        retries.after(error).await.map_err(|error| error.with_commit_outcome(CommitOutcome::Unknown))?;
    }
}

/// What `mode` does about a table that exists.
pub(crate) fn refuse_existing(mode: SaveMode, table: &str) -> Result<Begin> {
    match mode {
        SaveMode::Error => Err(Error::new(ErrorKind::AlreadyExists, format!("the table {table} exists"))
            .with_hint("choose a mode, such as append")),
        SaveMode::Ignore => Ok(Begin::Skip),
        _ => Ok(Begin::Write),
    }
}

/// A file in a new table's log folder, so that nobody takes its first data files for a plain folder's.
pub(crate) struct Claim {
    root: StorePath,
    log: StorePath,
    name: String,
}

impl Claim {
    pub(crate) fn new(root: &StorePath, log_folder: &str, job: JobId) -> Result<Self> {
        Ok(Self { root: root.clone(), log: root.child(log_folder)?, name: format!("{CREATING}{job}") })
    }

    async fn has_other_files(&self) -> Result<bool> {
        let found = self.root.list().await?;
        let paths = found.objects.iter().map(|file| &file.location).chain(&found.common_prefixes);
        let mut names = paths.filter_map(|path| path.filename());
        Ok(names.any(|name| {
            name != self.log.file_name() && (!name.starts_with(['.', '_']) || name.contains('='))
        }))
    }

    /// Refuses a folder that holds anything but another writer's start on the same table.
    pub(crate) async fn stake(&self) -> Result<()> {
        foreign::check_above(&self.root).await?;
        let is_file = self.root.local().is_some_and(|path| path.is_file());
        // In this order, since a rival's claim comes before its files.
        if is_file || (self.has_other_files().await? && self.log.file_names().await?.is_empty()) {
            return Err(Error::new(ErrorKind::AlreadyExists, "it holds other files, and no such table")
                .at(&self.root.name)
                .with_hint("create the table in a new folder"));
        }
        self.log.child(&self.name)?.write(Bytes::new()).await
    }

    /// After the first commit, which marks the folder from then on.
    pub(crate) async fn release(&self) -> Result<()> {
        self.log.delete_within(std::slice::from_ref(&self.name)).await
    }

    /// After an abort. It stays for as long as data files do.
    pub(crate) async fn withdraw(&self) -> Result<()> {
        if self.log.child(&self.name)?.head().await?.is_none() {
            return Ok(());
        }
        self.root.child("data")?.remove_if_empty();
        if !self.has_other_files().await? {
            self.release().await?;
            let _ = self.log.remove_if_empty() && self.root.remove_if_empty();
        }
        Ok(())
    }
}
