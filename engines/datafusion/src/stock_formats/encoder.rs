//! DataFusion's encoders and their settings, so that a `COPY` gives the files that DataFusion would.

use std::collections::HashMap;
use std::sync::Arc;

use async_compression::Level;
use async_compression::tokio::write::{BzEncoder, GzipEncoder, XzEncoder, ZstdEncoder};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use datafusion::arrow::ipc::{CompressionType, MetadataVersion};
use datafusion::catalog::Session;
use datafusion::common::file_options::csv_writer::CsvWriterOptions;
use datafusion::common::parsers::CompressionTypeVariant as Compression;
use datafusion::config::{CsvOptions, JsonOptions, TableParquetOptions};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::datasource::file_format::arrow::ArrowFormatFactory;
use datafusion::datasource::file_format::csv::{CsvFormat, CsvFormatFactory, CsvSerializer};
use datafusion::datasource::file_format::json::{JsonFormat, JsonFormatFactory, JsonSerializer};
use datafusion::datasource::file_format::parquet::{ParquetFormat, ParquetFormatFactory};
use datafusion::datasource::file_format::write::BatchSerializer;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use overhand_connectors::bytes::Bytes;
use overhand_sdk::SortKey;
use overhand_sdk::futures::FutureExt;
use tokio::io::AsyncWriteExt;

/// One of DataFusion's own formats, with all of its settings.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "each is the format of its name")]
pub enum Encoding {
    Csv(Box<CsvOptions>),
    Json(JsonOptions),
    Parquet(Box<TableParquetOptions>),
    Arrow,
}

impl Encoding {
    /// The settings that `factory` holds. `None` if it is not one of DataFusion's own.
    pub fn of(factory: &dyn FileFormatFactory) -> Option<Self> {
        if let Some(csv) = factory.downcast_ref::<CsvFormatFactory>() {
            Some(Self::Csv(csv.options.clone().unwrap_or_default().into()))
        } else if let Some(json) = factory.downcast_ref::<JsonFormatFactory>() {
            Some(Self::Json(json.options.clone().unwrap_or_default()))
        } else if let Some(parquet) = factory.downcast_ref::<ParquetFormatFactory>() {
            Some(Self::Parquet(parquet.options.clone().unwrap_or_default().into()))
        } else {
            factory.is::<ArrowFormatFactory>().then_some(Self::Arrow)
        }
    }

    /// What [`of`](Self::of) takes, and DataFusion can serialize.
    pub fn factory(&self) -> Arc<dyn FileFormatFactory> {
        match self.clone() {
            Self::Csv(options) => Arc::new(CsvFormatFactory::new_with_options(*options)),
            Self::Json(options) => Arc::new(JsonFormatFactory::new_with_options(options)),
            Self::Parquet(options) => Arc::new(ParquetFormatFactory::new_with_options(*options)),
            Self::Arrow => Arc::new(ArrowFormatFactory::new()),
        }
    }

    /// With the session's settings and `options` applied. `None` for encrypted files, whose keys can
    /// depend on a name that a staged file does not have yet.
    pub(crate) fn resolve(
        factory: &dyn FileFormatFactory,
        state: &dyn Session,
        options: &HashMap<String, String>,
    ) -> Result<Option<Self>> {
        let format = factory.create(state, options)?;
        if let Some(csv) = format.downcast_ref::<CsvFormat>() {
            let has_header = csv.options().has_header.unwrap_or(state.config_options().catalog.has_header);
            Ok(Some(Self::Csv(csv.options().clone().with_has_header(has_header).into())))
        } else if let Some(json) = format.downcast_ref::<JsonFormat>() {
            Ok(Some(Self::Json(json.options().clone())))
        } else if let Some(parquet) = format.downcast_ref::<ParquetFormat>() {
            let options = parquet.options();
            let is_encrypted =
                options.crypto.file_encryption.is_some() || options.crypto.factory_id.is_some();
            WriterPropertiesBuilder::try_from(&options.clone().with_skip_arrow_metadata(true))?;
            Ok((!is_encrypted).then(|| Self::Parquet(options.clone().into())))
        } else {
            options.keys().for_each(|name| tracing::warn!("the format arrow ignores the option {name}"));
            Ok(Some(Self::Arrow))
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Csv(_) => "csv",
            Self::Json(_) => "json",
            Self::Parquet(_) => "parquet",
            Self::Arrow => "arrow",
        }
    }

    /// How a file is compressed as a whole, and at which level.
    pub(crate) fn compression(&self) -> (Compression, Option<u32>) {
        match self {
            Self::Csv(options) => (options.compression, options.compression_level),
            Self::Json(options) => (options.compression, options.compression_level),
            Self::Parquet(_) | Self::Arrow => (Compression::UNCOMPRESSED, None),
        }
    }

