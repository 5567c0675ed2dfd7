//! Tasks compute and block. So they are polled on threads of their own, and the runtime's threads, the
//! blocking ones too, stay free to drive the files, sockets and timers that tasks wait for.

use std::panic::AssertUnwindSafe;

use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Error, Result};
use tokio::runtime::Handle;

use crate::sync::spawn_detached;
use crate::task::cancelled;

pub(super) const MOST_THREADS: usize = 1024;
/// Enough for the deepest plan, unoptimised. Only what is used takes memory.
const STACK_BYTES: usize = 32 << 20;

/// Polls `work` to its end on a thread of its own.
pub(super) fn spawn<T: Send + 'static>(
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
pub(super) async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
