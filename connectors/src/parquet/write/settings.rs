//! The options for writing Parquet.

use std::num::NonZeroUsize;

use overhand_sdk::arrow::datatypes::Schema;
use overhand_sdk::{Error, Options, Result, column_index};
use parquet::basic::Compression;

pub(crate) const OPTIONS: [&str; 5] =
    ["compression", "row_group_rows", "delta", "bloom_filter", "bloom_filter_fpp"];

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) compression: Compression,
    pub(super) row_group_rows: usize,
    /// Whether the delta encodings may be used. Spark 3.3 and fastparquet cannot read them.
    pub(super) uses_deltas: bool,
}

impl Settings {
    pub(super) fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            compression: compression(options)?,
            row_group_rows: options.parse("row_group_rows")?.map_or(1 << 20, NonZeroUsize::get),
            uses_deltas: options.parse("delta")?.unwrap_or(false),
        })
    }
}

/// The positions of the columns that get bloom filters, and the share of absent values that those may let through.
pub(super) fn bloom_filters(options: &Options, schema: &Schema) -> Result<(Vec<usize>, f64)> {
    let names = options.get("bloom_filter").into_iter().flat_map(|names| names.split(','));
    let columns = names.map(|name| column_index(schema, name.trim())).collect::<Result<_>>();
    match options.parse("bloom_filter_fpp")?.unwrap_or(0.01) {
        share if share > 0.0 && share < 1.0 => {
            Ok((columns.map_err(|error| error.at("option `bloom_filter`"))?, share))
        }
        _ => Err(Error::invalid_argument("option `bloom_filter_fpp` must be above 0 and below 1")),
    }
}

fn compression(options: &Options) -> Result<Compression> {
    let name = options.get("compression").unwrap_or("snappy").to_lowercase();
    Ok(match name.as_str() {
        "none" | "uncompressed" => Compression::UNCOMPRESSED,
        "snappy" => Compression::SNAPPY,
        "lz4" | "lz4_raw" => Compression::LZ4_RAW,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "brotli" => Compression::BROTLI(Default::default()),
        leveled => leveled.parse().ok().filter(|_| leveled.contains('(')).ok_or_else(|| {
            Error::invalid_argument(format!("there is no compression `{name}`"))
                .with_hint("use snappy, zstd, gzip, brotli, lz4 or none; a level goes as in zstd(9)")
        })?,
    })
}
