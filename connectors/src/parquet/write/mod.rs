//! Writing Parquet in bounded memory.
//!
//! The `parquet` crate lays out the file and encodes any column. Flat columns of the usual types
//! are encoded here instead, a batch to a page, which is faster.

mod bits;
mod chunk;
mod codec;
mod dictionary;
mod group;
mod number_codes;
mod numbers;
mod output;
mod queue;
mod readers;
mod settings;
mod strings;
mod text_codes;

use std::ops::Range;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef};
use overhand_sdk::size::batch_size;
use overhand_sdk::types::{check_digits, check_nesting, has_type, without_category_order};
use overhand_sdk::{Error, MemoryQuota, Options, QuotaReservation, Result, type_name};
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, encode_arrow_schema};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::bands::{Spool, bands};
use super::{parquet_error, types};
use crate::FileEncoder;
use crate::columns::convert::adapt;
use crate::columns::merge::refuse_repeated_names;
use crate::columns::metadata;
use chunk::FlatChunk;
use codec::Codec;
use group::{Chunk, Columns};
pub(super) use output::Output;
pub(super) use readers::reader_warnings;
pub(super) use settings::OPTIONS;
use settings::Settings;

/// A row group is held in memory until it is complete, so it ends at about this size. So does a band of one.
const ROW_GROUP_MEMORY: usize = 16 << 20;
/// With more leaf columns, so little memory would leave each only a few pages. They are encoded in bands instead.
const MAX_LEAVES_AT_ONCE: usize = 256;
const LEAVES_IN_A_BAND: u64 = 16;
const MAX_SPOOLED_BYTES: u64 = 2 << 30;
/// A bloom filter is made for so many values at most, and shrinks to fit those that came.
const MAX_BLOOM_VALUES: usize = 1 << 20;

/// What a footer takes while its file is written.
pub(super) fn footer_bytes(chunks: u64, pages: u64) -> u64 {
    1000 * chunks + 100 * pages
}

pub(super) struct ParquetEncoder {
    given: SchemaRef,
    schema: SchemaRef,
    settings: Settings,
    file: SerializedFileWriter<Output>,
    general_writers: ArrowRowGroupWriterFactory,
    /// `None` for a compression that only the `parquet` crate has.
    codec: Option<Codec>,
    /// The columns that the crate encodes whatever their type, since only it makes bloom filters.
    filtered: Vec<usize>,
    /// The columns of each band, and how many leaves they have. A table that is not wide has one.
    bands: Vec<(Range<usize>, usize)>,
    group: Option<Group>,
    rows_in_group: usize,
    /// What an empty row group takes.
    base_memory: usize,
    pages: u64,
    memory: QuotaReservation,
}

enum Group {
    Encoding(Columns),
    /// For each band, where its batches lie, and their size.
    Spooled(Spool, Vec<(Vec<Range<u64>>, usize)>),
}

