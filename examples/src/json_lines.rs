//! The name under which this crate first had JSON Lines.

use std::sync::Arc;

use overhand_connectors::{FileDecoder, FileEncoder, FileFormat, Json, StoredFile, Upload};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Options, Result, async_trait};

static FORMAT: Json = Json::lines();

/// The same as [`Json::lines`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct JsonLines;

#[async_trait]
impl FileFormat for JsonLines {
    fn name(&self) -> &str {
        FORMAT.name()
    }

    fn extensions(&self) -> &[&str] {
        FORMAT.extensions()
    }

    fn read_options(&self) -> &[&'static str] {
        FORMAT.read_options()
    }

    fn is_compressed_whole(&self) -> bool {
        FORMAT.is_compressed_whole()
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        schema: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        FORMAT.decoder(files, options, schema).await
    }

    fn encoder(&self, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        FORMAT.encoder(options, schema)
    }

    async fn join(
        &self,
        parts: &[StoredFile],
        options: &Options,
        schema: &SchemaRef,
        out: &mut Upload,
    ) -> Result<()> {
        FORMAT.join(parts, options, schema, out).await
    }
}
