//! A table as it was opened, and the means to have it opened again.

use std::sync::{Mutex, PoisonError, Weak};

use overhand_sdk::Table;
use overhand_sdk::random_id;

#[derive(Debug, Clone)]
pub(crate) struct Opening {
    pub(crate) id: u64,
    pub(crate) table: Table,
    pub(crate) is_outdated: bool,
}

/// Has a table opened again before its next scan.
#[derive(Debug, Clone)]
pub struct Invalidator(pub(crate) Weak<Mutex<Opening>>);

impl Invalidator {
    /// Call it when the table's files may have changed.
    pub fn invalidate(&self) {
        let Some(opening) = self.0.upgrade() else { return };
        let opening = &mut *opening.lock().unwrap_or_else(PoisonError::into_inner);
        (opening.id, opening.is_outdated) = (random_id(), true);
    }
}
