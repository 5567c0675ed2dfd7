//! Lets a command end its process in the middle of a job, knowing that no commit is under way.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, ErrorKind, Result};

struct Gate {
    inside: usize,
    commits_ended: u64,
    is_closed: bool,
}

fn gate() -> MutexGuard<'static, Gate> {
    static GATE: Mutex<Gate> = Mutex::new(Gate { inside: 0, commits_ended: 0, is_closed: false });
    GATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held by a write from the end of its tasks until it is committed or aborted.
pub(crate) struct Pass {
    commits: bool,
}

impl Pass {
    pub(crate) fn new(commits: bool) -> Result<Self> {
        let mut gate = gate();
        if gate.is_closed {
            return Err(Error::new(ErrorKind::Cancelled, "the process is ending"));
        }
        gate.inside += 1;
        Ok(Self { commits })
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut gate = gate();
        gate.inside -= 1;
        gate.commits_ended += u64::from(self.commits);
    }
}

/// How many commits this process has tried, with any outcome.
pub fn commits_ended() -> u64 {
    gate().commits_ended
}

/// Lets no commit begin from now on. It does nothing, and gives `false`, if one is under way or the count has changed.
pub fn close_unless_changed(commits_ended: u64) -> bool {
    let mut gate = gate();
    gate.is_closed |= gate.inside == 0 && gate.commits_ended == commits_ended;
    gate.is_closed
}
