//! The end of a job that hands rows to its caller, in order. What is handed over cannot be taken back, so
//! a failed partition goes on only if it gives the same rows in the same order.

use std::collections::VecDeque;
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result};
use overhand_shuffle_core::internal::cancelled;
use tokio::sync::mpsc;

use super::prepare;
use crate::partitions::{DeterministicLevel, Parts};
use crate::plan::Plan;
use crate::scheduler::{Job, Stage, Task};
use crate::session::Session;
use crate::threads::spawn;

/// How many batches a partition computes ahead of the one being consumed.
const BATCHES_AHEAD: usize = 4;
const CANNOT_GO_ON: &str =
    "rows have been handed over already: run it again, or use an action that can start over, such as a write";

/// How far the caller has got.
#[derive(Default)]
struct Sent {
    parts: usize,
    rows_of_part: usize,
    failures_of_part: u32,
    rows: u64,
}

pub(crate) async fn send(job: Arc<Job>, plan: Plan, out: mpsc::Sender<RecordBatch>) -> Result<()> {
    loop {
        let mut sent = Sent::default();
        let outcome = async { send_all(&job, &prepare(&job, &plan).await?, &mut sent, &out).await }.await;
        job.report(|report| report.rows_written = sent.rows);
        match outcome {
            Err(error) if sent.rows == 0 && job.may_start_over(&error) => {}
            Err(error) if sent.rows > 0 && error.kind() == ErrorKind::FetchFailed => {
                return Err(error.with_hint(CANNOT_GO_ON));
            }
            outcome => return outcome,
        }
    }
}

/// Sends partitions that an earlier job prepared. It cannot start over, since others may have been read.
pub(crate) async fn send_prepared(job: Arc<Job>, parts: Parts, out: mpsc::Sender<RecordBatch>) -> Result<()> {
    let mut sent = Sent::default();
    let outcome = send_all(&job, &parts, &mut sent, &out).await;
    job.report(|report| report.rows_written = sent.rows);
    outcome
}

/// The rows that `action` sends. Its job starts when the stream is first polled.
pub(crate) fn stream_of<F: Future<Output = Result<()>> + Send + 'static>(
    session: Session,
    plan: Plan,
    action: impl FnOnce(Arc<Job>, Plan, mpsc::Sender<RecordBatch>) -> F + Send + 'static,
) -> BatchStream {
    let started = async move {
        let (sender, mut receiver) = mpsc::channel(1);
        let job = Job::run(&session, &plan, "read", |job, plan| action(job, plan, sender));
        let failure = job.into_stream().filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure)
    };
    started.flatten_stream().boxed()
}

async fn send_all(
    job: &Arc<Job>,
    parts: &Parts,
    sent: &mut Sent,
    out: &mpsc::Sender<RecordBatch>,
) -> Result<()> {
    job.make_ready(parts).await?;
    let (stage, mut slots) = (Stage::start(job, "reading", parts.len()), job.slots(parts.len()));
    while let Err(error) = send_rest(job, (&stage, slots.tasks()), parts, sent, out).await {
        if sent.rows_of_part > 0 && parts.determinism != DeterministicLevel::Determinate {
            return Err(if error.is_retryable() { error.with_hint(CANNOT_GO_ON) } else { error });
        }
        if !slots.make_room(&error) && !job.may_recover(&error) {
            sent.failures_of_part += 1;
            job.pause_before_retry(error, sent.failures_of_part)?;
        }
        job.make_ready(parts).await?;
    }
    parts.check_current()
}

/// Sends partitions in order, while the next ones are being computed.
async fn send_rest(
    job: &Arc<Job>,
    (stage, tasks): (&Arc<Stage>, usize),
    parts: &Parts,
    sent: &mut Sent,
    out: &mpsc::Sender<RecordBatch>,
) -> Result<()> {
    let readers = job.root.child();
    let mut waiting = (sent.parts..parts.len()).map(|index| {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let read = async move |task: Task| {
            let mut batches = task.batches();
            while let Some(batch) = batches.try_next().await? {
                sender.send(batch).await.map_err(|_| cancelled())?;
            }
            Ok(())
        };
        let (own, stage, parts, readers) = (job.clone(), stage.clone(), parts.clone(), readers.clone());
        let attempt =
            async move { stage.attempt(&own, (&parts, index), (&readers, index % tasks), read).await };
        (receiver, spawn(&job.runtime, attempt))
    });
    let mut running: VecDeque<_> = waiting.by_ref().take(tasks).collect();
    let mut outcome: Result<(), Error> = Ok(());
    // After a failure this only waits for the readers, so that none outlives the stage.
    while let Some((mut receiver, reading)) = running.pop_front() {
        let mut seen = 0;
        while outcome.is_ok()
            && let Some(batch) = receiver.recv().await
        {
            seen += batch.num_rows();
            if let Some(new @ 1..) = seen.checked_sub(sent.rows_of_part) {
                (sent.rows_of_part, sent.rows) = (seen, sent.rows + new as u64);
                let handed = readers
                    .cancellation()
                    .unless_cancelled(out.send(batch.slice(batch.num_rows() - new, new)))
                    .await;
                outcome = handed.and_then(|sent| sent.map_err(|_| cancelled()));
            }
        }
        drop(receiver);
        outcome = outcome.and(reading.await);
        match outcome {
            Ok(()) => {
                *sent = Sent { parts: sent.parts + 1, rows: sent.rows, ..Sent::default() };
                running.extend(waiting.next());
            }
            Err(_) => readers.cancel(),
        }
    }
    outcome
}
