//! The file sink, with what DataFusion's sink does beside it: kept partition columns, its way to spell a
//! folder's value, and a limit on a file's rows.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Float16Type, Float32Type, Float64Type, Schema,
};
use overhand_sdk::{
    Begin, CommitMessage, CommitOutcome, Result, SaveMode, Sink, SinkWriter, SortKey, TaskAttempt, WriteJob,
    async_trait,
};

use super::CopyLayout;
use super::published::Published;

/// A task's later files go to the file sink as partitions of their own, this far apart.
const PARTITION_STRIDE: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct CopySink {
    pub(super) files: Arc<dyn Sink>,
    pub(super) layout: CopyLayout,
    /// The positions of the partition columns.
    pub(super) keys: Vec<usize>,
    /// Shared with the format.
    pub(super) ordering: Arc<OnceLock<Vec<SortKey>>>,
    pub(super) published: Option<Published>,
}

/// DataFusion writes `x=1` where Arrow would have `x=1.0`, and no time after a date.
fn folder_values(column: &ArrayRef) -> Result<ArrayRef> {
    fn shown<T: ArrowPrimitiveType<Native: ToString>>(column: &ArrayRef) -> ArrayRef {
        let values = column.as_primitive::<T>().iter();
        Arc::new(StringArray::from_iter(values.map(|value| Some(value?.to_string()))))
    }
    Ok(match column.data_type() {
        DataType::Float16 => shown::<Float16Type>(column),
        DataType::Float32 => shown::<Float32Type>(column),
        DataType::Float64 => shown::<Float64Type>(column),
        DataType::Date64 => cast(column, &DataType::Date32)?,
        _ => column.clone(),
    })
}

impl CopySink {
    /// The file sink takes partition columns out of the files, so one that is kept is given twice.
    fn for_files(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.keys.is_empty() {
            return Ok(batch);
        }
        let (schema, mut columns, _) = batch.into_parts();
        let mut fields = schema.fields().to_vec();
        for &at in &self.keys {
            let (name, values) = (schema.field(at).name(), folder_values(&columns[at])?);
            let field = Arc::new(Field::new(name, values.data_type().clone(), true));
            if self.layout.keeps_partition_columns {
                fields[at] = schema.field(at).clone().with_name(format!("{name} (kept)")).into();
                fields.push(field);
                columns.push(values);
            } else {
                (fields[at], columns[at]) = (field, values);
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    fn job_for_files(&self, job: &WriteJob) -> Result<WriteJob> {
        let mut job = job.clone();
        job.schema = self.for_files(RecordBatch::new_empty(job.schema))?.schema();
        Ok(job)
    }
}

#[async_trait]
impl Sink for CopySink {
    fn clustering(&self) -> &[String] {
        self.files.clustering()
    }

    fn supports(&self, mode: SaveMode) -> bool {
        self.files.supports(mode)
    }

    fn is_idempotent(&self, job: &WriteJob) -> bool {
        self.published.is_none() && self.files.is_idempotent(job)
    }

    fn warnings(&self) -> Vec<String> {
        self.files.warnings()
    }

    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        self.files.skipped_at_commit(job)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        self.files.begin(&self.job_for_files(job)?).await
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let varies = |key: &&SortKey| !self.clustering().contains(&key.column);
        self.ordering.get_or_init(|| job.ordering.iter().filter(varies).cloned().collect());
        let job = self.job_for_files(job)?;
        let open = self.files.writer(&job, task).await?;
        Ok(Box::new(CopyWriter { sink: self.clone(), job, task, open, rows: 0, finished: Vec::new() }))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let prepare = || {
            let tasks = messages.iter().map(CommitMessage::content::<Vec<(usize, CommitMessage)>>);
            Ok((self.job_for_files(job)?, tasks.collect::<Result<Vec<_>>>()?.concat()))
        };
        let not_committed =
            |error: overhand_sdk::Error| error.with_commit_outcome(CommitOutcome::NotCommitted);
        let (job, mut parts) = prepare().map_err(not_committed)?;
        parts.sort_by_key(|(partition, _)| *partition);
        let committed =
            self.files.commit(&job, parts.into_iter().map(|(_, message)| message).collect()).await;
        match &self.published {
            Some(published) => committed.map_err(not_committed).map(|()| published.publish())?.await,
            None => committed,
        }
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.files.abort(&self.job_for_files(job)?).await?;
        match &self.published {
            Some(published) => published.remove_draft().await,
            None => Ok(()),
        }
    }
}

struct CopyWriter {
    sink: CopySink,
    job: WriteJob,
    /// What the file sink knows `open` as.
    task: TaskAttempt,
    open: Box<dyn SinkWriter>,
    rows: usize,
    finished: Vec<(usize, CommitMessage)>,
}

#[async_trait]
impl SinkWriter for CopyWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if self.sink.layout.max_rows_per_file.is_some_and(|max| self.rows >= max) {
            // The only task's files are numbered in turn, so that they list in order.
            let is_alone = self.task.partition == self.finished.len()
                && (self.job.is_sorted || self.sink.layout.has_one_writer);
            let next = self.task.partition + if is_alone { 1 } else { PARTITION_STRIDE };
            let next = TaskAttempt::new(next, self.task.attempt);
            let full = std::mem::replace(&mut self.open, self.sink.files.writer(&self.job, next).await?);
            self.finished.push((self.task.partition, full.finish().await?));
            (self.task, self.rows) = (next, 0);
        }
        self.rows += batch.num_rows();
        self.open.write(self.sink.for_files(batch)?).await
    }

    async fn finish(mut self: Box<Self>) -> Result<CommitMessage> {
        self.finished.push((self.task.partition, self.open.finish().await?));
        CommitMessage::new(&self.finished)
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.open.abort().await
    }
}
