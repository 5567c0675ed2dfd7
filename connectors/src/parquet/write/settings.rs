//! The options for writing Parquet.

use std::num::NonZeroUsize;

use overhand_sdk::{Error, Options, Result};
use parquet::basic::Compression;

pub(crate) const OPTIONS: [&str; 3] = ["compression", "row_group_rows", "delta"];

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
