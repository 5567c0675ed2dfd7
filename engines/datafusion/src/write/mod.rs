//! Writing in two phases: [`StageExec`] on each partition, here or on a cluster, under one [`CommitExec`].

mod commit;
mod stage;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{Partitioning, PlanProperties};
use overhand_sdk::{JobId, Output, Registry, Result, Sink, WriteJob};
use tokio::sync::OnceCell;

pub(crate) use commit::CommitExec;
pub use stage::StageExec;

use crate::background::random_id;

/// One write to one sink. Clones share the sink, which each process opens for itself.
#[derive(Clone)]
pub struct Destination {
    /// Where the rows go.
    pub output: Output,
    /// The write.
    pub job: WriteJob,
    /// What the sink wants each writer's rows grouped by.
    pub clustering: Vec<String>,
    registry: Registry,
    sink: Arc<OnceCell<Arc<dyn Sink>>>,
}

impl Destination {
    /// A new write.
    pub(crate) async fn open(registry: &Registry, output: Output, schema: SchemaRef) -> Result<Self> {
        let job = WriteJob::new(JobId(random_id()), schema, output.mode);
        let mut destination = Self::joining(registry, output, job, Vec::new());
        destination.clustering = destination.sink().await?.clustering().to_vec();
        Ok(destination)
    }

    /// A write that another process has opened.
    pub fn joining(registry: &Registry, output: Output, job: WriteJob, clustering: Vec<String>) -> Self {
        Self { output, job, clustering, registry: registry.clone(), sink: Arc::default() }
    }

    async fn sink(&self) -> Result<&Arc<dyn Sink>> {
        self.sink.get_or_try_init(|| self.registry.sink(&self.output)).await
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, mode={:?}", self.output.location, self.job.mode)
    }
}

fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Final,
        Boundedness::Bounded,
    ))
}
