//! Running a stage's tasks, each again where it fails for a passing reason or its input was lost.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use overhand_sdk::futures::StreamExt;
use overhand_sdk::futures::future::join_all;
use overhand_sdk::{BatchStream, Error, ErrorKind, MemoryQuota, Result};
use overhand_shuffle_core::TaskContext;
use overhand_shuffle_core::internal::{batch_size, lock};
use tracing::{Instrument, Span};

use super::job::Job;
use crate::history::{Event, TaskRecord, first_line};
use crate::partitions::{Parts, until_cancelled};
use crate::session::{Slots, StageProgress};
use crate::threads::{catching, spawn};

/// The wait before a task's second attempt. It grows fourfold, up to a second.
const FIRST_PAUSE: Duration = Duration::from_millis(5);

/// A row is held this often on its way from a reader to a writer, as measured for text.
const COPIES_OF_A_ROW: u64 = 6;

#[derive(Debug)]
pub(crate) struct Stage {
    number: u32,
    progress: Arc<StageProgress>,
    attempts: Mutex<HashMap<usize, u32>>,
    span: Span,
}

/// One attempt at one task of a stage.
pub(crate) struct Task {
    pub(crate) index: usize,
    pub(crate) context: TaskContext,
    parts: Parts,
    stage: Arc<Stage>,
    rows: Arc<AtomicU64>,
    memory: MemoryQuota,
}

impl Task {
    /// Its partition, counted as progress and cut short by cancellation.
    pub(crate) fn batches(&self) -> BatchStream {
        let (stage, rows, mut held) = (self.stage.clone(), self.rows.clone(), self.memory.reservation());
        let counted = self.parts.open(self.index, &self.context).map(move |batch| {
            let batch = batch?;
            // A row that is larger than a batch comes alone.
            if batch.num_rows() == 1 {
                held.grow_to(COPIES_OF_A_ROW * batch_size(&batch) as u64, "passing on a large row")?;
            }
            [&stage.progress.rows, &*rows]
                .iter()
                .for_each(|rows| _ = rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed));
            Ok(batch)
        });
        until_cancelled(counted.boxed(), &self.context)
    }
}

impl Stage {
    pub(crate) fn start(job: &Job, name: &'static str, tasks: usize) -> Arc<Self> {
        let number = job.next_stage();
        job.log(Event::Stage { stage: number, name: name.to_owned(), tasks, at_ms: job.now_ms() });
        let span = tracing::info_span!("stage", number, name, tasks);
        Arc::new(Self {
            number,
            progress: Arc::new(StageProgress::new(name, tasks)),
            attempts: Mutex::default(),
            span,
        })
    }

    /// Makes it the stage whose progress the session tells.
    pub(crate) fn show(&self, job: &Job) {
        *lock(&job.session.0.progress) = Some(self.progress.clone());
    }

    /// Makes one attempt at the task at `index`, and records it.
    pub(crate) async fn attempt<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        job: &Job,
        (parts, index): (&Parts, usize),
        (parent, thread): (&TaskContext, usize),
        run: impl FnOnce(Task) -> F,
    ) -> Result<T> {
        parent.check_cancelled()?;
        let attempt = *lock(&self.attempts).entry(index).and_modify(|earlier| *earlier += 1).or_insert(0);
        let (context, rows, start_ms) =
            (parent.child().with_attempt(attempt), Arc::new(AtomicU64::new(0)), job.now_ms());
        let task = Task {
            index,
            context: context.clone(),
            parts: parts.clone(),
            stage: self.clone(),
            rows: rows.clone(),
            memory: job.session.0.workspace.as_ref().map(|workspace| workspace.quota()).unwrap_or_default(),
        };
        let span = tracing::debug_span!(parent: &self.span, "task", index, attempt);
        let outcome = catching(run(task)).instrument(span).await;
        let leaks = job.session.0.blocks.end_task(&context);
        leaks.iter().flatten().for_each(|block| job.note(format!("A task ended with {block} still pinned")));
        let (outcome, metrics) = (outcome.and_then(|value| leaks.map(|_| value)), context.metrics());
        self.progress.tasks_done.fetch_add(outcome.is_ok().into(), Ordering::Relaxed);
        job.log(Event::Task(TaskRecord {
            stage: self.number,
            task: index,
            attempt,
            thread,
            start_ms,
            end_ms: job.now_ms(),
            rows: rows.load(Ordering::Relaxed),
            spills: metrics.write.spills.count + metrics.read.spills.count,
            spilled_bytes: metrics.write.spills.bytes + metrics.read.spills.bytes,
            error: outcome.as_ref().err().map(first_line),
        }));
        outcome
    }
}

