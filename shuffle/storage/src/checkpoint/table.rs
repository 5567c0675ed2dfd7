//! A committed checkpoint as a table.

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt};
use overhand_sdk::{
    BatchStream, Expr, Filter, Folder, Result, ScanPlan, ScanPlanner, ScanRequest, Split, Support, Table,
    async_trait,
};

use super::manifest::{MANIFEST, Manifest};

struct CheckpointTable {
    folder: Arc<dyn Folder>,
    manifest: Arc<Manifest>,
    schema: SchemaRef,
}

/// The rows of the checkpoint that `manifest` describes.
pub fn table_of(folder: Arc<dyn Folder>, manifest: Arc<Manifest>) -> Result<Table> {
    let schema =
        manifest.schema().map_err(|error| error.at(format_args!("{folder}/{MANIFEST} is damaged")))?;
    Ok(Table::new(CheckpointTable { folder, manifest, schema }))
}

#[async_trait]
impl ScanPlanner for CheckpointTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn support(&self, filter: &Expr) -> Support {
        Filter::from_expr(filter).map_or(Support::Unsupported, |_| Support::Inexact)
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let Manifest { id, partitioning, parts, .. } = &*self.manifest;
        let filters: Vec<_> = request.filters.iter().filter_map(Filter::from_expr).collect();
        let mut splits = Vec::new();
        for part in
            parts.iter().filter(|part| filters.iter().all(|filter| filter.may_match(&part.statistics)))
        {
            let split = Split::new(&(id, part.number))?.with_statistics(part.statistics.clone());
            splits.push(split.with_partition(part.number));
        }
        let mut plan = ScanPlan::new(splits);
        (plan.partitioning, plan.partitions) = (partitioning.keys.clone(), partitioning.count);
        (plan.ordering, plan.is_sorted) = (partitioning.ordering.clone(), partitioning.is_sorted);
        plan.version = Some(format!("checkpoint {id:016x}"));
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let ((id, number), parts): ((u64, u32), _) = (split.content()?, &self.manifest.parts);
        let found =
            parts.binary_search_by_key(&number, |part| part.number).ok().filter(|_| id == self.manifest.id);
        let at = found.ok_or_else(|| super::replaced(&*self.folder))?;
        let batches =
            parts[at].file.batches(&self.folder, &self.schema, &request.columns, &request.metrics)?;
        let shared = (self.folder.clone(), self.manifest.clone());
        let explain = move |error| {
            let (folder, manifest) = shared.clone();
            async move { super::explained(error, &*folder, &manifest).map(Err).await }
        };
        Ok(batches.or_else(explain).boxed())
    }
}
