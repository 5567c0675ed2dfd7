//! Parquet.

mod chunks;
mod decoder;
mod join;
mod schema;
mod statistics;
mod types;
mod write;

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, ErrorKind, Options, Result, async_trait};
use parquet::errors::ParquetError;

use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile, Upload};

/// The Parquet format. Scans read only the columns asked for, skip row groups by their statistics,
/// and have a split for each row group.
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

    fn read_options(&self) -> &[&str] {
        &["int96_unit"]
    }

    fn write_options(&self) -> &[&str] {
        &write::OPTIONS
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        schema: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        Ok(Arc::new(decoder::ParquetDecoder::open(files, types::int96_unit(options)?, schema).await?))
    }

    fn encoder(&self, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(write::ParquetEncoder::new(options, schema)?))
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
