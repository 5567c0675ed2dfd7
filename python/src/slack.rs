//! Keeping the allocator's slack out of the memory bound. The process is the user's, so no setting of it is changed, and
//! only what it grows by during a call counts.

use std::sync::atomic::{AtomicU64, Ordering};

use overhand_cli::terminal::{collect_if_near, resident_bytes};

/// All sessions share the allocator.
static LEAST_BUDGET: AtomicU64 = AtomicU64::new(u64::MAX);

pub(crate) fn note_budget(bytes: usize) {
    LEAST_BUDGET.fetch_min(bytes as u64, Ordering::Relaxed);
}

#[derive(Default)]
pub(crate) struct Slack {
    first_resident: Option<u64>,
}

impl Slack {
    pub(crate) fn trim(&mut self) {
        if let Some(resident) = resident_bytes() {
            let taken = resident.saturating_sub(*self.first_resident.get_or_insert(resident));
            collect_if_near(taken, LEAST_BUDGET.load(Ordering::Relaxed));
        }
    }
}
