//! Decoding one row group.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::arrow::array::{ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef, TimeUnit};
use overhand_sdk::arrow::error::ArrowError;
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::size::{BATCH_BYTES, BATCH_ROWS, slices};
use overhand_sdk::{
    BatchStream, CompareOp, Error, Expr, Filter, Predicate, Result, RuntimeFilter, ScanRequest, batch_stream,
};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, ArrowReaderBuilder, RowFilter, RowSelection};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::batches;
use super::chunks::{Chunks, byte_range, fetch_joined, total_len};
use super::footer::Footer;
use super::meter::LARGE_VALUE_BYTES;
use super::settings::Settings;
use super::{guarded, pages, parquet_error};
use crate::StoredFile;
use crate::columns::convert::{adapt, adapt_in_parts, decoded_schema};
use crate::damage::damaged;
use crate::files::background::Started;

/// What a request's filters test.
pub(super) struct Tests {
    /// The terms that statistics can judge.
    pub(super) simple: Filter,
    pub(super) columns: SchemaRef,
    pub(super) runtime: Vec<RuntimeFilter>,
}

impl Tests {
    pub(super) fn of(request: &ScanRequest) -> Self {
        let runtime = &request.runtime_filters;
        let names =
            request.filters.iter().flat_map(Expr::columns).chain(runtime.iter().map(RuntimeFilter::column));
        let (names, outlines) = (BTreeSet::from_iter(names), runtime.iter().map(|own| own.outline().clone()));
        let fields = request.schema.fields().iter().filter(|field| names.contains(field.name().as_str()));
        Self {
            simple: Filter::And(
                request.filters.iter().filter_map(Filter::from_expr).chain(outlines).collect(),
            ),
            runtime: runtime.clone(),
            columns: Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>())),
        }
    }
}

pub(super) fn chunks_in<'a>(
    group: &'a RowGroupMetaData,
    mask: &'a ProjectionMask,
) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
    group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk)
}

/// About how many bytes the chunks take as Arrow. A dictionary can hide most of them.
pub(super) fn decoded_size(group: &RowGroupMetaData, mask: &ProjectionMask) -> u64 {
    const MIN_PER_VALUE: i64 = 8;
    let size = |chunk: &ColumnChunkMetaData| {
        let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
        chunk
            .uncompressed_size()
            .max(chunk.num_values().saturating_mul(MIN_PER_VALUE).saturating_add(text))
            .unsigned_abs()
    };
    chunks_in(group, mask).map(size).fold(0, u64::saturating_add)
}

/// One row group, and what is wanted of it.
#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) footer: Footer,
    pub(super) group: usize,
    /// The positions of the file's columns that are decoded.
    pub(super) roots: Vec<usize>,
    pub(super) filters: Vec<Expr>,
    pub(super) tests: Arc<Tests>,
    /// The rows before this one have been read already.
    pub(super) first_row: usize,
    pub(super) limit: Option<usize>,
    /// Whether the filters' columns are decoded first, and the others only for rows that pass.
    pub(super) tests_first: bool,
    /// Whether other columns of the same rows are decoded apart, so that no test may leave a row out.
    pub(super) is_band: bool,
}

pub(super) async fn read(
    file: &StoredFile,
    footer: Footer,
    at: usize,
    request: &ScanRequest,
) -> Result<BatchStream> {
    let group = footer.metadata().row_groups().get(at);
    let rows = group
        .ok_or_else(|| Error::invalid_argument(format!("it has no row group {at}")))?
        .num_rows()
        .unsigned_abs();
    let (roots, tests) = (footer.roots_of(&request.schema), Arc::new(Tests::of(request)));
    // Where no other column is wanted, the SDK's own pass over the rows is enough.
    let has_others =
        !request.filters.is_empty() && tests.columns.fields().len() < request.schema.fields().len();
    let mut wanted = Wanted {
        footer,
        group: at,
        roots,
        filters: request.filters.clone(),
        tests,
        first_row: 0,
        limit: request.limit,
        tests_first: has_others,
        is_band: false,
    };
    let decoded =
        decode(file, &mut wanted).await.map_err(|error| error.at(format_args!("row group {at}")))?;
    let is_whole = request.filters.is_empty() && request.runtime_filters.is_empty();
    let expected = is_whole.then(|| request.limit.map_or(rows, |limit| rows.min(limit as u64)));
    let (schema, wanted, mut seen) = (request.schema.clone(), Arc::new(wanted), 0);
    let finish = move |batch: Result<Option<RecordBatch>>| {
        let batch = batch?;
        seen += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        if seen > rows || (batch.is_none() && expected.is_some_and(|expected| seen != expected)) {
            return Err(damaged("it holds another number of rows than its footer says"));
        }
        let (schema, wanted) = (schema.clone(), wanted.clone());
        let convert = move |slice: Result<RecordBatch>| {
            guarded(|| adapt_in_parts(&wanted.footer.interpret(&slice?, &wanted.roots)?, &schema))
        };
        let parts = stream::iter(batch.into_iter().flat_map(|batch| slices(&batch))).map(convert);
        Ok(parts.map_ok(|parts| stream::iter(parts).map(Ok)).try_flatten())
    };
    let batches = decoded.map_ok(Some).chain(stream::iter([Ok(None)])).map(finish).try_flatten();
    Ok(batches.map_err(move |error: Error| error.at(format_args!("row group {at}"))).boxed())
}

