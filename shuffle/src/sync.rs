//! Locking, threads, and streams that are written as plain async code.

use std::sync::{Mutex, MutexGuard, PoisonError};

use overhand_sdk::Result;
use overhand_sdk::futures::channel::mpsc;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{FutureExt, SinkExt, StreamExt};
use tokio::sync::oneshot;

/// Locks `mutex`. No lock here guards a step that a panic could leave half done, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a thread that nobody joins. The receiver fails if `work` panics.
///
/// The thread waits until its handle is dropped. If it ended meanwhile, `pthread_detach` could read its freed
/// stack and crash the process (glibc bug 19951).
pub(crate) fn spawn_detached<T: Send + 'static>(
    builder: std::thread::Builder,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<oneshot::Receiver<T>> {
    let (sender, outcome) = oneshot::channel();
    let (detaching, detached) = std::sync::mpsc::channel::<()>();
    #[expect(clippy::disallowed_methods, reason = "the one safe way to detach")]
    let handle = builder.spawn(move || {
        let _ = detached.recv();
        let _ = sender.send(work());
    })?;
    drop(handle);
    drop(detaching);
    Ok(outcome)
}

/// Where the code behind a [`generate`]d stream puts its items.
pub(crate) struct Yield<T>(mpsc::Sender<T>);

impl<T> Yield<T> {
    /// Returns once the item has been taken.
    pub(crate) async fn give(&mut self, item: T) -> Result<()> {
        self.0.send(item).await.map_err(|_| crate::task::cancelled())
    }
}

/// The items that `produce` gives, and then its error if it has one. It runs only while the stream is polled.
pub(crate) fn generate<T, F>(produce: impl FnOnce(Yield<T>) -> F) -> BoxStream<'static, Result<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, items) = mpsc::channel(0);
    let outcome = produce(Yield(sender)).into_stream();
    stream::select(items.map(Ok), outcome.filter_map(|outcome| std::future::ready(outcome.err().map(Err))))
        .boxed()
}
