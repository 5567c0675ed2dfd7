//! Clean-up that must outlive a dropped query.

use std::sync::LazyLock;

use overhand_sdk::futures::FutureExt;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

pub(crate) static TASKS: LazyLock<TaskTracker> = LazyLock::new(|| {
    let tasks = TaskTracker::new();
    tasks.close();
    tasks
});

/// Does what it can of `work` at once, and the rest in the background.
pub fn clean_up(work: impl Future<Output = ()> + Send + 'static) {
    let mut work = work.boxed();
    if (&mut work).now_or_never().is_none()
        && let Ok(runtime) = Handle::try_current()
    {
        TASKS.spawn_on(work, &runtime);
    }
}

/// Waits for all clean-up that has started, as a process should before it ends.
pub async fn cleaned_up() {
    TASKS.wait().await;
}
