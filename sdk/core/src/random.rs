//! Ids that need no coordination.

use std::hash::{BuildHasher, RandomState};

/// A number that no other process draws, whatever seeds this one has set.
pub fn random_id() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
