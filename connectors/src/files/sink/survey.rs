//! Holding a write to what is already there: what its save mode allows, and which files it replaces.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use overhand_sdk::{Begin, Epoch, Error, ErrorKind, Result, SaveMode, WriteJob};

use super::FileSink;
use super::folder::Part;
use super::partitions::Partitions;
use crate::files::hive::{folders_of_file, is_partition_folder, pairs};
use crate::files::listing::{Listing, Root, everything, file_at};
use crate::files::log::{CommitId, Log, LogState, PART_PREFIX};
use crate::files::store_path::{StorePath, folders_of, last_name};
use crate::files::{foreign, has_extension};

/// Each takes an overwrite that removed a file in the moment between listing and opening it.
const MAX_SURVEYS: usize = 8;

/// What a commit is to do.
#[derive(Default)]
pub(super) struct Change {
    pub(super) parts: Vec<Part>,
    /// Whether its one part has no rows, and is there to keep the columns.
    pub(super) is_placeholder: bool,
    pub(super) columns: u64,
    /// The version that the job began at, if that is known.
    pub(super) base: Option<u64>,
    /// The files that it is known to have found, if it replaces any.
    pub(super) known: Option<HashSet<String>>,
}

pub(super) struct Finding {
    pub(super) found: Listing,
    pub(super) begin: Begin,
    pub(super) remove: Vec<String>,
}

/// Whether files with these columns have been held to all that the table has now.
fn has_checked(log: &LogState, columns: u64) -> bool {
    let latest =
        log.records().rev().find(|own| own.action.removes() || (own.is_commit() && own.columns == columns));
    latest.is_some_and(|record| record.columns == columns)
}

impl FileSink {
    pub(super) fn taken<T>(&self, why: &str, hint: &str) -> Result<T> {
        Err(Error::new(ErrorKind::AlreadyExists, why).at(&self.target.name).with_hint(hint))
    }

    /// As [`first_look`](Self::first_look). A stream that follows its own last batch lists no file, since it
    /// would otherwise grow slower with each.
    pub(super) async fn look_for(&self, job: &WriteJob) -> Result<Listing> {
        if let Some(epoch) = job.epoch.filter(|_| job.mode == SaveMode::Append) {
            let log = Log::of(&self.target)?.read_if_any().await?;
            let last = log.records().rfind(|record| record.is_commit());
            if last.is_some_and(|record| Epoch::batch_of(epoch.query, record.attempt.job).is_some())
                && has_checked(&log, self.digest_columns(&job.schema)?)
                && self.has_committed.load(Ordering::Relaxed)
            {
                return Ok(Listing { log: log.into(), ..Listing::default() });
            }
        }
        self.first_look(job.mode).await
    }

    /// What is there now. Only an overwrite sees more than a sample.
    pub(super) async fn first_look(&self, mode: SaveMode) -> Result<Listing> {
        let (file, root) = (file_at(&self.target).await?, Root::from(self.target.clone()));
        match (file, self.settings.is_one_file) {
            (Some(_), false) => self.taken("this is a file, where a folder is needed", "choose another name"),
            (None, false) if mode == SaveMode::Overwrite => root.snapshot(&everything).await,
            (None, false) => root.sample(1).await,
            (file, true) => {
                foreign::check(&self.target.parent()).await?;
                foreign::check_above(&self.target.parent()).await?;
                let found = match &file {
                    Some(file) => return Ok(Listing::of_file(file)),
                    None => root.walk(&|folders| Ok(vec![false; folders.len()])).await?.listing,
                };
                let has_content = !found.files.is_empty() || !found.unlisted.is_empty();
                match has_content || self.target.local().is_some_and(|path| path.is_dir()) {
                    true if mode == SaveMode::Ignore && !found.files.is_empty() => Ok(found),
                    true => self.taken("this is a folder", "end the name with / to write parts into it"),
                    false => Ok(found),
                }
            }
        }
    }

    pub(super) fn apply_mode(&self, mode: SaveMode, found: &Listing) -> Result<Begin> {
        let mut paths = found.files.iter().map(|(path, _)| path);
        match mode {
            _ if found.files.is_empty() => {}
            SaveMode::Ignore => return Ok(Begin::Skip),
            SaveMode::Error => {
                self.taken("the output exists", "choose the mode overwrite, append or ignore")?
            }
            SaveMode::Append if self.settings.is_one_file => {
                self.taken("a single file cannot be appended to", "write to a folder, which can")?
            }
            _ if self.settings.is_one_file => {}
            SaveMode::Overwrite => paths.try_for_each(|path| self.check_removable(path, false))?,
            _ => paths.try_for_each(|path| self.check_neighbour(path))?,
        }
        Ok(Begin::Write)
    }

    /// With `is_data`, a file in a partition folder may have any name.
    pub(super) fn check_removable(&self, path: &str, is_data: bool) -> Result<()> {
        if let Some(link) = self.target.link_in(path) {
            let why = format!("`{link}` is a link, and an overwrite changes nothing through one");
            return self.taken(&why, "remove the link, or choose another folder");
        }
        let is_part = last_name(path).starts_with(PART_PREFIX) || (is_data && path.contains('/'));
        if is_part && folders_of(path).all(is_partition_folder) {
            return Ok(());
        }
        let why = format!("overwriting would remove `{path}`, which is not a part of a table");
        self.taken(
            &why,
            "an overwrite deletes only files named part-…: move it away, or choose another folder",
        )
    }

