//! Reading a table in ranges of its primary key.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex, Weak};

use mysql_async::Row;
use mysql_async::prelude::Queryable;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::channel::mpsc;
use overhand_sdk::futures::{SinkExt, StreamExt, TryStreamExt, future, stream};
use overhand_sdk::{
    BatchStream, Error, Estimate, Expr, JobId, Result, ScanAggregate, ScanPlan, ScanPlanner, ScanRequest,
    Split, Statistics, Support, Value, async_trait,
};
use serde::{Deserialize, Serialize};

use super::connection::Server;
use super::decode;
use super::rows::RowDecoder;
use super::snapshot::{Reader, Snapshot};
use super::source::Source;
use super::splits::{self, Bound};
use crate::database::bad_rows::BadRows;
use crate::database::sql::select::Dialect;
use crate::sync::lock;

const DEFAULT_SPLIT_ROWS: u64 = 250_000;
/// By default there is a connection for each core, but the server has other clients too.
const MAX_DEFAULT_CONNECTIONS: usize = 8;

pub(super) struct MySqlTable {
    server: Arc<Server>,
    source: Arc<Source>,
    bad_rows: Arc<BadRows>,
    split_rows: u64,
    /// How many share a snapshot. `None` if each split is to have its own.
    connections: Option<u64>,
    /// Those of the scans that have not ended.
    snapshots: Mutex<HashMap<JobId, Weak<Snapshot>>>,
}

#[derive(Serialize, Deserialize)]
struct KeyRange {
    scan: JobId,
    first: Option<Bound>,
    end: Option<Bound>,
}

impl MySqlTable {
    pub(super) async fn open(server: Arc<Server>) -> Result<Self> {
        let options = &server.options;
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_CONNECTIONS);
        let connections = options.parse::<NonZero<u64>>("connections")?.map_or(cores as u64, u64::from);
        Ok(Self {
            split_rows: options.parse::<NonZero<u64>>("split_rows")?.map_or(DEFAULT_SPLIT_ROWS, u64::from),
            connections: options.parse("snapshot")?.unwrap_or(true).then_some(connections),
            bad_rows: Arc::new(BadRows::new(&server.name, options)?),
            source: Arc::new(Source::open(&mut server.connect().await?).await?),
            snapshots: Mutex::default(),
            server,
        })
    }

    /// The bounds between a scan's splits, their snapshot, and the figures of all their rows.
    async fn divide(&self, request: &ScanRequest) -> Result<(Vec<Bound>, Option<Arc<Snapshot>>, Statistics)> {
        let (source, mut statistics) = (&self.source, Statistics::default());
        let Some(stored) = &source.stored else { return Ok((Vec::new(), None, statistics)) };
        let mut connection = self.server.connect().await?;
        let select = source.select(&["*".into()], request, Vec::new(), None)?;
        let (examined, rows) = splits::estimate(&mut connection, &select).await?;
        statistics.rows = Estimate::Estimated(rows);
        statistics.bytes = Estimate::Estimated(rows.saturating_mul(stored.row_bytes.max(1)));
        let allowed = self.connections.map_or(u64::MAX, |count| if stored.has_snapshots { count } else { 1 });
        let count = examined.div_ceil(self.split_rows).min(allowed);
        if count < 2 || request.limit.is_some() {
            return Ok((Vec::new(), None, statistics));
        }
        let (all, _) = splits::estimate(&mut connection, &format!("SELECT * FROM {}", source.from)).await?;
        let bounds = splits::bounds(&mut connection, source, count - 1, all.div_ceil(count)).await?;
        if self.connections.is_none() || bounds.is_empty() {
            return Ok((bounds, None, statistics));
        }
        // One statement has one snapshot too.
        let snapshot = Snapshot::take(connection, &source.from, bounds.len() + 1).await?;
        Ok((if snapshot.is_some() { bounds } else { Vec::new() }, snapshot, statistics))
    }

    fn decoder(&self, request: &ScanRequest) -> Result<RowDecoder> {
        let (source, mut fetched) = (self.source.clone(), request.columns.clone());
        // The key is there to name a bad row by.
        let more = match self.bad_rows.are_set_aside() {
            true => Vec::from_iter(0..source.columns.len()),
            false if fetched.iter().any(|at| source.columns[*at].is_dated()) => source.key().to_vec(),
            false => Vec::new(),
        };
        fetched.extend(more.into_iter().filter(|at| !request.columns.contains(at)));
        let decoded = if self.bad_rows.are_set_aside() { &fetched } else { &request.columns };
        Ok(RowDecoder { schema: source.schema.project(decoded)?.into(), fetched, source })
    }
}

