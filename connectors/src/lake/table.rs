//! One version of a lake table, as the SDK's table.

use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{
    BatchStream, Error, Expr, Input, QuotaReservation, Result, ScanPlan, ScanPlanner, ScanRequest, Split,
    Support, Table, async_trait,
};
use serde::de::DeserializeOwned;

use super::layout::stored_type;
use super::planner::FileSplit;
use super::reader::Wanted;
use super::{Columns, DataFile, Deletions, Places, Planner, Reader};
use crate::columns::convert::adapt;
use crate::sync::lock;

/// What a format knows of one version of a table.
#[async_trait]
pub(crate) trait Snapshot: Send + Sync + 'static {
    type Deletes: DeserializeOwned + Send + Sync;

    fn places(&self) -> &Places;

    fn columns(&self) -> &Arc<Columns>;

    /// The columns whose values are partitions as they are.
    fn partition_by(&self) -> Vec<String>;

    /// Tells it from every other version of every table.
    fn version(&self) -> String;

    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Offers `planner` each file that may have wanted rows, in the same order each time.
    async fn plan(&self, planner: Planner) -> Result<Planner>;

    /// Called before any rows of `file` are read.
    async fn deletions(&self, file: &DataFile<Self::Deletes>, reader: &Reader) -> Result<Deletions>;
}

pub(crate) struct LakeTable<S> {
    snapshot: S,
    reader: Reader,
    /// The table's own, or one that was given. That may leave columns out, and hold values in another way, as SQL does.
    schema: SchemaRef,
    settings: String,
    /// For the splits of the latest plan.
    memory: Mutex<Option<QuotaReservation>>,
}

impl<S: Snapshot> LakeTable<S> {
    pub(crate) fn open(snapshot: S, input: &Input) -> Result<Table> {
        if !input.more_locations.is_empty() {
            return Err(
                Error::unsupported("each lake table is read on its own").with_hint("take their union")
            );
        }
        let (columns, options) = (snapshot.columns(), &input.options);
        let is_alike = |given: &&SchemaRef| {
            given.fields().iter().all(|given| {
                let own = columns.schema.field_with_name(given.name());
                own.is_ok_and(|own| stored_type(given.data_type()) == stored_type(own.data_type()))
            })
        };
        Ok(Table::new(Self {
            reader: Reader::new(columns.matching.clone(), options, &input.memory)?,
            schema: input.schema.as_ref().filter(is_alike).unwrap_or(&columns.schema).clone(),
            settings: serde_json::json!([options.get("calendar"), options.get("writer_zone")]).to_string(),
            memory: Mutex::default(),
            snapshot,
        }))
    }
}

#[async_trait]
impl<S: Snapshot> ScanPlanner for LakeTable<S> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.snapshot.warnings()
    }

    fn partition_by(&self) -> Vec<String> {
        self.snapshot.partition_by()
    }

    fn prefetches(&self) -> bool {
        self.snapshot.places().root.local().is_none()
    }

    fn support(&self, _filter: &Expr) -> Support {
        Support::Inexact
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let root = &self.snapshot.places().root;
        lock(&self.memory).take();
        let planner = Planner::new(self.snapshot.columns().clone(), request, &root.memory)?;
        let (mut plan, memory) = self.snapshot.plan(planner).await?.finish();
        *lock(&self.memory) = Some(memory);
        plan.version = Some(format!("{} {}", self.snapshot.version(), self.settings));
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let FileSplit::<DataFile<S::Deletes>>(file, share, digest) = split.content()?;
        let (table, places) = (self.snapshot.columns(), self.snapshot.places());
        // Another process has planned it, and may have seen another version.
        if digest != table.digest {
            return Err(Error::invalid_data("its columns changed while the job was starting")
                .at(&places.root.name)
                .with_hint("run the job again"));
        }
        let (mut own, is_converted) = (request.clone(), self.schema != table.schema);
        // They test values as the engine holds them.
        own.runtime_filters.retain(|_| !is_converted);
        let wanted = Wanted {
            columns: table.among(&request.schema)?,
            constants: &file.constants,
            deletions: self.snapshot.deletions(&file, &self.reader).await?,
            share,
            request: own,
        };
        let batches = self.reader.read(places.file(&file.url, file.size)?, wanted).await?;
        let schema = request.schema.clone();
        Ok(if is_converted { batches.map(move |batch| adapt(&batch?, &schema)).boxed() } else { batches })
    }
}
