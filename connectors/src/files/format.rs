//! What a file format implements.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{
    BatchStream, Error, Estimate, Expr, MemoryQuota, Options, Result, ScanRequest, Statistics, Support,
    Table, async_trait,
};

use super::table::FileTable;
use super::{StoredFile, Upload};

/// Decoding and encoding for one kind of file. [`FileSource`](super::FileSource) does the rest.
#[async_trait]
pub trait FileFormat: Send + Sync + 'static {
    /// The name that `--format` takes.
    fn name(&self) -> &str;

    /// Its file extensions, without the dot. Written files get the first.
    fn extensions(&self) -> &[&str];

    /// The options that [`decoder`](Self::decoder) takes.
    fn read_options(&self) -> &[&'static str] {
        &[]
    }

    /// The options that [`encoder`](Self::encoder) takes.
    fn write_options(&self) -> &[&'static str] {
        &[]
    }

    /// Whether its files are compressed as a whole, as text is. If so, the option `compression` and
    /// a name that ends in `.gz` or `.zst` are served for it. Read with [`StoredFile::unpacked`].
    fn is_compressed_whole(&self) -> bool {
        false
    }

    /// Prepares to read `files`, of which there is at least one, with `schema` or the one it finds.
    ///
    /// In a table of many partition folders `files` are a sample, and others are read later.
    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        schema: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>>;

    /// Starts one file. It should refuse a schema that it cannot write.
    fn encoder(&self, _options: &Options, _schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Err(Error::unsupported(format!("`{}` can be read but not written", self.name())))
    }

    /// What the user should know of files that are written with `schema`, such as who cannot read them.
    fn write_warnings(&self, _schema: &SchemaRef) -> Vec<String> {
        Vec::new()
    }

    /// Makes one file of `parts`, which its encoders wrote side by side. By default their rows are
    /// decoded and encoded again; a format that can copy bytes instead should.
    async fn join(
        &self,
        parts: &[StoredFile],
        options: &Options,
        schema: &SchemaRef,
        out: &mut Upload,
    ) -> Result<()> {
        let decoder = self.decoder(parts, options, Some(schema.clone())).await?;
        let mut batches = Table::new(FileTable::of_files(parts, decoder)).scan().build()?.stream().await?;
        let mut encoder = self.encoder(options, schema)?;
        encoder.draw_on(out.memory());
        while let Some(batch) = batches.try_next().await? {
            out.encode(&mut *encoder, &batch).await?;
        }
        out.encode_end(encoder).await
    }
}

/// Reads the files of one table.
#[async_trait]
pub trait FileDecoder: Send + Sync {
    /// The table's columns.
    fn schema(&self) -> SchemaRef;

    /// What the user should know of how the files are read. Each names a place and a cure.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// What [`parts`](Self::parts) and [`read`](Self::read) do with `filter`.
    fn support(&self, _filter: &Expr) -> Support {
        Support::Unsupported
    }

    /// The parts of `file` that may hold wanted rows. By default the whole file is one.
    async fn parts(&self, file: &StoredFile, _request: &ScanRequest) -> Result<Vec<FilePart>> {
        let mut whole = FilePart::new(0..file.size());
        whole.statistics.bytes = Estimate::Estimated(file.size());
        Ok(vec![whole])
    }

    /// The rows of one part, with the request's columns. On a store this is called one part early:
    /// start fetching here, and leave the waiting to the stream.
    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream>;
}

/// A share of a file that can be read on its own.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FilePart {
    /// Which share, in the format's own unit: bytes, row groups or pages.
    pub range: Range<u64>,
    /// What is known of its rows.
    pub statistics: Statistics,
}

impl FilePart {
    /// A part of which nothing more is known.
    pub fn new(range: Range<u64>) -> Self {
        Self { range, statistics: Statistics::default() }
    }
}

/// Turns batches into the bytes of one file.
pub trait FileEncoder: Send {
    /// Takes rows, and returns the bytes that are ready, which may be none.
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes>;

    /// Tells it where to ask before it holds much. It is called before any rows come.
    fn draw_on(&mut self, _memory: &MemoryQuota) {}

    /// More bytes, where they were too many to return at once. It is called until it has none: after each
    /// [`encode`](Self::encode), and with `is_at_end` before [`finish`](Self::finish). Leaving it out costs only memory.
    fn drain(&mut self, _is_at_end: bool) -> Result<Option<Bytes>> {
        Ok(None)
    }

    /// The rest of the file.
    fn finish(self: Box<Self>) -> Result<Bytes>;
}