#[async_trait]
impl ScanPlanner for MySqlTable {
    fn schema(&self) -> SchemaRef {
        self.source.schema.clone()
    }

    fn support(&self, filter: &Expr) -> Support {
        self.source.support(filter)
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let (scan, (bounds, snapshot, mut share)) = (JobId::random(), self.divide(request).await?);
        for figure in [&mut share.rows, &mut share.bytes] {
            if let Estimate::Estimated(all) = figure {
                *all = all.div_ceil(bounds.len() as u64 + 1);
            }
        }
        let split = |at: usize| {
            let (first, end) =
                (at.checked_sub(1).map(|before| bounds[before].clone()), bounds.get(at).cloned());
            Ok(Split::new(&KeyRange { scan, first, end })?.with_statistics(share.clone()))
        };
        let mut plan = ScanPlan::new((0..=bounds.len()).map(split).collect::<Result<_>>()?);
        // In another process, a split has a snapshot of its own.
        plan.is_repeatable = false;
        let Some(snapshot) = snapshot else { return Ok(plan) };
        let snapshots = &mut *lock(&self.snapshots);
        snapshots.retain(|_, other| other.strong_count() > 0);
        snapshots.insert(scan, Arc::downgrade(&snapshot));
        Ok(plan.holding(snapshot))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (KeyRange { scan, first, end }, key) = (split.content()?, splits::range_columns(&self.source));
        let bound = |(bound, is_lower): (Option<Bound>, bool)| Some(splits::test(&key, &bound?, is_lower));
        let range = [(first, true), (end, false)].into_iter().filter_map(bound).collect::<Result<_>>()?;
        let decoder = self.decoder(request)?;
        let mut columns =
            Vec::from_iter(decoder.fetched.iter().map(|at| self.source.columns[*at].expression.clone()));
        columns.extend(columns.is_empty().then(|| "1".to_owned()));
        let limit = request.limit.filter(|_| !self.bad_rows.are_set_aside());
        let select = self.source.select(&columns, request, range, limit)?;
        let snapshot = lock(&self.snapshots).get(&scan).and_then(Weak::upgrade);
        let (server, bad_rows, request) = (self.server.clone(), self.bad_rows.clone(), request.clone());
        // The result borrows its connection, so one future owns both. The task that wants the rows drives it.
        let (mut sender, batches) = mpsc::channel(0);
        let fetch = async move {
            let mut reader = match snapshot {
                Some(snapshot) => snapshot.reader().await?,
                None => Reader::alone(&server).await?,
            };
            let mut result = reader
                .connection
                .parts()?
                .0
                .exec_iter(select, ())
                .await
                .map_err(|error| server.failed(error))?;
            loop {
                let batch = decoder.next_batch(&mut result, &bad_rows, &request, &server).await?;
                if result.is_empty() {
                    drop(result);
                    reader.give_back();
                    return sender.send(Ok(batch)).await.map_err(Error::external);
                }
                sender.send(Ok(batch)).await.map_err(Error::external)?;
            }
        };
        Ok(stream::select(batches, stream::once(fetch).try_filter_map(|()| future::ok(None))).boxed())
    }

    async fn aggregate(
        &self,
        aggregates: &[ScanAggregate],
        request: &ScanRequest,
    ) -> Result<Option<Vec<Value>>> {
        let pushed = self.source.aggregates(aggregates).filter(|_| !self.bad_rows.are_set_aside());
        let Some((columns, types)) = pushed else { return Ok(None) };
        let select = self.source.select(&columns, request, Vec::new(), None)?;
        let row: Option<Row> = Reader::alone(&self.server).await?.connection.first(&select, ()).await?;
        // For a zero date, it is the scan that gives the error.
        let value = |(at, data_type)| {
            let array =
                decode::column(data_type, [row.as_ref()?.as_ref(at)].into_iter(), decode::ZeroDates::Fail);
            Value::from_array(&array.ok()?, 0)
        };
        Ok(types.iter().enumerate().map(value).collect())
    }
}