impl ParquetEncoder {
    pub(super) fn new(options: &Options, given: &SchemaRef) -> Result<Self> {
        check_writable(given)?;
        let (settings, schema) = (Settings::new(options)?, types::stored_schema(&metadata::to_write(given)));
        let (filtered, false_positives) = settings::bloom_filters(options, &schema)?;
        let columns = ArrowSchemaConverter::new()
            .convert(&schema)
            .and_then(|columns| types::annotated(&columns, &schema));
        let columns = columns.map_err(parquet_error)?;
        let mut pairs = Vec::from_iter(
            schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())),
        );
        pairs.sort_by(|a, b| a.key.cmp(&b.key));
        if schema.fields() != given.fields() {
            let original = Schema::new(without_category_order(given).fields().clone());
            pairs.push(KeyValue::new(types::GIVEN_SCHEMA_KEY.to_owned(), encode_arrow_schema(&original)));
        }
        let mut properties = WriterProperties::builder()
            .set_compression(settings.compression)
            .set_key_value_metadata(Some(pairs));
        let mut leaves = vec![0; schema.fields().len()];
        for (at, leaf) in columns.columns().iter().enumerate() {
            leaves[columns.get_column_root_idx(at)] += 1;
            if filtered.contains(&columns.get_column_root_idx(at)) {
                properties = properties
                    .set_column_bloom_filter_fpp(leaf.path().clone(), false_positives)
                    .set_column_bloom_filter_max_ndv(
                        leaf.path().clone(),
                        settings.row_group_rows.min(MAX_BLOOM_VALUES) as u64,
                    );
            }
        }
        let most = if columns.num_columns() > MAX_LEAVES_AT_ONCE { LEAVES_IN_A_BAND } else { u64::MAX };
        let with_leaves = |band: Range<usize>| (band.clone(), leaves[band].iter().sum::<u64>() as usize);
        let bands = bands(leaves.iter().copied(), most).into_iter().map(with_leaves).collect();
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_parquet_schema(columns);
        let writer = ArrowWriter::try_new_with_options(Output::default(), schema.clone(), options);
        let (file, general_writers) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(parquet_error)?;
        Ok(Self {
            given: given.clone(),
            schema,
            codec: Codec::new(settings.compression)?,
            settings,
            file,
            general_writers,
            filtered,
            bands,
            group: None,
            rows_in_group: 0,
            base_memory: 0,
            pages: 0,
            memory: MemoryQuota::default().reservation(),
        })
    }

    /// An encoder for each leaf column of the next row group.
    fn chunks(&self) -> ParquetResult<Vec<Chunk>> {
        let leaves = self.file.schema_descr();
        let flat_chunk = |leaf| {
            let root = leaves.get_column_root_idx(leaf);
            let field = Some(self.schema.field(root)).filter(|field| {
                self.codec.is_some() && !types::is_annotated(field) && !self.filtered.contains(&root)
            });
            FlatChunk::new(field?.data_type(), leaves.column(leaf), self.settings)
        };
        let flat: Vec<_> = (0..leaves.num_columns()).map(flat_chunk).collect();
        let mut general = match flat.iter().all(Option::is_some) {
            true => Vec::new().into_iter(),
            false => {
                self.general_writers.create_column_writers(self.file.flushed_row_groups().len())?.into_iter()
            }
        };
        let either = |flat: Option<FlatChunk>| {
            let general = general.next().map(|writer| Chunk::General(writer.into()));
            flat.map(|flat| Chunk::Flat(flat.into())).or(general)
        };
        Ok(flat.into_iter().filter_map(either).collect())
    }

    /// Adds rows to the row group, and says whether it is full.
    fn write(&mut self, batch: RecordBatch) -> Result<bool> {
        let mut group = match self.group.take() {
            Some(group) => group,
            None if self.bands.len() > 1 => {
                Group::Spooled(Spool::new(), vec![Default::default(); self.bands.len()])
            }
            None => {
                let columns = Columns::new(
                    &self.schema,
                    0..self.schema.fields().len(),
                    self.chunks().map_err(parquet_error)?,
                );
                self.base_memory = columns.memory();
                self.make_room()?;
                Group::Encoding(columns)
            }
        };
        self.rows_in_group += batch.num_rows();
        let is_full = match &mut group {
            Group::Encoding(columns) => {
                columns.write(batch, &mut self.codec).map_err(parquet_error)?;
                columns.memory() >= self.base_memory + ROW_GROUP_MEMORY
            }
            Group::Spooled(spool, spooled) => {
                for ((band, _), (places, size)) in self.bands.iter().zip(&mut *spooled) {
                    let own = batch.project(&Vec::from_iter(band.clone()))?;
                    places.push(spool.push_batch(&own)?);
                    *size += batch_size(&own);
                }
                spool.len() >= MAX_SPOOLED_BYTES || spooled.iter().any(|(_, size)| *size >= ROW_GROUP_MEMORY)
            }
        };
        self.group = Some(group);
        Ok(is_full || self.rows_in_group == self.settings.row_group_rows)
    }

    fn end_group(&mut self) -> Result<()> {
        let Some(group) = self.group.take() else { return Ok(()) };
        let mut chunks = match group {
            Group::Spooled(..) => self.chunks().map_err(parquet_error)?.into_iter(),
            Group::Encoding(_) => Vec::new().into_iter(),
        };
        let mut writer = self.file.next_row_group().map_err(parquet_error)?;
        match group {
            Group::Encoding(columns) => {
                self.pages += columns.finish(&mut writer, &mut self.codec).map_err(parquet_error)?
            }
            Group::Spooled(mut spool, spooled) => {
                for ((band, leaves), (places, _)) in self.bands.iter().zip(spooled) {
                    let mut columns =
                        Columns::new(&self.schema, band.clone(), chunks.by_ref().take(*leaves).collect());
                    for place in places {
                        columns.write(spool.batch(place)?, &mut self.codec).map_err(parquet_error)?;
                    }
                    self.pages += columns.finish(&mut writer, &mut self.codec).map_err(parquet_error)?;
                }
            }
        }
        writer.close().map_err(parquet_error)?;
        self.rows_in_group = 0;
        self.make_room()
    }

    fn make_room(&mut self) -> Result<()> {
        let chunks = (self.file.flushed_row_groups().len() * self.file.schema_descr().num_columns()) as u64;
        self.memory.grow_to(
            footer_bytes(chunks, self.pages) + self.base_memory as u64,
            "writing the file's footer and bloom filters",
        ).map_err(|error| {
            let leaves = self.file.schema_descr().num_columns();
            error.with_hint(format!(
                "that grows with each row group of its {leaves} columns and fields: give far more --memory, select fewer, or write a folder with more --partitions"
            ))
        })
    }
}

