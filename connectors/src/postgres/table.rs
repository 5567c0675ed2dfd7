//! Reading a table by binary COPY, in ranges of its pages, under one snapshot.

use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions};
use overhand_sdk::arrow::datatypes::{Field, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Estimate, Expr, Filter, Result, ScanPlan, ScanPlanner, ScanRequest, Split,
    Statistics, Support, async_trait,
};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_postgres::binary_copy::{BinaryCopyOutRow, BinaryCopyOutStream};
use tokio_postgres::types::Type;

use super::address::Address;
use super::connection::Server;
use super::decode::{self, Raw};
use super::filters::Columns;
use super::snapshot::Snapshot;
use super::source::Source;

const DEFAULT_SPLIT_BYTES: u64 = 64 << 20;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct PostgresTable {
    server: Server,
    source: Source,
    split_bytes: u64,
    snapshot: OnceCell<Snapshot>,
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
            source: Source::open(&address).await?,
            server: address.server,
            snapshot: OnceCell::new(),
        })
    }

    fn sql(&self, filter: &Expr) -> Option<String> {
        let Source { columns, schema, is_utf8, .. } = &self.source;
        let find = |name: &str| columns.get(schema.index_of(name).ok()?);
        Columns { find: &find, is_utf8: *is_utf8 }.sql(&Filter::from_expr(filter)?)
    }

    fn query(&self, pages: &Pages, request: &ScanRequest) -> Result<String> {
        let pushed = |filter| {
            self.sql(filter)
                .ok_or_else(|| Error::invalid_argument(format!("`{filter}` is not for this table")))
        };
        let mut tests: Vec<String> = request.filters.iter().map(pushed).collect::<Result<_>>()?;
        tests.extend(pages.first.map(|page| format!("ctid >= '({page},0)'::tid")));
        tests.extend(pages.end.map(|page| format!("ctid < '({page},0)'::tid")));
        tests.push("TRUE".into());
        let columns: Vec<&str> =
            request.columns.iter().map(|at| self.source.columns[*at].expression.as_str()).collect();
        let limit = request
            .limit
            .and_then(|rows| i64::try_from(rows).ok())
            .map_or("ALL".into(), |rows| rows.to_string());
        let (columns, table, tests) = (columns.join(", "), &self.source.from, tests.join(" AND "));
        Ok(format!(
            "COPY (SELECT {columns} FROM {table} WHERE {tests} LIMIT {limit}) TO STDOUT (FORMAT binary)"
        ))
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
        self.sql(filter).map_or(Support::Unsupported, |_| Support::Exact)
    }

    async fn plan(&self, _request: &ScanRequest) -> Result<ScanPlan> {
        let Snapshot { id, size, .. } =
            self.snapshot.get_or_try_init(|| Snapshot::take(&self.server, &self.source)).await?;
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
        Ok(ScanPlan::new((0..count).map(split).collect::<Result<_>>()?))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (pages, server): (Pages, _) = (split.content()?, self.server.clone());
        let reader = Snapshot::join(&server, &self.source, &pages.snapshot).await?;
        let copy = reader.client.copy_out(&self.query(&pages, request)?).await;
        let copy = copy.map_err(|error| server.failed(error))?;
        let rows = BinaryCopyOutStream::new(copy, &vec![Type::BYTEA; request.columns.len()]);
        let state = (rows.map_err(move |error| server.failed(error)).fuse().boxed(), request.clone(), reader);
        let batches = stream::try_unfold(state, |(mut rows, request, reader)| async move {
            let (mut held, mut bytes) = (Vec::new(), 0);
            while held.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(row) = rows.try_next().await?
            {
                bytes += (0..request.columns.len())
                    .map(|at| 4 + value(&row, at).map_or(0, <[u8]>::len))
                    .sum::<usize>();
                held.push(row);
            }
            request.metrics.add_bytes_read(bytes as u64);
            let batch = batch_of(&held, &request.schema).map_err(|error| error.at(&reader.server.name))?;
            Ok((!held.is_empty()).then_some((batch, (rows, request, reader))))
        });
        Ok(batches.boxed())
    }
}

fn value(row: &BinaryCopyOutRow, column: usize) -> Option<&[u8]> {
    // The stream has checked the number of columns, and any bytes are a `Raw`.
    row.get::<Option<Raw>>(column).map(|Raw(bytes)| bytes)
}

fn batch_of(rows: &[BinaryCopyOutRow], schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(at, field): (usize, &Arc<Field>)| {
        let values: Vec<_> = rows.iter().map(|row| value(row, at)).collect();
        decode::column(field.data_type(), &values)
            .map_err(|error| error.at(format_args!("column `{}`", field.name())))
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows.len())),
    )?)
}