    /// Starts a file whose rows have `ordering`, before any compression as a whole.
    pub(crate) fn start(&self, schema: &SchemaRef, ordering: &[SortKey]) -> Result<Encoder> {
        let text = |serializer| Encoder::Text { serializer, unwritten: Some(schema.clone()) };
        Ok(match self {
            Self::Csv(options) => {
                let builder = CsvWriterOptions::try_from(&**options)?.writer_options;
                text(Box::new(CsvSerializer::new().with_header(builder.header()).with_builder(builder)))
            }
            Self::Json(_) => text(Box::new(JsonSerializer::new())),
            Self::Parquet(options) => Encoder::Parquet(parquet_writer(options, schema, ordering)?.into()),
            Self::Arrow => {
                let options = IpcWriteOptions::try_new(64, false, MetadataVersion::V5)?
                    .try_with_compression(Some(CompressionType::LZ4_FRAME))?;
                Encoder::Arrow(FileWriter::try_new_with_options(Vec::new(), schema, options)?.into())
            }
        })
    }
}

fn parquet_writer(
    options: &TableParquetOptions,
    schema: &SchemaRef,
    ordering: &[SortKey],
) -> Result<ArrowWriter<Vec<u8>>> {
    let (mut options, skips_schema) = (options.clone(), options.global.skip_arrow_metadata);
    if !skips_schema {
        options.arrow_schema(schema);
    }
    // Parquet numbers leaves, which are the columns only up to the first nested one.
    let flat = || schema.fields().iter().take_while(|field| !field.data_type().is_nested());
    let sorting = ordering.iter().map_while(|key| {
        let column_idx = i32::try_from(flat().position(|field| *field.name() == key.column)?).ok()?;
        Some(SortingColumn { column_idx, descending: key.descending, nulls_first: key.nulls_first })
    });
    let sorting = Some(Vec::from_iter(sorting)).filter(|columns| !columns.is_empty());
    let properties = WriterPropertiesBuilder::try_from(&options)?.set_sorting_columns(sorting).build();
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(skips_schema);
    Ok(ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?)
}

pub(crate) enum Encoder {
    Text {
        serializer: Box<dyn BatchSerializer>,
        /// The columns, until the first rows have brought the header.
        unwritten: Option<SchemaRef>,
    },
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    Arrow(Box<FileWriter<Vec<u8>>>),
}

impl Encoder {
    /// Gives the bytes that are ready. Both writers count offsets themselves, so their buffers can be taken.
    pub(crate) fn encode(&mut self, batch: RecordBatch) -> Result<Bytes> {
        match self {
            Self::Text { serializer, unwritten } => serializer.serialize(batch, unwritten.take().is_some()),
            Self::Parquet(writer) => {
                Ok(writer.write(&batch).map(|()| std::mem::take(writer.inner_mut()))?.into())
            }
            Self::Arrow(writer) => {
                Ok(writer.write(&batch).map(|()| std::mem::take(writer.get_mut()))?.into())
            }
        }
    }

    pub(crate) fn finish(self) -> Result<Bytes> {
        match self {
            Self::Text { serializer, unwritten: Some(schema) } => {
                serializer.serialize(RecordBatch::new_empty(schema), true)
            }
            Self::Text { .. } => Ok(Bytes::new()),
            Self::Parquet(writer) => Ok(writer.into_inner()?.into()),
            Self::Arrow(writer) => Ok(writer.into_inner()?.into()),
        }
    }
}

/// Compresses a file as a whole.
pub(crate) enum Compressor {
    Gzip(GzipEncoder<Vec<u8>>),
    Bzip2(BzEncoder<Vec<u8>>),
    Xz(XzEncoder<Vec<u8>>),
    Zstd(ZstdEncoder<Vec<u8>>),
}

impl Compressor {
    pub(crate) fn new((compression, level): (Compression, Option<u32>)) -> Option<Self> {
        let level = level.map_or(Level::Default, |level| Level::Precise(level as i32));
        match compression {
            Compression::GZIP => Some(Self::Gzip(GzipEncoder::with_quality(Vec::new(), level))),
            Compression::BZIP2 => Some(Self::Bzip2(BzEncoder::with_quality(Vec::new(), level))),
            Compression::XZ => Some(Self::Xz(XzEncoder::with_quality(Vec::new(), level))),
            Compression::ZSTD => Some(Self::Zstd(ZstdEncoder::with_quality(Vec::new(), level))),
            Compression::UNCOMPRESSED => None,
        }
    }

    /// Takes `bytes`, and gives what is ready.
    pub(crate) fn compress(&mut self, bytes: &[u8], is_end: bool) -> std::io::Result<Bytes> {
        macro_rules! feed {
            ($encoder:ident) => {{
                let fed = async {
                    $encoder.write_all(bytes).await?;
                    if is_end { $encoder.shutdown().await } else { Ok(()) }
                };
                // Writing to memory never waits.
                fed.now_or_never().ok_or(std::io::ErrorKind::WouldBlock)??;
                Ok(std::mem::take($encoder.get_mut()).into())
            }};
        }
        match self {
            Self::Gzip(encoder) => feed!(encoder),
            Self::Bzip2(encoder) => feed!(encoder),
            Self::Xz(encoder) => feed!(encoder),
            Self::Zstd(encoder) => feed!(encoder),
        }
    }
}
