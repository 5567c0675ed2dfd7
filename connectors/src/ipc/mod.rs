//! Arrow IPC: the stream format, and the file format that is also called Feather.

mod compact;
mod write;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{self, StreamDecoder, read_footer_length};
use arrow::ipc::{Block, MetadataVersion, root_as_footer};
use bytes::Bytes;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Options, Result, ScanRequest, async_trait};

use crate::files::FILES_AT_ONCE;
use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile};
use write::{IpcFileEncoder, IpcStreamEncoder};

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
        let schema = schema_of(files[0].clone()).await.map_err(|error| error.at(files[0].name()))?;
        let mut others =
            stream::iter(Vec::from_iter(files[1..].iter().cloned().map(schema_of))).buffered(FILES_AT_ONCE);
        for file in &files[1..] {
            // A damaged file is left to the scan, whose filters may rule it out.
            if let Some(Ok(own)) = others.next().await {
                check_columns(&own, &schema).map_err(|error| error.at(file.name()))?;
            }
        }
        // Another file may have nulls where the first has none.
        let loosened =
            |field: &Arc<Field>| field.as_ref().clone().with_nullable(field.is_nullable() || files.len() > 1);
        let fields: Vec<_> = schema.fields().iter().map(loosened).collect();
        Ok(Arc::new(IpcDecoder(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))))
    }

    fn encoder(&self, _: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(match self.writes_streams {
            true => Box::new(IpcStreamEncoder::new(schema)?),
            false => Box::new(IpcFileEncoder::new(schema)?),
        })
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
        check_columns(&own, &self.0)?;
        let wanted = request.columns.clone();
        Ok(batches.map(move |batch| Ok(batch?.project(&wanted)?)).boxed())
    }
}

fn check_columns(own: &Schema, first: &Schema) -> Result<()> {
    let columns = |schema: &Schema| -> Vec<_> {
        schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect()
    };
    if columns(own) == columns(first) {
        return Ok(());
    }
    let message =
        format!("its columns are {:?}, but the first file's are {:?}", columns(own), columns(first));
    Err(Error::invalid_data(message).with_hint("read the files one at a time"))
}

/// Arrow panics on metadata that does not fit the body, where an error is due.
fn guarded<T>(decode: impl FnOnce() -> Result<T, ArrowError>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(decoded) => decoded.map_err(|error| Error::from(error).at(NOT_IPC)),
        Err(_) => Err(Error::invalid_data(NOT_IPC)),
    }
}

const NOT_IPC: &str = "this is not one whole Arrow IPC stream or file";

async fn has_footer(file: &StoredFile) -> Result<bool> {
    Ok(file.read(0..file.size().min(FILE_MAGIC.len() as u64)).await? == FILE_MAGIC)
}

/// Reads no more than it must.
async fn schema_of(file: StoredFile) -> Result<SchemaRef> {
    if has_footer(&file).await? {
        return Ok(read_footer(&file).await?.schema);
    }
    let (mut chunks, mut decoder) = (file.unpacked().await?, StreamDecoder::new());
    while decoder.schema().is_none()
        && let Some(chunk) = chunks.try_next().await?
    {
        guarded(|| decoder.decode(&mut chunk.into()))?;
    }
    decoder.schema().ok_or_else(|| Error::invalid_data(NOT_IPC))
}

async fn open(file: &StoredFile) -> Result<(SchemaRef, BatchStream)> {
    if has_footer(file).await? { open_file(file).await } else { open_stream(file).await }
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

struct Footer {
    schema: SchemaRef,
    version: MetadataVersion,
    dictionaries: Vec<Block>,
    batches: Vec<Block>,
}

async fn read_footer(file: &StoredFile) -> Result<Footer> {
    let cut_off = || Error::invalid_data(NOT_IPC);
    let end = file.size().checked_sub(TRAILER_LEN).ok_or_else(cut_off)?;
    let trailer = file.read(end..file.size()).await?.as_ref().try_into().map_err(|_| cut_off())?;
    let start = end.checked_sub(guarded(|| read_footer_length(trailer))? as u64).ok_or_else(cut_off)?;
    let bytes = file.read(start..end).await?;
    let footer = root_as_footer(&bytes).map_err(|_| cut_off())?;
    let stored = footer.schema().filter(|schema| schema.endianness().equals_to_target_endianness());
    let schema = Arc::new(guarded(|| Ok(stored.map(fb_to_schema)))?.ok_or_else(cut_off)?);
    let dictionaries = footer.dictionaries().iter().flatten().copied().collect();
    let batches = footer.recordBatches().iter().flatten().copied().collect();
    Ok(Footer { schema, version: footer.version(), dictionaries, batches })
}

async fn open_file(file: &StoredFile) -> Result<(SchemaRef, BatchStream)> {
    let Footer { schema, version, dictionaries, batches } = read_footer(file).await?;
    let mut decoder = reader::FileDecoder::new(schema.clone(), version);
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
