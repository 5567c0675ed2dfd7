//! The kit finds each of many deliberate faults, and none in a right connector.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;

use crate::support::{batch, fails};

fn rows() -> RecordBatch {
    batch!(
        "n" => Int64Array::from(vec![Some(3), Some(1), None, Some(2), Some(5), Some(4)]),
        "x" => Float64Array::from(vec![1.0, f64::NAN, 2.0, -1.0, 2.0, 0.0]),
        "s" => StringArray::from(vec!["a", "B", "b", "", "a", "é"]),
    )
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum SourceFault {
    None,
    IgnoresExactFilter,
    TakesLessForLessOrEqual,
    DropsNan,
    KeepsNullInNotEqual,
    LimitsBeforeFiltering,
    StopsOneRowEarly,
    SplitsOverlap,
    SplitsLeaveGap,
    SplitsNeedTheirPlanner,
    CountsWrongly,
    BoundsWrongly,
    ClaimsOrder,
    ClaimsPartitioning,
    FailsWithoutColumns,
}

struct Source {
    fault: SourceFault,
    instance: u64,
}

impl Source {
    fn misread(&self, filter: &Expr) -> Expr {
        match (self.fault, Filter::from_expr(filter)) {
            (SourceFault::IgnoresExactFilter, Some(Filter::In(..))) => lit(true),
            (SourceFault::TakesLessForLessOrEqual, Some(Filter::Compare(name, CompareOp::LtEq, value))) => {
                col(name).lt(lit(value))
            }
            (SourceFault::DropsNan, Some(Filter::Compare(name, ..))) if name == "x" => {
                filter.clone().and(col(name).lt(f64::NAN))
            }
            (SourceFault::KeepsNullInNotEqual, Some(Filter::Compare(name, CompareOp::NotEq, _))) => {
                filter.clone().or(col(name).is_null())
            }
            _ => filter.clone(),
        }
    }
}

#[async_trait]
impl ScanPlanner for Source {
    fn schema(&self) -> SchemaRef {
        rows().schema()
    }

    fn support(&self, _: &Expr) -> Support {
        Support::Exact
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let second_start = match self.fault {
            SourceFault::SplitsOverlap => 2,
            SourceFault::SplitsLeaveGap => 4,
            _ => 3,
        };
        let mut plan = ScanPlan::new(vec![
            Split::new(&(self.instance, 0, 3))?,
            Split::new(&(self.instance, second_start, 6))?,
        ]);
        match self.fault {
            SourceFault::CountsWrongly => plan.statistics.rows = Estimate::Exact(6),
            SourceFault::BoundsWrongly if request.filters.is_empty() => {
                plan.statistics.columns.entry("x".into()).or_default().max = Estimate::Exact(2.0.into())
            }
            SourceFault::ClaimsOrder => plan.ordering = vec![SortKey::asc("n")],
            SourceFault::ClaimsPartitioning => plan.partitioning = vec!["s".into()],
            _ => {}
        }
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (planner, start, mut end): (u64, usize, usize) = split.content()?;
        match self.fault {
            SourceFault::SplitsNeedTheirPlanner if planner != self.instance => {
                return Err(Error::external("unknown split"));
            }
            SourceFault::FailsWithoutColumns if request.columns.is_empty() => {
                return Err(Error::external("no columns"));
            }
            SourceFault::LimitsBeforeFiltering => {
                end = end.min(start.saturating_add(request.limit.unwrap_or(usize::MAX)))
            }
            _ => {}
        }
        let filter = Expr::And(request.filters.iter().map(|filter| self.misread(filter)).collect());
        let passing = Predicate::new(filter, &self.schema())?.filter(&rows().slice(start, end - start))?;
        let rows = match (self.fault, request.limit) {
            (SourceFault::StopsOneRowEarly, Some(limit)) => limit.saturating_sub(1).min(passing.num_rows()),
            _ => passing.num_rows(),
        };
        Ok(batch_stream([passing.slice(0, rows).project(&request.columns)]))
    }
}

async fn verdict_on(fault: SourceFault) -> Result<()> {
    verdict_with_seed(fault, 5).await
}

async fn verdict_with_seed(fault: SourceFault, seed: u64) -> Result<()> {
    let instances = AtomicU64::new(0);
    let open = async || Ok(Table::new(Source { fault, instance: instances.fetch_add(1, Ordering::Relaxed) }));
    Conformance::new().seed(seed).expect_rows([rows()]).check_source(open).await
}

#[tokio::test]
async fn each_wrong_source_is_found() {
    use SourceFault::*;
    verdict_on(None).await.unwrap();
    for fault in [
        IgnoresExactFilter,
        TakesLessForLessOrEqual,
        DropsNan,
        KeepsNullInNotEqual,
        LimitsBeforeFiltering,
        SplitsOverlap,
        SplitsLeaveGap,
        SplitsNeedTheirPlanner,
        CountsWrongly,
        BoundsWrongly,
        ClaimsOrder,
        ClaimsPartitioning,
        FailsWithoutColumns,
    ] {
        let verdict = verdict_on(fault).await;
        assert!(verdict.is_err(), "{fault:?} passed");
        fails(verdict, &["seed 5"]);
    }
}

#[tokio::test]
async fn a_fault_at_a_boundary_is_found_with_every_seed() {
    for seed in 0..20 {
        fails(verdict_with_seed(SourceFault::StopsOneRowEarly, seed).await, &["LIMIT 1"]);
    }
}

#[tokio::test]
async fn a_failure_shows_the_smallest_predicate() {
    let error = verdict_on(SourceFault::KeepsNullInNotEqual).await.unwrap_err().to_string();
    let case = error.split('`').nth(1).unwrap();
    assert!(
        case.contains("WHERE") && !["AND", "OR", "LIMIT"].iter().any(|word| case.contains(word)),
        "{error}"
    );
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum SinkFault {
    None,
    ShowsRowsEarly,
    CommitsEveryAttempt,
    CommitsLastAttempt,
    OverwritesAtBegin,
    AppendsInPlaceOfOverwriting,
    NeverRefuses,
}

#[derive(Default)]
struct Stored {
    committed: Option<Vec<RecordBatch>>,
    staged: Vec<(JobId, TaskAttempt, Vec<RecordBatch>)>,
}

#[derive(Clone)]
struct Store(SinkFault, Arc<Mutex<Stored>>);

struct Writer(Store, (JobId, TaskAttempt, Vec<RecordBatch>));

#[async_trait]
impl Sink for Store {
    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let committed = &mut self.1.lock().unwrap().committed;
        match (job.mode, self.0) {
            _ if committed.is_none() => {}
            (SaveMode::Overwrite, SinkFault::OverwritesAtBegin) => *committed = None,
            (SaveMode::Error, fault) if fault != SinkFault::NeverRefuses => {
                return Err(Error::new(ErrorKind::AlreadyExists, "taken"));
            }
            (SaveMode::Ignore, _) => return Ok(Begin::Skip),
            _ => {}
        }
        Ok(Begin::Write)
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Writer(self.clone(), (job.id, task, Vec::new()))))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let chosen: Vec<TaskAttempt> = messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        let Stored { committed, staged } = &mut *self.1.lock().unwrap();
        let is_latest = |task: &TaskAttempt| {
            !staged.iter().any(|(_, own, _)| own.partition == task.partition && own.attempt > task.attempt)
        };
        let is_taken = |task| match self.0 {
            SinkFault::CommitsEveryAttempt => true,
            SinkFault::CommitsLastAttempt => is_latest(task),
            _ => chosen.contains(task),
        };
        committed
            .take_if(|_| job.mode == SaveMode::Overwrite && self.0 != SinkFault::AppendsInPlaceOfOverwriting);
        let taken = staged.iter().filter(|(owner, task, _)| *owner == job.id && is_taken(task));
        committed.get_or_insert_default().extend(taken.flat_map(|(.., rows)| rows.clone()));
        Ok(())
    }

    async fn abort(&self, _: &WriteJob) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        match self.0.0 {
            SinkFault::ShowsRowsEarly => {
                self.0.1.lock().unwrap().committed.get_or_insert_default().push(batch)
            }
            _ => self.1.2.push(batch),
        }
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        let Self(store, staged) = *self;
        let message = CommitMessage::new(&staged.1);
        store.1.lock().unwrap().staged.push(staged);
        message
    }
}

#[tokio::test]
async fn each_wrong_sink_is_found() {
    let verdict_on = async |fault| {
        let places = Mutex::new(HashMap::<usize, Arc<Mutex<Stored>>>::new());
        let stored = |place| places.lock().unwrap().entry(place).or_default().clone();
        let open = async |place| Ok(Arc::new(Store(fault, stored(place))) as Arc<dyn Sink>);
        let read = async |place| Ok(stored(place).lock().unwrap().committed.clone().unwrap_or_default());
        Conformance::new().check_sink(&rows(), open, read).await
    };
    verdict_on(SinkFault::None).await.unwrap();
    for (fault, words) in [
        (SinkFault::ShowsRowsEarly, "before the commit"),
        (SinkFault::CommitsEveryAttempt, "tried again"),
        (SinkFault::CommitsLastAttempt, "tried again"),
        (SinkFault::OverwritesAtBegin, "overwrite: after an abort"),
        (SinkFault::AppendsInPlaceOfOverwriting, "overwrite: after the commit"),
        (SinkFault::NeverRefuses, "the mode error"),
    ] {
        fails(verdict_on(fault).await, &[words]);
    }
}
