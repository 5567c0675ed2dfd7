//! One of DataFusion's formats as a [`FileFormat`], under DataFusion's rules for names.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::GetExt;
use datafusion::common::parsers::CompressionTypeVariant as Compression;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::execution::runtime_env::RuntimeEnv;
use overhand_connectors::bytes::Bytes;
use overhand_connectors::{
    ArrowIpc, Csv, FileDecoder, FileEncoder, FileFormat, FileSource, Parquet, StoredFile, Upload,
};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{
    DataSource, Error, Location, Options, Output, Registry, Result, Sink, SortKey, WriteJob, async_trait,
    column_index,
};
use serde::{Deserialize, Serialize};

use super::Encoding;
use super::encoder::{Compressor, Encoder};
use super::published::Published;
use super::sink::CopySink;
use super::stores::stores_for;
use crate::error::from_engine;

/// DataFusion adds to a folder whichever of its formats that holds already.
const NEIGHBOURS: [&str; 6] = ["csv", "json", "parquet", "arrow", "bz2", "xz"];

/// How a `COPY` in one of DataFusion's formats writes its files.
#[derive(Debug, Clone)]
pub struct CopyFormat {
    /// What is in each file.
    pub encoding: Encoding,
    /// Which files there are.
    pub layout: CopyLayout,
}

/// What DataFusion's rules and settings say of the files.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CopyLayout {
    pub(crate) is_one_file: bool,
    pub(crate) has_one_writer: bool,
    /// A file ends with the batch that reaches it.
    pub(crate) max_rows_per_file: Option<usize>,
    pub(crate) keeps_partition_columns: bool,
}

impl CopyFormat {
    fn files(&self, schema: SchemaRef) -> EngineFiles {
        let encoding = self.encoding.clone();
        let suffix = FileCompressionType::from(encoding.compression().0).get_ext();
        let extension = format!("{}{suffix}", encoding.name());
        EngineFiles::new(encoding, schema, extension)
    }

    /// Knows the options that the files of any such `COPY` take, and which of them are secret.
    pub(crate) fn file_source() -> Arc<dyn DataSource> {
        Arc::new(FileSource::new(EngineFiles::new(Encoding::Arrow, Schema::empty().into(), String::new())))
    }

    pub(crate) async fn sink(
        &self,
        registry: &Registry,
        runtime: &RuntimeEnv,
        output: &Output,
        job: &WriteJob,
    ) -> Result<Arc<dyn Sink>> {
        let keys = output.partition_by.iter().map(|name| column_index(&job.schema, name));
        let keys: Vec<usize> = keys.collect::<Result<_>>()?;
        let is_stored = |at: &usize| self.layout.keeps_partition_columns || !keys.contains(at);
        let stored: Vec<usize> = (0..job.schema.fields().len()).filter(is_stored).collect();
        let mut files = self.files(job.schema.project(&stored)?.into());
        let (mut output, mut published) = (output.clone(), None);
        if self.layout.is_one_file {
            if !self.suits_file_sink(&output.location) {
                published = Some(Published::new(runtime, &mut output, job)?);
            }
            files.name_one_file(&output.location);
            if output.options.get("file_bytes").is_some() {
                return Err(
                    Error::invalid_argument("one file takes no file_bytes").with_hint("name a folder")
                );
            }
            output.options.set("file_bytes", u64::MAX);
        }
        let ordering = files.ordering.clone();
        let source = FileSource::new(files).with_stores(stores_for(registry, runtime, &output.location));
        output.options.allow_only(source.write_options())?;
        let (files, layout) = (source.sink(&output).await?, self.layout.clone());
        Ok(Arc::new(CopySink { files, layout, keys, ordering, published }))
    }

    /// The file sink knows one file by its extension, and compresses it as its name says.
    fn suits_file_sink(&self, location: &Location) -> bool {
        let by_name = compression_by_name(location);
        location.extension().is_some()
            && by_name.is_none_or(|name| self.encoding.compression() == (name, None))
    }
}

fn compression_by_name(location: &Location) -> Option<Compression> {
    let known = [(".gz", Compression::GZIP), (".zst", Compression::ZSTD)];
    known
        .into_iter()
        .find(|(suffix, _)| location.as_str().ends_with(suffix))
        .map(|(_, compression)| compression)
}