/// The batches, with the types that the crate gives them. From a store, the first bytes are asked for at once.
async fn decode(file: &StoredFile, wanted: &mut Wanted) -> Result<BatchStream> {
    let (mask, memory) = (wanted.footer.mask(&wanted.roots), file.memory().clone());
    let ranges = chunks_in(wanted.metadata(), &mask).map(byte_range).collect::<Result<Vec<_>>>()?;
    if let Some(chunks) = Chunks::local(file).await? {
        wanted.tests_first = wanted.tests_first && wanted.testing_first_pays();
        return Ok(batch_stream(batches::decode(chunks, wanted.clone(), &memory)?));
    }
    // Only this decoder fetches just the pages that a filter leaves. It cannot be metered.
    let has_large_values = |chunk: &ColumnChunkMetaData| {
        let bytes = chunk
            .uncompressed_size()
            .max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
            .unsigned_abs();
        bytes > 8 * BATCH_BYTES as u64
            && bytes > wanted.metadata().num_rows().unsigned_abs() * LARGE_VALUE_BYTES / 4
    };
    let fits = Chunks::fit_in_memory(file, &ranges);
    if !wanted.filters.is_empty() && fits && !chunks_in(wanted.metadata(), &mask).any(has_large_values) {
        let mut held = memory.reservation();
        held.grow_to(total_len(&ranges), "fetching a row group")?;
        let builder = ParquetPushDecoderBuilder::new_with_metadata(wanted.footer.reader.clone());
        let decoder = guarded(|| {
            wanted.configure(builder, wanted.average_batch_rows(), || ())?.build().map_err(parquet_error)
        })?;
        return Ok(fetching(file, decoder)?.inspect(move |_| _ = &held).boxed());
    }
    wanted.tests_first = wanted.tests_first && wanted.testing_first_pays();
    let wanted = wanted.clone();
    let decode = move |chunks| std::future::ready(batches::decode(chunks, wanted, &memory).map(batch_stream));
    Ok(Chunks::fetch(file, ranges)?.and_then(decode).try_flatten_stream().boxed())
}

/// Refuses a row group in which an `INT96` lies beyond what nanoseconds can count. The crate would wrap it around.
pub(super) async fn check_nanoseconds(
    file: &StoredFile,
    footer: &Footer,
    settings: &Settings,
    at: usize,
    request: &ScanRequest,
) -> Result<()> {
    fn fits(column: &ArrayData) -> bool {
        let micros = matches!(column.data_type(), DataType::Timestamp(TimeUnit::Microsecond, None))
            .then(|| cast(&make_array(column.clone()), &DataType::Int64));
        let all_fit = |micros: ArrayRef| {
            micros.as_primitive::<Int64Type>().iter().flatten().all(|own| own.checked_mul(1000).is_some())
        };
        micros.is_none_or(|micros| micros.is_ok_and(all_fit)) && column.child_data().iter().all(fits)
    }
    let columns = footer.reader.parquet_schema().columns();
    let mut roots = footer.roots_of(&request.schema);
    roots.retain(|root| {
        columns[footer.leaves_of(*root)].iter().any(|leaf| leaf.physical_type() == Type::INT96)
    });
    let coarse = Footer::new(
        footer.reader.metadata().clone(),
        &Settings { int96_unit: TimeUnit::Microsecond, ..settings.clone() },
    )?;
    let tests = Arc::new(Tests {
        simple: Filter::And(Vec::new()),
        columns: Schema::empty().into(),
        runtime: Vec::new(),
    });
    let mut wanted = Wanted {
        footer: coarse,
        group: at,
        roots,
        filters: Vec::new(),
        tests,
        first_row: 0,
        limit: None,
        tests_first: false,
        is_band: false,
    };
    let mut batches = decode(file, &mut wanted).await?;
    while let Some(batch) = batches.try_next().await? {
        if let Some(at) = batch.columns().iter().position(|column| !fits(&column.to_data())) {
            let message = format!(
                "column `{}` has a time outside 1677 to 2262, which nanoseconds cannot count",
                batch.schema_ref().field(at).name()
            );
            return Err(Error::invalid_data(message).with_hint("set the option int96_unit=us"));
        }
    }
    Ok(())
}

