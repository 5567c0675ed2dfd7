//! A dataset as a table, which works wherever a source does.

use std::sync::Mutex;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::random_id;
use overhand_sdk::{
    BatchStream, Error, Estimate, Result, ScanPlan, ScanPlanner, ScanRequest, Split, Table, async_trait,
};
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_storage::internal::Partitioning;

use super::Dataset;
use crate::execution::output;
use crate::execution::send::{send_prepared, stream_of};
use crate::partitions::{DeterministicLevel, Parts};
use crate::plan::Step;
use crate::scheduler::Job;

impl Dataset {
    /// The rows as a table, with a split for each partition. Planning a scan of it runs the dataset's
    /// shuffles, once. Its splits can be read only in this process.
    pub fn into_table(self) -> Table {
        Table::new(DatasetTable { dataset: self, latest: Mutex::default() })
    }

    /// As [`into_table`](Self::into_table), but the source itself where there is no step, which takes an engine's filters.
    #[doc(hidden)]
    pub fn into_nearest_table(self) -> Table {
        match &self.plan.step {
            Step::Scan(source) if source.is_whole() => source.table.clone(),
            _ => self.into_table(),
        }
    }
}

struct DatasetTable {
    dataset: Dataset,
    latest: Mutex<Option<Prepared>>,
}

#[derive(Clone)]
struct Prepared {
    /// Rows that were discarded and computed again may lie in other partitions, so splits never mix two.
    generation: u64,
    parts: Parts,
    partitioning: Partitioning,
    bytes: Option<u64>,
}

impl DatasetTable {
    async fn prepared(&self) -> Result<Prepared> {
        let is_current = |prepared: &Prepared| prepared.parts.check_current().is_ok();
        if let Some(current) = lock(&self.latest).clone().filter(is_current) {
            return Ok(current);
        }
        let Dataset { session, plan } = &self.dataset;
        let prepare = Job::run(session, plan, "prepare", async |job, plan| {
            let (parts, properties) =
                (output::store(job.clone(), plan.clone()).await?, job.properties(&plan).await?);
            Ok(Prepared {
                generation: random_id(),
                parts,
                partitioning: properties.partitioning.clone(),
                bytes: properties.bytes,
            })
        });
        let (_, fresh) = prepare.await?;
        let latest = &mut *lock(&self.latest);
        Ok(latest.insert(latest.clone().filter(is_current).unwrap_or(fresh)).clone())
    }
}

#[async_trait]
impl ScanPlanner for DatasetTable {
    fn schema(&self) -> SchemaRef {
        self.dataset.schema()
    }

    fn warnings(&self) -> Vec<String> {
        self.dataset.warnings()
    }

    async fn plan(&self, _request: &ScanRequest) -> Result<ScanPlan> {
        let Prepared { generation, parts, partitioning, bytes } = self.prepared().await?;
        let split = |(index, number): (usize, &usize)| {
            let split = Split::new(&(generation, index))?;
            Ok(if partitioning.count.is_some() { split.with_partition(*number as u32) } else { split })
        };
        let mut plan = ScanPlan::new(parts.numbers.iter().enumerate().map(split).collect::<Result<_>>()?);
        plan.statistics.bytes = bytes.map_or(Estimate::Unknown, Estimate::Estimated);
        (plan.partitioning, plan.partitions) = (partitioning.keys, partitioning.count);
        (plan.ordering, plan.is_sorted) = (partitioning.ordering, partitioning.is_sorted);
        plan.is_repeatable = parts.determinism != DeterministicLevel::Indeterminate;
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (generation, index): (u64, usize) = split.content()?;
        let latest = lock(&self.latest).clone();
        let prepared = latest.filter(|latest| latest.generation == generation && index < latest.parts.len());
        let prepared = prepared.ok_or_else(|| {
            Error::invalid_argument("the dataset's rows were computed again after this scan was planned")
                .with_hint("run the query again")
        })?;
        let (part, columns) = (prepared.parts.only(index), request.columns.clone());
        let Dataset { session, plan } = self.dataset.clone();
        let batches = stream_of(session, plan, |job, _, out| send_prepared(job, part, out));
        Ok(batches.map(move |batch| Ok(batch?.project(&columns)?)).boxed())
    }
}
