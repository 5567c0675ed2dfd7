//! Ctrl-C and `kill`. The work is asked to stop, and is left behind if it cannot hear that.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use overhand_sdk::{CommitOutcome, Error, ErrorKind, Result, commit_gate};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

/// How long the work has to stop by itself, and so to remove its files.
const GRACE: Duration = Duration::from_secs(3);

static IS_INTERRUPTIBLE: Notify = Notify::const_new();
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Waits for Ctrl-C or `kill`.
pub async fn interrupt() -> Result<()> {
    let (mut ctrl_c, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = ctrl_c.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Drops `work` at a signal. From the first call on, the command ends soon after one, whatever it is doing.
pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    IS_INTERRUPTIBLE.notify_one();
    tokio::select! {
        biased;
        signalled = interrupt() => signalled.and(Err(cancelled())),
        outcome = work => outcome,
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled")
}

/// An error once a signal has come.
pub(super) fn check() -> Result<()> {
    if IS_INTERRUPTED.load(Ordering::Relaxed) { Err(cancelled()) } else { Ok(()) }
}

/// Ends when the work has outlived a signal, as one long call does. A commit or an abort is always waited for.
pub(super) async fn given_up() -> Error {
    IS_INTERRUPTIBLE.notified().await;
    if let Err(error) = interrupt().await {
        return error;
    }
    IS_INTERRUPTED.store(true, Ordering::Relaxed);
    loop {
        let before = commit_gate::commits_ended();
        tokio::time::sleep(GRACE).await;
        if !commit_gate::close_unless_changed(before) {
            continue;
        }
        return match before {
            0 => cancelled(),
            _ => Error::external("stopped in a long step, after an earlier write")
                .with_commit_outcome(CommitOutcome::Unknown)
                .with_hint("look at the outputs before you run it again"),
        };
    }
}
