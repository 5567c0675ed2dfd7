//! What a source keeps open for a scan, and when it is let go.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// It is never looked into, only dropped, so no panic can leave it half changed.
#[derive(Debug, Clone)]
pub(super) struct Lease {
    _held: Arc<AssertUnwindSafe<Arc<dyn Any + Send + Sync>>>,
}

impl Lease {
    pub(super) fn new(held: Arc<dyn Any + Send + Sync>) -> Self {
        Self { _held: Arc::new(AssertUnwindSafe(held)) }
    }
}

#[derive(Debug, Default)]
pub(super) struct Leases(Mutex<Vec<Lease>>);

impl Leases {
    fn lock(&self) -> MutexGuard<'_, Vec<Lease>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, lease: Option<Lease>) {
        self.lock().extend(lease);
    }

    pub(super) fn clear(&self) {
        self.lock().clear();
    }

    /// Keeps the newest lease of `other`, if it has any, in place of its own.
    pub(super) fn inherit(&self, other: &Self) {
        if let Some(newest) = other.lock().pop() {
            *self.lock() = vec![newest];
        }
    }
}
