//! The memory that all stores of a query share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A budget for state, and the folder for what does not fit.
#[derive(Debug)]
pub struct StateMemory {
    limit: usize,
    held: AtomicUsize,
    pub(super) scratch: PathBuf,
}

/// Bytes of the budget. Dropping it gives them back.
pub(super) struct Held {
    memory: Arc<StateMemory>,
    bytes: usize,
}

impl StateMemory {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize, scratch: PathBuf) -> Arc<Self> {
        Arc::new(Self { limit, held: AtomicUsize::new(0), scratch })
    }

    pub(super) fn hold(self: &Arc<Self>) -> Held {
        Held { memory: self.clone(), bytes: 0 }
    }
}

impl Held {
    /// For a run's rows. Small runs gain most from memory, and filters more than any rows.
    pub(super) fn try_cache(&mut self, bytes: usize) -> bool {
        self.bytes + bytes <= self.memory.limit / 32 && self.grow(bytes, self.memory.limit / 2)
    }

    pub(super) fn try_grow(&mut self, bytes: usize) -> bool {
        self.grow(bytes, self.memory.limit)
    }

    /// For what a run cannot do without.
    pub(super) fn force(&mut self, bytes: usize) {
        self.grow(bytes, usize::MAX);
    }

    fn grow(&mut self, bytes: usize, limit: usize) -> bool {
        let fits = |held: usize| held.checked_add(bytes).filter(|total| *total <= limit);
        let is_granted = self.memory.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits).is_ok();
        self.bytes += if is_granted { bytes } else { 0 };
        is_granted
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