fn check_writable(schema: &Schema) -> Result<()> {
    let is_unwritable = |data_type: &DataType| match data_type {
        DataType::Union(..)
        | DataType::Interval(IntervalUnit::MonthDayNano)
        | DataType::FixedSizeBinary(0)
        | DataType::Decimal32(_, ..0)
        | DataType::Decimal64(_, ..0)
        | DataType::Decimal128(_, ..0)
        | DataType::Decimal256(_, ..0) => true,
        DataType::Struct(fields) => fields.is_empty(),
        _ => false,
    };
    if schema.fields().is_empty() {
        return Err(Error::unsupported("Parquet cannot hold rows with no columns"));
    }
    check_nesting(schema).and_then(|()| refuse_repeated_names(schema.fields()))?;
    crate::columns::stored::refuse_nested_dictionaries(schema)?;
    let refuse = |field: &Field| {
        let message =
            format!("Parquet cannot hold `{}`, of type {}", field.name(), type_name(field.data_type()));
        Err(Error::unsupported(message).with_hint("leave that column out, or write Arrow"))
    };
    schema
        .fields()
        .iter()
        .find(|field| has_type(field.data_type(), &is_unwritable))
        .map_or(Ok(()), |field| refuse(field))
}

impl FileEncoder for ParquetEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        // This refuses other types than the file's, and nulls where it allows none.
        let batch =
            adapt(&RecordBatch::try_new(self.given.clone(), batch.columns().to_vec())?, &self.schema)?;
        // A decimal is stored in as few bytes as its precision needs.
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            check_digits(column).map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        }
        let mut start = 0;
        while start < batch.num_rows() {
            let rows = (batch.num_rows() - start)
                .min(self.settings.row_group_rows - self.rows_in_group)
                .min(group::MAX_PAGE_ROWS);
            if self.write(batch.slice(start, rows))? {
                self.end_group()?;
            }
            start += rows;
        }
        Ok(self.file.inner_mut().take()?.unwrap_or_default())
    }

    fn draw_on(&mut self, memory: &MemoryQuota) {
        self.memory = memory.reservation();
    }

    fn drain(&mut self, is_at_end: bool) -> Result<Option<Bytes>> {
        if is_at_end {
            self.end_group()?;
        }
        self.file.inner_mut().take()
    }

    fn finish(mut self: Box<Self>) -> Result<Bytes> {
        self.end_group()?;
        let mut output = self.file.into_inner().map_err(parquet_error)?;
        let pieces = std::iter::from_fn(|| output.take().transpose()).collect::<Result<Vec<_>>>()?;
        Ok(if let [only] = &pieces[..] { only.clone() } else { pieces.concat().into() })
    }
}
