//! Reading a data file as rows of the table.

use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use overhand_sdk::arrow::compute::take;
use overhand_sdk::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, ErrorKind, Expr, MemoryQuota, Options, Result, ScanRequest, Table, Value,
};

use super::columns::{no_name, relabeled};
use super::planner::{Share, constant_row};
use super::{Column, Deletions, Matching};
use crate::StoredFile;
use crate::parquet::{OpenFile, PlainReader};

pub(crate) const READ_OPTIONS: &[&str] = &["calendar", "writer_zone", "statistics"];

#[derive(Clone)]
pub(crate) struct Reader {
    files: Arc<PlainReader>,
    matching: Matching,
}

/// What is wanted of one file.
pub(super) struct Wanted<'a> {
    pub(super) columns: Vec<Column>,
    pub(super) constants: &'a [(String, Value)],
    pub(super) deletions: Deletions,
    pub(super) share: Share,
    /// For its filters, its limit and its counters.
    pub(super) request: ScanRequest,
}

fn schema_of(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(Fields::from_iter(columns.iter().map(|own| own.field.clone()))))
}

impl Reader {
    pub(crate) fn new(matching: Matching, options: &Options, memory: &MemoryQuota) -> Result<Self> {
        Ok(Self { files: Arc::new(PlainReader::new(options, memory)?), matching })
    }

    /// Those `columns` of a whole file, in its order. Rows that fail `filter` may be left out.
    pub(crate) async fn read_whole(
        &self,
        file: StoredFile,
        (columns, constants): (&[Column], &[(String, Value)]),
        filter: Option<Expr>,
        deletions: Deletions,
    ) -> Result<BatchStream> {
        // Only a scan can make a request.
        let mut request =
            Table::from_batches(schema_of(columns), Vec::new()).scan().build()?.request().clone();
        request.filters.extend(filter);
        self.read(
            file,
            Wanted { columns: columns.to_vec(), constants, deletions, share: Share::WHOLE, request },
        )
        .await
    }

    pub(super) async fn read(&self, file: StoredFile, wanted: Wanted<'_>) -> Result<BatchStream> {
        let name = file.name().to_owned();
        let explain = move |error: Error| {
            match error.kind() {
            ErrorKind::NotFound => error.at(&name).with_hint(
                "the table's log names it, so a vacuum or an expiry has probably removed it: read a later version, or give a stream a new checkpoint",
            ),
            _ => error.at(&name),
        }
        };
        Ok(self.start(file, wanted).await.map_err(&explain)?.map_err(explain).boxed())
    }

    async fn start(&self, file: StoredFile, wanted: Wanted<'_>) -> Result<BatchStream> {
        let Wanted { mut columns, constants, deletions, share, mut request } = wanted;
        let returned = Vec::from_iter(0..columns.len());
        for key in deletions.keys.iter().flat_map(|set| &set.columns) {
            if columns.iter().all(|column| column.name() != key.name()) {
                columns.push(key.clone());
            }
        }
        let row = constant_row(constants, &columns)?;
        let is_stored = |name: &str| row.column_by_name(name).is_none();
        request.filters.retain(|filter| filter.columns().into_iter().all(is_stored));
        request.runtime_filters.retain(|filter| is_stored(filter.column()));
        request.limit = request.limit.filter(|_| deletions.keys.is_empty());
        let is_filtered = !request.filters.is_empty() || !request.runtime_filters.is_empty();
        let mut file = self.files.open(file.counting(&request.metrics), is_filtered).await?;
        let stored = Vec::from_iter(columns.iter().filter(|column| is_stored(column.name())));
        request.schema = self.find(&stored, &mut file)?;
        request.columns = (0..stored.len()).collect();

        let (rows, groups) = (file.rows_of_groups(), file.groups_in_share(share.index, share.of));
        let groups = file.groups_that_may_match(groups, &request).await?;
        let shared = Arc::new((file, request, deletions, row, schema_of(&columns), returned));
        let read = move |group: usize| {
            let (shared, rows) = (shared.clone(), rows[group].clone());
            async move {
                let (file, request, deletions, ..) = &*shared;
                let mut position = deletions.has_position_in(rows.clone()).then_some(rows.start);
                let mut request = request.clone();
                // Positions can be counted only if no row is left out.
                if position.is_some() {
                    (request.filters, request.runtime_filters, request.limit) = Default::default();
                }
                let batches = file.read(group, &request).await?;
                Ok::<_, Error>(batches.map(move |batch| {
                    let ((_, _, deletions, row, schema, returned), batch) = (&*shared, batch?);
                    let first = position;
                    position = position.map(|first| first + batch.num_rows() as u64);
                    Ok(deletions.apply(completed(&batch, row, schema)?, first)?.project(returned)?)
                }))
            }
        };
        // A store is asked for the first row group at once, since this is called a split early.
        let mut groups = groups.into_iter();
        let Some(first) = groups.next() else { return Ok(stream::empty().boxed()) };
        let first = read(first).await?;
        Ok(first.chain(stream::iter(groups).flat_map(move |group| read(group).try_flatten_stream())).boxed())
    }

    /// Gives the file's columns the table's names, and returns the schema to ask it for.
    fn find(&self, columns: &[&Column], file: &mut OpenFile) -> Result<SchemaRef> {
        let (stored, own) = (Fields::from_iter(columns.iter().map(|own| own.stored.clone())), file.fields());
        let (mut names, mut fields) = (Vec::from_iter((0..own.len()).map(no_name)), Vec::new());
        let positions =
            if stored.is_empty() { Vec::new() } else { self.matching.positions(&stored, &own)? };
        for (column, at) in columns.iter().zip(positions) {
            let Some(at) = at else {
                fields.push(column.field.clone());
                continue;
            };
            names[at] = column.name().to_owned();
            let data_type = self.matching.named_as(column.stored.data_type(), own[at].data_type())?;
            fields.push(Field::new(column.name(), data_type, column.field.is_nullable()).into());
        }
        file.rename(names);
        Ok(Arc::new(Schema::new(fields)))
    }
}

/// The stored columns under the table's nested names, with the constants of `row` among them.
fn completed(batch: &RecordBatch, row: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut stored = batch.columns().iter();
    let columns = schema.fields().iter().filter_map(|field| match row.column_by_name(field.name()) {
        Some(value) => {
            Some(take(value, &UInt32Array::from_value(0, batch.num_rows()), None).map_err(Error::from))
        }
        None => stored.next().map(|column| relabeled(column, field.data_type())),
    });
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &rows)?)
}
