//! One action: its start and end, and its record of what happened.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Error, ErrorKind, Result};
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_core::{BlockError, MapId, ShuffleId, ShuffleSizes, Spills, TaskContext};
use overhand_shuffle_storage::BlockId;
use overhand_shuffle_storage::internal::{Digest, LostBlock};
use tokio::runtime::Handle;
use tracing::Instrument;

use super::broadcasts::HeldTables;
use super::{CheckpointReport, JobReport, ShuffleReport};
use crate::history::{Event, EventLog, first_line};
use crate::partitions::{Outdated, PlannedScan, Shuffled, Written};
use crate::plan::{Plan, PlanProperties, Planner, Step, Token, explain};
use crate::session::Session;
use crate::threads::{catching, spawn};

pub(crate) struct Job {
    pub(crate) session: Session,
    /// The parent of its tasks.
    pub(crate) root: TaskContext,
    pub(crate) runtime: Handle,
    started: Instant,
    pub(crate) planner: Planner,
    log: Option<EventLog>,
    ledger: Mutex<Ledger>,
    pub(super) tables: Mutex<HeldTables>,
}

#[derive(Default)]
struct Ledger {
    report: JobReport,
    spills: Vec<Arc<Mutex<Spills>>>,
    scans: HashMap<usize, Arc<PlannedScan>>,
    shuffles: HashMap<Digest, (Weak<Shuffled>, ShuffleSizes)>,
    /// The steps that this job has run, whose shuffles go if it fails.
    stored: Vec<Plan>,
    reused: HashSet<Token>,
    losses: HashMap<Loss, u32>,
    stages: u32,
}

/// What a job recovers from a bounded number of times each.
#[derive(PartialEq, Eq, Hash)]
enum Loss {
    Map(ShuffleId, MapId),
    Block(BlockId),
    Other(String),
    Plan,
}

