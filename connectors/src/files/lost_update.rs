//! Noticing that an overwrite is computed from the very table that it replaces.
//!
//! Rows that another writer adds after the job has listed its input are not in its result. So such an
//! overwrite must count as begun at the version that it reads, which may be before the sink heard of it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::store_path::StorePath;
use crate::sync::lock;

/// The overwrites that are under way through one [`Stores`](super::Stores), each by its table.
#[derive(Clone, Default)]
pub(crate) struct Overwrites(Arc<Mutex<Vec<Watch>>>);

/// A table's key, and the version that an overwrite of it counts as begun at.
type Watch = (String, Weak<AtomicU64>);

impl Overwrites {
    /// For as long as it is held, the result falls to any older version of `table` that is read.
    pub(crate) fn watch(&self, table: &StorePath, version: u64) -> Arc<AtomicU64> {
        let (base, mut all) = (Arc::new(AtomicU64::new(version)), lock(&self.0));
        all.retain(|(_, base)| base.strong_count() > 0);
        all.push((table.key(), Arc::downgrade(&base)));
        base
    }

    pub(crate) fn note_read(&self, table: &StorePath, version: u64) {
        let all = lock(&self.0);
        for base in all.iter().filter(|(key, _)| *key == table.key()).filter_map(|(_, base)| base.upgrade()) {
            base.fetch_min(version, Ordering::Relaxed);
        }
    }
}
