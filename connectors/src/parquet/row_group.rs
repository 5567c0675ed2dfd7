//! Decoding one row group.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::arrow::error::ArrowError;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, CompareOp, Error, Expr, Filter, Predicate, Result, ScanRequest, batch_stream,
};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderBuilder, ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowFilter,
};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::chunks::{Chunks, byte_range, fetch_joined};
use super::{guarded, pages, parquet_error, schema};
use crate::StoredFile;
use crate::files::background::Started;

const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 4 << 20;

/// What a request's filters test.
pub(super) struct Tests {
    /// The terms that statistics can judge.
    pub(super) simple: Filter,
    pub(super) columns: SchemaRef,
}

impl Tests {
    pub(super) fn of(request: &ScanRequest) -> Self {
        let names: BTreeSet<&str> = request.filters.iter().flat_map(Expr::columns).collect();
        let fields = request.schema.fields().iter().filter(|field| names.contains(field.name().as_str()));
        Self {
            simple: Filter::And(request.filters.iter().filter_map(Filter::from_expr).collect()),
            columns: Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>())),
        }
    }
}

pub(super) fn projection(footer: &ArrowReaderMetadata, wanted: &Schema) -> ProjectionMask {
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
pub(super) fn decoded_size(group: &RowGroupMetaData, mask: &ProjectionMask) -> u64 {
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

pub(super) async fn read(
    file: &StoredFile,
    footer: ArrowReaderMetadata,
    at: usize,
    request: &ScanRequest,
) -> Result<BatchStream> {
    let group = footer.metadata().row_groups().get(at);
    let group = group.ok_or_else(|| Error::invalid_argument(format!("it has no row group {at}")))?;
    let rows = group.num_rows().unsigned_abs();
    let batches = match Chunks::local(file).await? {
        Some(chunks) => {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, footer.clone());
            let mut reader = Some(guarded(|| {
                configure(builder, &footer, at, request, Reach::Local)?.build().map_err(parquet_error)
            })?);
            batch_stream(std::iter::from_fn(move || {
                let mut own = reader.take()?;
                let next = guarded(|| Ok(own.next().transpose()?)).transpose()?;
                reader = next.is_ok().then_some(own);
                Some(next)
            }))
        }
        None => {
            let builder = ParquetPushDecoderBuilder::new_with_metadata(footer.clone());
            fetching(
                file,
                guarded(|| {
                    configure(builder, &footer, at, request, Reach::Remote)?.build().map_err(parquet_error)
                })?,
            )?
        }
    };
    let expected =
        request.filters.is_empty().then(|| request.limit.map_or(rows, |limit| rows.min(limit as u64)));
    let (schema, mut seen) = (request.schema.clone(), 0);
    let mut finish = move |batch: Option<RecordBatch>| {
        seen += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        if seen > rows || (batch.is_none() && expected.is_some_and(|expected| seen != expected)) {
            return Err(Error::invalid_data("it holds another number of rows than its footer says"));
        }
        batch.map(|batch| schema::adapt(&batch, &schema)).transpose()
    };
    let batches = batches.map_ok(Some).chain(stream::iter([Ok(None)]));
    let batches = batches.try_filter_map(move |batch| std::future::ready(finish(batch)));
    Ok(batches.map_err(move |error| error.at(format_args!("row group {at}"))).boxed())
}

#[derive(PartialEq)]
enum Reach {
    Local,
    Remote,
}

/// Whether it pays to decode the tested columns twice, in the hope of skipping the others. Skipping
/// scattered rows costs about as much as decoding them, so few must pass or the tests must be cheap.
fn testing_first_pays(footer: &ArrowReaderMetadata, at: usize, wanted: &Schema, tests: &Tests) -> bool {
    const CHEAP_SHARE: u64 = 8;
    /// A column that takes this much for each value has thousands of distinct ones.
    const RARE_BITS: i64 = 12;
    let group = footer.metadata().row_group(at);
    let size = |columns: &Schema| decoded_size(group, &projection(footer, columns));
    let picks_rare_values = |term: &Filter| {
        let (Filter::Compare(name, CompareOp::Eq, _) | Filter::In(name, _)) = term else { return false };
        let is_rare = |chunk: &ColumnChunkMetaData| {
            chunk.uncompressed_size().saturating_mul(8) >= chunk.num_values().saturating_mul(RARE_BITS)
        };
        group.columns().iter().any(|chunk| chunk.column_descr().name() == name && is_rare(chunk))
    };
    size(&tests.columns).saturating_mul(CHEAP_SHARE) <= size(wanted)
        || matches!(&tests.simple, Filter::And(terms) if terms.iter().any(picks_rare_values))
}

fn configure<T>(
    builder: ArrowReaderBuilder<T>,
    footer: &ArrowReaderMetadata,
    at: usize,
    request: &ScanRequest,
    reach: Reach,
) -> Result<ArrowReaderBuilder<T>> {
    let (group, mask, tests) =
        (footer.metadata().row_group(at), projection(footer, &request.schema), Tests::of(request));
    chunks_in(group, &mask).try_for_each(|chunk| byte_range(chunk).map(drop))?;
    let batch_rows =
        BATCH_BYTES.saturating_mul(group.num_rows().unsigned_abs()) / decoded_size(group, &mask).max(1);
    let mut builder = builder
        .with_row_groups(vec![at])
        .with_projection(mask)
        .with_batch_size(batch_rows.clamp(1, BATCH_ROWS) as usize);
    if let Some(limit) = request.limit {
        builder = builder.with_limit(limit);
    }
    if let Some(rows) = pages::selection(footer, at, &tests.simple, &tests.columns) {
        builder = builder.with_row_selection(rows);
    }
    // Where no other column is wanted, the SDK's own pass over the rows is enough.
    let has_others =
        !request.filters.is_empty() && tests.columns.fields().len() < request.schema.fields().len();
    if has_others && (reach == Reach::Remote || testing_first_pays(footer, at, &request.schema, &tests)) {
        let predicate = Predicate::new(Expr::And(request.filters.clone()), &tests.columns)?;
        let mask = projection(footer, &tests.columns);
        let passes = move |batch: RecordBatch| {
            let passing = schema::adapt(&batch, &tests.columns).and_then(|batch| predicate.evaluate(&batch));
            passing.map_err(|error| ArrowError::ExternalError(error.into()))
        };
        builder =
            builder.with_row_filter(RowFilter::new(vec![Box::new(ArrowPredicateFn::new(mask, passes))]));
    }
    Ok(builder)
}

enum Step {
    Fetching(Started<Vec<(Range<u64>, Bytes)>>),
    Decoded(Option<RecordBatch>),
}

fn step(file: &StoredFile, decoder: &mut ParquetPushDecoder) -> Result<Step> {
    Ok(match guarded(|| decoder.try_decode().map_err(parquet_error))? {
        DecodeResult::NeedsData(ranges) => Step::Fetching(fetch_joined(file, ranges)),
        DecodeResult::Data(batch) => Step::Decoded(Some(batch)),
        DecodeResult::Finished => Step::Decoded(None),
    })
}

/// The first bytes are asked for at once. Those that depend on which rows pass follow when known.
fn fetching(file: &StoredFile, mut decoder: ParquetPushDecoder) -> Result<BatchStream> {
    let first = Some(step(file, &mut decoder)?);
    let batches =
        stream::try_unfold((file.clone(), decoder, first), |(file, mut decoder, mut first)| async move {
            loop {
                match first.take().map_or_else(|| step(&file, &mut decoder), Ok)? {
                    Step::Decoded(batch) => return Ok(batch.map(|batch| (batch, (file, decoder, None)))),
                    Step::Fetching(fetch) => {
                        let (ranges, bytes) = fetch.await?.into_iter().unzip();
                        decoder.push_ranges(ranges, bytes).map_err(parquet_error)?;
                    }
                }
            }
        });
    Ok(batches.boxed())
}
