//! Parquet.

mod bands;
mod batches;
mod bloom;
mod calendar;
mod chunks;
mod decoder;
mod flat;
mod footer;
mod footers;
mod join;
mod meter;
mod pages;
#[cfg(feature = "_lake")]
mod plain;
mod repair;
mod row_group;
mod settings;
mod statistics;
mod thrift;
mod trust;
mod types;
mod write;

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::error::ArrowError;
use overhand_sdk::{Error, ErrorKind, Options, Result, async_trait};
use parquet::errors::ParquetError;

#[cfg(feature = "_lake")]
pub(crate) use self::{
    bands::Spool,
    plain::{OpenFile, PlainReader},
};
use crate::damage::{damaged, guarded};
use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile, Upload};

/// The Parquet format. Each row group is a split. Scans skip what statistics, bloom filters and the
/// page index rule out, and decode the other columns only for rows that pass the filters.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Parquet;

#[async_trait]
impl FileFormat for Parquet {
    fn name(&self) -> &str {
        "parquet"
    }

    fn extensions(&self) -> &[&str] {
        &["parquet", "parq"]
    }

    fn read_options(&self) -> &[&'static str] {
        settings::OPTIONS
    }

    fn write_options(&self) -> &[&'static str] {
        &write::OPTIONS
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        schema: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        Ok(Arc::new(decoder::ParquetDecoder::open(files, settings::Settings::new(options)?, schema).await?))
    }

    fn encoder(&self, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(write::ParquetEncoder::new(options, schema)?))
    }

    fn write_warnings(&self, schema: &SchemaRef) -> Vec<String> {
        write::reader_warnings(schema)
    }

    async fn join(
        &self,
        parts: &[StoredFile],
        _options: &Options,
        _schema: &SchemaRef,
        out: &mut Upload,
    ) -> Result<()> {
        join::join(parts, out).await
    }
}

fn parquet_error(error: ParquetError) -> Error {
    match error {
        ParquetError::NYI(_) => Error::from_cause(ErrorKind::Unsupported, error),
        ParquetError::External(cause) => match cause.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(other) => Error::from_cause(ErrorKind::InvalidData, other),
        },
        _ => Error::from_cause(ErrorKind::InvalidData, error),
    }
}

/// As [`parquet_error`], for what Arrow's reader has wrapped.
fn read_error(error: ArrowError) -> Error {
    match error {
        ArrowError::ParquetError(why) if why.contains("CRC checksum") => {
            damaged("a page does not match its checksum")
        }
        ArrowError::ParquetError(why) if why.contains("'min_delta' too large") => {
            Error::unsupported("a 32-bit column has wider differences, as DuckDB writes them in version 2")
                .with_hint("select no nested column with it, or write the file again in version 1")
        }
        ArrowError::ParquetError(why) if !why.contains("NYI") => {
            damaged(why.trim_start_matches("Parquet error: "))
        }
        other => other.into(),
    }
}
