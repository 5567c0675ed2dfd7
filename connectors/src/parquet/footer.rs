//! One file's footer, and what its writer meant by it.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions};
use overhand_sdk::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use overhand_sdk::types::{MAX_NESTING, check_nesting, ordered_columns, too_deep, without_category_order};
use overhand_sdk::{Error, QuotaReservation, Result};
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, Type};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, ParquetMetaDataReader,
};
use parquet::schema::types::ColumnDescriptor;

use super::calendar::Calendar;
use super::settings::Settings;
use super::thrift::{STRUCT, Thrift};
use super::trust::Trust;
use super::types::{self, GIVEN_SCHEMA_KEY, with_arrow_schema, with_leaves};
use super::{guarded, parquet_error, repair};
use crate::StoredFile;
use crate::columns::names::{names_of, positions_of};
use crate::columns::stored::{to_schema, too_wide, wide_integers};

/// Most footers are within this, and then take one request.
const FOOTER_GUESS: u64 = 64 << 10;
/// What a column chunk and a field take once they are decoded, with the figures that a plan makes of them.
pub(super) const BYTES_PER_CHUNK: u64 = 800;
const BYTES_PER_FIELD: u64 = 1000;

fn not_parquet(why: &str) -> Error {
    Error::invalid_data(format!("this is not a Parquet file, or is cut off or damaged: {why}"))
        .with_hint("check the file, or name its real format")
}

/// The footer without its page index, and about how much memory it takes.
pub(super) async fn read_metadata(
    file: &StoredFile,
    memory: &mut QuotaReservation,
) -> Result<(ParquetMetaData, u64)> {
    let end = file.size().checked_sub(FOOTER_SIZE as u64).ok_or_else(|| not_parquet("it is too short"))?;
    let guess = file.read(file.size().saturating_sub(FOOTER_GUESS)..file.size()).await?;
    let (before, tail) = guess.split_at(guess.len() - FOOTER_SIZE);
    let tail = FooterTail::try_from(tail).map_err(|_| not_parquet("it does not end with PAR1"))?;
    if tail.is_encrypted_footer() {
        return Err(Error::unsupported("it is encrypted").with_hint("decrypt it first"));
    }
    let len = tail.metadata_length() as u64;
    let start = end.checked_sub(len).ok_or_else(|| not_parquet("its footer would start before the file"))?;
    memory.grow_to(2 * len, "its footer")?;
    let mut thrift = match before.len().checked_sub(len as usize) {
        Some(start) => before[start..].to_vec(),
        None => file.read(start..end).await?.into(),
    };
    let survey =
        repair::survey_and_mend(&mut thrift).ok_or_else(|| not_parquet("its footer cannot be read"))?;
    // A list takes two groups for its one level.
    if survey.depth > 2 * MAX_NESTING {
        return Err(too_deep());
    }
    let bytes = len + survey.chunks * BYTES_PER_CHUNK + survey.fields * BYTES_PER_FIELD;
    memory.grow_to(bytes, "its footer")?;
    let decode = || {
        ParquetMetaDataReader::decode_metadata(&thrift)
            .and_then(repair::with_sound_numbers)
            .map(types::with_sound_text)
            .map_err(parquet_error)
    };
    Ok((guarded(decode).map_err(|error| not_parquet(error.message()))?, bytes))
}

