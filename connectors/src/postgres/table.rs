//! Reading a table by binary COPY, in ranges of its pages, under one snapshot.

use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Estimate, Expr, Filter, Options, Result, ScanPlan, ScanPlanner, ScanRequest, Split,
    Statistics, Support, async_trait,
};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_postgres::Client;
use tokio_postgres::binary_copy::{BinaryCopyOutRow, BinaryCopyOutStream};
use tokio_postgres::types::{Kind, Type};

use super::connection::Address;
use super::decode::{self, Raw};
use super::filters::{Column, Columns};

const DEFAULT_SPLIT_BYTES: u64 = 64 << 20;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

pub(super) struct PostgresTable {
    address: Address,
    schema: SchemaRef,
    columns: Vec<Column>,
    is_utf8: bool,
    warnings: Vec<String>,
    split_bytes: u64,
    snapshot: OnceCell<Snapshot>,
}

struct Snapshot {
    /// Its transaction keeps the snapshot valid, and the table from being rewritten.
    _holder: Client,
    id: String,
    bytes: u64,
    page_bytes: u64,
    rows: Option<u64>,
    /// Whether the server can go straight to a range of pages, and they are all this table's own.
    has_pages: bool,
}

#[derive(Serialize, Deserialize)]
struct Pages {
    snapshot: String,
    first: Option<u64>,
    end: Option<u64>,
}

impl PostgresTable {
    pub(super) async fn open(address: Address, options: &Options) -> Result<Self> {
        let (client, numeric_scale) = (address.connect().await?, options.parse("numeric_scale")?);
        let failed = |error| address.failed(error);
        let all = client.prepare(&format!("SELECT * FROM {}", address.table)).await.map_err(failed)?;
        let encoding = client.query_one("SELECT current_setting('server_encoding') = 'UTF8'", &[]).await;
        let (mut fields, mut columns, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for stored in all.columns() {
            let name = escape_identifier(stored.name());
            let (expression, data_type) =
                match decode::arrow_type(stored.type_(), stored.type_modifier(), numeric_scale) {
                    Some(data_type) => (name, data_type),
                    None if matches!(stored.type_().kind(), Kind::Array(_)) => {
                        (format!("{name}::text[]"), DataType::new_list(DataType::Utf8, true))
                    }
                    None => (format!("{name}::text"), DataType::Utf8),
                };
            if *stored.type_() == Type::NUMERIC && data_type == DataType::Utf8 {
                warnings.push(format!(
                    "{}: column `{}` is read as text, since no decimal holds all that it may; set the option numeric_scale to read one",
                    address.name,
                    stored.name()
                ));
            }
            fields.push(Field::new(stored.name(), data_type.clone(), true));
            columns.push(Column { expression, data_type });
        }
        Ok(Self {
            is_utf8: encoding.and_then(|row| row.try_get(0)).map_err(failed)?,
            split_bytes: options.parse("split_bytes")?.unwrap_or(DEFAULT_SPLIT_BYTES),
            schema: Arc::new(Schema::new(fields)),
            snapshot: OnceCell::new(),
            address,
            columns,
            warnings,
        })
    }

    fn sql(&self, filter: &Expr) -> Option<String> {
        let find = |name: &str| self.columns.get(self.schema.index_of(name).ok()?);
        Columns { find: &find, is_utf8: self.is_utf8 }.sql(&Filter::from_expr(filter)?)
    }

    async fn take_snapshot(&self) -> Result<Snapshot> {
        let (client, table) = (self.address.connect().await?, &self.address.table);
        let describe = "SELECT pg_export_snapshot(), coalesce(pg_relation_size(oid), 0), current_setting('block_size')::int8, \
            reltuples::int8, relkind IN ('r', 'm') AND NOT relhassubclass AND current_setting('server_version_num')::int >= 140000 \
            FROM pg_class WHERE oid = $1::text::regclass";
        let taken = async {
            client
                .batch_execute(&format!(
                    "{BEGIN}; SET LOCAL idle_in_transaction_session_timeout = 0; SELECT FROM {table} LIMIT 0"
                ))
                .await?;
            let row = client.query_one(describe, &[table]).await?;
            let size = |at| row.try_get(at).map(|size: i64| u64::try_from(size).ok());
            let (bytes, page_bytes) = (size(1)?.unwrap_or(0), size(2)?.unwrap_or(0).max(1));
            Ok((row.try_get(0)?, bytes, page_bytes, size(3)?, row.try_get(4)?))
        };
        let (id, bytes, page_bytes, rows, has_pages) =
            taken.await.map_err(|error| self.address.failed(error))?;
        Ok(Snapshot { _holder: client, id, bytes, page_bytes, rows, has_pages })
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
            request.columns.iter().map(|at| self.columns[*at].expression.as_str()).collect();
        let limit = request
            .limit
            .and_then(|rows| i64::try_from(rows).ok())
            .map_or("ALL".into(), |rows| rows.to_string());
        let (columns, table, tests) = (columns.join(", "), &self.address.table, tests.join(" AND "));
        Ok(format!(
            "COPY (SELECT {columns} FROM {table} WHERE {tests} LIMIT {limit}) TO STDOUT (FORMAT binary)"
        ))
    }
}

#[async_trait]
impl ScanPlanner for PostgresTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn support(&self, filter: &Expr) -> Support {
        self.sql(filter).map_or(Support::Unsupported, |_| Support::Exact)
    }

    async fn plan(&self, _request: &ScanRequest) -> Result<ScanPlan> {
        let snapshot = self.snapshot.get_or_try_init(|| self.take_snapshot()).await?;
        let step = self.split_bytes.div_ceil(snapshot.page_bytes).max(1);
        let count =
            if snapshot.has_pages { (snapshot.bytes / snapshot.page_bytes).div_ceil(step).max(1) } else { 1 };
        let mut share = Statistics::default();
        if snapshot.bytes > 0 {
            share.bytes = Estimate::Estimated(snapshot.bytes / count);
            share.rows = snapshot.rows.map_or(Estimate::Unknown, |rows| Estimate::Estimated(rows / count));
        }
        let split = |number: u64| {
            let (first, end) =
                ((number > 0).then(|| number * step), (number + 1 < count).then(|| (number + 1) * step));
            Ok(Split::new(&Pages { snapshot: snapshot.id.clone(), first, end })?
                .with_statistics(share.clone()))
        };
        Ok(ScanPlan::new((0..count).map(split).collect::<Result<_>>()?))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (pages, client, address): (Pages, _, _) =
            (split.content()?, self.address.connect().await?, self.address.clone());
        let join = format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}", escape_literal(&pages.snapshot));
        client.batch_execute(&join).await.map_err(|error| address.failed(error))?;
        let copy =
            client.copy_out(&self.query(&pages, request)?).await.map_err(|error| address.failed(error))?;
        let rows = BinaryCopyOutStream::new(copy, &vec![Type::BYTEA; request.columns.len()]);
        let rows = rows.map_err({
            let address = address.clone();
            move |error| address.failed(error)
        });
        let state = (rows.fuse().boxed(), request.clone(), address, client);
        let batches = stream::try_unfold(state, |(mut rows, request, address, client)| async move {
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
            let batch = batch_of(&held, &request.schema).map_err(|error| error.at(&address.name))?;
            Ok((!held.is_empty()).then_some((batch, (rows, request, address, client))))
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
