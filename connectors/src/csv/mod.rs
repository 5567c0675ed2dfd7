//! CSV.
//!
//! | step | files |
//! | --- | --- |
//! | finding the table in a file | `reader`, `sniff`, `preamble`, `splits` |
//! | blocks to fields | `fast`, and `general` on `records` where it gives up; both give `rows` |
//! | choosing types | `sample`, `header` |
//! | fields to batches | `columns`, `batches` |

mod batches;
mod columns;
mod decoder;
mod dialect;
mod encoder;
mod fast;
mod general;
mod header;
mod preamble;
mod reader;
#[cfg(feature = "kafka")]
pub(crate) mod records;
mod rows;
mod sample;
mod sniff;
mod splits;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Options, Result, async_trait};

use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile, Upload};

/// The CSV format. Columns are matched by name, and a value that does not fit its type is an
/// error that names its line. A large file is read in parallel.
#[derive(Debug, Clone, Default)]
pub struct Csv {
    writes_tabs: bool,
}

impl Csv {
    /// The same format under the name and extension `tsv`, which writes tabs.
    pub fn tsv() -> Self {
        Self { writes_tabs: true }
    }
}

#[async_trait]
impl FileFormat for Csv {
    fn name(&self) -> &str {
        self.extensions()[0]
    }

    fn extensions(&self) -> &[&str] {
        if self.writes_tabs { &["tsv"] } else { &["csv"] }
    }

    fn read_options(&self) -> &[&'static str] {
        dialect::READ_OPTIONS
    }

    fn write_options(&self) -> &[&'static str] {
        dialect::WRITE_OPTIONS
    }

    fn is_compressed_whole(&self) -> bool {
        true
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        schema: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        Ok(Arc::new(decoder::CsvDecoder::open(files, options, schema).await?))
    }

    fn encoder(&self, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(encoder::CsvEncoder::new(options, if self.writes_tabs { b'\t' } else { b',' }, schema)?))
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
