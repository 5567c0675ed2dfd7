//! Writing in two phases: tasks stage their rows, then the job commits all of them or none.

mod epoch;

use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use epoch::{Epoch, Guarantee};

use crate::arrow::array::RecordBatch;
use crate::arrow::datatypes::SchemaRef;
use crate::names::unknown_name;
use crate::payload::Payload;
use crate::{Error, Result, SortKey};

/// A place that takes rows.
///
/// A job calls [`begin`](Self::begin) once, then [`writer`](Self::writer) for each task attempt,
/// perhaps in other processes, and at last [`commit`](Self::commit) or [`abort`](Self::abort).
/// No row may be visible before the commit, unless it says that it is not [atomic](Self::is_atomic).
/// [`WriteJob::run`] makes these calls for any engine.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Columns by whose values each writer wants its rows grouped, so that it needs only one file
    /// open. Rows in any order must still be written rightly.
    fn clustering(&self) -> &[String] {
        &[]
    }

    /// Whether it serves `mode`. No other reaches it. By default it serves all but
    /// [`SaveMode::OverwritePartitions`] and [`SaveMode::Upsert`].
    fn supports(&self, mode: SaveMode) -> bool {
        mode.is_basic()
    }

    /// Whether a job's rows show all at once, at its commit. If not, they show as they are written, and a failure
    /// leaves some: its outcome is [`Partial`](crate::CommitOutcome::Partial). No task is then run again once it
    /// has a writer, and [`guarantee`](Self::guarantee) tells the user what running the job again does.
    fn is_atomic(&self) -> bool {
        true
    }

    /// If it is not atomic, a name for where its rows show, with no secret in it. A job that also reads there would read
    /// its own rows, and is refused. A place includes those whose names start with its own.
    fn live_place(&self) -> Option<String> {
        None
    }

    /// Whether it remembers the id of `job` once that is committed, so that running or committing it again
    /// changes nothing.
    fn is_idempotent(&self, _job: &WriteJob) -> bool {
        false
    }

    /// What writing the rows of `job` again does, as a stream does after a crash. By default that follows from the above.
    fn guarantee(&self, job: &WriteJob) -> Guarantee {
        match job.mode {
            _ if self.is_idempotent(job) => Guarantee::ExactlyOnce,
            SaveMode::Upsert | SaveMode::Overwrite | SaveMode::OverwritePartitions => {
                Guarantee::IdempotentByKey
            }
            _ => Guarantee::AtLeastOnce,
        }
    }

    /// The latest batch of the streaming query `query` that it has committed, or 0 if it knows of none.
    /// `None` if it does not keep track. With it, a checkpoint that is older than its output is refused.
    async fn last_batch(&self, _query: JobId) -> Result<Option<u64>> {
        Ok(None)
    }

    /// What the user should know of a write that has been committed, such as files that could not be cleared.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Why the commit of `job` succeeded without publishing its rows, if it did: another write came after
    /// [`begin`](Self::begin), which would now give this answer.
    fn skipped_at_commit(&self, _job: &WriteJob) -> Option<Begin> {
        None
    }

    /// Checks the schema and the save mode, before any work is done.
    async fn begin(&self, _job: &WriteJob) -> Result<Begin> {
        Ok(Begin::Write)
    }

    /// A writer for one attempt at one partition.
    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>>;

    /// Publishes one attempt for each partition, given in partition order, and drops all others.
    ///
    /// An error should carry its [`CommitOutcome`](crate::CommitOutcome).
    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()>;

    /// Drops all that the job's attempts have staged. Also called after a failed commit, unless its error
    /// says that the rows were, or may have been, committed. It must never remove a committed row.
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
    /// A job of this id has been committed before: do nothing.
    AlreadyCommitted,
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
    /// Replace the partitions that the job has rows for, and leave the others.
    OverwritePartitions,
    /// Replace the rows that have one of the job's [keys](WriteJob::key), and add the others.
    Upsert,
}

const MODES: [(SaveMode, &str); 6] = [
    (SaveMode::Error, "error"),
    (SaveMode::Overwrite, "overwrite"),
    (SaveMode::Append, "append"),
    (SaveMode::Ignore, "ignore"),
    (SaveMode::OverwritePartitions, "overwrite-partitions"),
    (SaveMode::Upsert, "upsert"),
];

impl SaveMode {
    pub(crate) fn served_by(sink: &dyn Sink) -> String {
        Vec::from_iter(MODES.iter().filter(|(mode, _)| sink.supports(*mode)).map(|(_, name)| *name))
            .join(", ")
    }

    fn is_basic(self) -> bool {
        matches!(self, Self::Error | Self::Overwrite | Self::Append | Self::Ignore)
    }
}

impl fmt::Display for SaveMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MODES.iter().find(|(mode, _)| mode == self).map_or("", |(_, name)| name))
    }
}

impl FromStr for SaveMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wanted = text.to_lowercase().replace('_', "-");
        let found = MODES.iter().find(|(_, name)| *name == wanted).map(|(mode, _)| *mode);
        found.ok_or_else(|| unknown_name("mode", text, MODES.map(|(_, name)| name)))
    }
}

/// Tells one write from every other. It shows as 16 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl JobId {
    /// An id that no other process draws, whatever seeds this one has set.
    pub fn random() -> Self {
        Self(crate::random_id())
    }

    /// The id that `name` stands for, in every process and release. The 16 hex digits that an id shows as
    /// stand for that id.
    ///
    /// ```
    /// use overhand_sdk::JobId;
    ///
    /// assert_eq!(JobId::named("a").to_string(), "af63dc4c8601ec8c");
    /// assert_eq!(JobId::named("af63dc4c8601ec8c"), JobId::named("a"));
    /// ```
    pub fn named(name: &str) -> Self {
        let shown = u64::from_str_radix(name, 16).ok().map(Self).filter(|id| id.to_string() == name);
        // FNV-1a. Sinks store these, so it can never change.
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        shown.unwrap_or_else(|| Self(name.bytes().fold(0xcbf2_9ce4_8422_2325, step)))
    }
}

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
    /// Whether that order also holds from each partition to the next.
    pub is_sorted: bool,
    /// For [`SaveMode::Upsert`], the columns that tell rows apart. An atomic sink refuses a job that has a key twice.
    pub key: Vec<String>,
    /// Whether the caller chose the id, and may use it again. If not, a sink need not remember it.
    pub may_repeat: bool,
    /// Set if it is a batch of a stream. Its id then follows from this.
    pub epoch: Option<Epoch>,
    /// Tells [`Sink::begin`] that the same sink will get the commit, so that its own writers may stage rows on this
    /// machine. [`run`](Self::run) sets it.
    pub commits_here: bool,
}

impl WriteJob {
    /// Describes a write. Draw `id` at random.
    pub fn new(id: JobId, schema: SchemaRef, mode: SaveMode) -> Self {
        Self {
            id,
            schema,
            mode,
            ordering: Vec::new(),
            is_sorted: false,
            key: Vec::new(),
            may_repeat: false,
            epoch: None,
            commits_here: false,
        }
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
