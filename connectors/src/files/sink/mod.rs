//! Writing a folder of parts, or one file. Tasks write into a hidden staging folder, and the commit
//! moves their files into place.

mod commit;
mod survey;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{
    Begin, CommitMessage, Error, Options, Output, Result, SaveMode, Sink, SinkWriter, TaskAttempt, WriteJob,
    async_trait,
};

use super::compression::Compression;
use super::place::{Place, PlaceKind};
use super::{FileFormat, has_extension};
use writer::{PartWriter, Staged};

const PART_PREFIX: &str = "part-";
/// Well under the 5 GB that S3 copies in one call.
const DEFAULT_FILE_BYTES: u64 = 1 << 30;

pub(super) struct FileSink {
    settings: Arc<Settings>,
    target: Place,
    is_one_file: bool,
    /// Whether the local folder was not there before, so that an abort should remove it.
    makes_folder: AtomicBool,
}

struct Settings {
    format: Arc<dyn FileFormat>,
    options: Options,
    partition_by: Vec<String>,
    compression: Option<Compression>,
    file_bytes: u64,
}

impl FileSink {
    pub(super) fn new(format: Arc<dyn FileFormat>, output: &Output, target: Place) -> Result<Self> {
        let refuse =
            |why: &str, hint: &str| Err(Error::invalid_argument(why).at(&target.name).with_hint(hint));
        let is_one_file = has_extension(&*format, &target.name);
        let by_name = Compression::of_name(&target.name).filter(|_| is_one_file);
        let by_option =
            if format.is_compressed_whole() { Compression::of_option(&output.options)? } else { None };
        if matches!(target.kind, PlaceKind::Web) {
            return refuse(
                "a web URL can be read but not written",
                "write to a path, or to s3://, gs:// or az://",
            );
        }
        if by_name.is_some() && !format.is_compressed_whole() {
            return refuse(
                "this format compresses inside its files",
                "drop the suffix, and set the option compression",
            );
        }
        if is_one_file && by_option.is_some() && by_option != by_name {
            return refuse(
                "the name does not show the compression",
                "end it with .gz for gzip, or .zst for zstd",
            );
        }
        if is_one_file && !output.partition_by.is_empty() {
            return refuse("one file has no folders to partition into", "name a folder");
        }
        let settings = Settings {
            format,
            options: output.options.clone(),
            partition_by: output.partition_by.clone(),
            compression: by_name.or(by_option),
            file_bytes: output.options.parse("file_bytes")?.unwrap_or(DEFAULT_FILE_BYTES),
        };
        Ok(Self { settings: Arc::new(settings), target, is_one_file, makes_folder: false.into() })
    }

    /// Holds a folder for each job.
    fn staging_root(&self) -> Result<Place> {
        match self.is_one_file {
            true => self.target.parent().child(&format!(".{}.overhand-staging", self.target.file_name())),
            false => self.target.child("_overhand-staging"),
        }
    }

    fn staging(&self, job: &WriteJob) -> Result<Place> {
        self.staging_root()?.child(&job.id.to_string())
    }

    fn part_writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<PartWriter> {
        // The parts of one file are compressed as they are joined.
        let compression = self.settings.compression.filter(|_| !self.is_one_file);
        PartWriter::new(self.settings.clone(), &job.schema, self.staging(job)?, task, compression)
    }
}

impl Settings {
    /// The positions of the columns that name folders, and the schema of those that go into files.
    fn divide(&self, schema: &SchemaRef) -> Result<(Vec<usize>, SchemaRef)> {
        let keys = self.partition_by.iter().map(|name| overhand_sdk::column_index(schema, name));
        let keys: Vec<usize> = keys.collect::<Result<_>>()?;
        for (at, key) in keys.iter().enumerate() {
            let (name, data_type) = (schema.field(*key).name(), schema.field(*key).data_type());
            let why = match () {
                () if keys[..at].contains(key) => "it is named twice".to_owned(),
                () if data_type.is_nested() || data_type.is_binary() => format!("it is {data_type}"),
                () if keys.len() == schema.fields().len() => {
                    "no column would be left for the files".to_owned()
                }
                () => continue,
            };
            return Err(Error::invalid_argument(format!("cannot partition by `{name}`: {why}")));
        }
        let stored: Vec<usize> = (0..schema.fields().len()).filter(|at| !keys.contains(at)).collect();
        Ok((keys, Arc::new(schema.project(&stored)?)))
    }
}

#[async_trait]
impl Sink for FileSink {
    fn clustering(&self) -> &[String] {
        &self.settings.partition_by
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        self.settings.format.encoder(&self.settings.options, &self.settings.divide(&job.schema)?.1)?;
        let is_new = self.target.local().is_some_and(|path| !path.exists());
        self.makes_folder.store(is_new && !self.is_one_file, Ordering::Relaxed);
        Ok(self.survey(job.mode).await?.map_or(Begin::Skip, |_| Begin::Write))
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.part_writer(job, task)?))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let mut tasks: Vec<Staged> = messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        if !tasks.is_sorted_by(|a, b| a.task.partition < b.task.partition) {
            return Err(Error::invalid_argument("a commit takes one attempt for each partition, in order"));
        }
        if let Some(before) = self.survey(job.mode).await? {
            // An empty table still has its columns.
            let has_file = job.mode == SaveMode::Append && !before.files.is_empty();
            if !has_file && tasks.iter().all(|task| task.folders.is_empty()) {
                tasks = vec![self.part_writer(job, TaskAttempt::default())?.stage_empty_file().await?];
            }
            match self.is_one_file {
                true => self.commit_file(job, &tasks).await?,
                false => self.commit_folder(job, &tasks, before).await?,
            }
        }
        // Only appends can run side by side, so any other job's staging is a dead one's.
        let root = self.staging_root()?;
        if job.mode == SaveMode::Append { self.staging(job)? } else { root.clone() }.remove_folder().await?;
        root.remove_if_empty();
        Ok(())
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.settle(job).await?;
        self.staging(job)?.remove_folder().await?;
        self.staging_root()?.remove_if_empty();
        if self.makes_folder.load(Ordering::Relaxed) {
            self.target.remove_if_empty();
        }
        Ok(())
    }
}
