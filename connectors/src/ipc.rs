//! Arrow IPC: the stream format, and the file format that is also called Feather.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{self, StreamDecoder, read_footer_length};
use arrow::ipc::writer::{FileWriter, StreamWriter};
use arrow::ipc::{Block, root_as_footer};
use bytes::Bytes;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Options, Result, ScanRequest, async_trait};

use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile};

const FILE_MAGIC: &[u8] = b"ARROW1";
/// The footer's length, and the magic again.
const TRAILER_LEN: u64 = 10;

/// Arrow IPC. Either kind reads both streams and files, which their first bytes tell apart.
#[derive(Debug, Clone)]
pub struct ArrowIpc {
    writes_streams: bool,
}

impl ArrowIpc {
    /// The format `arrow-ipc`, which writes streams, as `.arrows`.
    pub fn stream() -> Self {
        Self { writes_streams: true }
    }

    /// The format `arrow`, which writes files with a footer, as `.arrow`, `.feather` or `.ipc`.
    pub fn file() -> Self {
        Self { writes_streams: false }
    }
}

#[async_trait]
impl FileFormat for ArrowIpc {
    fn name(&self) -> &str {
        if self.writes_streams { "arrow-ipc" } else { "arrow" }
    }

    fn extensions(&self) -> &[&str] {
        if self.writes_streams { &["arrows"] } else { &["arrow", "feather", "ipc"] }
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        _: &Options,
        _: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        let (schema, _) = open(&files[0]).await.map_err(|error| error.at(files[0].name()))?;
        // Another file may have nulls where the first has none.
        let loosened =
            |field: &Arc<Field>| field.as_ref().clone().with_nullable(field.is_nullable() || files.len() > 1);
        let fields: Vec<_> = schema.fields().iter().map(loosened).collect();
        Ok(Arc::new(IpcDecoder(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))))
    }

    fn encoder(&self, _: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(match self.writes_streams {
            true => IpcEncoder::Stream(StreamWriter::try_new(Vec::new(), schema)?),
            false => IpcEncoder::File(FileWriter::try_new(Vec::new(), schema)?),
        }))
    }
}

struct IpcDecoder(SchemaRef);

#[async_trait]
impl FileDecoder for IpcDecoder {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    async fn read(&self, file: &StoredFile, _: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let (own, batches) = open(file).await?;
        let columns = |schema: &Schema| -> Vec<_> {
            schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect()
        };
        if columns(&own) != columns(&self.0) {
            let message = format!(
                "its columns are {:?}, but the first file's are {:?}",
                columns(&own),
                columns(&self.0)
            );
            return Err(Error::invalid_data(message).with_hint("read the files one at a time"));
        }
        let wanted = request.columns.clone();
        Ok(batches.map(move |batch| Ok(batch?.project(&wanted)?)).boxed())
    }
}

/// Arrow panics on metadata that does not fit the body, where an error is due.
fn guarded<T>(decode: impl FnOnce() -> Result<T, ArrowError>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(decoded) => decoded.map_err(|error| Error::from(error).at(NOT_IPC)),
        Err(_) => Err(Error::invalid_data(NOT_IPC)),
    }
}

const NOT_IPC: &str = "this is not one whole Arrow IPC stream or file";

async fn open(file: &StoredFile) -> Result<(SchemaRef, BatchStream)> {
    match file.read(0..file.size().min(FILE_MAGIC.len() as u64)).await? == FILE_MAGIC {
        true => open_file(file).await,
        false => open_stream(file).await,
    }
}

async fn open_stream(file: &StoredFile) -> Result<(SchemaRef, BatchStream)> {
    let start = (file.unpacked().await?.fuse(), StreamDecoder::new(), Buffer::default());
    let next = async |(mut chunks, mut decoder, mut chunk): (stream::Fuse<_>, StreamDecoder, Buffer)| loop {
        if let Some(batch) = guarded(|| decoder.decode(&mut chunk))? {
            return Ok::<_, Error>((Some(batch), (chunks, decoder, chunk)));
        }
        let arrived: Option<Result<Bytes>> = chunks.next().await;
        match arrived {
            Some(bytes) => chunk = bytes?.into(),
            None => return guarded(|| decoder.finish()).map(|()| (None, (chunks, decoder, chunk))),
        }
    };
    let (first, state) = next(start).await?;
    let schema = state.1.schema().ok_or_else(|| Error::invalid_data(NOT_IPC))?;
    let rest = stream::try_unfold(state, move |state| async move {
        next(state).await.map(|(batch, state)| batch.map(|batch| (batch, state)))
    });
    Ok((schema, stream::iter(first.map(Ok)).chain(rest).boxed()))
}

async fn open_file(file: &StoredFile) -> Result<(SchemaRef, BatchStream)> {
    let cut_off = || Error::invalid_data(NOT_IPC);
    let end = file.size().checked_sub(TRAILER_LEN).ok_or_else(cut_off)?;
    let trailer = file.read(end..file.size()).await?.as_ref().try_into().map_err(|_| cut_off())?;
    let start = end.checked_sub(guarded(|| read_footer_length(trailer))? as u64).ok_or_else(cut_off)?;
    let bytes = file.read(start..end).await?;
    let footer = root_as_footer(&bytes).map_err(|_| cut_off())?;
    let stored = footer.schema().filter(|schema| schema.endianness().equals_to_target_endianness());
    let schema = Arc::new(guarded(|| Ok(stored.map(fb_to_schema)))?.ok_or_else(cut_off)?);
    let mut decoder = reader::FileDecoder::new(schema.clone(), footer.version());
    let dictionaries: Vec<Block> = footer.dictionaries().iter().flatten().copied().collect();
    let batches: Vec<Block> = footer.recordBatches().iter().flatten().copied().collect();
    for block in dictionaries {
        let bytes = read_block(file, block).await?;
        guarded(|| decoder.read_dictionary(&block, &bytes))?;
    }
    let shared = Arc::new((file.clone(), decoder));
    let batches = stream::iter(batches.into_iter().map(Ok)).try_filter_map(move |block| {
        let shared = shared.clone();
        async move {
            let bytes = read_block(&shared.0, block).await?;
            guarded(|| shared.1.read_record_batch(&block, &bytes))
        }
    });
    Ok((schema, batches.boxed()))
}

async fn read_block(file: &StoredFile, block: Block) -> Result<Buffer> {
    let len = (block.bodyLength() as u64).saturating_add(block.metaDataLength() as u64);
    Ok(file.read(block.offset() as u64..(block.offset() as u64).saturating_add(len)).await?.into())
}

enum IpcEncoder {
    Stream(StreamWriter<Vec<u8>>),
    File(FileWriter<Vec<u8>>),
}

/// Views are written with all of their buffers, and so with the text of rows that were filtered out.
fn compacted(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    }
}

impl FileEncoder for IpcEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let columns = batch.columns().iter().map(compacted).collect();
        let batch = RecordBatch::try_new_with_options(batch.schema(), columns, &rows)?;
        let written = match self {
            Self::Stream(writer) => writer.write(&batch).map(|()| writer.get_mut())?,
            Self::File(writer) => writer.write(&batch).map(|()| writer.get_mut()).map_err(|error| {
                Error::from(error).with_hint("write a stream, as .arrows, where dictionaries change")
            })?,
        };
        Ok(std::mem::take(written).into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(match *self {
            Self::Stream(writer) => writer.into_inner()?.into(),
            Self::File(writer) => writer.into_inner()?.into(),
        })
    }
}
