//! Where network calls run, so that a thread that is busy decoding never holds them up.

use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Error, PerProcess, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

const CORES_PER_THREAD: usize = 4;

/// Work that is under way. Dropping it stops it.
pub(crate) type Started<T> = BoxFuture<'static, Result<T>>;

pub(crate) fn runtime() -> Result<&'static Handle> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::empty();
    let start = || {
        let threads = std::thread::available_parallelism()?.get().div_ceil(CORES_PER_THREAD);
        Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("overhand-network")
            .enable_all()
            .build()
    };
    RUNTIME
        .get_or_make(|| start().map_err(|why| Error::from(why).at("cannot start a thread")))
        .map(Runtime::handle)
}

/// Waits, under any executor.
pub(crate) async fn sleep(time: std::time::Duration) -> Result<()> {
    start(async move {
        tokio::time::sleep(time).await;
        Ok(())
    })
    .await
}

pub(crate) fn start<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Started<T> {
    let task = runtime().map(|runtime| AbortOnDropHandle::new(runtime.spawn(work)));
    async { task?.await.map_err(Error::external)? }.boxed()
}
