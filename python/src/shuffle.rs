//! The shuffle manager, for an engine that schedules its own tasks.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use overhand_cli::steps::parse_aggregates;
use overhand_sdk::{ExpressionScan, Result};
use overhand_shuffle::{
    Aggregation, HashPartitioner, MapId, MemoryBudget, ReadRange, RoundRobinPartitioner, ShuffleConfig,
    ShuffleDependency, ShuffleHandle, ShuffleId, ShuffleManager as _, SortShuffleManager, TaskContext,
    write_map,
};
use pyo3::prelude::*;

use crate::dataset::sort_keys;
use crate::errors::Raise;
use crate::reader::Reader;
use crate::runtime::{Owned, run};
use crate::schema::Schema;
use crate::session::bytes;
use crate::source::Source;

struct Shared {
    manager: SortShuffleManager,
    budget: MemoryBudget,
    next_id: AtomicU32,
}

#[pyclass(frozen, module = "overhand._native")]
pub(crate) struct ShuffleManager(Owned<Arc<Shared>>);

/// As `overhand/_shuffle.py` describes it.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Dependency {
    partitions: u32,
    by: Vec<String>,
    sort_by: Vec<String>,
    aggregates: Option<String>,
    serializer: String,
}

impl Dependency {
    fn over(self, Schema(schema): &Schema) -> Result<ShuffleDependency> {
        let mut dependency = match self.by.is_empty() && self.aggregates.is_none() {
            true => ShuffleDependency::new(schema.clone(), RoundRobinPartitioner::new(self.partitions)),
            false => ShuffleDependency::new(schema.clone(), HashPartitioner::new(&self.by, self.partitions)),
        };
        if let Some(aggregates) = &self.aggregates {
            dependency = dependency
                .with_aggregator(Aggregation::new(self.by, parse_aggregates(aggregates)?))
                .with_map_side_combine(true);
        }
        Ok(dependency.with_key_ordering(sort_keys(&self.sort_by)?).with_serializer(self.serializer.parse()?))
    }
}

#[pymethods]
impl ShuffleManager {
    #[new]
    fn new(py: Python<'_>, memory: String, scratch: Vec<PathBuf>) -> PyResult<Self> {
        let make = async move {
            let config = ShuffleConfig::default();
            let manager = SortShuffleManager::new(if scratch.is_empty() {
                config
            } else {
                config.with_scratch(scratch)
            })?;
            Ok(Shared { manager, budget: MemoryBudget::new(bytes(&memory)?)?, next_id: AtomicU32::new(0) })
        };
        Owned::new(py, Arc::new(run(py, None, make)?)).map(Self)
    }

    fn register(
        &self,
        py: Python<'_>,
        schema: &Schema,
        maps: u32,
        dependency: Dependency,
    ) -> PyResult<Shuffle> {
        let shared = self.0.get()?.clone();
        let id = ShuffleId(shared.next_id.fetch_add(1, Ordering::Relaxed));
        let handle =
            dependency.over(schema).and_then(|own| shared.manager.register_shuffle(id, maps, own)).raise()?;
        Owned::new(py, (shared, handle)).map(Shuffle)
    }

    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        let shared = self.0.get()?.clone();
        run(py, None, async move { shared.manager.stop().await })
    }
}

#[pyclass(frozen, module = "overhand._native")]
pub(crate) struct Shuffle(Owned<(Arc<Shared>, ShuffleHandle)>);

#[pymethods]
impl Shuffle {
    /// Its writer, and why.
    fn choice(&self) -> PyResult<(String, String)> {
        let choice = self.0.get()?.1.choice();
        Ok((choice.kind.to_string(), choice.reason.clone()))
    }

    /// The partition, rows and bytes of each block.
    fn write(&self, py: Python<'_>, map: u32, rows: &Source) -> PyResult<Vec<(u32, u64, u64)>> {
        let ((shared, handle), rows) = (self.0.get()?.clone(), rows.clone());
        run(py, None, async move {
            let batches = rows.scan(0, &Vec::from_iter(0..rows.schema().fields().len()), &[]).await?;
            let status = write_map(
                &shared.manager,
                &handle,
                MapId(map),
                &TaskContext::new(shared.budget.clone()),
                batches,
            )
            .await?;
            Ok(status.partitions().map(|size| (size.partition.0, size.rows, size.bytes)).collect())
        })
    }

    fn read(&self, py: Python<'_>, start: u32, end: u32) -> PyResult<Reader> {
        let (shared, handle) = self.0.get()?;
        let batches = shared.manager.reader(
            handle,
            ReadRange::partitions(start..end),
            &TaskContext::new(shared.budget.clone()),
        );
        Reader::of(py, handle.output_schema(), batches.raise()?)
    }

    fn unregister(&self, py: Python<'_>) -> PyResult<bool> {
        let (shared, handle) = self.0.get()?.clone();
        run(py, None, async move { shared.manager.unregister_shuffle(handle.id()).await })
    }
}