impl Job {
    /// Runs `action` to its end and cleans up after it, even if the returned future is dropped,
    /// which only cancels it.
    pub(crate) fn run<T, F>(
        session: &Session,
        plan: &Plan,
        name: &str,
        action: impl FnOnce(Arc<Self>, Plan) -> F + Send + 'static,
    ) -> BoxFuture<'static, Result<(JobReport, T)>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let job = match Self::start(session, plan, name) {
            Ok(job) => job,
            Err(error) => return std::future::ready(Err(error)).boxed(),
        };
        let (cancel_on_drop, plan) = (job.root.cancellation().on_drop(), plan.current());
        let span = tracing::info_span!("job", name, id = job.log.as_ref().map(|log| log.id.as_str()));
        let runtime = job.runtime.clone();
        let driver = async move {
            let work = async {
                job.properties(&plan).await?;
                if job.log.is_some() {
                    job.log(Event::Plan { text: explain(&job.session, &job.planner, &plan).await? });
                }
                action(job.clone(), plan).await
            };
            let outcome = catching(work).await;
            job.end(outcome)
        };
        let outcome = spawn(&runtime, driver.instrument(span));
        async move {
            let _cancel_on_drop = cancel_on_drop;
            outcome.await
        }
        .boxed()
    }

    fn start(session: &Session, plan: &Plan, action: &str) -> Result<Arc<Self>> {
        let runtime = Handle::try_current().map_err(|_| {
            Error::unsupported("a dataset runs only inside a Tokio runtime").with_hint("use #[tokio::main]")
        })?;
        session.note_runtime(&runtime);
        let log = session.0.history.as_deref().map(|folder| {
            let sources: Vec<_> = plan.sources().map(|source| source.name).collect();
            EventLog::create(
                folder,
                format!("{action}, from {}", sources.join(", ")).chars().take(300).collect(),
            )
        });
        Ok(Arc::new(Self {
            session: session.clone(),
            root: session.0.root.child(),
            runtime,
            started: Instant::now(),
            planner: Planner::new(session.0.threads),
            log: log.transpose()?,
            ledger: Mutex::default(),
            tables: Mutex::default(),
        }))
    }

    fn end<T>(&self, outcome: Result<T>) -> Result<(JobReport, T)> {
        *lock(&self.session.0.progress) = None;
        *lock(&self.tables) = HeldTables::default();
        self.count_reads(true);
        let Ledger { mut report, spills, stored, .. } = std::mem::take(&mut *lock(&self.ledger));
        if outcome.is_err() {
            stored
                .iter()
                .filter(|plan| !matches!(plan.step, Step::Persist(_)))
                .for_each(|plan| plan.store(None));
        }
        report.shuffles.iter_mut().zip(spills).for_each(|(shuffle, spills)| shuffle.spills = *lock(&spills));
        (report.elapsed, report.id) = (self.started.elapsed(), self.log.as_ref().map(|log| log.id.clone()));
        self.log(Event::End {
            at_ms: self.now_ms(),
            rows: report.rows_written,
            error: outcome.as_ref().err().map(first_line),
        });
        outcome.map(|value| (report, value))
    }

    pub(crate) fn threads(&self) -> usize {
        self.session.0.threads
    }

    pub(crate) async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.root.cancellation().unless_cancelled(work).await?
    }

    pub(crate) async fn properties(&self, plan: &Plan) -> Result<Arc<PlanProperties>> {
        self.unless_cancelled(self.planner.properties(plan)).await
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub(crate) fn log(&self, event: Event) {
        self.log.iter().for_each(|log| log.append(&event));
    }

    pub(crate) fn note(&self, text: String) {
        tracing::info!("{text}");
        self.log(Event::Note { text, at_ms: self.now_ms() });
    }

    pub(crate) fn report(&self, update: impl FnOnce(&mut JobReport)) {
        update(&mut lock(&self.ledger).report);
    }

    pub(crate) fn next_stage(&self) -> u32 {
        let stages = &mut lock(&self.ledger).stages;
        std::mem::replace(stages, *stages + 1)
    }

    pub(crate) fn count_reads_of(&self, scan: &Arc<PlannedScan>) {
        lock(&self.ledger).scans.insert(Arc::as_ptr(scan).addr(), scan.clone());
    }

    /// Adds what sources have read since the last call. Bytes always count.
    pub(crate) fn count_reads(&self, with_rows: bool) {
        let Ledger { report, scans, .. } = &mut *lock(&self.ledger);
        for counts in scans.values().chain(&self.planner.scans()).map(|scan| scan.take_counts()) {
            report.bytes_read += counts.bytes;
            if with_rows {
                (report.rows_read, report.rows_rejected) =
                    (report.rows_read + counts.rows, report.rows_rejected + counts.rejected);
            }
        }
    }

    pub(crate) fn add_shuffle(&self, shuffled: &Shuffled, sizes: &ShuffleSizes) {
        let (writer, serializer) =
            (shuffled.handle.choice().clone(), shuffled.handle.dependency().serializer);
        if self.log.is_some() {
            let (rows, bytes) =
                (sizes.partitions().map(|size| size.rows).sum(), sizes.partitions().map(|size| size.bytes));
            self.log(Event::shuffle(shuffled.handle.id().0, writer.kind.to_string(), rows, bytes));
        }
        let ledger = &mut lock(&self.ledger);
        ledger.report.shuffles.push(ShuffleReport {
            writer,
            serializer,
            sizes: sizes.clone(),
            spills: Spills::default(),
        });
        ledger.spills.push(shuffled.spills.clone());
    }

    pub(crate) fn add_checkpoint(&self, checkpoint: CheckpointReport) {
        self.note(checkpoint.to_string());
        self.report(|report| report.checkpoints.push(checkpoint));
    }

    pub(crate) fn add_stored(&self, plan: &Plan) {
        let ledger = &mut lock(&self.ledger);
        ledger.stored.push(plan.clone());
        ledger.reused.insert(plan.token);
    }

    pub(crate) fn note_reuse(&self, plan: &Plan) {
        if lock(&self.ledger).reused.insert(plan.token) {
            self.note(format!("Reused from an earlier action: {plan:?}"));
        }
    }

    pub(crate) fn share_shuffle(&self, identity: Digest, (shuffled, sizes): &Written) {
        lock(&self.ledger).shuffles.insert(identity, (Arc::downgrade(shuffled), sizes.clone()));
    }

    pub(crate) fn equal_shuffle(&self, identity: Digest) -> Option<Written> {
        let (shuffled, sizes) = lock(&self.ledger).shuffles.get(&identity).cloned()?;
        let shuffled = shuffled.upgrade().filter(|shuffled| !shuffled.validity.is_discarded())?;
        self.note(format!("Reused shuffle {} for an equal one", shuffled.handle.id()));
        Some((shuffled, sizes))
    }

    fn may_recover_from(&self, loss: Loss, error: &Error) -> bool {
        let times = *lock(&self.ledger).losses.entry(loss).and_modify(|times| *times += 1).or_insert(1);
        let may = times < self.session.0.attempts && self.root.check_cancelled().is_ok();
        if may {
            self.note(format!("Recovering: {}", first_line(error)));
        }
        may
    }

    /// Whether `error` is a loss that making the stage ready again will cure.
    pub(crate) fn may_recover(&self, error: &Error) -> bool {
        let loss = match (error.cause_as::<BlockError>(), error.cause_as::<LostBlock>()) {
            _ if error.kind() != ErrorKind::FetchFailed || error.is_retryable() => return false,
            _ if error.cause_as::<Outdated>().is_some() => return false,
            (Some(lost), _) => Loss::Map(lost.shuffle, lost.map),
            (_, Some(lost)) => Loss::Block(lost.id),
            _ => Loss::Other(error.message().to_owned()),
        };
        self.may_recover_from(loss, error)
    }

    /// Whether `error` says that stored rows were discarded, and the job may start over from its plan.
    pub(crate) fn may_start_over(&self, error: &Error) -> bool {
        error.cause_as::<Outdated>().is_some() && self.may_recover_from(Loss::Plan, error)
    }
}
