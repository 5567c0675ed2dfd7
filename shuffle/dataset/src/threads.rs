//! Tasks compute and block. So they are polled on threads of their own, and the runtime's threads, the
//! blocking ones too, stay free to drive the files, sockets and timers that tasks wait for.

use std::panic::AssertUnwindSafe;

use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Error, Result};
use overhand_shuffle_core::internal::cancelled;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub(crate) const MAX_THREADS: usize = 1024;
/// Enough for the deepest plan, unoptimised. Only what is used takes memory.
const STACK_BYTES: usize = 32 << 20;

/// Polls `work` to its end on a thread of its own.
pub(crate) fn spawn<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    let runtime = runtime.clone();
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let run = move || {
        let _subscribed = tracing::dispatcher::set_default(&subscriber);
        runtime.block_on(catching(work))
    };
    let started =
        spawn_detached(std::thread::Builder::new().name("overhand-task".into()).stack_size(STACK_BYTES), run);
    async move { started?.await.map_err(|_| cancelled())? }.boxed()
}

/// Turns a panic in a user's function, or in a decoder, into an error.
pub(crate) async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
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
