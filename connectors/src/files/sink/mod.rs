//! Writing a folder of parts, or one file. Tasks write into a hidden staging folder, and the commit
//! moves their files into place.

mod columns;
mod file;
mod folder;
mod lease;
mod partitions;
mod publish;
mod rivals;
mod settings;
mod survey;
mod sweep;
mod writer;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use overhand_sdk::{
    Begin, CommitMessage, CommitOutcome, Epoch, Error, JobId, Output, Result, SaveMode, Sink, SinkWriter,
    TaskAttempt, WriteJob, async_trait,
};

use super::FileFormat;
use super::hive_readers::reader_warnings;
use super::log::{Log, STAGING_FOLDER};
use super::lost_update::Overwrites;
use super::store_path::StorePath;
use crate::sync::lock;
use lease::Heartbeat;
pub(super) use settings::OPTIONS;
use settings::Settings;
use writer::{PartWriter, Staged};

pub(super) struct FileSink {
    settings: Arc<Settings>,
    target: StorePath,
    overwrites: Overwrites,
    /// The jobs that began here. Another sink, in any process, may end them too.
    begun: Mutex<HashMap<JobId, Begun>>,
    warnings: Mutex<Vec<String>>,
    /// The jobs whose commit found that another write had come first.
    skipped: Mutex<HashMap<JobId, Begin>>,
    /// Whether the local folder was not there before, so that an abort should remove it.
    makes_folder: AtomicBool,
    /// Whether its options have been held to the files that are there.
    has_committed: AtomicBool,
}

struct Begun {
    /// The version of the table that the job starts from.
    base: Arc<AtomicU64>,
    /// For an overwrite, the files that the table had then.
    files: Option<HashSet<String>>,
    /// Whether no earlier run of this id can have committed, or still can.
    is_first_run: bool,
    _heartbeat: Heartbeat,
}

impl FileSink {
    pub(super) fn new(
        format: Arc<dyn FileFormat>,
        output: &Output,
        target: StorePath,
        overwrites: Overwrites,
    ) -> Result<Self> {
        let (settings, (begun, warnings, skipped, makes_folder, has_committed)) =
            (Arc::new(Settings::new(format, output, &target)?), Default::default());
        Ok(Self { settings, target, overwrites, begun, warnings, skipped, makes_folder, has_committed })
    }

    fn with_target(&self, target: StorePath) -> Self {
        let (overwrites, begun, warnings, skipped, makes_folder, has_committed) = Default::default();
        Self {
            settings: self.settings.clone(),
            target,
            overwrites,
            begun,
            warnings,
            skipped,
            makes_folder,
            has_committed,
        }
    }

    /// Holds a folder for each job.
    fn staging_root(&self) -> Result<StorePath> {
        match self.settings.is_one_file {
            true => self.target.parent().child(&format!(".{}.overhand-staging", self.target.file_name())),
            false => self.target.child(STAGING_FOLDER),
        }
    }

    fn staging(&self, job: JobId) -> Result<StorePath> {
        self.staging_root()?.child(&job.to_string())
    }

    fn part_writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<PartWriter> {
        PartWriter::new(self.settings.clone(), &job.schema, self.staging(job.id)?, task)
    }

    fn warn(&self, warning: String) {
        let warnings = &mut lock(&self.warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Ends a job in the mode `ignore` whose output another write has created first.
    async fn leave_as_it_is(&self, job: JobId) {
        lock(&self.skipped).insert(job, Begin::Skip);
        // What stays is hidden, and cleared by the next write.
        let _ = self.settle(job, job).await;
    }

    fn warn_of_no_guard(&self) {
        self.warn(format!(
            "{}: this store has no create-if-absent, so let only one job write here at a time",
            self.target.name
        ));
    }

    /// Once rows are committed, an error would make a scheduler write them again.
    fn warn_if_failed(&self, what: &str, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.warn(format!("{}, but {what}: {}", CommitOutcome::Committed, error.message()));
        }
    }
}

#[async_trait]
impl Sink for FileSink {
    fn clustering(&self) -> &[String] {
        &self.settings.partition_by
    }

