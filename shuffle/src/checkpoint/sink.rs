//! A checkpoint as a sink, so that any engine's tasks can write one, in any process.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::channel::mpsc;
use overhand_sdk::futures::future::{BoxFuture, Either, select};
use overhand_sdk::futures::{FutureExt, SinkExt, StreamExt};
use overhand_sdk::{
    Begin, CommitMessage, Error, ErrorKind, Folder, Result, SaveMode, Sink, SinkWriter, TaskAttempt,
    WriteJob, async_trait,
};

use super::manifest::{Origin, Part};
use super::write::{Draft, write_data};
use crate::plain::plain_schema;
use crate::scratch::random_id;
use crate::shape::Shape;

pub(super) struct CheckpointSink(pub(super) Arc<dyn Folder>);

impl CheckpointSink {
    /// A sink knows no plan, so no run resumes from what it writes.
    async fn draft(&self, job: &WriteJob) -> Result<Draft> {
        let origin = Origin { plan: format!("unknown-{}", job.id), inputs: String::new() };
        Draft::start(self.0.clone(), job.schema.clone(), origin).await
    }

    fn decide(&self, draft: &Draft, mode: SaveMode) -> Result<Begin> {
        match mode {
            _ if !draft.has_standing() => Ok(Begin::Write),
            SaveMode::Overwrite => Ok(Begin::Write),
            SaveMode::Ignore => Ok(Begin::Skip),
            _ => Err(Error::new(ErrorKind::AlreadyExists, format!("there is a checkpoint at {}", self.0))
                .with_hint("no rows can be added to one: overwrite it, or choose another folder")),
        }
    }
}

#[async_trait]
impl Sink for CheckpointSink {
    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        plain_schema(&job.schema)?;
        self.decide(&self.draft(job).await?, job.mode)
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let number = u32::try_from(task.partition).map_err(Error::external)?;
        let (folder, schema, (rows, batches)) = (self.0.clone(), job.schema.clone(), mpsc::channel(0));
        let part = async move { write_data(&*folder, &schema, (number, random_id()), batches.boxed()).await };
        Ok(Box::new(PartWriter { rows, part: Some(part.boxed()) }))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let parts: Vec<Option<Part>> = messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        let parts: Vec<Part> = parts.into_iter().flatten().collect();
        if !parts.is_sorted_by(|a, b| a.number < b.number) {
            return Err(Error::invalid_argument("a commit takes one attempt for each partition, in order"));
        }
        let draft = self.draft(job).await?;
        if self.decide(&draft, job.mode)? == Begin::Skip {
            draft.abandon().await;
            return Ok(());
        }
        let is_sorted = (job.is_sorted || parts.len() == 1) && !job.ordering.is_empty();
        draft
            .commit(Shape { ordering: job.ordering.clone(), is_sorted, ..Shape::default() }, parts)
            .await
            .map(drop)
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.draft(job).await?.abandon().await;
        Ok(())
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
