//! Ranges of offsets as a table: a batch of a stream, or all that topics hold now.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::size::BATCH_ROWS;
use overhand_sdk::{
    BatchStream, Error, Estimate, Result, ScanPlan, ScanPlanner, ScanRequest, Split, Statistics, Table,
    async_trait,
};

use super::address::Address;
use super::cluster::Cluster;
use super::fetch::Fetcher;
use super::offsets::{Bound, OffsetRange, Positions};
use super::rows::RowFormat;
use crate::streams::DataLoss;

const DEFAULT_SPLIT_RECORDS: usize = 500_000;
/// For sharing splits among tasks, which goes by bytes.
const GUESSED_RECORD_BYTES: u64 = 100;

/// How one table or stream reads any range.
pub(super) struct Reader {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) format: Arc<RowFormat>,
    split_records: usize,
    needs_check: AtomicBool,
}

impl Reader {
    pub(super) async fn open(address: &Address, schema: Option<SchemaRef>) -> Result<Self> {
        let (format, on_data_loss) = (RowFormat::new(address, schema)?, DataLoss::of(&address.options)?);
        let split_records =
            address.options.parse("split_records")?.map_or(DEFAULT_SPLIT_RECORDS, NonZeroUsize::get);
        Ok(Self {
            fetcher: Fetcher::new(Cluster::connect(address).await?, on_data_loss),
            needs_check: format.needs_check().into(),
            format,
            split_records,
        })
    }

    pub(super) async fn table(&self, start: &Positions, end: &Positions) -> Result<Table> {
        let (fetcher, format) = (self.fetcher.clone(), self.format.clone());
        let ranges = start.ranges_to(end, self.split_records);
        Ok(Table::new(Ranges { fetcher, format, warnings: self.check(&ranges).await?, ranges }))
    }

    /// Holds the schema to the first records that it ever gets, and gives the warnings.
    async fn check(&self, ranges: &[OffsetRange]) -> Result<Vec<String>> {
        for range in ranges.iter().filter(|_| self.needs_check.load(Ordering::Relaxed)) {
            let mut fetches = self.fetcher.records(range.clone());
            while let Some(records) = fetches.try_next().await? {
                if records.iter().any(|record| record.value.is_some()) {
                    let warnings = self.format.check(&records, &self.fetcher.cluster.name)?;
                    self.needs_check.store(false, Ordering::Relaxed);
                    return Ok(warnings);
                }
            }
        }
        Ok(Vec::new())
    }
}

/// The records that the topics have now, between the options `start` and `end`.
pub(super) async fn open(address: Address, schema: Option<SchemaRef>) -> Result<Table> {
    let (start, end) = (
        Bound::of(&address.options, "start", Bound::Earliest)?,
        Bound::of(&address.options, "end", Bound::Latest)?,
    );
    let reader = Reader::open(&address, schema).await?;
    let find = reader.fetcher.cluster.run(|cluster| async move {
        let topics = cluster.existing(&address.subscription).await?;
        if topics.is_empty() {
            return Err(Error::new(overhand_sdk::ErrorKind::NotFound, "no topic matches the pattern")
                .at(&cluster.name));
        }
        Ok((start.find(&cluster, &topics, -2).await?, end.find(&cluster, &topics, -1).await?))
    });
    let (start, end) = find.await?;
    reader.table(&start, &end).await
}

struct Ranges {
    fetcher: Arc<Fetcher>,
    format: Arc<RowFormat>,
    ranges: Vec<OffsetRange>,
    warnings: Vec<String>,
}

#[async_trait]
impl ScanPlanner for Ranges {
    fn schema(&self) -> SchemaRef {
        self.format.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn prefetches(&self) -> bool {
        true
    }

    async fn plan(&self, _: &ScanRequest) -> Result<ScanPlan> {
        let split = |range: &OffsetRange| {
            // Markers, aborted records and compaction all leave offsets with no row.
            let (mut statistics, offsets) = (Statistics::default(), range.end.abs_diff(range.start));
            statistics.rows = Estimate::Estimated(offsets);
            statistics.bytes = Estimate::Estimated(offsets.saturating_mul(GUESSED_RECORD_BYTES));
            Ok(Split::new(range)?.with_statistics(statistics))
        };
        Ok(ScanPlan::new(self.ranges.iter().map(split).collect::<Result<_>>()?))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let decoder = self.format.decoder(request)?;
        let batches = self.fetcher.records(split.content()?).map_ok(move |records| {
            stream::iter(Vec::from_iter(records.chunks(BATCH_ROWS).map(|some| decoder.decode(some))))
        });
        Ok(batches.try_flatten().boxed())
    }
}
