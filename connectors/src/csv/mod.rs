//! CSV.

mod columns;
mod decoder;
mod dialect;
mod encoder;
mod infer;
mod records;
mod tap;

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Options, Result, async_trait};

use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile, Upload};

/// The CSV format. Columns are matched by name, and a value that does not fit its type is an
/// error that names its line. Each file is one split.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Csv;

#[async_trait]
impl FileFormat for Csv {
    fn name(&self) -> &str {
        "csv"
    }

    fn extensions(&self) -> &[&str] {
        &["csv"]
    }

    fn read_options(&self) -> &[&str] {
        &["delimiter", "quote", "header", "null", "skip_lines", "infer_rows"]
    }

    fn write_options(&self) -> &[&str] {
        &["delimiter", "quote", "header", "null"]
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        schema: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        Ok(Arc::new(decoder::CsvDecoder::open(files, dialect::Dialect::new(options)?, schema).await?))
    }

    fn encoder(&self, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(encoder::CsvEncoder::new(&dialect::Dialect::new(options)?, schema)?))
    }

    async fn join(
        &self,
        parts: &[StoredFile],
        options: &Options,
        schema: &SchemaRef,
        out: &mut Upload,
    ) -> Result<()> {
        let header = self.encoder(options, schema)?.finish()?;
        let header_len = header.len() as u64;
        out.write(header).await?;
        for part in parts {
            let mut rows = part.stream(header_len..part.size());
            while let Some(bytes) = rows.try_next().await? {
                out.write(bytes).await?;
            }
        }
        Ok(())
    }
}
