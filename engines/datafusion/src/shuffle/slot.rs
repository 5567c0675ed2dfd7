//! Work that several partitions need, done once.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::error::{DataFusionError, Result};
use overhand_sdk::futures::future::{BoxFuture, Shared};
use overhand_sdk::futures::{FutureExt, TryFutureExt};

type Run<T> = Shared<BoxFuture<'static, Result<T, Arc<DataFusionError>>>>;

/// Holds a run only until its last taker has come. From then on it lives as long as their streams
/// do, even where the plan is kept.
pub(crate) struct Slot<T>(Mutex<Option<(Run<T>, usize)>>);

impl<T: Clone + Send + Sync + 'static> Slot<T> {
    /// The outcome of the first taker's `work`, which starts when any of them is first polled.
    pub(crate) fn take<F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        takers: usize,
        work: impl FnOnce() -> F,
    ) -> BoxFuture<'static, Result<T>> {
        let state = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (run, taken) = state.take().unwrap_or_else(|| (work().map_err(Arc::new).boxed().shared(), 0));
        *state = (taken + 1 < takers).then(|| (run.clone(), taken + 1));
        run.map_err(DataFusionError::Shared).boxed()
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> fmt::Debug for Slot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Slot")
    }
}
