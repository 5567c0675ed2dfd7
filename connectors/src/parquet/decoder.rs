//! Planning and reading row groups.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{Schema, SchemaRef, TimeUnit};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Estimate, Expr, Filter, Result, ScanRequest, Statistics, Support, async_trait,
    batch_stream,
};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, RowGroupMetaData};

use super::chunks::{Chunks, byte_range, read_footer};
use super::statistics::column_statistics;
use super::{parquet_error, schema, types};
use crate::files::FILES_AT_ONCE;
use crate::{FileDecoder, FilePart, StoredFile};

const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 4 << 20;

pub(super) struct ParquetDecoder {
    schema: SchemaRef,
    footers: HashMap<String, ArrowReaderMetadata>,
}

impl ParquetDecoder {
    pub(super) async fn open(
        files: &[StoredFile],
        int96_unit: TimeUnit,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let footers = stream::iter(0..files.len()).map(|at| async move {
            let footer = read_footer(&files[at], PageIndexPolicy::Skip).await;
            let footer = footer.and_then(|footer| guarded(|| types::typed(footer, int96_unit)));
            footer.map_err(|error| error.at(files[at].name()))
        });
        let footers: Vec<_> = footers.buffered(FILES_AT_ONCE).try_collect().await?;
        let schemas = files.iter().map(StoredFile::name).zip(footers.iter().map(ArrowReaderMetadata::schema));
        let schema = match given {
            Some(given) => schema::check_given(&given, schemas).map(|()| given)?,
            None => Arc::new(schema::merge(schemas)?),
        };
        Ok(Self { schema, footers: files.iter().map(|file| file.name().to_owned()).zip(footers).collect() })
    }

    fn footer(&self, file: &StoredFile) -> Result<&ArrowReaderMetadata> {
        self.footers.get(file.name()).ok_or_else(|| Error::invalid_argument("this file is not in the table"))
    }
}

/// The `parquet` crate panics on some damaged files, where an error is due.
fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(Error::invalid_data("the file is damaged")))
}

fn projection(footer: &ArrowReaderMetadata, wanted: &Schema) -> ProjectionMask {
    let names: BTreeSet<&String> = wanted.fields().iter().map(|field| field.name()).collect();
    let roots = footer.schema().fields().iter().enumerate().filter(|(_, field)| names.contains(field.name()));
    ProjectionMask::roots(footer.parquet_schema(), roots.map(|(at, _)| at))
}

fn chunks_in<'a>(
    group: &'a RowGroupMetaData,
    mask: &'a ProjectionMask,
) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
    group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk)
}

/// About how many bytes the chunks take as Arrow. A dictionary can hide most of them.
fn decoded_size(group: &RowGroupMetaData, mask: &ProjectionMask) -> u64 {
    const LEAST_PER_VALUE: i64 = 8;
    let size = |chunk: &ColumnChunkMetaData| {
        let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
        chunk
            .uncompressed_size()
            .max(chunk.num_values().saturating_mul(LEAST_PER_VALUE).saturating_add(text))
            .unsigned_abs()
    };
    chunks_in(group, mask).map(size).fold(0, u64::saturating_add)
}

#[async_trait]
impl FileDecoder for ParquetDecoder {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn support(&self, filter: &Expr) -> Support {
        Filter::from_expr(filter).map_or(Support::Unsupported, |_| Support::Inexact)
    }

    async fn parts(&self, file: &StoredFile, request: &ScanRequest) -> Result<Vec<FilePart>> {
        let footer = self.footer(file)?;
        let mask = projection(footer, &request.schema);
        types::refuse_intervals(footer, &mask)?;
        let describe = |(group, at): (&RowGroupMetaData, u64)| {
            let mut part = FilePart::new(at..at + 1);
            part.statistics.rows = Estimate::Exact(group.num_rows().max(0).unsigned_abs());
            part.statistics.bytes = Estimate::Estimated(decoded_size(group, &mask));
            part
        };
        let mut parts: Vec<_> = footer.metadata().row_groups().iter().zip(0..).map(describe).collect();
        for field in request.schema.fields() {
            let figures = guarded(|| Ok(column_statistics(footer, field))).ok().flatten();
            for (part, figures) in parts.iter_mut().zip(figures.unwrap_or_default()) {
                part.statistics.columns.insert(field.name().clone(), figures);
            }
        }
        let filters = Filter::And(request.filters.iter().filter_map(Filter::from_expr).collect());
        let is_wanted =
            |figures: &Statistics| figures.rows != Estimate::Exact(0) && filters.may_match(figures);
        parts.retain(|part| is_wanted(&part.statistics));
        Ok(parts)
    }

    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let footer = self.footer(file)?;
        let mask = projection(footer, &request.schema);
        let at = part.start as usize;
        let group = footer
            .metadata()
            .row_groups()
            .get(at)
            .ok_or_else(|| Error::invalid_argument(format!("it has no row group {at}")))?;
        let ranges = chunks_in(group, &mask).map(byte_range).collect::<Result<_>>()?;
        let rows = group.num_rows().unsigned_abs();
        let batch_rows =
            (BATCH_BYTES.saturating_mul(rows) / decoded_size(group, &mask).max(1)).clamp(1, BATCH_ROWS);
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            Chunks::open(file, ranges).await?,
            footer.clone(),
        )
        .with_row_groups(vec![at])
        .with_projection(mask)
        .with_batch_size(batch_rows as usize);
        if let Some(limit) = request.limit {
            builder = builder.with_limit(limit);
        }
        let mut rows_left = request.limit.map_or(rows, |limit| rows.min(limit as u64));
        let mut reader = Some(guarded(|| builder.build().map_err(parquet_error))?);
        let schema = request.schema.clone();
        let next = move || {
            let mut own = reader.take()?;
            let outcome = match guarded(|| Ok(own.next().transpose()?)) {
                Ok(None) if rows_left == 0 => return None,
                Ok(Some(batch)) if batch.num_rows() as u64 <= rows_left => {
                    rows_left -= batch.num_rows() as u64;
                    reader = Some(own);
                    schema::adapt(&batch, &schema)
                }
                Ok(_) => Err(Error::invalid_data("it holds another number of rows than its footer says")),
                Err(error) => Err(error),
            };
            Some(outcome.map_err(|error| error.at(format_args!("row group {at}"))))
        };
        Ok(batch_stream(std::iter::from_fn(next)))
    }
}