    fn supports(&self, mode: SaveMode) -> bool {
        match mode {
            SaveMode::Error | SaveMode::Overwrite | SaveMode::Append | SaveMode::Ignore => true,
            SaveMode::OverwritePartitions => !self.settings.partition_by.is_empty(),
            _ => false,
        }
    }

    fn is_idempotent(&self, _job: &WriteJob) -> bool {
        !self.settings.is_one_file
    }

    async fn last_batch(&self, query: JobId) -> Result<Option<u64>> {
        if self.settings.is_one_file {
            return Ok(None);
        }
        let log = Log::of(&self.target)?.read().await?;
        let commits = log.records().filter(|record| record.is_commit());
        Ok(Some(commits.filter_map(|record| Epoch::batch_of(query, record.attempt.job)).max().unwrap_or(0)))
    }

    fn warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        lock(&self.skipped).remove(&job.id)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        if !self.supports(job.mode) {
            return Err(
                Error::unsupported(format!("this output has no mode {}", job.mode)).at(&self.target.name)
            );
        }
        if job.epoch.is_some() && job.mode == SaveMode::Append && self.settings.is_one_file {
            return Err(Error::unsupported("a stream cannot append to a single file")
                .at(&self.target.name)
                .with_hint("write to a folder, and name the format"));
        }
        self.settings.format.encoder(&self.settings.options, &self.settings.divide(&job.schema)?.1)?;
        let is_new = self.target.local().is_some_and(|path| !path.exists());
        self.makes_folder.store(is_new && !self.settings.is_one_file, Ordering::Relaxed);
        let found = self.look_for(job).await?;
        let has_committed = found.log.has_committed(job.id);
        if !has_committed && self.apply_mode(job.mode, &found)? == Begin::Skip {
            return Ok(Begin::Skip);
        }
        let heartbeat = self.take_lease(job, found.log.version).await?;
        if let Err(error) = self.sweep(job.id, &found).await {
            self.warn(format!("what an earlier write left could not be cleared: {}", error.message()));
        }
        if has_committed {
            drop(heartbeat);
            self.finish_committed(job.id).await;
            return Ok(Begin::AlreadyCommitted);
        }
        let base = self.overwrites.watch(&self.target, found.log.version);
        let is_first_run = found.log.journals_of(job.id).is_empty();
        let files = (job.mode == SaveMode::Overwrite)
            .then(|| found.files.into_iter().map(|(path, _)| path).collect());
        lock(&self.begun).insert(job.id, Begun { base, files, is_first_run, _heartbeat: heartbeat });
        Ok(Begin::Write)
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.part_writer(job, task)?))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let tasks = messages.iter().map(CommitMessage::content).collect::<Result<Vec<Staged>>>();
        let tasks = tasks.and_then(|tasks| match tasks.is_sorted_by(|a, b| a.partition < b.partition) {
            true => Ok(tasks),
            false => Err(Error::invalid_argument("a commit takes one attempt for each partition, in order")),
        });
        let tasks = tasks.map_err(|error| error.with_commit_outcome(CommitOutcome::NotCommitted))?;
        let folders = tasks.iter().flat_map(|task| &task.files).map(|(folder, _)| folder.as_str());
        let stored = self.settings.divide(&job.schema).map(|(_, stored)| stored);
        let of_columns = stored.iter().flat_map(|stored| self.settings.format.write_warnings(stored));
        for warning in of_columns.chain(reader_warnings(folders)) {
            self.warn(format!("{}: {warning}", self.target.name));
        }
        let begun = lock(&self.begun).remove(&job.id);
        match self.settings.is_one_file {
            true => self.commit_file(job, tasks, begun).await,
            false => self.commit_folder(job, tasks, begun).await,
        }
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        lock(&self.begun).remove(&job.id);
        self.settle(job.id, job.id).await?;
        if self.makes_folder.load(Ordering::Relaxed) {
            self.target.remove_if_empty();
        }
        Ok(())
    }
}
