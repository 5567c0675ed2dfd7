//! One version of a table, to be read.

use std::sync::Arc;

use delta_kernel::SnapshotRef;
use delta_kernel::table_features::Operation;
use overhand_sdk::{Result, async_trait};

use super::columns::columns_of;
use super::files::{Add, DeletionVector, for_each_file};
use super::log::{Log, kernel_error};
use crate::lake::{self, Column, Columns, DataFile, Deletions, Places, Planner, Reader};

#[derive(Clone)]
pub(super) struct Version {
    pub(super) log: Log,
    pub(super) snapshot: SnapshotRef,
    pub(super) columns: Arc<Columns>,
    pub(super) partition: Vec<Column>,
    /// For a batch of a stream: its name, and the files that stand in for the version's own.
    pub(super) batch: Option<(String, Arc<[Add]>)>,
}

impl Version {
    /// Refuses a table that needs a feature which we cannot read.
    pub(super) fn new(log: Log, snapshot: SnapshotRef) -> Result<Self> {
        let table = snapshot.table_configuration();
        let describe = || {
            table.ensure_operation_supported(Operation::Scan).map_err(kernel_error)?;
            let columns = columns_of(&snapshot.schema(), table.column_mapping_mode())?;
            let named = |name: &String| Ok(columns.all[columns.position(name)?].clone());
            Ok((table.logical_partition_columns().iter().map(named).collect::<Result<_>>()?, columns))
        };
        let (partition, columns) = describe().map_err(|error: overhand_sdk::Error| error.at(log.name()))?;
        Ok(Self { log, snapshot, columns, partition, batch: None })
    }

    pub(super) fn table_id(&self) -> &str {
        self.snapshot.table_configuration().metadata().id()
    }

    pub(super) fn partition_names(&self) -> Vec<String> {
        self.partition.iter().map(|column| column.name().to_owned()).collect()
    }
}

#[async_trait]
impl lake::Snapshot for Version {
    type Deletes = Option<DeletionVector>;

    fn places(&self) -> &Places {
        &self.log.places
    }

    fn columns(&self) -> &Arc<Columns> {
        &self.columns
    }

    fn partition_by(&self) -> Vec<String> {
        self.partition_names()
    }

    /// A copy of a table keeps its id, and goes its own way.
    fn version(&self) -> String {
        let own =
            self.batch.as_ref().map_or_else(|| self.snapshot.version().to_string(), |(name, _)| name.clone());
        format!("delta {} {} {own}", self.log.places.root.key(), self.table_id())
    }

    async fn plan(&self, mut planner: Planner) -> Result<Planner> {
        let Self { snapshot, partition, batch, .. } = self.clone();
        let plan = move |engine: &dyn delta_kernel::Engine| {
            let mut offer =
                |add: Add| planner.offer(add.to_file(&partition)?, add.statistics(&planner.columns));
            match batch {
                Some((_, files)) => files.iter().cloned().try_for_each(&mut offer)?,
                None => for_each_file(engine, snapshot, offer)?,
            }
            Ok(planner)
        };
        self.log.run(plan).await
    }

    async fn deletions(&self, file: &DataFile<Self::Deletes>, _: &Reader) -> Result<Deletions> {
        // If this job overwrites the table, it must not drop what was committed after this version,
        // unless it has asked for the past.
        if self.snapshot.is_built_as_latest() {
            self.log.places.stores.overwrites.note_read(&self.log.places.root, self.snapshot.version());
        }
        DeletionVector::read(file.deletes.as_ref(), &self.log).await
    }
}
