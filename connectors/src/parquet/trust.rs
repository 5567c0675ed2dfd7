//! Whose statistics can be believed. A wrong bound silently drops rows, and no bound only costs time.

use parquet::basic::{ColumnOrder, SortOrder, Type};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData};

/// Each takes in those before it.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Trust {
    Nothing,
    /// Null counts, and the bounds of what compares as a signed machine number.
    Numbers,
    /// Text, bytes and unsigned numbers.
    Bytes,
    /// Decimals and half floats, which are stored as bytes but compare with a sign.
    Everything,
}

impl Trust {
    /// By `created_by`, which reads as `parquet-mr version 1.12.3 (build …)`.
    pub(super) fn in_writer(file: &FileMetaData) -> Self {
        let created_by = file.created_by().unwrap_or_default();
        let (writer, version) = created_by.split_once(" version ").unwrap_or((created_by, ""));
        let mut numbers = version
            .trim_start_matches('v')
            .split(|own: char| !own.is_ascii_digit())
            .map(|own| own.parse().unwrap_or(0));
        let version: (u32, u32) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let since = |first, then, before| if version >= first { then } else { before };
        match writer {
            // PARQUET-251 and PARQUET-686.
            "parquet-mr" | "parquet-mr-trino" => since((1, 10), Self::Everything, Self::Numbers),
            // Arrow 4 mended its decimals (PARQUET-1655), and took this name.
            "parquet-cpp-arrow" => since((4, 0), Self::Everything, Self::Bytes),
            "parquet-cpp" => since((1, 3), Self::Bytes, Self::Numbers),
            "parquet-rs" | "datafusion" => since((51, 0), Self::Everything, Self::Numbers),
            "DuckDB" => since((1, 1), Self::Everything, Self::Numbers),
            "impala" => since((3, 0), Self::Bytes, Self::Numbers),
            polars if polars.starts_with("Polars") => since((1, 0), Self::Bytes, Self::Numbers),
            _ => Self::Nothing,
        }
    }

    /// Whether it reaches to the bounds of `chunk`. Old files compared every type as signed.
    pub(super) fn covers(self, chunk: &ColumnChunkMetaData, order: ColumnOrder) -> bool {
        let is_bytes = matches!(chunk.column_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
        let is_old = chunk.statistics().is_none_or(|stored| stored.is_min_max_deprecated())
            || order == ColumnOrder::UNDEFINED;
        match chunk.column_descr().sort_order() {
            _ if chunk.column_type() == Type::INT96 || order == ColumnOrder::UNKNOWN => false,
            SortOrder::SIGNED if !is_bytes => self >= Self::Numbers,
            SortOrder::UNSIGNED => !is_old && self >= Self::Bytes,
            SortOrder::SIGNED => !is_old && self >= Self::Everything,
            _ => false,
        }
    }
}
