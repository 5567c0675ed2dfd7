//! Running Python code from Rust: on our own threads, and inside another library's call.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use overhand_sdk::{Error, ErrorKind, Result};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::errors::from_python;

/// How long an exit waits for code that may itself wait for ever.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

struct UnderWay;

impl UnderWay {
    fn begin() -> Result<Self> {
        CALLS_UNDER_WAY.fetch_add(1, SeqCst);
        let call = Self;
        unless_exiting().map(|()| call)
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let _ = CALLS_UNDER_WAY.fetch_update(SeqCst, SeqCst, |calls| calls.checked_sub(1));
    }
}

fn exiting() -> Error {
    Error::new(ErrorKind::Cancelled, "Python is shutting down")
}

pub(crate) fn unless_exiting() -> Result<()> {
    if IS_EXITING.load(SeqCst) { Err(exiting()) } else { Ok(()) }
}

/// For `atexit`. A thread that still runs Python code while the interpreter is taken down crashes the process.
#[pyfunction]
pub(crate) fn end_calls(py: Python<'_>) {
    IS_EXITING.store(true, SeqCst);
    let started = Instant::now();
    py.detach(|| {
        while CALLS_UNDER_WAY.load(SeqCst) > 0 && started.elapsed() < EXIT_PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

/// For a forked child, which has none of the threads that were counted.
#[pyfunction]
pub(crate) fn forget_calls() {
    CALLS_UNDER_WAY.store(0, SeqCst);
}

/// Runs `work` on one of our threads.
pub(crate) fn call<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let _under_way = UnderWay::begin()?;
    Python::try_attach(|py| work(py).map_err(|error| from_python(py, error)))
        .unwrap_or_else(|| Err(exiting()))
}

/// Runs `work` with the GIL, where another library has called us.
///
/// PyO3 counts for itself whether a thread holds the GIL. If our [`call`] has led to that library, and that has
/// given up the GIL, the count is wrong, and `call` alone would not take it.
pub(crate) fn called_back<T>(work: impl FnOnce() -> T) -> Result<T> {
    let _under_way = UnderWay::begin()?;
    // SAFETY: the interpreter is whole, since its exit waits for this call. A thread may ask again for a GIL that it holds.
    let before = unsafe { ffi::PyGILState_Ensure() };
    let outcome = work();
    // SAFETY: it undoes the call above, on the same thread.
    unsafe { ffi::PyGILState_Release(before) };
    Ok(outcome)
}
