//! The two ends of a job: a sink, or the caller.

use std::collections::VecDeque;
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{FutureExt, TryStreamExt};
use overhand_sdk::{BatchStream, Begin, CommitMessage, JobId, Result, SaveMode, Sink, TaskAttempt, WriteJob};
use tokio::sync::mpsc;

use super::JobReport;
use super::cluster::cluster;
use super::job::{Job, Task, until_cancelled};
use super::plan::Plan;
use super::stages::prepare;
use crate::scratch::random_id;

/// How many batches a partition computes ahead of the one being consumed.
const BATCHES_AHEAD: usize = 4;

pub(super) async fn write(
    job: Arc<Job>,
    plan: Plan,
    sink: Arc<dyn Sink>,
    mode: SaveMode,
) -> Result<JobReport> {
    let write = Arc::new(WriteJob::new(JobId(random_id()), plan.schema().clone(), mode));
    if sink.begin(&write).await? == Begin::Skip {
        return Ok(JobReport { skipped: true, ..JobReport::default() });
    }
    let outcome = stage_and_commit(&job, &plan, &sink, &write).await;
    if outcome.is_err() {
        // The first error is the one to act on. What a failed abort leaves stays invisible.
        let _ = sink.abort(&write).await;
    }
    outcome.map(|rows_written| JobReport { rows_written, ..JobReport::default() })
}

async fn stage_and_commit(
    job: &Arc<Job>,
    plan: &Plan,
    sink: &Arc<dyn Sink>,
    write: &Arc<WriteJob>,
) -> Result<u64> {
    let mut parts = prepare(job, plan).await?;
    if !sink.clustering().is_empty() {
        parts = cluster(job, plan, parts, sink.clustering()).await?;
    }
    let (tasks, shared) = (parts.len(), (sink.clone(), write.clone()));
    let run = move |task: Task| {
        let ((sink, write), parts) = (shared.clone(), parts.clone());
        async move {
            let attempt = TaskAttempt::new(parts.numbers[task.index], task.context.attempt());
            write_part(&*sink, &write, attempt, task.watch(parts.open(task.index, &task.context))).await
        }
    };
    let staged = job.run_stage("writing", tasks, run).await?;
    let (mut messages, rows): (Vec<_>, Vec<u64>) = staged.into_iter().flatten().unzip();
    // An empty table still has its columns.
    if messages.is_empty() {
        messages.push(sink.writer(write, TaskAttempt::default()).await?.finish().await?);
    }
    job.root.check_cancelled()?;
    let (sink, write) = (sink.clone(), write.clone());
    job.spawn(async move { sink.commit(&write, messages).await }).await?;
    Ok(rows.iter().sum())
}

/// Stages one partition. One with no rows gets no writer.
async fn write_part(
    sink: &dyn Sink,
    write: &WriteJob,
    attempt: TaskAttempt,
    batches: BatchStream,
) -> Result<Option<(CommitMessage, u64)>> {
    let mut batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    let mut next = batches.try_next().await?;
    if next.is_none() {
        return Ok(None);
    }
    let (mut writer, mut rows) = (sink.writer(write, attempt).await?, 0);
    while let Some(batch) = next {
        rows += batch.num_rows() as u64;
        let step = async {
            writer.write(batch).await?;
            batches.try_next().await
        };
        next = match step.await {
            Ok(next) => next,
            Err(error) => return writer.abort().map(|_| Err(error)).await,
        };
    }
    drop(batches);
    Ok(Some((writer.finish().await?, rows)))
}

/// Sends all rows to `out` in partition order, while the next partitions are being computed.
pub(super) async fn send(job: Arc<Job>, plan: Plan, out: mpsc::Sender<RecordBatch>) -> Result<JobReport> {
    let parts = prepare(&job, &plan).await?;
    let readers = job.root.child();
    let mut waiting = (0..parts.len()).map(|index| {
        let (parts, task) = (parts.clone(), readers.child());
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let reading = job.spawn(async move {
            let mut batches = until_cancelled(parts.open(index, &task), &task);
            while let Some(batch) = batches.try_next().await? {
                if batch.num_rows() > 0 && sender.send(batch).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        (receiver, reading)
    });
    let mut running: VecDeque<_> = waiting.by_ref().take(job.threads()).collect();
    let (mut rows_written, mut outcome) = (0, Ok(()));
    // After a failure this only waits for the readers, so that none outlives the shuffle files.
    while let Some((mut receiver, reading)) = running.pop_front() {
        while outcome.is_ok()
            && let Some(batch) = receiver.recv().await
        {
            rows_written += batch.num_rows() as u64;
            let sent = readers.cancellation().run_until_cancelled(out.send(batch)).await;
            outcome = sent.and_then(Result::ok).ok_or_else(crate::task::cancelled);
        }
        drop(receiver);
        outcome = outcome.and(reading.await);
        match outcome {
            Ok(()) => running.extend(waiting.next()),
            Err(_) => readers.cancel(),
        }
    }
    outcome.map(|()| JobReport { rows_written, ..JobReport::default() })
}
