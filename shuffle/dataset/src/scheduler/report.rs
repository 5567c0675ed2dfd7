//! What a job tells its caller once it has ended.

use std::fmt;
use std::time::Duration;

use overhand_shuffle_core::{Serializer, ShuffleSizes, Spills, WriterChoice};

/// What a finished job did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct JobReport {
    /// The rows that sources returned. A pass that only samples keys does not count, but a retry does.
    pub rows_read: u64,
    /// The bad rows that sources set aside, as they were told to.
    pub rows_rejected: u64,
    /// The bytes that sources fetched, in all passes.
    pub bytes_read: u64,
    /// The rows that reached the output.
    pub rows_written: u64,
    /// Whether nothing ran, because the output exists and the mode is `Ignore`, or it was committed before.
    pub skipped: bool,
    /// Whether nothing ran, because a write of the same [id](overhand_sdk::Output::id) had been committed.
    pub was_committed_before: bool,
    /// What the user should know of a write that was committed.
    pub warnings: Vec<String>,
    /// From start to commit.
    pub elapsed: Duration,
    /// The shuffles that it ran, in order. One that it reused is not among them.
    pub shuffles: Vec<ShuffleReport>,
    /// The checkpoints that it wrote or resumed.
    pub checkpoints: Vec<CheckpointReport>,
    /// How often a task failed for a passing reason, and ran again.
    pub task_retries: u64,
    /// How many maps ran again because their output was lost.
    pub maps_rerun: u64,
    /// Its id in the [`History`](crate::History), if the session keeps one.
    pub id: Option<String>,
}

/// How a checkpoint came about. It displays as a sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointReport {
    /// Where it is, with no secrets.
    pub location: String,
    /// Whether it was there already, so that nothing before it ran.
    pub resumed: bool,
    /// Why it was computed, though its place held another or an unfinished one.
    pub reason: Option<String>,
    /// The partitions that an unfinished run had left, and that were kept.
    pub parts_kept: usize,
}

impl fmt::Display for CheckpointReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { location, resumed, reason, parts_kept } = self;
        match (resumed, reason, parts_kept) {
            (true, ..) => write!(f, "Resumed from the checkpoint at {location}"),
            (_, None, _) => write!(f, "Wrote a checkpoint to {location}"),
            (_, Some(reason), 0) => {
                write!(f, "Computed the checkpoint at {location} again, because {reason}")
            }
            (_, _, kept) => write!(
                f,
                "Completed the checkpoint at {location}, keeping {kept} partitions of an earlier run"
            ),
        }
    }
}

/// What one shuffle did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ShuffleReport {
    /// Its writer, and why.
    pub writer: WriterChoice,
    /// How it stored rows.
    pub serializer: Serializer,
    /// The rows and bytes of its partitions.
    pub sizes: ShuffleSizes,
    /// What its writers and readers spilled.
    pub spills: Spills,
}