/// Where the page index lies in the file.
pub(super) fn page_index_range(metadata: &ParquetMetaData) -> Option<Range<u64>> {
    index_ranges(metadata).flatten().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

fn index_ranges(metadata: &ParquetMetaData) -> impl Iterator<Item = Option<Range<u64>>> {
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let places = chunks.flat_map(|chunk| {
        [
            chunk.column_index_offset().zip(chunk.column_index_length()),
            chunk.offset_index_offset().zip(chunk.offset_index_length()),
        ]
    });
    places.flatten().map(|(start, len)| {
        u64::try_from(start).ok().zip(u64::try_from(len).ok()).map(|(start, len)| start..start + len)
    })
}

/// `metadata` with its page index, if it has a sound one. That only spares work, so nothing is lost without it.
pub(super) async fn with_page_index(
    file: &StoredFile,
    metadata: &ParquetMetaData,
) -> Result<Option<ParquetMetaData>> {
    let Some(range) = page_index_range(metadata).filter(|range| range.end <= file.size()) else {
        return Ok(None);
    };
    let bytes = file.read(range.clone()).await?;
    // The crate would allocate what a list claims to hold.
    let is_sound = |own: Range<u64>| {
        Thrift::new(&bytes[(own.start - range.start) as usize..(own.end - range.start) as usize])
            .skip(STRUCT)
            .is_some()
    };
    if !index_ranges(metadata).all(|own| own.is_some_and(is_sound)) {
        return Ok(None);
    }
    let decode = || {
        let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(file.size(), metadata.clone())?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
        decoder.push_range(range, bytes).and_then(|()| decoder.try_decode())
    };
    Ok(match guarded(|| decode().map_err(parquet_error)) {
        Ok(DecodeResult::Data(metadata)) => Some(metadata),
        _ => None,
    })
}

#[derive(Clone)]
pub(super) struct Footer {
    /// With the types that the crate is to decode.
    pub(super) reader: ArrowReaderMetadata,
    /// The same columns in the same order, with the types that they stand for.
    pub(super) schema: SchemaRef,
    pub(super) calendar: Calendar,
    pub(super) trust: Trust,
    /// The columns whose categories have an order, which the crate does not keep.
    pub(super) ordered: Vec<String>,
    /// Those whose `INT96` is read in nanoseconds, which wrap around outside their range.
    pub(super) risks_overflow: bool,
    wide_integers: Vec<String>,
    has_arrow_schema: bool,
}

impl Footer {
    pub(super) fn new(metadata: Arc<ParquetMetaData>, settings: &Settings) -> Result<Self> {
        let (file, columns) = (metadata.file_metadata(), metadata.file_metadata().schema_descr());
        let (wide_integers, given) = match settings.uses_arrow_schema {
            true => (
                with_arrow_schema(file, ARROW_SCHEMA_META_KEY, |stored| Ok(wide_integers(stored)))?,
                with_arrow_schema(file, GIVEN_SCHEMA_KEY, to_schema)?,
            ),
            false => (None, None),
        };
        let has_arrow_schema = wide_integers.as_ref().is_some_and(Vec::is_empty);
        let read_with = |options| {
            guarded(|| ArrowReaderMetadata::try_new(metadata.clone(), options).map_err(parquet_error))
        };
        let skips = !settings.uses_arrow_schema || (wide_integers.is_some() && !has_arrow_schema);
        let mut reader = read_with(ArrowReaderOptions::new().with_skip_arrow_metadata(skips))?;
        check_nesting(reader.schema())?;
        let is_int96 = |leaf: &ColumnDescriptor| leaf.physical_type() == Type::INT96 && !has_arrow_schema;
        let has_int96 = columns.columns().iter().any(|leaf| is_int96(leaf));
        if has_int96 {
            // The crate takes nanoseconds with a zone only from a schema that has a coarser unit.
            let retyped = with_leaves(reader.schema(), columns, |field, leaf| match is_int96(leaf) {
                true => field.with_data_type(DataType::Timestamp(settings.int96_unit, None)),
                false => field,
            });
            reader = read_with(ArrowReaderOptions::new().with_schema(retyped))?;
        }
        let meant = with_leaves(reader.schema(), columns, |field, leaf| {
            match is_int96(leaf) && settings.is_int96_zoned {
                true => field.with_data_type(DataType::Timestamp(settings.int96_unit, Some("UTC".into()))),
                false => types::as_meant(field, leaf),
            }
        });
        let roots = meant.fields().iter().zip(columns.root_schema().get_fields());
        let fields: Fields = roots
            .map(|(field, root)| types::with_annotation(field.as_ref().clone(), root.get_basic_info()))
            .collect();
        // Another program may have kept the key when it changed the columns.
        let given = given.filter(|given| {
            file.created_by().is_some_and(|writer| writer.starts_with("parquet-rs"))
                && names_of(&given.fields) == names_of(&fields)
        });
        let schema = Arc::new(Schema::new_with_metadata(
            given.map_or(fields, |given| given.fields),
            meant.metadata().clone(),
        ));
        Ok(Self {
            ordered: ordered_columns(&schema).into_iter().cloned().collect(),
            schema,
            calendar: Calendar::of(file, settings),
            trust: match settings.trusts_statistics {
                Some(trusts) => {
                    if trusts {
                        Trust::Everything
                    } else {
                        Trust::Nothing
                    }
                }
                None => Trust::in_writer(file),
            },
            risks_overflow: has_int96 && settings.int96_unit == TimeUnit::Nanosecond,
            wide_integers: wide_integers.unwrap_or_default(),
            has_arrow_schema,
            reader,
        })
    }

    pub(super) fn metadata(&self) -> &ParquetMetaData {
        self.reader.metadata()
    }

    /// The same, with each column spelled as `table` spells it.
    pub(super) fn named_as(&self, table: &Schema) -> Self {
        let mut named = Self { schema: without_category_order(&self.schema), ..self.clone() };
        let (known, own) = (names_of(&table.fields), names_of(&self.schema.fields));
        if known != own {
            let rename = |(field, at): (&Arc<Field>, Option<usize>)| match at
                .filter(|at| known[*at] != field.name())
            {
                Some(at) => Arc::new(field.as_ref().clone().with_name(known[at])),
                None => field.clone(),
            };
            named.schema = Arc::new(Schema::new(Fields::from_iter(
                named.schema.fields().iter().zip(positions_of(&known, &own)).map(rename),
            )));
        }
        named
    }

    /// The positions of those of the `wanted` columns that it has, ascending.
    pub(super) fn roots_of(&self, wanted: &Schema) -> Vec<usize> {
        let names: std::collections::HashSet<_> = names_of(&wanted.fields).into_iter().collect();
        (0..self.schema.fields().len())
            .filter(|at| names.contains(self.schema.field(*at).name().as_str()))
            .collect()
    }

    pub(super) fn mask(&self, roots: &[usize]) -> ProjectionMask {
        ProjectionMask::roots(self.reader.parquet_schema(), roots.iter().copied())
    }

    /// The positions of the Parquet columns within the column at `root`.
    pub(super) fn leaves_of(&self, root: usize) -> Range<usize> {
        let columns = self.reader.parquet_schema();
        let first_after = |root| {
            let (mut low, mut high) = (0, columns.num_columns());
            while low < high {
                let middle = low.midpoint(high);
                (low, high) = if columns.get_column_root_idx(middle) < root {
                    (middle + 1, high)
                } else {
                    (low, middle)
                };
            }
            low
        };
        first_after(root)..first_after(root + 1)
    }

    /// Refuses the columns whose values the crate would get wrong.
    pub(super) fn check_readable(&self, roots: &[usize]) -> Result<()> {
        for root in roots {
            let (name, columns) =
                (self.reader.schema().field(*root).name(), self.reader.parquet_schema().columns());
            let is_interval = |leaf: usize| columns[leaf].converted_type() == ConvertedType::INTERVAL;
            let refusal = match () {
                () if self.wide_integers.contains(name) => too_wide(name),
                () if !self.has_arrow_schema && self.leaves_of(*root).any(is_interval) => {
                    types::foreign_interval(name)
                }
                () => continue,
            };
            let other_cure = refusal.hint().map(|hint| format!(", or {hint}")).unwrap_or_default();
            return Err(refusal.with_hint(format!("select the other columns{other_cure}")));
        }
        Ok(())
    }

    /// A batch that the crate decoded from the columns at `roots`, under the table's names and in Arrow's calendar.
    pub(super) fn interpret(&self, batch: &RecordBatch, roots: &[usize]) -> Result<RecordBatch> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for ((field, column), root) in batch.schema_ref().fields().iter().zip(batch.columns()).zip(roots) {
            let name = self.schema.field(*root).name();
            fields.push(if field.name() == name {
                field.clone()
            } else {
                Arc::new(field.as_ref().clone().with_name(name))
            });
            columns.push(match self.calendar.is_gregorian() {
                true => column.clone(),
                false => {
                    let leaves = &self.reader.parquet_schema().columns()[self.leaves_of(*root)];
                    let rebased = self.calendar.rebase(column, &mut leaves.iter().map(AsRef::as_ref));
                    rebased.map_err(|error| error.at(format_args!("column `{name}`")))?
                }
            });
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &rows)?)
    }
}
