//! Reading a table by binary COPY, in ranges of its pages, under one snapshot.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use overhand_sdk::arrow::datatypes::{Field, SchemaRef};
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{
    BatchStream, Estimate, Expr, Result, ScanAggregate, ScanPlan, ScanPlanner, ScanRequest, Split,
    Statistics, Support, Value, async_trait,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::address::Address;
use super::connection::Server;
use super::snapshot::Snapshot;
use super::source::Source;
use super::{copy, decode};
use crate::database::network::prefetched;
use crate::database::sql::select::Dialect;
use crate::database::{BATCH_BYTES, BATCH_ROWS, columns};

const DEFAULT_SPLIT_BYTES: u64 = 64 << 20;

pub(super) struct PostgresTable {
    server: Server,
    source: Source,
    split_bytes: u64,
    holds_snapshot: bool,
    /// That of the scans which have not ended, and the same again if it is to outlive them.
    snapshot: Mutex<(Weak<Snapshot>, Option<Arc<Snapshot>>)>,
}

#[derive(Serialize, Deserialize)]
struct Pages {
    snapshot: String,
    first: Option<u64>,
    end: Option<u64>,
}

impl PostgresTable {
    pub(super) async fn open(address: Address) -> Result<Self> {
        Ok(Self {
            split_bytes: address.options.parse("split_bytes")?.unwrap_or(DEFAULT_SPLIT_BYTES),
            holds_snapshot: address.options.parse("hold_snapshot")?.unwrap_or(false),
            source: Source::open(&address).await?,
            server: address.server,
            snapshot: Mutex::default(),
        })
    }

    async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let (shared, held) = &mut *self.snapshot.lock().await;
        if let Some(snapshot) = shared.upgrade().filter(|own| self.holds_snapshot || !own.is_lost()) {
            return Ok(snapshot);
        }
        let snapshot = Arc::new(Snapshot::take(&self.server, &self.source).await?);
        (*shared, *held) = (Arc::downgrade(&snapshot), self.holds_snapshot.then(|| snapshot.clone()));
        Ok(snapshot)
    }

    /// The messages that hold the rows of `select`, a batch at a time.
    async fn copy(&self, select: &str, snapshot: &str) -> Result<BoxStream<'static, Result<Vec<Bytes>>>> {
        let reader = Snapshot::join(&self.server, &self.source, snapshot).await?;
        let copy = reader.client.copy_out(&format!("COPY ({select}) TO STDOUT (FORMAT binary)")).await;
        let messages = Box::pin(copy.map_err(|error| self.server.failed(error))?.fuse());
        // The driver hands over a few rows at a time, which is cheap only on its own thread.
        Ok(prefetched(stream::try_unfold((messages, reader), |(mut messages, reader)| async move {
            let (mut page, mut bytes) = (Vec::with_capacity(BATCH_ROWS), 0);
            while page.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(message) =
                    messages.try_next().await.map_err(|error| reader.server.failed(error))?
            {
                bytes += message.len();
                page.push(message);
            }
            Ok((!page.is_empty()).then_some((page, (messages, reader))))
        })))
    }
}

#[async_trait]
impl ScanPlanner for PostgresTable {
    fn schema(&self) -> SchemaRef {
        self.source.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        let as_text = self.source.columns.iter().zip(self.source.schema.fields());
        let warning = |(_, field): (_, &Arc<Field>)| {
            format!(
                "{}: column `{}` is read as text, since no decimal holds all that it may; set the option numeric_scale to read one",
                self.server.name,
                field.name()
            )
        };
        as_text.filter(|(column, _)| column.is_numeric_text()).map(warning).collect()
    }

    fn support(&self, filter: &Expr) -> Support {
        self.source.support(filter)
    }

    async fn plan(&self, _request: &ScanRequest) -> Result<ScanPlan> {
        let snapshot = self.snapshot().await?;
        let Snapshot { id, size, .. } = &*snapshot;
        let step = size.page_bytes.map_or(1, |page| self.split_bytes.div_ceil(page).max(1));
        let count = size.page_bytes.map_or(1, |page| (size.bytes / page).div_ceil(step).max(1));
        let mut share = Statistics::default();
        if size.bytes > 0 {
            share.bytes = Estimate::Estimated(size.bytes / count);
            share.rows = size.rows.map_or(Estimate::Unknown, |rows| Estimate::Estimated(rows / count));
        }
        let split = |number: u64| {
            let (first, end) =
                ((number > 0).then(|| number * step), (number + 1 < count).then(|| (number + 1) * step));
            Ok(Split::new(&Pages { snapshot: id.clone(), first, end })?.with_statistics(share.clone()))
        };
        Ok(ScanPlan::new((0..count).map(split).collect::<Result<_>>()?).holding(snapshot))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let Pages { snapshot, first, end } = split.content()?;
        let bound =
            |(page, operator): (Option<u64>, &str)| Some(format!("ctid {operator} '({},0)'::tid", page?));
        let bounds = [(first, ">="), (end, "<")].into_iter().filter_map(bound).collect();
        let columns =
            Vec::from_iter(request.columns.iter().map(|at| self.source.columns[*at].expression.clone()));
        let pages =
            self.copy(&self.source.select(&columns, request, bounds, request.limit)?, &snapshot).await?;
        let (request, name) = (request.clone(), self.server.name.clone());
        let decoded = move |page: Result<Vec<Bytes>>| {
            let page = page?;
            request.metrics.add_bytes_read(page.iter().map(|message| message.len() as u64).sum());
            let batch = copy::columns_of(&page, request.columns.len()).and_then(|(values, rows)| {
                columns::batch(&request.schema, rows, |at, field| {
                    decode::column(field.data_type(), &values[at])
                })
            });
            batch.map_err(|error| error.at(&name))
        };
        Ok(pages.map(decoded).boxed())
    }

    async fn aggregate(
        &self,
        aggregates: &[ScanAggregate],
        request: &ScanRequest,
    ) -> Result<Option<Vec<Value>>> {
        let Some((columns, types)) = self.source.aggregates(aggregates) else { return Ok(None) };
        let (select, snapshot) =
            (self.source.select(&columns, request, Vec::new(), None)?, self.snapshot().await?);
        let page = self.copy(&select, &snapshot.id).await?.try_concat().await?;
        let (values, _) = copy::columns_of(&page, types.len())?;
        // For an infinite date, say, it is the scan that gives the error.
        let value =
            |(data_type, value): (_, Vec<_>)| Value::from_array(&decode::column(data_type, &value).ok()?, 0);
        Ok(types.iter().zip(values).map(value).collect())
    }
}
