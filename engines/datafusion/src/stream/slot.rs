//! The leaves of a compiled plan, which each batch fills: with a stream's rows, or with what an operator gives.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchemaRef, Result, internal_datafusion_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use overhand_sdk::{BatchStream, Error, async_trait};
use overhand_shuffle::internal::lock;
use overhand_streaming::internal::{Batch, Finished, Outcome};

use super::operators::{Driver, Operator};
use super::scans::Scans;
use crate::error::{from_engine, to_engine};
use crate::memory::sliced;
use crate::write::cast_to;

pub(super) struct Slot {
    schema: SchemaRef,
    filling: Filling,
}

#[derive(Clone)]
pub(super) enum Filling {
    Source { reader: usize },
    Operator { operator: Arc<dyn Operator>, first_store: usize, inputs: Vec<LogicalPlan> },
}

/// What the slots find in their session while a batch is planned.
struct Planning {
    batch: Arc<Batch>,
    late_rows: Arc<AtomicU64>,
    /// The partitions of each reader of a stream.
    scans: Mutex<Vec<Vec<BatchStream>>>,
    /// Each comes after those that it reads.
    drivers: Mutex<Vec<Driver>>,
}

/// Starts a batch, whose rows get the columns of `schema`.
pub(super) async fn start(
    state: &SessionState,
    plan: &LogicalPlan,
    scans: &Scans,
    schema: &SchemaRef,
    batch: Arc<Batch>,
) -> Result<Outcome> {
    let scans = Mutex::new(scans.open(&batch, state.config().target_partitions()).await.map_err(to_engine)?);
    let (mut state, planning) = (
        state.clone(),
        Arc::new(Planning { batch, late_rows: Arc::default(), scans, drivers: Mutex::default() }),
    );
    state.config_mut().set_extension(planning.clone());
    let started = partitions_of(&state, plan, schema).await;
    // Their tasks hold the session, so the session must not hold them.
    let (drivers, late_rows) = (std::mem::take(&mut *lock(&planning.drivers)), planning.late_rows.clone());
    let finished = async move {
        for driver in drivers.into_iter().rev() {
            driver.finish().await?;
        }
        Ok(Finished { late_rows: late_rows.load(Ordering::Relaxed), ..Finished::default() })
    };
    Ok(Outcome { partitions: started?, finished: finished.boxed() })
}

async fn partitions_of(
    state: &SessionState,
    plan: &LogicalPlan,
    schema: &SchemaRef,
) -> Result<Vec<BatchStream>> {
    let (plan, context) = (state.query_planner().create_physical_plan(plan, state).await?, state.task_ctx());
    let execute = |partition| {
        let (plan, context, schema) = (plan.clone(), context.clone(), schema.clone());
        let batches = stream::once(async move { plan.execute(partition, context) }).try_flatten();
        batches.and_then(move |batch| future::ready(cast_to(&batch, &schema))).map_err(from_engine).boxed()
    };
    Ok((0..plan.output_partitioning().partition_count()).map(execute).collect())
}

impl Slot {
    pub(super) fn source(schema: &DFSchemaRef, reader: usize) -> Result<LogicalPlan> {
        Self::scan_of(schema, Filling::Source { reader })
    }

    pub(super) fn operator(
        schema: &DFSchemaRef,
        operator: Arc<dyn Operator>,
        first_store: usize,
        inputs: Vec<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        Self::scan_of(schema, Filling::Operator { operator, first_store, inputs })
    }

    /// What fills `node`, if it is a slot.
    pub(super) fn filling_of(node: &LogicalPlan) -> Option<Filling> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        Some(source_as_provider(&scan.source).ok()?.downcast_ref::<Self>()?.filling.clone())
    }

    fn scan_of(schema: &DFSchemaRef, filling: Filling) -> Result<LogicalPlan> {
        // The columns of a join may differ only in their tables, which a scan of one table would refuse.
        let source = provider_as_source(Arc::new(Self { schema: schema.inner().clone(), filling }));
        let mut scan = LogicalPlanBuilder::scan("batch", source, Some(Vec::new()))?.build()?;
        if let LogicalPlan::TableScan(scan) = &mut scan {
            (scan.projection, scan.projected_schema) = (None, schema.clone());
        }
        Ok(scan)
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Slot").field(&self.schema).finish()
    }
}

#[async_trait]
impl TableProvider for Slot {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let found =
            session.as_any().downcast_ref::<SessionState>().zip(session.config().get_extension::<Planning>());
        let (state, planning) =
            found.ok_or_else(|| internal_datafusion_err!("a slot is planned outside a batch"))?;
        let count = state.config().target_partitions();
        let mut partitions = match &self.filling {
            Filling::Source { reader } => std::mem::take(&mut lock(&planning.scans)[*reader]),
            Filling::Operator { operator, first_store, inputs } => {
                let mut sides = Vec::new();
                for input in inputs {
                    sides.push(partitions_of(state, input, input.schema().inner()).await?);
                }
                let (batch, late_rows) = (planning.batch.clone(), planning.late_rows.clone());
                let driver =
                    Driver::start(operator.clone(), batch, *first_store, self.schema(), late_rows, sides);
                let outputs = (0..count).map(|_| driver.output()).collect();
                lock(&planning.drivers).push(driver);
                outputs
            }
        };
        if partitions.is_empty() {
            partitions.push(stream::empty().boxed());
        }
        let once = |batches| {
            Arc::new(Once(self.schema(), Mutex::new(Some(sliced(batches, state.config().batch_size()))))) as _
        };
        StreamingTable::try_new(self.schema(), partitions.into_iter().map(once).collect())?
            .scan(session, None, &[], None)
            .await
    }
}

/// One partition of a slot.
struct Once(SchemaRef, Mutex<Option<BatchStream>>);

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a batch's rows")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let again = || stream::iter([Err(Error::external("a batch's rows can be read only once"))]).boxed();
        Box::pin(RecordBatchStreamAdapter::new(
            self.0.clone(),
            lock(&self.1).take().unwrap_or_else(again).map_err(to_engine),
        ))
    }
}
