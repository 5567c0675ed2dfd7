//! Each batch of a stream as a [`Dataset`].

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use overhand_sdk::{
    BatchStream, MemoryQuota, Registry, Result, ScanPlan, ScanPlanner, ScanRequest, Split, Table, async_trait,
};
use overhand_shuffle::{Dataset, Session};

use crate::engine::{Batch, Engine, Finished, Layout, Outcome};
use crate::state::StateMemory;
use crate::{Stream, StreamOptions, StreamOutput, StreamReport, query};

/// A stream, and the steps that each of its batches goes through.
#[must_use]
pub struct DatasetStream {
    stream: Stream,
    session: Session,
    steps: Box<dyn Fn(Dataset) -> Result<Dataset> + Send + Sync>,
}

impl Stream {
    /// Has `steps` make a dataset of each batch. They keep no state: a sort or a join sees one batch alone.
    pub fn each_batch(
        self,
        session: &Session,
        steps: impl Fn(Dataset) -> Result<Dataset> + Send + Sync + 'static,
    ) -> DatasetStream {
        DatasetStream { stream: self, session: session.clone(), steps: Box::new(steps) }
    }
}

impl DatasetStream {
    /// Runs the query until it ends, is stopped or fails. `registry` opens the output and the checkpoint.
    pub async fn write(
        self,
        registry: &Registry,
        output: impl Into<StreamOutput>,
        options: StreamOptions,
    ) -> Result<StreamReport> {
        let empty = (self.steps)(self.session.table(Table::from_batches(self.stream.schema(), Vec::new())))?;
        let layout = Layout {
            streams: vec![self.stream.clone()],
            schema: empty.schema(),
            // Functions cannot be compared, and there is no state that a change could spoil.
            plan: "steps on each batch".into(),
            planner: "dataset".into(),
            stores: Vec::new(),
            partitions: 1,
            follows_watermark: false,
            warnings: Vec::new(),
            memory: StateMemory::new(0, std::env::temp_dir()),
            quota: MemoryQuota::default(),
            is_remote: false,
        };
        query::run(registry, layout, &self, output.into(), options).await
    }
}

/// A batch's table, whose rows are counted.
struct Counted(Arc<Batch>);

#[async_trait]
impl ScanPlanner for Counted {
    fn schema(&self) -> SchemaRef {
        self.0.inputs[0].stream.schema()
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        self.0.inputs[0].scan(&request.columns)?.plan().await
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let scan = self.0.inputs[0].scan(&request.columns);
        let split = split.clone();
        Ok(stream::once(async move { scan?.read(&split).await }).try_flatten().boxed())
    }
}

#[async_trait]
impl Engine for DatasetStream {
    async fn start(&self, batch: Arc<Batch>) -> Result<Outcome> {
        let rows = (self.steps)(self.session.table(Table::new(Counted(batch))))?;
        Ok(Outcome { partitions: vec![rows.stream()], finished: future::ok(Finished::default()).boxed() })
    }
}