impl Wanted {
    pub(super) fn metadata(&self) -> &RowGroupMetaData {
        self.footer.metadata().row_group(self.group)
    }

    fn size_of(&self, roots: &[usize]) -> u64 {
        decoded_size(self.metadata(), &self.footer.mask(roots))
    }

    /// How many rows of the average size make a batch.
    pub(super) fn average_batch_rows(&self) -> usize {
        let rows = (BATCH_BYTES as u64).saturating_mul(self.metadata().num_rows().unsigned_abs())
            / self.size_of(&self.roots).max(1);
        rows.clamp(1, BATCH_ROWS as u64) as usize
    }

    /// Whether it pays to decode the tested columns twice, in the hope of skipping the others. Skipping
    /// scattered rows costs about as much as decoding them, so few must pass or the tests must be cheap.
    fn testing_first_pays(&self) -> bool {
        const CHEAP_SHARE: u64 = 8;
        /// A column that takes this much for each value has thousands of distinct ones.
        const RARE_BITS: i64 = 12;
        let picks_rare_values = |term: &Filter| {
            let (Filter::Compare(name, CompareOp::Eq, _) | Filter::In(name, _)) = term else { return false };
            let is_rare = |chunk: &ColumnChunkMetaData| {
                chunk.uncompressed_size().saturating_mul(8) >= chunk.num_values().saturating_mul(RARE_BITS)
            };
            self.metadata()
                .columns()
                .iter()
                .any(|chunk| chunk.column_descr().name() == name && is_rare(chunk))
        };
        self.size_of(&self.footer.roots_of(&self.tests.columns)).saturating_mul(CHEAP_SHARE)
            <= self.size_of(&self.roots)
            || matches!(&self.tests.simple, Filter::And(terms) if terms.iter().any(picks_rare_values))
    }

    /// The rows that are neither read already nor ruled out by the page index. `None` if that is all.
    pub(super) fn selection(&self) -> Option<RowSelection> {
        let indexed = pages::selection(&self.footer, self.group, &self.tests.simple, &self.tests.columns);
        if self.first_row == 0 {
            return indexed;
        }
        let rows = self.metadata().num_rows() as usize;
        let unread = RowSelection::from_consecutive_ranges(std::iter::once(self.first_row..rows), rows);
        Some(indexed.map_or_else(|| unread.clone(), |indexed| indexed.intersection(&unread)))
    }

    /// `after_test` is called each time that a batch has been tested.
    pub(super) fn configure<T>(
        &self,
        builder: ArrowReaderBuilder<T>,
        batch_rows: usize,
        after_test: impl Fn() + Send + 'static,
    ) -> Result<ArrowReaderBuilder<T>> {
        let Self { footer, tests, .. } = self.clone();
        let mut builder = builder
            .with_row_groups(vec![self.group])
            .with_projection(footer.mask(&self.roots))
            .with_batch_size(batch_rows);
        if let Some(rows) = self.selection() {
            builder = builder.with_row_selection(rows);
        }
        if self.tests_first {
            let (predicate, roots) = (
                Predicate::new(Expr::And(self.filters.clone()), &tests.columns)?,
                footer.roots_of(&tests.columns),
            );
            let mask = footer.mask(&roots);
            let passes = move |batch: RecordBatch| {
                after_test();
                let passing = footer
                    .interpret(&batch, &roots)
                    .and_then(|batch| predicate.evaluate(&adapt(&batch, &decoded_schema(&tests.columns))?));
                passing.map_err(|error| ArrowError::ExternalError(error.into()))
            };
            builder =
                builder.with_row_filter(RowFilter::new(vec![Box::new(ArrowPredicateFn::new(mask, passes))]));
        }
        Ok(builder)
    }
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