/// A cause comes before a loss, and a loss before the cancellations that either brought about.
pub(crate) fn first_cause(outcomes: Vec<Result<()>>) -> Option<Error> {
    let rank = |error: &Error| (error.kind() == ErrorKind::Cancelled, error.kind() == ErrorKind::FetchFailed);
    outcomes.into_iter().filter_map(Result::err).min_by_key(rank)
}

impl Job {
    /// Room for a stage of `tasks` tasks.
    pub(crate) fn slots(&self, tasks: usize) -> Slots {
        let wanted = self.threads().min(tasks).max(1);
        let slots = Slots::take(self.session.0.workspace.as_ref(), wanted);
        if slots.tasks() < wanted {
            self.note(format!("The memory budget has room for {} tasks at once, of {wanted}", slots.tasks()));
        }
        slots
    }

    /// Pauses, if a task that has now failed `failures` times with a passing `error` may run again.
    pub(crate) fn pause_before_retry(&self, error: Error, failures: u32) -> Result<()> {
        if error.is_retryable() { self.pause_before_restart(error, failures) } else { Err(error) }
    }

    /// As [`pause_before_retry`](Self::pause_before_retry), for any error.
    pub(crate) fn pause_before_restart(&self, error: Error, failures: u32) -> Result<()> {
        if failures >= self.session.0.attempts {
            return Err(if failures > 1 {
                error.at(format_args!("after {failures} attempts"))
            } else {
                error
            });
        }
        tracing::warn!(why = first_line(&error), failures, "retrying a task");
        self.report(|report| report.task_retries += 1);
        std::thread::sleep((FIRST_PAUSE * 4_u32.pow(failures.min(5) - 1)).min(Duration::from_secs(1)));
        Ok(())
    }

    /// Runs a task for each of `indices` of `parts`, which are ascending, and returns their results in order.
    /// All tasks have stopped by the time that it returns.
    pub(crate) async fn run_stage<T, F>(
        self: &Arc<Self>,
        name: &'static str,
        parts: &Parts,
        indices: Vec<usize>,
        run: impl Fn(Task) -> F + Send + Sync + 'static,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        self.make_ready(parts).await?;
        let (stage, run) = (Stage::start(self, name, indices.len()), Arc::new(run));
        let (results, mut slots) = (Arc::new(Mutex::new(BTreeMap::new())), self.slots(indices.len()));
        loop {
            stage.show(self);
            let waiting: Vec<_> =
                indices.iter().copied().filter(|index| !lock(&results).contains_key(index)).collect();
            let (threads, parent) = (slots.tasks().min(waiting.len()), self.root.child());
            let waiting = Arc::new(Mutex::new(waiting.into_iter()));
            let worker = |thread| {
                let (job, stage, parts, parent) =
                    (self.clone(), stage.clone(), parts.clone(), parent.clone());
                let (run, waiting, results) = (run.clone(), waiting.clone(), results.clone());
                spawn(&self.runtime, async move {
                    let cancel_on_failure = parent.cancellation().on_drop();
                    while let Some(index) = { lock(&waiting).next() } {
                        for failures in 1.. {
                            match stage.attempt(&job, (&parts, index), (&parent, thread), &*run).await {
                                Ok(result) => {
                                    lock(&results).insert(index, result);
                                    break;
                                }
                                Err(error) => job.pause_before_retry(error, failures)?,
                            }
                        }
                    }
                    cancel_on_failure.disarm();
                    Ok(())
                })
            };
            match first_cause(join_all((0..threads).map(worker)).await) {
                None => break,
                Some(error) if slots.make_room(&error) => {}
                Some(error) if self.may_recover(&error) => {
                    // The stages that make up for the loss need the room.
                    drop(slots);
                    self.make_ready(parts).await?;
                    slots = self.slots(indices.len());
                }
                Some(error) => return Err(error),
            }
        }
        parts.check_current()?;
        Ok(std::mem::take(&mut *lock(&results)).into_values().collect())
    }
}
