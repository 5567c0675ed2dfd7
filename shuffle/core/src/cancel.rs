//! Cancellation that passes from a session to its jobs and their tasks, on any executor.

use std::sync::{Arc, Mutex};

use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::channel::oneshot;
use overhand_sdk::futures::future::{Either, Shared, select, select_all};
use overhand_sdk::{Error, ErrorKind, Result};

use crate::sync::lock;

/// Clones are cancelled together.
#[derive(Debug, Clone)]
pub struct Cancellation(Arc<Signal>);

#[derive(Debug)]
struct Signal {
    /// Dropping it wakes all who wait for `raised`.
    sender: Mutex<Option<oneshot::Sender<()>>>,
    raised: Shared<oneshot::Receiver<()>>,
    parent: Option<Cancellation>,
}

impl Cancellation {
    /// One that is cancelled when `parent` is, but not the other way round.
    pub(crate) fn under(parent: Option<&Self>) -> Self {
        let (sender, raised) = oneshot::channel();
        Self(Arc::new(Signal {
            sender: Mutex::new(Some(sender)),
            raised: raised.shared(),
            parent: parent.cloned(),
        }))
    }

    fn lineage(&self) -> impl Iterator<Item = &Signal> {
        std::iter::successors(Some(self), |own| own.0.parent.as_ref()).map(|each| &*each.0)
    }

    pub(crate) fn cancel(&self) {
        let sender = lock(&self.0.sender).take();
        drop(sender);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.lineage().any(|signal| lock(&signal.sender).is_none())
    }

    /// Ends once it is cancelled.
    pub async fn wait(self) {
        let signals: Vec<_> = self.lineage().map(|signal| signal.raised.clone()).collect();
        let _ = select_all(signals).await;
    }

    /// The outcome of `work`, which is dropped if cancellation comes first.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        if self.is_cancelled() {
            return Err(cancelled());
        }
        match select(std::pin::pin!(work), std::pin::pin!(self.clone().wait())).await {
            Either::Left((outcome, _)) => Ok(outcome),
            Either::Right(_) => Err(cancelled()),
        }
    }

    /// Cancels when the guard is dropped.
    pub fn on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(Some(self.clone()))
    }
}

/// From [`Cancellation::on_drop`].
#[derive(Debug)]
pub struct CancelOnDrop(Option<Cancellation>);

impl CancelOnDrop {
    /// Drops it without cancelling.
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Cancellation::cancel);
    }
}

/// The error of work that was cancelled.
pub fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled")
}

#[cfg(test)]
mod tests {
    use overhand_sdk::futures::executor::block_on;
    use overhand_sdk::futures::future::pending;

    use super::*;

    #[test]
    fn cancellation_passes_down_and_never_up() {
        let session = Cancellation::under(None);
        let [job, other_job] = [(); 2].map(|()| Cancellation::under(Some(&session)));
        let task = Cancellation::under(Some(&job));
        job.on_drop().disarm();
        assert!(task.clone().wait().now_or_never().is_none());
        drop(job.on_drop());
        assert_eq!(
            [&session, &job, &other_job, &task].map(Cancellation::is_cancelled),
            [false, true, false, true]
        );
        assert!(block_on(task.unless_cancelled(async {})).is_err());
    }

    #[test]
    fn a_waiting_task_is_woken_by_its_parent() {
        let job = Cancellation::under(None);
        let (task, (started, has_started)) = (Cancellation::under(Some(&job)), std::sync::mpsc::channel());
        let work = async move {
            started.send(()).unwrap();
            pending::<()>().await
        };
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| block_on(task.unless_cancelled(work)));
            has_started.recv().unwrap();
            job.cancel();
            assert_eq!(waiting.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        });
    }
}
