//! Writing a folder of parts, or one file. Tasks write into a hidden staging folder, and the commit
//! moves their files into place.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::ObjectStoreExt;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{
    Begin, CommitMessage, Error, ErrorKind, Options, Result, SaveMode, Sink, SinkWriter, TaskAttempt,
    WriteJob, async_trait,
};

use super::listing::{Contents, contents, file_at};
use super::stores::Place;
use super::{FileEncoder, FileFormat, Upload, journal};

const PART_PREFIX: &str = "part-";

pub(super) struct FileSink {
    format: Arc<dyn FileFormat>,
    options: Options,
    target: Place,
    is_one_file: bool,
    /// Whether the local folder was not there before, so that an abort should remove it.
    makes_folder: AtomicBool,
}

impl FileSink {
    pub(super) fn new(
        format: Arc<dyn FileFormat>,
        options: Options,
        target: Place,
        is_one_file: bool,
    ) -> Self {
        Self { format, options, target, is_one_file, makes_folder: false.into() }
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

    fn staged(&self, job: &WriteJob, task: TaskAttempt) -> Result<Place> {
        self.staging(job)?.child(&format!("{}-{}", task.partition, task.attempt))
    }

    fn refuse(&self, kind: ErrorKind, why: &str, hint: &str) -> Error {
        Error::new(kind, why).at(&self.target.name).with_hint(hint)
    }

    /// Applies the save mode to what is there now.
    async fn survey(&self, mode: SaveMode) -> Result<(Begin, Option<Contents>)> {
        let is_file = file_at(&self.target).await?.is_some();
        let is_local_folder = self.target.local.as_ref().is_some_and(|path| path.is_dir());
        let found = if is_file { None } else { Some(contents(&self.target).await?) };
        let has_content =
            found.as_ref().is_some_and(|found| !found.files.is_empty() || !found.folders.is_empty());
        let taken = |why, hint| Err(self.refuse(ErrorKind::AlreadyExists, why, hint));
        match mode {
            SaveMode::Ignore if is_file || has_content => return Ok((Begin::Skip, found)),
            _ if self.is_one_file && (has_content || is_local_folder) => {
                return taken("this is a folder", "end the name with / to write parts into it");
            }
            _ if !self.is_one_file && is_file => {
                return taken("this is a file, where a folder is needed", "choose another name");
            }
            SaveMode::Error if is_file || has_content => {
                return taken("the output exists", "choose the mode overwrite, append or ignore");
            }
            SaveMode::Append if is_file => {
                return taken("a single file cannot be appended to", "write to a folder, which can");
            }
            _ => {}
        }
        let strangers = found.iter().flat_map(|found| {
            found
                .files
                .iter()
                .map(|(name, _)| name)
                .filter(|name| !name.starts_with(PART_PREFIX))
                .chain(&found.folders)
        });
        if let Some(stranger) = strangers.min().filter(|_| mode == SaveMode::Overwrite) {
            let why = format!("overwriting would remove `{stranger}`, which is not a part of a table");
            return Err(self.refuse(
                ErrorKind::AlreadyExists,
                &why,
                "move it away, or choose another folder",
            ));
        }
        Ok((Begin::Write, found))
    }

    async fn commit_file(&self, job: &WriteJob, tasks: &[TaskAttempt]) -> Result<()> {
        let whole = match tasks {
            [only] => self.staged(job, *only)?,
            _ => {
                let mut parts = Vec::new();
                for task in tasks {
                    let staged = self.staged(job, *task)?;
                    parts.push(file_at(&staged).await?.ok_or_else(|| {
                        Error::new(ErrorKind::NotFound, "a staged part is gone").at(&staged.name)
                    })?);
                }
                let whole = self.staging(job)?.child("whole")?;
                let mut upload = Upload::new(whole.clone());
                let joined = self.format.join(&parts, &self.options, &job.schema, &mut upload).await;
                upload.finish_unless_failed(joined).await?;
                whole
            }
        };
        rename(&whole, &self.target).await
    }

    async fn commit_folder(&self, job: &WriteJob, tasks: &[TaskAttempt], before: Contents) -> Result<()> {
        let extension = self.format.extensions().first().unwrap_or(&"data");
        let name = |task: &TaskAttempt| format!("{PART_PREFIX}{:05}-{}.{extension}", task.partition, job.id);
        let names: Vec<String> = tasks.iter().map(name).collect();
        let journal = journal::place_of(&self.target, job.id)?;
        journal::write(&journal, &names).await?;
        for (task, name) in tasks.iter().zip(&names) {
            rename(&self.staged(job, *task)?, &self.target.child(name)?).await?;
        }

        // Journals go last, because the files that they hide would show without them.
        let (mut outdated, mut old_journals) = (Vec::new(), Vec::new());
        if job.mode != SaveMode::Append {
            (old_journals, outdated) =
                before.leftovers.into_iter().partition(|name| journal::is_journal(name));
            outdated.extend(before.files.into_iter().map(|(name, _)| name));
        }
        journal::write(&journal, &outdated).await?;
        for name in outdated.iter().chain(&old_journals) {
            delete(&self.target.child(name)?).await?;
        }
        let success = self.target.child("_SUCCESS")?;
        success.store.put(&success.path, Default::default()).await.map_err(|error| success.failed(error))?;
        delete(&journal).await
    }

    /// Removes what a failed commit's journal hides: the new parts, or the old ones if it got that far.
    async fn settle(&self, job: &WriteJob) -> Result<()> {
        let journal = journal::place_of(&self.target, job.id)?;
        if self.is_one_file || file_at(&journal).await?.is_none() {
            return Ok(());
        }
        for name in journal::read(&journal).await? {
            delete(&self.target.child(&name)?).await?;
        }
        delete(&journal).await
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        self.format.encoder(&self.options, &job.schema)?;
        let is_new = self.target.local.as_ref().is_some_and(|path| !path.exists());
        self.makes_folder.store(is_new && !self.is_one_file, Ordering::Relaxed);
        Ok(self.survey(job.mode).await?.0)
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let encoder = self.format.encoder(&self.options, &job.schema)?;
        Ok(Box::new(PartWriter { task, encoder, upload: Upload::new(self.staged(job, task)?) }))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let tasks: Vec<TaskAttempt> = messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        if !tasks.is_sorted_by(|a, b| a.partition < b.partition) {
            return Err(Error::invalid_argument("a commit takes one attempt for each partition, in order"));
        }
        match self.survey(job.mode).await? {
            (Begin::Write, Some(before)) if !self.is_one_file => {
                self.commit_folder(job, &tasks, before).await?
            }
            (Begin::Write, _) => self.commit_file(job, &tasks).await?,
            _ => {}
        }
        // Only appends can run side by side, so any other job's staging is a dead one's.
        let root = self.staging_root()?;
        remove_folder(&if job.mode == SaveMode::Append { self.staging(job)? } else { root.clone() }).await?;
        remove_if_empty(&root);
        Ok(())
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.settle(job).await?;
        remove_folder(&self.staging(job)?).await?;
        remove_if_empty(&self.staging_root()?);
        if self.makes_folder.load(Ordering::Relaxed) {
            remove_if_empty(&self.target);
        }
        Ok(())
    }
}

async fn rename(from: &Place, to: &Place) -> Result<()> {
    to.store.rename(&from.path, &to.path).await.map_err(|error| to.failed(error))
}

async fn delete(file: &Place) -> Result<()> {
    match file.store.delete(&file.path).await {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(file.failed(error)),
    }
}

async fn remove_folder(folder: &Place) -> Result<()> {
    let Some(local) = &folder.local else {
        let files = folder.store.list(Some(&folder.path)).map_ok(|file| file.location).boxed();
        return folder
            .store
            .delete_stream(files)
            .map_ok(drop)
            .try_collect()
            .await
            .map_err(|error| folder.failed(error));
    };
    match std::fs::remove_dir_all(local) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(Error::from(error).at(&folder.name))
        }
        _ => Ok(()),
    }
}

fn remove_if_empty(folder: &Place) {
    if let Some(local) = &folder.local {
        // Failing is how the system says that it is not empty.
        let _ = std::fs::remove_dir(local);
    }
}

struct PartWriter {
    task: TaskAttempt,
    encoder: Box<dyn FileEncoder>,
    upload: Upload,
}

#[async_trait]
impl SinkWriter for PartWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.upload.write(self.encoder.encode(&batch)?).await
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        let Self { task, encoder, mut upload } = *self;
        let written = async { upload.write(encoder.finish()?).await }.await;
        upload.finish_unless_failed(written).await?;
        CommitMessage::new(&task)
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.upload.abort().await
    }
}
