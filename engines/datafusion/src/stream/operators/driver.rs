//! Running one operator for one batch.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{FutureExt, StreamExt, stream};
use overhand_sdk::{BatchStream, Error, Result};
use overhand_streaming::internal::{Batch, Nanos, Store};
use tokio::sync::{Mutex, MutexGuard, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Operator, schema_of};
use crate::error::from_engine;
use crate::stream::event_time::Clock;
use crate::write::cast_to;

const WAITING_BATCHES: usize = 2;

/// What an operator has of its batch.
pub(in crate::stream) struct Context {
    pub(super) batch: Arc<Batch>,
    first_store: usize,
    schema: SchemaRef,
    output: mpsc::Sender<Result<RecordBatch>>,
    unwanted: CancellationToken,
    late_rows: Arc<AtomicU64>,
}

impl Context {
    pub(super) fn partitions(&self) -> usize {
        self.batch.stores.partitions()
    }

    /// The operator's store number `store`.
    pub(super) async fn store(&self, partition: usize, store: usize) -> MutexGuard<'_, Store> {
        self.batch.stores.lock(partition, self.first_store + store).await
    }

    /// The times that the watermark passes in this batch. Earlier ones are late.
    pub(super) fn closing(&self, clock: Clock) -> Range<i64> {
        clock.threshold(self.batch.watermarks.late)..clock.threshold(self.batch.watermarks.closing)
    }

    /// `batch` without the rows that `is_on_time` refuses, which are counted. `None` if there are no such.
    pub(super) fn without_late(
        &self,
        batch: &RecordBatch,
        times: &Int64Array,
        is_on_time: impl Fn(Option<i64>) -> bool,
    ) -> Result<Option<RecordBatch>> {
        let all_pass = times.null_count() == 0
            && times.values().iter().min().is_none_or(|oldest| is_on_time(Some(*oldest)));
        if all_pass {
            return Ok(None);
        }
        let kept = BooleanArray::from_iter(times.iter().map(|time| Some(is_on_time(time))));
        self.late_rows.fetch_add(kept.false_count() as u64, Ordering::Relaxed);
        Ok(Some(overhand_sdk::select::filter(batch, &kept)?))
    }

    /// Gives `rows` rows of the operator's columns.
    pub(super) async fn emit(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<()> {
        if rows > 0 {
            let own = schema_of(columns.iter().map(|column| column.data_type().clone()));
            let batch = RecordBatch::try_new_with_options(
                own,
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?;
            self.send(Ok(cast_to(&batch, &self.schema).map_err(from_engine)?)).await;
        }
        Ok(())
    }

    /// The state must be brought up to date even if no one reads the rows, as beside an empty table.
    async fn send(&self, batch: Result<RecordBatch>) {
        self.unwanted.run_until_cancelled(self.output.send(batch)).await;
    }
}

/// An operator at work. Dropping it stops that.
pub(in crate::stream) struct Driver {
    task: AbortOnDropHandle<Result<()>>,
    output: Arc<Mutex<mpsc::Receiver<Result<RecordBatch>>>>,
    unwanted: CancellationToken,
}

impl Driver {
    /// `sides` has the partitions of each input.
    pub(in crate::stream) fn start(
        operator: Arc<dyn Operator>,
        batch: Arc<Batch>,
        first_store: usize,
        schema: SchemaRef,
        late_rows: Arc<AtomicU64>,
        sides: Vec<Vec<BatchStream>>,
    ) -> Self {
        let ((output, receiver), unwanted) = (mpsc::channel(WAITING_BATCHES), CancellationToken::new());
        let context =
            Arc::new(Context { batch, first_store, schema, output, unwanted: unwanted.clone(), late_rows });
        let task = tokio::spawn(async move {
            let outcome = AssertUnwindSafe(drive(operator, &context, sides)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
            // Its readers must not take the end of its rows for the end of its work.
            if let Err(error) = &outcome {
                context.send(Err(error.duplicate())).await;
            }
            outcome
        });
        Self { task: AbortOnDropHandle::new(task), output: Arc::new(Mutex::new(receiver)), unwanted }
    }

    /// A share of its rows: those that this reader is the first to ask for.
    pub(in crate::stream) fn output(&self) -> BatchStream {
        stream::unfold(self.output.clone(), |output| async move {
            let batch = output.lock().await.recv().await?;
            Some((batch, output))
        })
        .boxed()
    }

    /// Call it once its readers have ended.
    pub(in crate::stream) async fn finish(self) -> Result<()> {
        self.unwanted.cancel();
        self.task.await.map_err(Error::external)?
    }
}

async fn all_of(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(|error| {
            error.try_into_panic().map_or_else(Error::external, |panic| Error::from_panic(&*panic))
        })??;
    }
    Ok(())
}

async fn drive(
    operator: Arc<dyn Operator>,
    context: &Arc<Context>,
    sides: Vec<Vec<BatchStream>>,
) -> Result<()> {
    let clocks = Vec::from_iter(operator.stores().into_iter().map(|store| store.clock));
    expire(context, &clocks, context.batch.watermarks.late).await;
    let mut tasks = JoinSet::new();
    for (side, batches) in sides
        .into_iter()
        .enumerate()
        .flat_map(|(side, all)| all.into_iter().map(move |batches| (side, batches)))
    {
        let (operator, context) = (operator.clone(), context.clone());
        tasks.spawn(async move { operator.consume(side, batches, &context).await });
    }
    all_of(tasks).await?;
    let mut tasks = JoinSet::new();
    for partition in context.batch.stores.held() {
        let (operator, context) = (operator.clone(), context.clone());
        tasks.spawn(async move { operator.close(partition, &context).await });
    }
    all_of(tasks).await?;
    expire(context, &clocks, context.batch.watermarks.closing).await;
    Ok(())
}

async fn expire(context: &Context, clocks: &[Option<Clock>], watermark: Option<Nanos>) {
    for (store, clock) in clocks.iter().enumerate() {
        let Some(clock) = clock else { continue };
        for partition in context.batch.stores.held() {
            context.store(partition, store).await.expire_before(clock.threshold(watermark));
        }
    }
}
