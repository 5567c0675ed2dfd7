//! Writing Parquet in bounded memory.

use std::num::NonZeroUsize;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::{DataType, IntervalUnit, SchemaRef};
use overhand_sdk::{Error, Options, Result};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::parquet_error;
use crate::FileEncoder;

pub(super) const OPTIONS: [&str; 2] = ["compression", "row_group_rows"];
/// A row group is held in memory until it is complete, so it ends at about this size.
const ROW_GROUP_MEMORY: usize = 16 << 20;

pub(super) struct ParquetEncoder(ArrowWriter<Vec<u8>>);

impl ParquetEncoder {
    pub(super) fn new(options: &Options, schema: &SchemaRef) -> Result<Self> {
        if schema.fields().is_empty() {
            return Err(Error::unsupported("Parquet cannot hold rows with no columns"));
        }
        if let Some(field) = schema.flattened_fields().iter().find(|field| !is_writable(field.data_type())) {
            let message = format!("Parquet cannot hold `{}`, of type {}", field.name(), field.data_type());
            return Err(Error::unsupported(message).with_hint("leave that column out"));
        }
        let mut properties = WriterProperties::builder().set_compression(compression(options)?);
        if let Some(rows) = options.parse::<NonZeroUsize>("row_group_rows")? {
            properties = properties.set_max_row_group_row_count(Some(rows.get()));
        }
        ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))
            .map(Self)
            .map_err(parquet_error)
    }
}

fn is_writable(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Union(..) | DataType::Interval(IntervalUnit::MonthDayNano))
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

impl FileEncoder for ParquetEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        self.0.write(batch).map_err(parquet_error)?;
        if self.0.memory_size() >= ROW_GROUP_MEMORY {
            self.0.flush().map_err(parquet_error)?;
        }
        Ok(std::mem::take(self.0.inner_mut()).into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        self.0.into_inner().map(Bytes::from).map_err(parquet_error)
    }
}
