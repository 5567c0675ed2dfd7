//! Turning a plan into partitions that tasks can read, running its shuffles on the way.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result, Scan, Split, column_index, limit_stream};

use super::exchange::run_exchange;
use super::job::Job;
use super::plan::{Action, Distribution, Plan, Source, Step};
use crate::TaskContext;
use crate::plain::batch_of;
use crate::sync::lock;

/// Small splits are read by one task until they add up to about this, uncompressed.
const TASK_BYTES: u64 = 128 << 20;

type Open = Arc<dyn Fn(usize, &TaskContext) -> BatchStream + Send + Sync>;

/// Some partitions, and a stream of batches for each. Each can be read any number of times.
#[derive(Clone)]
pub(super) struct Parts {
    /// The number of each partition that may have rows. Tasks are spent only on those.
    pub(super) numbers: Arc<[usize]>,
    /// About how many bytes all rows take, if known.
    pub(super) bytes: Option<u64>,
    open: Open,
}

impl Parts {
    pub(super) fn new(
        numbers: impl IntoIterator<Item = usize>,
        bytes: Option<u64>,
        open: impl Fn(usize, &TaskContext) -> BatchStream + Send + Sync + 'static,
    ) -> Self {
        Self { numbers: numbers.into_iter().collect(), bytes, open: Arc::new(open) }
    }

    pub(super) fn len(&self) -> usize {
        self.numbers.len()
    }

    /// The rows of the partition at `index` of [`numbers`](Self::numbers).
    pub(super) fn open(&self, index: usize, task: &TaskContext) -> BatchStream {
        (self.open)(index, task)
    }

    fn map(self, change: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static) -> Self {
        let (open, change) = (self.open, Arc::new(change));
        let open: Open = Arc::new(move |index, task| {
            let change = change.clone();
            open(index, task).map(move |batch| change(batch?)).boxed()
        });
        Self { open, ..self }
    }

    /// One partition with the first `rows` rows. Later partitions are opened only if needed.
    fn limit(self, rows: usize) -> Self {
        Self::new([0], None, move |_, task| {
            let (parts, task) = (self.clone(), task.clone());
            let all = stream::iter(0..parts.len()).flat_map(move |index| parts.open(index, &task));
            limit_stream(all.boxed(), rows)
        })
    }

    /// Applies a step that needs no shuffle.
    fn then(self, step: &Step) -> Self {
        let schema = step.schema.clone();
        match step.action.clone() {
            Action::Select(names) => self.map(move |batch| {
                let columns = names
                    .iter()
                    .map(|name| Ok(batch.column(column_index(batch.schema_ref(), name)?).clone()));
                batch_of(&schema, columns.collect::<Result<_>>()?, batch.num_rows())
            }),
            Action::Filter(predicate) => self.map(move |batch| predicate.filter(&batch)),
            Action::Map(function) => self.map(move |batch| conform(function(batch)?, &schema)),
            Action::Limit(rows) => self.limit(rows),
            Action::Exchange(_) => self,
        }
    }
}

fn conform(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let broken =
        |why: String| Error::new(ErrorKind::External, format!("a map function broke its schema: {why}"));
    let names =
        |schema: &SchemaRef| -> Vec<String> { schema.fields().iter().map(|f| f.name().clone()).collect() };
    if batch.schema_ref() != schema && names(batch.schema_ref()) != names(schema) {
        return Err(broken(format!(
            "it returned {:?} in place of {:?}",
            names(batch.schema_ref()),
            names(schema)
        )));
    }
    batch_of(schema, batch.columns().to_vec(), batch.num_rows()).map_err(|error| broken(error.to_string()))
}

/// Runs every shuffle of `plan`, and returns its last stage unread.
pub(super) async fn prepare(job: &Arc<Job>, plan: &Plan) -> Result<Parts> {
    let scan = plan.source.scan()?;
    lock(&job.ledger).scans.push(scan.request().metrics.clone());
    let mut schema = scan.schema();
    let mut parts = scan_parts(job, scan).await?;
    let mut is_first_stage = true;
    for (at, step) in plan.steps.iter().enumerate() {
        parts = match &step.action {
            Action::Exchange(exchange) => {
                let to_sample = match (&exchange.by, std::mem::take(&mut is_first_stage)) {
                    (Distribution::Range, true) => {
                        let keys = exchange.ordering.iter().map(|key| key.column.clone()).collect();
                        keys_of_first_stage(job, &plan.source, &plan.steps[..at], keys).await?
                    }
                    _ => parts.clone(),
                };
                run_exchange(job, exchange, &schema, parts, to_sample).await?
            }
            _ => parts.then(step),
        };
        schema = step.schema.clone();
    }
    Ok(parts)
}

/// The first stage again, reading only `keys` where the source can, and not counted as rows read.
async fn keys_of_first_stage(
    job: &Job,
    source: &Source,
    steps: &[Step],
    mut keys: Vec<String>,
) -> Result<Parts> {
    keys.sort();
    keys.dedup();
    let plan = Plan { source: source.clone(), steps: steps.to_vec() }.select(keys)?;
    let scan = plan.source.scan()?;
    lock(&job.ledger).sampling_scans.push(scan.request().metrics.clone());
    Ok(plan.steps.iter().fold(scan_parts(job, scan).await?, Parts::then))
}

async fn scan_parts(job: &Job, scan: Scan) -> Result<Parts> {
    let planning = job.root.cancellation().run_until_cancelled(scan.plan());
    let plan = planning.await.ok_or_else(crate::task::cancelled)??;
    let tasks = Arc::new(pack_splits(plan.splits, job.threads() as u64));
    Ok(Parts::new(0..tasks.len(), plan.statistics.bytes.value().copied(), move |number, _| {
        scan.read_all(tasks[number].clone())
    }))
}

/// Gives neighbouring splits to one task, so that there are few, even tasks and large blocks.
fn pack_splits(splits: Vec<Split>, threads: u64) -> Vec<Vec<Split>> {
    let sizes = splits.iter().map(|split| split.statistics().bytes.value().map(|bytes| (*bytes).max(1)));
    let Some(sizes) = sizes.collect::<Option<Vec<u64>>>() else {
        return splits.into_iter().map(|split| vec![split]).collect();
    };
    let total = sizes.iter().fold(0, |total, size| size.saturating_add(total));
    let ranges = crate::adaptive::even_ranges(&sizes, even_share(total, TASK_BYTES, threads));
    let mut splits = splits.into_iter();
    ranges.into_iter().map(|range| splits.by_ref().take(range.len()).collect()).collect()
}

/// The size of shares of `total` that are at most `largest`, and keep all threads busy to the end.
pub(super) fn even_share(total: u64, largest: u64, threads: u64) -> std::num::NonZeroU64 {
    const SMALLEST: u64 = 256 << 10;
    let shares = total.div_ceil(largest).max(1).next_multiple_of(threads);
    std::num::NonZeroU64::MIN.saturating_add(total.div_ceil(shares).max(SMALLEST) - 1)
}
