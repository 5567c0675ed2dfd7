//! How far a statement's write has come. A command needs that after it has dropped the query.
#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the commands read it"))]

use std::sync::{Mutex, PoisonError};

use overhand_sdk::{Error, Location, Written};

#[derive(Debug)]
pub(crate) enum Phase {
    /// The sink is committing. It holds what to do if the outcome is never heard.
    Committing(String),
    Ended {
        written: Written,
        rows: u64,
    },
    Failed(Error),
}

/// A session extension, for a session that runs one statement at a time.
#[derive(Debug, Default)]
pub(crate) struct WriteProgress(Mutex<Option<(Location, Phase)>>);

impl WriteProgress {
    pub(super) fn set(&self, location: &Location, phase: Phase) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((location.clone(), phase));
    }

    /// `None` if no write has come as far as its commit, or ended, since the last call.
    pub(crate) fn take(&self) -> Option<(Location, Phase)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
