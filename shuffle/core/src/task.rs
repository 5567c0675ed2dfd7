//! What one map or reduce task carries: its attempt, memory, cancellation and metrics.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use overhand_sdk::Result;

use crate::cancel::{Cancellation, cancelled};
use crate::sync::lock;
use crate::{MemoryPool, Reservation};

/// The surroundings of one task attempt. Clones share its cancellation and metrics.
#[derive(Debug, Clone)]
pub struct TaskContext {
    id: u64,
    attempt: u32,
    memory: Arc<dyn MemoryPool>,
    cancellation: Cancellation,
    metrics: Arc<Mutex<TaskMetrics>>,
}

/// What a task's writers and readers have done so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskMetrics {
    /// Of its shuffle writers.
    pub write: WriteMetrics,
    /// Of its shuffle readers.
    pub read: ReadMetrics,
}

/// What shuffle writers have done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteMetrics {
    /// The rows that they were given.
    pub input_rows: u64,
    /// The rows in their outputs: fewer, where they combine.
    pub rows: u64,
    /// The bytes in their data files.
    pub bytes: u64,
    /// What did not fit in memory.
    pub spills: Spills,
    /// The time spent in them.
    pub time: Duration,
}

/// What shuffle readers have done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadMetrics {
    /// The rows that they decoded, before combining.
    pub rows: u64,
    /// The bytes that they fetched.
    pub bytes: u64,
    /// The byte ranges that they fetched.
    pub fetches: u64,
    /// What did not fit in memory.
    pub spills: Spills,
}

/// Rows that went to disk for lack of memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spills {
    /// How often.
    pub count: u64,
    /// How many bytes, as stored.
    pub bytes: u64,
}

impl Spills {
    #[doc(hidden)]
    pub fn add(&mut self, count: u64, bytes: u64) {
        self.count += count;
        self.bytes += bytes;
    }
}

impl TaskContext {
    /// A first attempt that draws on `memory`.
    pub fn new(memory: impl MemoryPool + 'static) -> Self {
        Self {
            attempt: 0,
            memory: Arc::new(memory),
            cancellation: Cancellation::under(None),
            metrics: Arc::default(),
            id: next_id(),
        }
    }

    /// Says how many attempts came before this one.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// How many attempts came before this one.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Opens a reservation in the task's pool.
    pub fn reserve(&self, consumer: &str) -> Box<dyn Reservation> {
        self.memory.reserve(consumer)
    }

    /// Makes the task's writers and readers fail with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) at their next step.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    /// Fails if the task has been cancelled.
    pub fn check_cancelled(&self) -> Result<()> {
        match self.cancellation.is_cancelled() {
            true => Err(cancelled()),
            false => Ok(()),
        }
    }

    /// The task's figures so far.
    pub fn metrics(&self) -> TaskMetrics {
        *lock(&self.metrics)
    }

    /// Adds to the task's figures. A [`ShuffleManager`](crate::ShuffleManager) of your own calls this.
    pub fn record(&self, update: impl FnOnce(&mut TaskMetrics)) {
        update(&mut lock(&self.metrics));
    }

    /// A task with figures of its own, which is cancelled when this one is.
    #[doc(hidden)]
    pub fn child(&self) -> Self {
        Self {
            cancellation: Cancellation::under(Some(&self.cancellation)),
            metrics: Arc::default(),
            id: next_id(),
            ..self.clone()
        }
    }

    /// Tells it and its clones from all other tasks of this process.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn pool(&self) -> Arc<dyn MemoryPool> {
        self.memory.clone()
    }

    #[doc(hidden)]
    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
