//! Running work on other threads, while the caller gives up the GIL and listens for Ctrl-C.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use overhand_sdk::{Error, PerProcess, Result};
use overhand_shuffle::internal::lock;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use crate::errors::Raise;
use crate::slack::Slack;

pub(crate) const TICK: Duration = Duration::from_millis(50);
/// Planning SQL recurses. Only what is used takes memory.
const STACK_BYTES: usize = 32 << 20;

/// Only a thread that holds the GIL asks for it, so no fork can copy its lock while that is held.
fn runtime(_: Python<'_>) -> Result<Handle> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::empty();
    let start = || {
        Ok(Builder::new_multi_thread()
            .thread_name("overhand")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?)
    };
    Ok(RUNTIME.get_or_make(start)?.handle().clone())
}

/// A value that belongs to the process that made it. A forked child may neither use it nor clean up after it.
pub(crate) struct Owned<T> {
    value: Option<T>,
    process: u32,
    runtime: Handle,
}

impl<T> Owned<T> {
    pub(crate) fn new(py: Python<'_>, value: T) -> PyResult<Self> {
        Ok(Self { value: Some(value), process: std::process::id(), runtime: runtime(py).raise()? })
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        let forked = || {
            Error::unsupported(
                "this was made before a fork, and its threads and scratch files are the parent's",
            )
            .with_hint("make it again in this process, as with overhand.read(…)")
        };
        self.value.as_ref().filter(|_| self.process == std::process::id()).ok_or_else(forked).raise()
    }
}

/// A share of a value, for another library to hold. It may be dropped on a thread where PyO3 is mistaken about
/// [the GIL](crate::callback::called_back), so one of our own threads drops what it may hold of Python's.
pub(crate) struct Lent<T: Send + Sync + 'static>(pub(crate) Option<Arc<Owned<T>>>);

impl<T: Send + Sync + 'static> Drop for Lent<T> {
    fn drop(&mut self) {
        if let Some(share) = self.0.take().filter(|share| share.process == std::process::id()) {
            share.runtime.clone().spawn_blocking(move || drop(share));
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _within = self.runtime.enter();
            self.value = None;
        } else {
            std::mem::forget((self.value.take(), self.runtime.clone()));
        }
    }
}

/// Work that goes on until it ends, or until this is dropped.
pub(crate) struct Running<T> {
    outcome: Mutex<mpsc::Receiver<Result<T>>>,
    _cancel_on_drop: oneshot::Sender<()>,
}

impl<T: Send + 'static> Running<T> {
    /// On a thread of its own, since a shuffle computes on the thread that polls it.
    pub(crate) fn start(
        py: Python<'_>,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<Self> {
        let (runtime, (done, outcome), (cancel, cancelled)) =
            (runtime(py).raise()?, mpsc::channel(), oneshot::channel());
        runtime.clone().spawn_blocking(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = cancelled => {}
                    outcome = work => drop(done.send(outcome)),
                }
            });
        });
        Ok(Self { outcome: Mutex::new(outcome), _cancel_on_drop: cancel })
    }

    /// Calls `tick` now and then. The outer error is what that or a signal's handler has raised.
    pub(crate) fn wait(&self, py: Python<'_>, tick: Option<&Bound<'_, PyAny>>) -> PyResult<Result<T>> {
        let mut slack = Slack::default();
        loop {
            match py.detach(|| lock(&self.outcome).recv_timeout(TICK)) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok(Err(Error::external("a fault in overhand itself")));
                }
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            }
            py.detach(|| slack.trim());
            tick.map(Bound::call0).transpose()?;
        }
    }
}

/// Runs `work` to its end. Ctrl-C cancels it.
pub(crate) fn run<T: Send + 'static>(
    py: Python<'_>,
    tick: Option<&Bound<'_, PyAny>>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    Running::start(py, work)?.wait(py, tick)?.raise()
}
