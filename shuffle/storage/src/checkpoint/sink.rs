//! A checkpoint as a sink, so that any engine's tasks can write one, in any process.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::channel::mpsc;
use overhand_sdk::futures::future::{BoxFuture, Either, select};
use overhand_sdk::futures::{FutureExt, SinkExt, StreamExt};
use overhand_sdk::{
    Begin, CommitMessage, CommitOutcome, Error, ErrorKind, Folder, JobId, Result, SaveMode, Sink, SinkWriter,
    TaskAttempt, WriteJob, async_trait,
};
use overhand_shuffle_core::internal::{lock, normalized_schema};
use serde::{Deserialize, Serialize};

use super::log::{Base, Snapshot};
use super::manifest::{Origin, Part, read_record, write_record};
use super::names::{Owner, draft_name};
use super::write::{Draft, conflict, delete_own, write_data};
use crate::partitioning::Partitioning;

pub(super) struct CheckpointSink {
    folder: Arc<dyn Folder>,
    /// The jobs in the mode `ignore` whose commit found that another write had come first.
    skipped: Mutex<HashSet<JobId>>,
}

/// Carries what `begin` saw to the commit or abort, which another process may make.
#[derive(Serialize, Deserialize)]
struct DraftRecord {
    base: Base,
    /// Set once a commit record may be on its way.
    is_committing: bool,
}

impl CheckpointSink {
    pub(super) fn new(folder: Arc<dyn Folder>) -> Self {
        Self { folder, skipped: Mutex::default() }
    }

    /// A sink knows no plan, so no run resumes from what it writes.
    async fn draft(&self, job: &WriteJob) -> Result<Draft> {
        Draft::start(self.folder.clone(), job.schema.clone(), Origin::unknown(), job.id).await
    }

    /// `None` once any commit has followed the job's beginning.
    async fn record(&self, job: &WriteJob) -> Result<Option<DraftRecord>> {
        match read_record(&*self.folder, &draft_name(job.id)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    async fn set_record(&self, job: &WriteJob, base: Base, is_committing: bool) -> Result<()> {
        match write_record(&*self.folder, &draft_name(job.id), &DraftRecord { base, is_committing }).await {
            // Another write's commit has deleted it before it was whole.
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && Snapshot::take(&*self.folder).await?.base() != base =>
            {
                Err(conflict(&*self.folder))
            }
            written => written,
        }
    }

    /// All of a commit that comes before anything can show.
    async fn prepare(&self, job: &WriteJob, messages: &[CommitMessage]) -> Result<(Draft, Vec<Part>)> {
        let parts: Vec<Option<Part>> = messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        let parts: Vec<Part> = parts.into_iter().flatten().collect();
        if !parts.is_sorted_by(|a, b| a.number < b.number) {
            return Err(Error::invalid_argument("a commit takes one attempt for each partition, in order"));
        }
        let draft = self.draft(job).await?;
        if self.record(job).await?.is_none_or(|record| record.base != draft.base) {
            return Err(conflict(&*self.folder));
        }
        self.set_record(job, draft.base, true).await?;
        Ok((draft, parts))
    }

    fn decide(&self, draft: &Draft, mode: SaveMode) -> Result<Begin> {
        match mode {
            _ if draft.base.id.is_none() => Ok(Begin::Write),
            SaveMode::Overwrite => Ok(Begin::Write),
            SaveMode::Ignore => Ok(Begin::Skip),
            _ => {
                Err(Error::new(ErrorKind::AlreadyExists, format!("there is a checkpoint at {}", self.folder))
                    .with_hint("no rows can be added to one: overwrite it, or choose another folder"))
            }
        }
    }
}

#[async_trait]
impl Sink for CheckpointSink {
    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        lock(&self.skipped).remove(&job.id).then_some(Begin::Skip)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        normalized_schema(&job.schema)?;
        let draft = self.draft(job).await?;
        let begin = self.decide(&draft, job.mode)?;
        if begin == Begin::Write {
            self.set_record(job, draft.base, false).await?;
        }
        Ok(begin)
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let number = u32::try_from(task.partition).map_err(Error::external)?;
        let (folder, schema, (rows, batches)) = (self.folder.clone(), job.schema.clone(), mpsc::channel(0));
        let (attempt, record) = (Owner::of(job.id).new_attempt(), draft_name(job.id));
        let is_gone = |error: &Error| error.kind() == ErrorKind::NotFound;
        let part = async move {
            match write_data(&*folder, &schema, (number, attempt), batches.boxed()).await {
                Err(error)
                    if is_gone(&error)
                        && folder.read(&record, None).await.is_err_and(|why| is_gone(&why)) =>
                {
                    Err(conflict(&*folder))
                }
                written => written,
            }
        };
        Ok(Box::new(PartWriter { rows, part: Some(part.boxed()) }))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let committed = async {
            let prepared = self.prepare(job, &messages).await;
            let (draft, parts) =
                prepared.map_err(|error| error.with_commit_outcome(CommitOutcome::NotCommitted))?;
            let is_sorted = (job.is_sorted || parts.len() == 1) && !job.ordering.is_empty();
            draft
                .commit(
                    Partitioning { ordering: job.ordering.clone(), is_sorted, ..Partitioning::default() },
                    parts,
                )
                .await
        };
        let error = match committed.await {
            Err(error) if error.commit_outcome() == Some(CommitOutcome::NotCommitted) => error,
            other => return other.map(drop),
        };
        let Ok(now) = Snapshot::take(&*self.folder).await else { return Err(error) };
        // The first error is the one to act on.
        let _ = self.abort(job).await;
        let mut staged = messages.iter().filter_map(|message| message.content::<Option<Part>>().ok()?);
        let is_own = |part: &Part| staged.any(|own| own.file == part.file);
        let is_committed =
            now.standing.as_ref().and_then(|standing| standing.parts.first()).is_some_and(is_own);
        match now.standing {
            // An earlier call got through.
            Some(_) if is_committed => Ok(()),
            Some(_) if job.mode == SaveMode::Ignore => {
                lock(&self.skipped).insert(job.id);
                Ok(())
            }
            // The winner also deletes what this write had only half written, which then fails it first.
            Some(_) if error.kind() == ErrorKind::NotFound && !now.files.contains(&draft_name(job.id)) => {
                Err(conflict(&*self.folder))
            }
            _ => Err(error),
        }
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        let (record, now) = (self.record(job).await?, Snapshot::take(&*self.folder).await?);
        match record {
            // Its commit record may still arrive. If it does not, the next commit deletes the parts.
            Some(DraftRecord { base, is_committing: true }) if base == now.base() => Ok(()),
            _ => {
                delete_own(&*self.folder, Owner::of(job.id), &now).await;
                self.folder.delete(&[draft_name(job.id)]).await
            }
        }
    }
}

/// Feeds the encoder, which pulls its rows.
struct PartWriter {
    rows: mpsc::Sender<Result<RecordBatch>>,
    /// `None` once it has failed.
    part: Option<BoxFuture<'static, Result<Option<Part>>>>,
}

fn failed_before() -> Error {
    Error::invalid_argument("this part of the checkpoint has failed before")
}

#[async_trait]
impl SinkWriter for PartWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        match select(self.part.take().ok_or_else(failed_before)?, self.rows.send(Ok(batch))).await {
            Either::Left((ended, _)) => ended.and(Err(failed_before())),
            Either::Right((_, part)) => {
                self.part = Some(part);
                Ok(())
            }
        }
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        drop(self.rows);
        CommitMessage::new(&self.part.ok_or_else(failed_before)?.await?)
    }
}
