//! The ends of a job that can start over: a sink, a count, or all rows in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{FutureExt, TryStreamExt};
use overhand_sdk::{
    BatchStream, Begin, CommitMessage, Error, ErrorKind, JobId, Result, Sink, TaskAttempt, WriteJob,
};
use overhand_shuffle_core::internal::lock;

use super::clustering::cluster;
use super::prepare;
use crate::partitions::Parts;
use crate::plan::Plan;
use crate::scheduler::{Job, Task};

pub(crate) async fn write(job: Arc<Job>, plan: Plan, sink: Arc<dyn Sink>, mut write: WriteJob) -> Result<()> {
    if let Some(place) = sink.live_place() {
        job.properties(&plan).await?;
        job.planner.scans().iter().try_for_each(|read| read.scan.table().check_apart_from(Some(&place)))?;
    }
    if sink.clustering().is_empty() {
        let partitioning = &job.properties(&plan).await?.partitioning;
        (write.ordering, write.is_sorted) = (partitioning.ordering.clone(), partitioning.is_sorted);
    }
    loop {
        let mut rows = 0;
        match write.run(&*sink, stage(&job, &plan, &sink, &write, &mut rows)).await {
            Ok(written) => {
                written.warnings.iter().for_each(|warning| job.note(format!("Warning: {warning}")));
                job.report(|report| {
                    (report.skipped, report.warnings) = (written.begin != Begin::Write, written.warnings);
                    report.rows_written = if report.skipped { 0 } else { rows };
                    report.was_committed_before = written.begin == Begin::AlreadyCommitted;
                });
                return Ok(());
            }
            Err(error) if !sink.is_atomic() || !job.may_start_over(&error) => return Err(error),
            Err(_) if write.may_repeat => {}
            Err(_) => write.id = JobId::random(),
        }
    }
}

async fn stage(
    job: &Arc<Job>,
    plan: &Plan,
    sink: &Arc<dyn Sink>,
    write: &WriteJob,
    rows: &mut u64,
) -> Result<Vec<(usize, CommitMessage)>> {
    let parts = match sink.clustering() {
        [] => prepare(job, plan).await?,
        columns => cluster(job, plan, columns).await?,
    };
    let shared = (sink.clone(), Arc::new(write.clone()), parts.numbers.clone(), Arc::new(Begun::default()));
    let run = move |task: Task| {
        let (sink, write, numbers, begun) = shared.clone();
        let attempt = TaskAttempt::new(numbers[task.index], task.context.attempt());
        async move {
            let written = write_part(&*sink, &write, attempt, task.batches(), &begun).await;
            written.inspect_err(|error| begun.note_failure(attempt.partition, error))
        }
    };
    let staged = job.run_stage("writing", &parts, (0..parts.len()).collect(), run).await?;
    job.root.check_cancelled()?;
    *rows = staged.iter().flatten().map(|(_, rows)| rows).sum();
    let numbered = parts.numbers.iter().zip(staged);
    Ok(numbered.filter_map(|(number, staged)| Some((*number, staged?.0))).collect())
}

/// The partitions whose rows have begun to show in a sink that is not atomic, each with what stopped it.
#[derive(Default)]
struct Begun(Mutex<HashMap<usize, Option<Error>>>);

impl Begun {
    /// Refuses a second attempt, which would write rows twice.
    fn begin(&self, partition: usize) -> Result<()> {
        match lock(&self.0).insert(partition, None) {
            None => Ok(()),
            Some(stopped) => Err(stopped.unwrap_or_else(|| Error::external("a task was stopped halfway"))),
        }
    }

    fn note_failure(&self, partition: usize, error: &Error) {
        if let Some(stopped) = lock(&self.0).get_mut(&partition) {
            // Of another kind, it would be tried again or taken for a cancellation.
            let last = Error::new(ErrorKind::Io, error.message());
            *stopped = Some(error.hint().into_iter().fold(last, Error::with_hint));
        }
    }
}

/// Stages one partition. One with no rows gets no writer.
async fn write_part(
    sink: &dyn Sink,
    write: &WriteJob,
    attempt: TaskAttempt,
    batches: BatchStream,
    begun: &Begun,
) -> Result<Option<(CommitMessage, u64)>> {
    let mut batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    let mut next = batches.try_next().await?;
    if next.is_none() {
        return Ok(None);
    }
    if !sink.is_atomic() {
        begun.begin(attempt.partition)?;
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

/// Computes every partition, and returns its batches if they are to be kept.
pub(crate) async fn gather(job: Arc<Job>, plan: Plan, keeps_rows: bool) -> Result<Vec<RecordBatch>> {
    let read = move |task: Task| {
        task.batches().try_fold((0, Vec::new()), move |(rows, mut kept), batch| {
            let rows = rows + batch.num_rows() as u64;
            kept.extend((keeps_rows && batch.num_rows() > 0).then_some(batch));
            std::future::ready(Ok((rows, kept)))
        })
    };
    loop {
        let all = async {
            let parts = prepare(&job, &plan).await?;
            job.run_stage("reading", &parts, (0..parts.len()).collect(), read).await
        };
        match all.await {
            Err(error) if job.may_start_over(&error) => {}
            all => {
                let (rows, batches): (Vec<u64>, Vec<_>) = all?.into_iter().unzip();
                job.report(|report| report.rows_written = rows.iter().sum());
                return Ok(batches.concat());
            }
        }
    }
}

/// Runs only what stores rows: shuffles and checkpoints.
pub(crate) async fn store(job: Arc<Job>, plan: Plan) -> Result<Parts> {
    loop {
        match prepare(&job, &plan).await {
            Err(error) if job.may_start_over(&error) => {}
            outcome => return outcome,
        }
    }
}
