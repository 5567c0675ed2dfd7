//! The result of an earlier job as a table, which is how executors keep a persisted frame.

use std::sync::Arc;

use ballista_core::serde::protobuf::PartitionStats;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{
    BatchStream, DataSource, Error, Estimate, Input, Result, ScanPlan, ScanPlanner, ScanRequest, Split,
    Statistics, Table, async_trait,
};
use serde::{Deserialize, Serialize};

use crate::blocks::{Block, Fetcher, Fetching, Share, rows_of};
use crate::protocol::{Holder, StorageFolder, from_json, to_json};

const NAME: &str = "persisted";
const OPTION: &str = "parts";

/// Where a job's result lies.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeptResult {
    pub(crate) job: String,
    stage: usize,
    storage: Option<StorageFolder>,
    holders: Vec<Holder>,
    /// By their holders, so that a task's neighbouring splits are on one executor.
    parts: Vec<Part>,
}

/// Its holder's number, its block, its rows and its bytes in memory.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Part(usize, Block, u64, u64);

impl KeptResult {
    pub(crate) fn new(job: String, storage: Option<StorageFolder>, locations: &[PartitionLocation]) -> Self {
        let mut own = Self { job, storage, ..Self::default() };
        for location in locations {
            let (share, figures): (_, PartitionStats) =
                (Share::at(location), location.partition_stats.into());
            let holder = own.holders.iter().position(|known| *known == share.holder).unwrap_or_else(|| {
                own.holders.push(share.holder);
                own.holders.len() - 1
            });
            let part =
                |block: &Block| Part(holder, *block, figures.num_rows as u64, figures.num_bytes as u64);
            own.parts.extend(share.blocks.iter().map(part));
            own.stage = share.stage;
        }
        own.parts.sort_by_key(|part| part.0);
        own
    }

    pub(crate) fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.2).sum()
    }

    /// What any process of the cluster opens to read it.
    pub(crate) fn to_input(&self, schema: SchemaRef) -> Result<Input> {
        Ok(Input::new(format!("{NAME}://{}", self.job))
            .format(NAME)
            .option(OPTION, to_json(self)?)
            .schema(schema))
    }

    /// How the error begins of a task that misses any of it.
    pub(crate) fn loss(&self) -> String {
        format!("the persisted rows of job {} are lost", self.job)
    }
}

/// The executor that holds a split of a table of `format`, if that is this one.
pub(super) fn holder_of(format: &str, split: &Split) -> Option<String> {
    (format == NAME).then(|| split.content().ok()).flatten().map(|(_, executor): (usize, String)| executor)
}

pub(super) struct KeptSource(pub(super) Arc<Fetcher>);

#[async_trait]
impl DataSource for KeptSource {
    fn name(&self) -> &str {
        NAME
    }

    fn read_options(&self) -> &[&str] {
        &[OPTION]
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let given = input.options.get(OPTION).zip(input.schema.clone());
        let (kept, schema) =
            given.ok_or_else(|| Error::invalid_argument("only `persist` makes such a table"))?;
        Ok(Table::new(KeptTable { kept: from_json(kept)?, schema, fetcher: self.0.clone() }))
    }
}

struct KeptTable {
    kept: KeptResult,
    schema: SchemaRef,
    fetcher: Arc<Fetcher>,
}

impl KeptTable {
    fn part(&self, at: usize) -> Result<(&Holder, Part)> {
        let found = self.kept.parts.get(at).and_then(|part| Some((self.kept.holders.get(part.0)?, *part)));
        found.ok_or_else(|| Error::invalid_argument("this split is another table's"))
    }
}

#[async_trait]
impl ScanPlanner for KeptTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    async fn plan(&self, _: &ScanRequest) -> Result<ScanPlan> {
        let split = |at| {
            let ((holder, Part(_, _, rows, bytes)), mut figures) = (self.part(at)?, Statistics::default());
            (figures.rows, figures.bytes) = (Estimate::Exact(rows), Estimate::Estimated(bytes));
            Ok(Split::new(&(at, holder.executor()))?.with_statistics(figures))
        };
        Ok(ScanPlan::new((0..self.kept.parts.len()).map(split).collect::<Result<_>>()?))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (holder, Part(_, block, ..)) = self.part(split.content::<(usize, String)>()?.0)?;
        let share = Share {
            holder: holder.clone(),
            job: self.kept.job.clone(),
            stage: self.kept.stage,
            blocks: vec![block],
        };
        let (columns, loss) = (request.columns.clone(), self.kept.loss());
        let rows = rows_of(
            Fetching::new(self.fetcher.clone(), self.kept.storage.clone()),
            vec![share],
            &self.schema,
        )?;
        let rows = rows.map_err(move |error| Error::invalid_data(format!("{loss}: {}", error.message())));
        Ok(rows.map(move |batch| Ok(batch?.project(&columns)?)).boxed())
    }
}
