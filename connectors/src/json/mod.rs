//! JSON, on the pull parser `jiter`.
//!
//! | step | files |
//! | --- | --- |
//! | finding the rows in a file | `layout`, `reader`, `splits` |
//! | choosing types | `sample`, `infer` |
//! | rows to batches | `rows`, `nested`, `leaves`, `fault`; `quick` spares the parser what is usual |
//! | a column of bytes to a batch | `records` |

mod decoder;
mod encoder;
mod fault;
mod infer;
mod layout;
mod leaves;
mod nested;
mod quick;
mod reader;
mod records;
mod rows;
mod sample;
mod settings;
mod splits;

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Options, Result, async_trait};

pub use records::JsonRecords;

use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile, Upload};

/// JSON. Either kind reads an object on each line, one array of objects, or objects that span lines.
/// Numbers are read exactly, and a value that does not fit its type is an error that names its line and key.
#[derive(Debug, Clone)]
pub struct Json {
    writes_array: bool,
}

impl Json {
    /// The format `jsonl`, which writes an object on each line, as `.jsonl` or `.ndjson`.
    pub const fn lines() -> Self {
        Self { writes_array: false }
    }

    /// The format `json`, which writes one array, as `.json`.
    pub const fn array() -> Self {
        Self { writes_array: true }
    }

    fn writes_array(&self, options: &Options) -> Result<bool> {
        Ok(self.writes_array && options.parse("array")?.unwrap_or(true))
    }
}

#[async_trait]
impl FileFormat for Json {
    fn name(&self) -> &str {
        self.extensions()[0]
    }

    fn extensions(&self) -> &[&str] {
        if self.writes_array { &["json"] } else { &["jsonl", "ndjson"] }
    }

    fn read_options(&self) -> &[&'static str] {
        settings::READ_OPTIONS
    }

    fn write_options(&self) -> &[&'static str] {
        if self.writes_array { &["array"] } else { &[] }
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
        Ok(Arc::new(decoder::JsonDecoder::open(files, options, schema).await?))
    }

    fn encoder(&self, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(encoder::JsonEncoder::new(schema, self.writes_array(options)?)?))
    }

    async fn join(
        &self,
        parts: &[StoredFile],
        options: &Options,
        _: &SchemaRef,
        out: &mut Upload,
    ) -> Result<()> {
        encoder::join(parts, self.writes_array(options)?, out).await
    }
}
