//! The statistics of row groups and pages, kept only where they can be trusted.

use std::ops::Range;

use overhand_sdk::arrow::array::ArrayRef;
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_sdk::{ColumnStatistics, Estimate, Value};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{Encoding, Type};
use parquet::file::metadata::ColumnChunkMetaData;

use super::calendar::is_unchanged;
use super::footer::Footer;
use super::trust::Trust;

/// For a flat column of the table that the file holds with the same type, and whether its values may be rebased.
pub(super) fn converter<'a>(file: &'a Footer, field: &Field) -> Option<(StatisticsConverter<'a>, bool)> {
    let (root, own) = file.schema.column_with_name(field.name())?;
    let (stored, columns) = (file.reader.schema().field(root), file.reader.parquet_schema());
    // An enum's bounds are bytes.
    if own.data_type() != field.data_type()
        || field.data_type().is_nested()
        || stored.data_type().is_string() != own.data_type().is_string()
    {
        return None;
    }
    let converter = StatisticsConverter::try_new(stored.name(), file.reader.schema(), columns).ok()?;
    let is_rebased =
        file.calendar.rebases(&columns.column(converter.parquet_column_index()?), stored.data_type());
    Some((converter, is_rebased))
}

/// The figures of the table's column `field` in each row group, if the file has any.
pub(super) fn column_statistics(file: &Footer, field: &Field) -> Option<Vec<ColumnStatistics>> {
    let (converter, is_rebased) = converter(file, field).filter(|_| file.trust > Trust::Nothing)?;
    let (leaf, groups) = (converter.parquet_column_index()?, file.metadata().row_groups());
    let order = file.metadata().file_metadata().column_order(leaf);
    let figures = groups.iter().map(|group| {
        let (chunk, mut figures) = (group.column(leaf), ColumnStatistics::default());
        let Some(stored) = chunk.statistics() else { return figures };
        if let (true, Ok(mins), Ok(maxes)) = (
            file.trust.covers(chunk, order),
            converter.row_group_mins([group]),
            converter.row_group_maxes([group]),
        ) {
            // Text bounds may be cut short, whatever an old writer says of them.
            let is_whole = chunk.column_type() != Type::BYTE_ARRAY || field.data_type().is_numeric();
            let (min, max) = (is_whole && stored.min_is_exact(), is_whole && stored.max_is_exact());
            figures = with_bounds(
                bound(&mins, 0, min, is_rebased),
                bound(&maxes, 0, max, is_rebased),
                field.data_type(),
            );
        }
        figures.nulls = stored.null_count_opt().map_or(Estimate::Unknown, Estimate::Exact);
        let distinct = stored.distinct_count_opt().or_else(|| guess_distinct(chunk));
        figures.distinct = distinct.map_or(Estimate::Unknown, Estimate::Estimated);
        figures
    });
    Some(figures.collect())
}

/// From the size of the dictionary, since few writers count. It may be off by a factor of about two.
fn guess_distinct(chunk: &ColumnChunkMetaData) -> Option<u64> {
    const HEADER_BYTES: i64 = 16;
    let values = chunk.num_values().max(1);
    let entry_bytes = match chunk.column_type() {
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE => 8,
        Type::BYTE_ARRAY => chunk.unencoded_byte_array_data_bytes()?.max(0) / values + 4,
        _ => return None,
    };
    let stored =
        chunk.data_page_offset().checked_sub(chunk.dictionary_page_offset()?)?.checked_sub(HEADER_BYTES)?;
    // Codes seldom shrink, so what compression saved was probably the dictionary's.
    let saved = chunk.uncompressed_size().checked_sub(chunk.compressed_size())?.clamp(0, stored.max(0));
    let entries = stored.saturating_add(saved) / entry_bytes;
    // A writer gives a dictionary up when it has too many entries.
    let is_given_up = chunk.page_encoding_stats_mask().is_some_and(|data| data.is_set(Encoding::PLAIN));
    Some(if is_given_up { values } else { entries.clamp(1, values) }.unsigned_abs())
}

pub(super) struct Page {
    pub(super) rows: Range<u64>,
    pub(super) figures: ColumnStatistics,
}

/// The pages of one column chunk, which cover its rows, if the footer has a sound index of them.
pub(super) fn page_statistics(file: &Footer, field: &Field, group: usize) -> Option<Vec<Page>> {
    let ((converter, is_rebased), footer) = (converter(file, field)?, file.metadata());
    let (leaf, columns, offsets) =
        (converter.parquet_column_index()?, footer.column_index()?, footer.offset_index()?);
    let (chunk, index) = (footer.row_group(group).column(leaf), columns.get(group)?.get(leaf)?);
    let starts = offsets.get(group)?.get(leaf)?.page_locations().iter().map(|page| page.first_row_index);
    let edges: Vec<i64> = starts.chain([footer.row_group(group).num_rows()]).collect();
    let is_sound = chunk.column_index_offset().is_some()
        && file.trust.covers(chunk, footer.file_metadata().column_order(leaf))
        && edges[0] == 0
        && edges.is_sorted_by(|a, b| a < b)
        && index.num_pages() + 1 == edges.len() as u64;
    if !is_sound {
        return None;
    }
    let mins = converter.data_page_mins(columns, offsets, [&group]).ok()?;
    let maxes = converter.data_page_maxes(columns, offsets, [&group]).ok()?;
    let page = |(at, edges): (usize, &[i64])| {
        let mut figures = with_bounds(
            bound(&mins, at, false, is_rebased),
            bound(&maxes, at, false, is_rebased),
            field.data_type(),
        );
        figures.nulls = index
            .null_count(at)
            .and_then(|nulls| nulls.try_into().ok())
            .map_or(Estimate::Unknown, Estimate::Exact);
        Page { rows: edges[0] as u64..edges[1] as u64, figures }
    };
    Some(edges.windows(2).enumerate().map(page).collect())
}

fn bound(bounds: &ArrayRef, at: usize, is_exact: bool, is_rebased: bool) -> Estimate<Value> {
    match Value::from_array(bounds, at) {
        None | Some(Value::Null) => Estimate::Unknown,
        Some(Value::Float(bound)) if bound.is_nan() => Estimate::Unknown,
        Some(value) if is_rebased && !is_unchanged(&value) => Estimate::Unknown,
        Some(value) if is_exact => Estimate::Exact(value),
        Some(value) => Estimate::Estimated(value),
    }
}

fn with_bounds(min: Estimate<Value>, max: Estimate<Value>, data_type: &DataType) -> ColumnStatistics {
    let mut figures = ColumnStatistics::default();
    let is_float = matches!(data_type, DataType::Dictionary(_, values) if values.is_floating())
        || data_type.is_floating();
    // Writers leave NaN out, yet it is the largest value. One that wrote NaN spoiled both bounds.
    (figures.min, figures.max) = match (is_float, max) {
        (true, Estimate::Unknown) => (Estimate::Unknown, Estimate::Unknown),
        (true, _) => (min, Estimate::Unknown),
        (false, max) => (min, max),
    };
    figures
}