    /// Appending another format or other folders would leave a table that cannot be read.
    fn check_neighbour(&self, path: &str) -> Result<()> {
        let keys: Vec<_> = pairs(folders_of_file(path)).map(|(key, _)| key).collect();
        if !has_extension(&*self.settings.format, path) {
            let why = format!("it holds `{path}`, which is not {}", self.settings.format.name());
            return self.taken(&why, "append in the format that it has, or choose another folder");
        }
        match keys.as_slice() {
            _ if keys == self.settings.partition_by => Ok(()),
            [] => self.taken("it has no partition folders", "append without partitioning"),
            _ => self.taken("it is partitioned otherwise", &format!("partition by {}", keys.join(","))),
        }
    }

    /// Fails unless `change` fits the table as it is now. `sample` is one of its files.
    pub(super) async fn survey(
        &self,
        job: &WriteJob,
        change: &Change,
        sample: Option<StorePath>,
    ) -> Result<Finding> {
        for _ in 1..MAX_SURVEYS {
            match self.try_survey(job, change, sample.as_ref()).await {
                Err(error) if error.kind() == ErrorKind::NotFound || error.is_retryable() => {}
                finding => return finding,
            }
        }
        self.try_survey(job, change, sample.as_ref()).await
    }

    async fn try_survey(
        &self,
        job: &WriteJob,
        change: &Change,
        sample: Option<&StorePath>,
    ) -> Result<Finding> {
        let root = Root::from(self.target.clone());
        let new_folders =
            change.parts.iter().filter(|_| !change.is_placeholder).map(|part| folders_of_file(&part.path));
        let partitions = Partitions::new(&job.schema, new_folders);
        let mut found = match job.mode {
            // A lone folder is entered too, since it may hold only a placeholder.
            SaveMode::OverwritePartitions => {
                root.snapshot(&|folders| {
                    Ok(folders
                        .iter()
                        .map(|path| partitions.leads_to_one(path) || folders.len() == 1)
                        .collect())
                })
                .await?
            }
            _ => self.look_for(job).await?,
        };
        let keeps_rows = matches!(job.mode, SaveMode::Append | SaveMode::OverwritePartitions);
        if keeps_rows && !found.unlisted.is_empty() && !has_checked(&found.log, change.columns) {
            found = root.snapshot(&everything).await?;
        }
        if found.log.has_committed(job.id) {
            return Ok(Finding { found, begin: Begin::AlreadyCommitted, remove: Vec::new() });
        }
        let mut placeholder = None;
        if job.mode == SaveMode::OverwritePartitions && !change.parts.is_empty() {
            placeholder = self.placeholder_in(&found).await?;
            if let Some((old, new)) =
                partitions.in_doubt(found.files.iter().map(|(path, _)| folders_of_file(path)))
            {
                let why = format!(
                    "it has `{old}` and the job has `{new}`, which may or may not be the same partition"
                );
                let hint = "to replace it, give the column as TEXT, spelled as in that folder; to add another, append";
                return self.taken(&why, hint);
            }
        }
        let is_replaced = |path: &str| match job.mode {
            SaveMode::OverwritePartitions => {
                partitions.has(folders_of_file(path)) || placeholder.as_deref() == Some(path)
            }
            mode => mode == SaveMode::Overwrite,
        };
        let (replaced, kept): (Vec<_>, Vec<_>) = found.files.iter().partition(|(path, _)| is_replaced(path));
        let mut remove: Vec<String> = replaced.into_iter().map(|(path, _)| path.clone()).collect();
        if matches!(job.mode, SaveMode::Overwrite | SaveMode::OverwritePartitions) {
            let touched = remove.iter().chain(change.parts.iter().map(|part| &part.path));
            // Other programs name their files otherwise. Within a partition that is replaced, those are rows too.
            let is_data = |path: &str| {
                job.mode == SaveMode::OverwritePartitions && has_extension(&*self.settings.format, path)
            };
            touched.into_iter().try_for_each(|path| self.check_removable(path, is_data(path)))?;
            self.check_rivals(job.mode, change, &found.log, &remove)?;
            self.check_other_logs(job.id, &found, &is_replaced).await?;
            remove.extend(
                found.aborted.iter().filter(|path| self.check_removable(path, false).is_ok()).cloned(),
            );
        }
        let begin = self.apply_mode(job.mode, &found)?;
        if let Some((new, part)) = sample.zip(change.parts.first()).filter(|_| keeps_rows) {
            // The files of one commit have the same columns.
            let mut seen = HashSet::new();
            let distinct = kept
                .iter()
                .filter(|(path, _)| CommitId::of_part(last_name(path)).is_none_or(|id| seen.insert(id)));
            let count = if has_checked(&found.log, change.columns) { 1 } else { usize::MAX };
            let old: Vec<_> = distinct
                .take(count)
                .map(|(path, version)| root.file(path, version))
                .collect::<Result<_>>()?;
            let new = super::publish::staged_file(new, part.size).await?;
            self.check_header(&job.schema, &old, &new).await?;
            let columns = self.check_columns(old, new).await?;
            let old = kept
                .iter()
                .map(|(path, _)| folders_of_file(path))
                .chain(found.unlisted.iter().map(String::as_str));
            self.check_partition_values(
                old,
                change.parts.iter().map(|part| folders_of_file(&part.path)),
                columns,
            )?;
        }
        Ok(Finding { found, begin, remove })
    }
}
