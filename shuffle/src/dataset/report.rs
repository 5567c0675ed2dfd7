//! What a job tells its caller, while it runs and after.

use std::time::Duration;

use crate::{Serializer, ShuffleSizes, Spills, WriterChoice};

/// What a finished job did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct JobReport {
    /// The rows that sources returned. A pass that only samples keys does not count.
    pub rows_read: u64,
    /// The bad rows that sources set aside, as they were told to.
    pub rows_rejected: u64,
    /// The bytes that sources fetched, in all passes.
    pub bytes_read: u64,
    /// The rows that reached the output.
    pub rows_written: u64,
    /// Whether nothing ran, because the output exists and the mode is `Ignore`.
    pub skipped: bool,
    /// From start to commit.
    pub elapsed: Duration,
    /// Its shuffles, in the order in which they ran.
    pub shuffles: Vec<ShuffleReport>,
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

/// How far a stage has come.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What the stage does: `sampling`, `shuffling` or `writing`.
    pub stage: &'static str,
    /// Its tasks.
    pub tasks: usize,
    /// Those that have finished.
    pub tasks_done: usize,
    /// The rows that its tasks have taken in.
    pub rows: u64,
}
