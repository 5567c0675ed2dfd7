//! How far a running stage has come.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// How far a stage has come.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What the stage does: `sampling`, `shuffling`, `recovering`, `barrier`, `checkpointing`, `writing` or `reading`.
    pub stage: &'static str,
    /// Its tasks.
    pub tasks: usize,
    /// Those that have finished.
    pub tasks_done: usize,
    /// The rows that its tasks have taken in.
    pub rows: u64,
}

/// The counters behind a [`Progress`], which a stage's tasks share.
#[derive(Debug, Default)]
pub(crate) struct StageProgress {
    name: &'static str,
    tasks: usize,
    pub(crate) tasks_done: AtomicUsize,
    pub(crate) rows: AtomicU64,
}

impl StageProgress {
    pub(crate) fn new(name: &'static str, tasks: usize) -> Self {
        Self { name, tasks, ..Self::default() }
    }

    pub(crate) fn now(&self) -> Progress {
        let (tasks_done, rows) = (self.tasks_done.load(Ordering::Relaxed), self.rows.load(Ordering::Relaxed));
        Progress { stage: self.name, tasks: self.tasks, tasks_done, rows }
    }
}
