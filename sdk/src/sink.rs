//! Writing in two phases: tasks stage their rows, then the job commits all of them or none.

use std::fmt;
use std::str::FromStr;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::names::unknown_name;
use crate::payload::Payload;
use crate::{Error, Result, SortKey};

/// A place that takes rows.
///
/// A job calls [`begin`](Self::begin) once, then [`writer`](Self::writer) for each task attempt,
/// perhaps in other processes, and at last [`commit`](Self::commit) or [`abort`](Self::abort).
/// No row may be visible before the commit.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Columns by whose values each writer wants its rows grouped, so that it needs only one file
    /// open. Rows in any order must still be written rightly.
    fn clustering(&self) -> &[String] {
        &[]
    }

    /// Checks the schema and the save mode, before any work is done.
    async fn begin(&self, _job: &WriteJob) -> Result<Begin> {
        Ok(Begin::Write)
    }

    /// A writer for one attempt at one partition.
    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>>;

    /// Publishes one attempt for each partition, given in partition order, and drops all others.
    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()>;

    /// Drops all that the job's attempts have staged. Also called after a failed commit.
    async fn abort(&self, job: &WriteJob) -> Result<()>;
}

/// Stages the rows of one task attempt.
#[async_trait]
pub trait SinkWriter: Send {
    /// Takes the next rows.
    async fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Ends the attempt, and says what the job needs to know to publish it.
    async fn finish(self: Box<Self>) -> Result<CommitMessage>;

    /// Gives up the attempt, and frees what [`Sink::abort`] could not find.
    async fn abort(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// What [`Sink::begin`] decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Begin {
    /// Run the job.
    Write,
    /// The output exists and the mode is [`SaveMode::Ignore`]: do nothing.
    Skip,
}

/// What to do where the output exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SaveMode {
    /// Fail.
    #[default]
    Error,
    /// Replace its rows.
    Overwrite,
    /// Add to its rows.
    Append,
    /// Leave it as it is.
    Ignore,
}

impl FromStr for SaveMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "error" => Ok(Self::Error),
            "overwrite" => Ok(Self::Overwrite),
            "append" => Ok(Self::Append),
            "ignore" => Ok(Self::Ignore),
            _ => Err(unknown_name("mode", text, ["error", "overwrite", "append", "ignore"])),
        }
    }
}

/// Tells one write from every other. It shows as 16 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One write to a sink.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WriteJob {
    /// The same in every task of the job.
    pub id: JobId,
    /// The schema of every batch.
    pub schema: SchemaRef,
    /// What to do where the output exists.
    pub mode: SaveMode,
    /// The order of the rows that each writer is given. Empty if unknown.
    pub ordering: Vec<SortKey>,
}

impl WriteJob {
    /// Describes a write. Draw `id` at random.
    pub fn new(id: JobId, schema: SchemaRef, mode: SaveMode) -> Self {
        Self { id, schema, mode, ordering: Vec::new() }
    }
}

/// One try at one partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskAttempt {
    /// The partition, from 0.
    pub partition: usize,
    /// Tells this try from all others at the partition.
    pub attempt: u32,
}

impl TaskAttempt {
    /// Try number `attempt` at `partition`.
    pub fn new(partition: usize, attempt: u32) -> Self {
        Self { partition, attempt }
    }
}

/// What a finished attempt tells its job. It may travel between processes: put no secret in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommitMessage(Payload);

impl CommitMessage {
    /// A message that carries `content`.
    pub fn new(content: &impl Serialize) -> Result<Self> {
        Payload::encode(content).map(Self)
    }

    /// What [`new`](Self::new) was given.
    pub fn content<T: DeserializeOwned>(&self) -> Result<T> {
        self.0.decode("commit message")
    }
}
