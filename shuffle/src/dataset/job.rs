//! Running one action's tasks on threads of their own.
//!
//! Tasks compute and block. So they are polled outside the runtime, whose threads, the blocking
//! ones too, stay free to drive the files, sockets and timers that tasks wait for.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use overhand_sdk::futures::future::{BoxFuture, join_all};
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result, ScanMetrics};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinError;

use super::{JobReport, Progress, Session, ShuffleReport};
use crate::sync::lock;
use crate::task::cancelled;
use crate::{ShuffleId, Spills, TaskContext};

pub(super) const MOST_THREADS: usize = 1024;

pub(super) struct Job {
    pub(super) session: Session,
    /// The parent of its tasks.
    pub(super) root: TaskContext,
    runtime: Handle,
    pub(super) ledger: Mutex<Ledger>,
}

/// What a job has to clean up and to report.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) registered: Vec<ShuffleId>,
    pub(super) scans: Vec<ScanMetrics>,
    pub(super) sampling_scans: Vec<ScanMetrics>,
    pub(super) shuffles: Vec<(ShuffleReport, Arc<Mutex<Spills>>)>,
}

#[derive(Debug, Clone)]
pub(super) struct StageProgress {
    stage: &'static str,
    tasks: usize,
    done: Arc<AtomicUsize>,
    rows: Arc<AtomicU64>,
}

impl StageProgress {
    pub(super) fn snapshot(&self) -> Progress {
        Progress {
            stage: self.stage,
            tasks: self.tasks,
            tasks_done: self.done.load(Ordering::Relaxed),
            rows: self.rows.load(Ordering::Relaxed),
        }
    }
}

/// One task of a stage.
pub(super) struct Task {
    pub(super) index: usize,
    pub(super) context: TaskContext,
    progress: StageProgress,
}

impl Task {
    /// `batches`, counted as progress and cut short by cancellation.
    pub(super) fn watch(&self, batches: BatchStream) -> BatchStream {
        let rows = self.progress.rows.clone();
        let counted = batches.inspect_ok(move |batch| {
            rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        });
        until_cancelled(counted.boxed(), &self.context)
    }
}

/// Ends `batches` with an error once `task` is cancelled, even while it waits for a slow source.
pub(super) fn until_cancelled(batches: BatchStream, task: &TaskContext) -> BatchStream {
    let stop = task.cancellation().clone().cancelled_owned();
    let task = task.clone();
    let ending = async move { task.check_cancelled().err().map(Err) };
    batches.take_until(stop).chain(ending.into_stream().filter_map(std::future::ready)).boxed()
}

impl Job {
    /// Runs `action` to its end and cleans up after it, even if the returned future is dropped,
    /// which only cancels it.
    pub(super) fn run<F>(
        session: &Session,
        action: impl FnOnce(Arc<Job>) -> F,
    ) -> BoxFuture<'static, Result<JobReport>>
    where
        F: Future<Output = Result<JobReport>> + Send + 'static,
    {
        let Ok(runtime) = Handle::try_current() else {
            let error = Error::unsupported("a dataset runs only inside a Tokio runtime")
                .with_hint("use #[tokio::main]");
            return std::future::ready(Err(error)).boxed();
        };
        let job = Arc::new(Self {
            session: session.clone(),
            root: session.0.root.child(),
            runtime,
            ledger: Mutex::default(),
        });
        let cancel_on_drop = job.root.cancellation().clone().drop_guard();
        let (started, outcome) = (Instant::now(), job.runtime.spawn(action(job.clone())));
        let driver = job.runtime.clone().spawn(async move {
            let outcome = joined(outcome.await);
            let cleaned = job.clean_up().await;
            let report = job.complete(outcome?);
            cleaned.map(|()| JobReport { elapsed: started.elapsed(), ..report })
        });
        async move {
            let _cancel_on_drop = cancel_on_drop;
            joined(driver.await)
        }
        .boxed()
    }

    pub(super) fn threads(&self) -> usize {
        self.session.0.threads
    }

    /// Polls `work` on a thread of its own.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let (runtime, (sender, outcome)) = (self.runtime.clone(), oneshot::channel());
        let run = move || sender.send(runtime.block_on(AssertUnwindSafe(work).catch_unwind())).is_ok();
        let started = std::thread::Builder::new().name("overhand-task".into()).spawn(run).map(drop);
        async move {
            started?;
            outcome.await.map_err(|_| cancelled())?.unwrap_or_else(|panic| Err(panicked(&*panic)))
        }
        .boxed()
    }

    /// Runs `tasks` tasks on all threads, and returns their results in order. The first failure
    /// cancels the others, and all have stopped by the time that it is returned.
    pub(super) async fn run_stage<T, F>(
        &self,
        stage: &'static str,
        tasks: usize,
        run: impl Fn(Task) -> F + Send + Sync + 'static,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let progress = StageProgress { stage, tasks, done: Arc::default(), rows: Arc::default() };
        *lock(&self.session.0.progress) = Some(progress.clone());
        let (run, next, parent) = (Arc::new(run), Arc::new(AtomicUsize::new(0)), self.root.child());
        let worker = |_| {
            let (run, next, parent, progress) = (run.clone(), next.clone(), parent.clone(), progress.clone());
            self.spawn(async move {
                let cancel_on_failure = parent.cancellation().clone().drop_guard();
                let mut results = Vec::new();
                while let index = next.fetch_add(1, Ordering::Relaxed)
                    && index < tasks
                {
                    parent.check_cancelled()?;
                    results.push((
                        index,
                        run(Task { index, context: parent.child(), progress: progress.clone() }).await?,
                    ));
                    progress.done.fetch_add(1, Ordering::Relaxed);
                }
                cancel_on_failure.disarm();
                Ok(results)
            })
        };
        let mut outcomes = join_all((0..self.threads().min(tasks)).map(worker)).await;
        // The cause comes before the cancellations that it brought about.
        outcomes
            .sort_by_key(|outcome| outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled));
        let mut results: Vec<_> =
            outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    async fn clean_up(&self) -> Result<()> {
        *lock(&self.session.0.progress) = None;
        let registered = std::mem::take(&mut lock(&self.ledger).registered);
        let removals = registered.into_iter().map(|id| self.session.0.manager.unregister_shuffle(id));
        join_all(removals).await.into_iter().try_for_each(|removed| removed.map(drop))
    }

    fn complete(&self, report: JobReport) -> JobReport {
        let ledger = std::mem::take(&mut *lock(&self.ledger));
        let with_spills = |(report, spills): (ShuffleReport, Arc<Mutex<Spills>>)| ShuffleReport {
            spills: *lock(&spills),
            ..report
        };
        JobReport {
            rows_read: ledger.scans.iter().map(ScanMetrics::rows_read).sum(),
            rows_rejected: ledger.scans.iter().map(ScanMetrics::rows_rejected).sum(),
            bytes_read: ledger.scans.iter().chain(&ledger.sampling_scans).map(ScanMetrics::bytes_read).sum(),
            shuffles: ledger.shuffles.into_iter().map(with_spills).collect(),
            ..report
        }
    }
}

fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    outcome.unwrap_or_else(|error| match error.is_panic() {
        true => Err(Error::external(error.to_string())),
        false => Err(cancelled()),
    })
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    let message =
        panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    Error::external(format!("a task panicked: {}", message.unwrap_or("it gave no message")))
}
