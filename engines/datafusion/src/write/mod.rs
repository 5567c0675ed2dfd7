//! Writing in two phases: [`StageExec`] on each partition, here or on a cluster, under one [`CommitExec`].

mod clustering;
mod commit;
pub(crate) mod options;
pub(crate) mod progress;
mod stage;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{Partitioning, PlanProperties};
use overhand_sdk::types::without_category_order;
use overhand_sdk::{DataSource, Output, Registry, Result, Sink, Table, WriteJob};
use tokio::sync::OnceCell;

pub use clustering::ordering_of;
pub use commit::CommitExec;
pub use stage::{StageExec, cast_to};

use crate::memory::quota_in;
use crate::scan::Invalidator;
use crate::stock_formats::CopyFormat;

/// One write to one sink. Clones share the sink, which each process opens for itself.
#[derive(Clone)]
pub struct Destination {
    /// Where the rows go.
    pub output: Output,
    /// The write.
    pub job: WriteJob,
    /// What the sink wants each writer's rows grouped by.
    pub clustering: Vec<String>,
    /// If not, rows show as they are written, and no task may run twice.
    pub is_atomic: bool,
    /// Where they show then.
    pub(crate) live_place: Option<String>,
    /// Set where the files are in one of DataFusion's formats, and not in one of the registry's.
    pub copy: Option<Arc<CopyFormat>>,
    /// The tables of this process that must look again once it has ended.
    pub(crate) readers: Vec<Invalidator>,
    registry: Registry,
    sink: Arc<OnceCell<Arc<dyn Sink>>>,
}

impl Destination {
    /// A new write.
    pub(crate) async fn open(
        registry: &Registry,
        mut output: Output,
        copy: Option<Arc<CopyFormat>>,
        schema: SchemaRef,
        runtime: &RuntimeEnv,
    ) -> Result<Self> {
        // Named here, so that a cluster's tasks write the same format.
        if output.format.is_none() && copy.is_none() {
            let governor = registry.governor(&output.location, &output.options).await;
            output.format = governor.map(|source| source.name().to_owned());
        }
        // Joins and sorts merge dictionaries, so that the categories are in no order any more.
        let job = WriteJob::to(&output, without_category_order(&schema));
        let mut destination = Self { copy, ..Self::joining(registry, output, job, Vec::new()) };
        let sink = destination.sink(runtime).await?.clone();
        (destination.clustering, destination.is_atomic) = (sink.clustering().to_vec(), sink.is_atomic());
        destination.live_place = sink.live_place();
        Ok(destination)
    }

    /// A write that another process has opened.
    pub fn joining(registry: &Registry, output: Output, job: WriteJob, clustering: Vec<String>) -> Self {
        let (live_place, copy, readers, sink) = Default::default();
        Self {
            output,
            job,
            clustering,
            is_atomic: true,
            live_place,
            copy,
            readers,
            registry: registry.clone(),
            sink,
        }
    }

    /// Refuses a query that reads `table` while its rows show there.
    pub fn check_apart_from(&self, table: &Table) -> Result<()> {
        table.check_apart_from(self.live_place.as_deref())
    }

    /// What knows the output's format, and which of its options are secret.
    pub fn source(&self) -> Result<Arc<dyn DataSource>> {
        match &self.copy {
            Some(_) => Ok(CopyFormat::file_source()),
            None => self.registry.source_for_output(&self.output).cloned(),
        }
    }

    async fn sink(&self, runtime: &RuntimeEnv) -> Result<&Arc<dyn Sink>> {
        let open = async || {
            let mut output = self.output.clone();
            if output.memory.limit().is_none() {
                output.memory = quota_in(&runtime.memory_pool);
            }
            match &self.copy {
                Some(copy) => copy.sink(&self.registry, runtime, &output, &self.job).await,
                None => self.registry.sink(&output).await,
            }
        };
        self.sink.get_or_try_init(open).await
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
