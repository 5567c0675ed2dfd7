//! Row-group statistics, kept only where they can be trusted.

use overhand_sdk::arrow::array::ArrayRef;
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_sdk::{ColumnStatistics, Estimate, Value};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type};
use parquet::file::metadata::ColumnChunkMetaData;

/// The figures of the table's column `field` in each row group, if the file has any.
pub(super) fn column_statistics(file: &ArrowReaderMetadata, field: &Field) -> Option<Vec<ColumnStatistics>> {
    let is_as_stored = file.schema().field_with_name(field.name()).ok()?.data_type() == field.data_type();
    if !is_as_stored || field.data_type().is_nested() {
        return None;
    }
    let converter = StatisticsConverter::try_new(field.name(), file.schema(), file.parquet_schema()).ok()?;
    let (leaf, groups) = (converter.parquet_column_index()?, file.metadata().row_groups());
    let order = file.metadata().file_metadata().column_order(leaf);
    let figures = groups.iter().map(|group| {
        let (chunk, mut figures) = (group.column(leaf), ColumnStatistics::default());
        let Some(stored) = chunk.statistics() else { return figures };
        figures.nulls = stored.null_count_opt().map_or(Estimate::Unknown, Estimate::Exact);
        if !bounds_are_ordered(chunk, order) {
            return figures;
        }
        // Text bounds may be cut short, whatever an old writer says of them.
        let is_whole = chunk.column_type() != Type::BYTE_ARRAY || field.data_type().is_numeric();
        let bound = |bounds: Option<ArrayRef>, is_exact: bool| match bounds
            .and_then(|bounds| Value::from_array(&bounds, 0))
        {
            None | Some(Value::Null) => Estimate::Unknown,
            Some(Value::Float(bound)) if bound.is_nan() => Estimate::Unknown,
            Some(value) if is_exact && is_whole => Estimate::Exact(value),
            Some(value) => Estimate::Estimated(value),
        };
        figures.min = bound(converter.row_group_mins([group]).ok(), stored.min_is_exact());
        figures.max = bound(converter.row_group_maxes([group]).ok(), stored.max_is_exact());
        // Writers leave NaN out, yet it is the largest value. One that wrote NaN spoiled both bounds.
        if matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
            || *field.data_type() == DataType::Float16
        {
            figures.min = if figures.max == Estimate::Unknown { Estimate::Unknown } else { figures.min };
            figures.max = Estimate::Unknown;
        }
        figures
    });
    Some(figures.collect())
}

/// Old files compared every type as signed, which is wrong for unsigned numbers and for bytes.
fn bounds_are_ordered(chunk: &ColumnChunkMetaData, order: ColumnOrder) -> bool {
    let is_bytes = matches!(chunk.column_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
    let is_old = chunk.statistics().is_none_or(|stored| stored.is_min_max_deprecated());
    match chunk.column_descr().sort_order() {
        _ if chunk.column_type() == Type::INT96 || order == ColumnOrder::UNKNOWN => false,
        SortOrder::SIGNED if !is_bytes => true,
        SortOrder::SIGNED | SortOrder::UNSIGNED => !is_old && order != ColumnOrder::UNDEFINED,
        _ => false,
    }
}
