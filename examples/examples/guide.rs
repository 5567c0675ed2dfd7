//! The code of `docs/write-a-connector.md`: one connector in four steps, each proved by the kit.
//!
//! The service is a log of sensor readings, kept in segments that never change once they are added.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use overhand_sdk::arrow::array::{AsArray, Float64Array, Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema, SchemaRef};
use overhand_sdk::*;
use overhand_shuffle::Session;

/// A time, and the temperature then if it was measured.
type Reading = (i64, Option<f64>);

/// Stands for a service's client.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Segments>>);

#[derive(Default)]
struct Segments {
    published: Vec<Vec<Reading>>,
    drafts: HashMap<(JobId, TaskAttempt), Vec<Reading>>,
}

impl Log {
    fn segments(&self) -> MutexGuard<'_, Segments> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The readings of one segment from the time `since` on.
    fn fetch(&self, segment: usize, since: i64) -> Result<RecordBatch> {
        let segments = self.segments();
        let readings = segments
            .published
            .get(segment)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "no such segment"))?;
        let (times, degrees): (Vec<_>, Vec<_>) =
            readings.iter().filter(|(time, _)| *time >= since).copied().unzip();
        Ok(RecordBatch::try_new(
            schema(),
            vec![Arc::new(Int64Array::from(times)), Arc::new(Float64Array::from(degrees))],
        )?)
    }
}

fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("time", DataType::Int64, false),
        Field::new("degrees", DataType::Float64, true),
    ]))
}

// Step 1: every row.
struct Whole(Log);

#[async_trait]
impl TableScan for Whole {
    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn partitions(&self) -> usize {
        self.0.segments().published.len()
    }

    async fn scan(&self, segment: usize) -> Result<BatchStream> {
        Ok(batch_stream([self.0.fetch(segment, i64::MIN)]))
    }
}

// Step 2: filters.
struct Filtered(Log);

fn earliest_time(filter: &Filter) -> Option<i64> {
    match filter {
        Filter::Compare(column, CompareOp::GtEq, Value::Int(time)) if column == "time" => Some(*time),
        _ => None,
    }
}

#[async_trait]
impl PrunedFilteredScan for Filtered {
    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn partitions(&self) -> usize {
        self.0.segments().published.len()
    }

    fn support(&self, filter: &Filter) -> Support {
        earliest_time(filter).map_or(Support::Unsupported, |_| Support::Exact)
    }

    async fn scan(&self, segment: usize, columns: &[usize], filters: &[Filter]) -> Result<BatchStream> {
        let since = filters.iter().filter_map(earliest_time).max().unwrap_or(i64::MIN);
        Ok(batch_stream([self.0.fetch(segment, since)?.project(columns)]))
    }
}

// Step 3: splits.
struct Planned(Log);

#[async_trait]
impl ScanPlanner for Planned {
    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn support(&self, filter: &Expr) -> Support {
        Filter::from_expr(filter).map_or(Support::Unsupported, |_| Support::Inexact)
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let wanted = Filter::And(request.filters.iter().filter_map(Filter::from_expr).collect());
        let mut splits = Vec::new();
        for (segment, readings) in self.0.segments().published.iter().enumerate() {
            let mut statistics = Statistics::default();
            statistics.rows = Estimate::Exact(readings.len() as u64);
            let bound =
                |time: Option<i64>| time.map_or(Estimate::Unknown, |time| Estimate::Exact(time.into()));
            let times = statistics.columns.entry("time".into()).or_default();
            times.min = bound(readings.iter().map(|(time, _)| *time).min());
            times.max = bound(readings.iter().map(|(time, _)| *time).max());
            if wanted.may_match(&statistics) {
                splits.push(Split::new(&segment)?.with_statistics(statistics));
            }
        }
        Ok(ScanPlan::new(splits))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        Ok(batch_stream([self.0.fetch(split.content()?, i64::MIN)?.project(&request.columns)]))
    }
}

