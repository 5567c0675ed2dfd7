//! What an event log holds. Times are milliseconds since the job's start.

use serde::{Deserialize, Serialize};

/// One line of an event log, after its first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The job's plan.
    #[non_exhaustive]
    Plan {
        /// As `explain` gives it.
        text: String,
    },
    /// A stage started.
    #[non_exhaustive]
    Stage {
        /// Its number within the job.
        stage: u32,
        /// What it does.
        name: String,
        /// How many tasks it has.
        tasks: usize,
        /// When.
        at_ms: u64,
    },
    /// An attempt at a task ended.
    Task(TaskRecord),
    /// All maps of a shuffle were written.
    #[non_exhaustive]
    Shuffle {
        /// The shuffle.
        shuffle: u32,
        /// `bypass`, `serialized` or `sort`.
        writer: String,
        /// How many partitions it has.
        partitions: u32,
        /// Its stored rows.
        rows: u64,
        /// Its stored bytes.
        bytes: u64,
        /// The bytes of each partition, or of the largest in each run of neighbours where there are over 500.
        partition_bytes: Vec<u64>,
    },
    /// Something was reused, lost or resumed.
    #[non_exhaustive]
    Note {
        /// What.
        text: String,
        /// When.
        at_ms: u64,
    },
    /// The job ended. It is the last line.
    #[non_exhaustive]
    End {
        /// When.
        at_ms: u64,
        /// The rows that reached the output.
        rows: u64,
        /// The first line of its error.
        error: Option<String>,
    },
}

/// For the other crates of the same version.
#[doc(hidden)]
impl Event {
    pub fn plan(text: String) -> Self {
        Self::Plan { text }
    }

    pub fn stage(stage: u32, name: &str, tasks: usize, at_ms: u64) -> Self {
        Self::Stage { stage, name: name.to_owned(), tasks, at_ms }
    }

    pub fn note(text: String, at_ms: u64) -> Self {
        Self::Note { text, at_ms }
    }

    /// `sizes` has the bytes of each partition.
    pub fn shuffle(
        shuffle: u32,
        writer: String,
        rows: u64,
        sizes: impl ExactSizeIterator<Item = u64>,
    ) -> Self {
        const MAX_LOGGED_SIZES: usize = 500;
        let (partitions, each) = (sizes.len() as u32, sizes.len().div_ceil(MAX_LOGGED_SIZES));
        let (mut partition_bytes, mut bytes) = (Vec::new(), 0);
        for (at, size) in sizes.enumerate() {
            partition_bytes.resize(at / each + 1, 0);
            (partition_bytes[at / each], bytes) = (size.max(partition_bytes[at / each]), bytes + size);
        }
        Self::Shuffle { shuffle, writer, partitions, rows, bytes, partition_bytes }
    }
}

/// One attempt at one task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskRecord {
    /// Its stage's number.
    pub stage: u32,
    /// Its number within the stage.
    pub task: usize,
    /// How many attempts came before it.
    pub attempt: u32,
    /// Which of the job's threads ran it.
    pub thread: usize,
    /// When it started.
    pub start_ms: u64,
    /// When it ended.
    pub end_ms: u64,
    /// The rows that it took in.
    pub rows: u64,
    /// How often it spilled.
    pub spills: u64,
    /// How many bytes it spilled.
    pub spilled_bytes: u64,
    /// The first line of its error.
    pub error: Option<String>,
}

/// The first line of an event log.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) overhand_event_log: u32,
    #[serde(default)]
    pub(super) name: String,
    #[serde(default)]
    pub(super) started_unix_ms: u64,
}

pub(super) const VERSION: u32 = 1;
pub(super) const ENDING: &str = ".events";