struct EngineFiles {
    encoding: Encoding,
    /// Of each file.
    schema: SchemaRef,
    extensions: Vec<&'static str>,
    /// Whether the sink compresses, and so the encoder must not.
    is_compressed_by_sink: bool,
    /// The order of each file's rows, which is known only once a writer is asked for.
    ordering: Arc<OnceLock<Vec<SortKey>>>,
}

/// [`FileFormat::extensions`] lends its texts, which a format cannot do with some that it owns. Each
/// different extension is kept once, for the life of the process.
fn interned(extension: &str) -> &'static str {
    static ALL: std::sync::Mutex<Vec<&'static str>> = std::sync::Mutex::new(Vec::new());
    let mut all = ALL.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    all.iter().copied().find(|known| *known == extension).unwrap_or_else(|| {
        let kept = &*extension.to_owned().leak();
        all.push(kept);
        kept
    })
}

impl EngineFiles {
    fn new(encoding: Encoding, schema: SchemaRef, extension: String) -> Self {
        let extensions = [interned(&extension)].into_iter().chain(NEIGHBOURS).collect();
        Self { encoding, schema, extensions, is_compressed_by_sink: false, ordering: Arc::default() }
    }

    fn name_one_file(&mut self, location: &Location) {
        self.extensions = location.extension().map(interned).into_iter().collect();
        self.is_compressed_by_sink = compression_by_name(location).is_some();
    }
}

#[async_trait]
impl FileFormat for EngineFiles {
    fn name(&self) -> &str {
        self.encoding.name()
    }

    fn extensions(&self) -> &[&str] {
        &self.extensions
    }

    /// The sink holds a format that has this option to the header of the files that it joins.
    fn read_options(&self) -> &[&'static str] {
        if matches!(self.encoding, Encoding::Csv(..)) { &["header"] } else { &[] }
    }

    fn is_compressed_whole(&self) -> bool {
        self.is_compressed_by_sink
    }

    /// With it the sink refuses new columns that clash with a folder's. JSON has no types to clash.
    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        schema: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        match self.encoding {
            Encoding::Parquet(_) => Parquet::default().decoder(files, options, schema).await,
            Encoding::Csv(..) => Csv::default().decoder(files, options, schema).await,
            Encoding::Arrow => ArrowIpc::file().decoder(files, options, schema).await,
            _ => Err(Error::unsupported("this format is only written")),
        }
    }

    fn encoder(&self, _: &Options, _: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        let ordering = self.ordering.get().map_or(&[][..], Vec::as_slice);
        Ok(Box::new(EngineFile {
            encoder: self.encoding.start(&self.schema, ordering).map_err(from_engine)?,
            compressor: Compressor::new(self.encoding.compression()).filter(|_| !self.is_compressed_by_sink),
            schema: self.schema.clone(),
            encoding: self.encoding.clone(),
        }))
    }

    fn write_warnings(&self, _: &SchemaRef) -> Vec<String> {
        match self.encoding {
            Encoding::Parquet(_) => Parquet::default().write_warnings(&self.schema),
            _ => Vec::new(),
        }
    }

    /// One file has one writer, and so one part, which comes here to be compressed.
    async fn join(&self, parts: &[StoredFile], _: &Options, _: &SchemaRef, out: &mut Upload) -> Result<()> {
        let [only] = parts else { return Err(Error::external("one file was staged in several parts")) };
        if only.size() == 0 {
            return Ok(());
        }
        let mut chunks = only.stream(0..only.size());
        while let Some(chunk) = chunks.try_next().await? {
            out.write(chunk).await?;
        }
        Ok(())
    }
}

struct EngineFile {
    encoding: Encoding,
    encoder: Encoder,
    compressor: Option<Compressor>,
    schema: SchemaRef,
}

fn compressed(compressor: &mut Option<Compressor>, bytes: Bytes, is_end: bool) -> Result<Bytes> {
    match compressor {
        Some(compressor) => Ok(compressor.compress(&bytes, is_end)?),
        None => Ok(bytes),
    }
}

impl FileEncoder for EngineFile {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        // A partition column that is kept comes under another name.
        let batch = RecordBatch::try_new(self.schema.clone(), batch.columns().to_vec())?;
        super::spelling::check(&batch, &self.encoding)?;
        compressed(&mut self.compressor, self.encoder.encode(batch).map_err(from_engine)?, false)
    }

    fn finish(mut self: Box<Self>) -> Result<Bytes> {
        compressed(&mut self.compressor, self.encoder.finish().map_err(from_engine)?, true)
    }
}