// Step 4: a sink.
#[async_trait]
impl Sink for Log {
    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        if job.schema.fields() != schema().fields() {
            return Err(Error::invalid_argument("the log takes `time BIGINT NOT NULL, degrees DOUBLE`"));
        }
        match (job.mode, self.segments().published.is_empty()) {
            (SaveMode::Append, _) | (_, true) => Ok(Begin::Write),
            (SaveMode::Ignore, _) => Ok(Begin::Skip),
            (SaveMode::Error, _) => Err(Error::new(ErrorKind::AlreadyExists, "the log has readings")),
            _ => Err(Error::unsupported("the log cannot be overwritten")),
        }
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Draft { log: self.clone(), key: (job.id, task), readings: Vec::new() }))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let chosen: Vec<TaskAttempt> = messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        {
            let mut segments = self.segments();
            let drafts: Option<Vec<_>> =
                chosen.iter().map(|task| segments.drafts.remove(&(job.id, *task))).collect();
            segments
                .published
                .extend(drafts.ok_or_else(|| Error::new(ErrorKind::NotFound, "a draft is gone"))?);
        }
        self.abort(job).await
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.segments().drafts.retain(|(owner, _), _| *owner != job.id);
        Ok(())
    }
}

struct Draft {
    log: Log,
    key: (JobId, TaskAttempt),
    readings: Vec<Reading>,
}

#[async_trait]
impl SinkWriter for Draft {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let times = batch.column(0).as_primitive::<Int64Type>().values().iter().copied();
        self.readings.extend(times.zip(batch.column(1).as_primitive::<Float64Type>()));
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        self.log.segments().drafts.insert(self.key, self.readings);
        CommitMessage::new(&self.key.1)
    }
}

fn sample() -> Log {
    let log = Log::default();
    log.segments().published = vec![
        vec![(1, Some(20.5)), (2, None), (3, Some(f64::NAN))],
        vec![],
        vec![(7, Some(-0.0)), (9, Some(18.0))],
    ];
    log
}

#[tokio::main]
async fn main() -> Result<()> {
    let session = Session::new(Registry::new())?;
    for table in [
        Table::from_scan(Whole(sample())),
        Table::from_filtered_scan(Filtered(sample())),
        Table::new(Planned(sample())),
    ] {
        let recent = session.table(table).filter_sql("time >= 7")?;
        println!("{}\n", recent.explain().await?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use overhand_sdk::conformance::Conformance;

    use super::*;

    #[tokio::test]
    async fn the_sources_conform() -> Result<()> {
        Conformance::new().check_source(async || Ok(Table::from_scan(Whole(sample())))).await?;
        Conformance::new().check_source(async || Ok(Table::from_filtered_scan(Filtered(sample())))).await?;
        Conformance::new().check_source(async || Ok(Table::new(Planned(sample())))).await
    }

    #[tokio::test]
    async fn the_sink_conforms() -> Result<()> {
        let logs = Mutex::new(HashMap::<usize, Log>::new());
        let log = |place| logs.lock().unwrap().entry(place).or_default().clone();
        let open = async |place| Ok(Arc::new(log(place)) as Arc<dyn Sink>);
        let read = async |place| Table::from_scan(Whole(log(place))).scan().build()?.collect().await;
        Conformance::new().check_sink(&sample().fetch(0, i64::MIN)?, open, read).await
    }

    #[test]
    fn the_guide_quotes_this_file() {
        let squeezed = |code: &str| code.split_whitespace().collect::<String>();
        let steps = include_str!("../../docs/write-a-connector.md").split("## Be found").next().unwrap();
        let blocks = steps.split("```rust\n").skip(1);
        let blocks: Vec<_> = blocks.filter_map(|block| block.split("```").next()).collect();
        assert!(blocks.len() >= 4);
        for block in blocks {
            assert!(
                squeezed(include_str!("guide.rs")).contains(&squeezed(block)),
                "not in the example:\n{block}"
            );
        }
    }
}
