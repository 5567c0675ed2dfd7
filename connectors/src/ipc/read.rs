//! Reading streams and files, a message at a time. No stored length is believed before there is room for it.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileDecoder, read_footer_length};
use arrow::ipc::{self, Block, Message, root_as_footer, root_as_message};
use bytes::{Buf, Bytes};
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Error, QuotaReservation, Result};

use super::FILE_MAGIC;
use crate::StoredFile;
use crate::columns::stored::{invalid, mend_text, to_schema};
use crate::damage::{damaged, guarded};

/// The footer's length, and the magic again.
const TRAILER_LEN: u64 = 10;
const CONTINUATION: [u8; 4] = [0xFF; 4];
/// Enough for 100,000 columns. Any text, taken for a length, is more.
const MAX_METADATA_BYTES: u64 = 32 << 20;
/// Neither LZ4 nor Zstandard packs anything tighter.
const MAX_COMPRESSION: u64 = 1 << 16;

fn not_ipc() -> Error {
    Error::invalid_data("this is not one whole Arrow IPC stream or file")
        .with_hint("check the file, or name its real format")
}

pub(super) struct Reader {
    pub(super) schema: SchemaRef,
    decoder: FileDecoder,
    input: Input,
    /// A file's dictionaries and then its batches, last first. `None` for a stream.
    blocks: Option<Vec<Block>>,
    /// The bytes of each dictionary, by its id.
    dictionaries: HashMap<i64, u64>,
    /// Slices of the batch before may still be about while the next is decoded.
    latest_batch: u64,
}

struct Input {
    file: StoredFile,
    chunks: BoxStream<'static, Result<Bytes>>,
    pending: Bytes,
    /// The most bytes that can still come, where that is known.
    left: u64,
    memory: QuotaReservation,
}

impl Input {
    /// Appends up to `len` bytes, and says whether there were so many.
    async fn read(&mut self, len: u64, out: &mut MutableBuffer) -> Result<bool> {
        let end = out.len() as u64 + len;
        while (out.len() as u64) < end {
            if self.pending.is_empty() {
                let Some(chunk) = self.chunks.try_next().await? else { return Ok(false) };
                self.pending = chunk;
            }
            let count = self.pending.len().min((end - out.len() as u64) as usize);
            out.extend_from_slice(&self.pending[..count]);
            self.pending.advance(count);
            self.left = self.left.saturating_sub(count as u64);
        }
        Ok(true)
    }

    /// A message's length and metadata, and where the metadata starts in that. `None` at the end.
    async fn head(&mut self) -> Result<Option<(MutableBuffer, usize)>> {
        let mut head = MutableBuffer::new(0);
        // Before Arrow 0.15 the length came first.
        if !self.read(4, &mut head).await? || (*head == CONTINUATION && !self.read(4, &mut head).await?) {
            return if head.is_empty() { Ok(None) } else { Err(not_ipc()) };
        }
        let (start, len) =
            (head.len(), head.last_chunk().map_or(0, |len| u64::from(u32::from_le_bytes(*len))));
        match len {
            // Another stream after the end would be lost.
            0 if self.read(1, &mut head).await? => Err(not_ipc()),
            0 => Ok(None),
            _ if len <= MAX_METADATA_BYTES.min(self.left) && self.read(len, &mut head).await? => {
                Ok(Some((head, start)))
            }
            _ => Err(not_ipc()),
        }
    }
}

fn message(metadata: &[u8]) -> Result<Message<'_>> {
    root_as_message(metadata).map_err(|why| invalid(why, not_ipc()))
}

fn schema_of(stored: Option<ipc::Schema>) -> Result<SchemaRef> {
    Ok(to_schema(
        stored.filter(|schema| schema.endianness().equals_to_target_endianness()).ok_or_else(not_ipc)?,
    )?
    .into())
}

impl Reader {
    /// Reads no more than the schema.
    pub(super) async fn open(file: &StoredFile) -> Result<Self> {
        let (chunks, memory) = (stream::empty().boxed(), file.memory().reservation());
        let mut input =
            Input { file: file.clone(), chunks, pending: Bytes::new(), left: file.size(), memory };
        let (schema, version, blocks) = if file.read(0..file.size().min(FILE_MAGIC.len() as u64)).await?
            == FILE_MAGIC
        {
            let end = file.size().checked_sub(TRAILER_LEN).ok_or_else(not_ipc)?;
            let trailer = file.read(end..file.size()).await?.as_ref().try_into().map_err(|_| not_ipc())?;
            let len = read_footer_length(trailer)
                .ok()
                .map(|len| len as u64)
                .filter(|len| *len <= end)
                .ok_or_else(not_ipc)?;
            input.memory.grow_to(2 * len, "its footer")?;
            let mut bytes = Vec::from(file.read(end - len..end).await?);
            mend_text(&mut bytes, |bytes| root_as_footer(bytes).err());
            let footer = root_as_footer(&bytes).map_err(|why| invalid(why, not_ipc()))?;
            let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten().copied();
            (
                schema_of(footer.schema())?,
                footer.version(),
                Some(Vec::from_iter(blocks).into_iter().rev().collect()),
            )
        } else {
            input.left = if file.is_compressed().await? { u64::MAX } else { file.size() };
            input.chunks = file.unpacked().await?.fuse().boxed();
            let (mut head, start) = input.head().await?.ok_or_else(not_ipc)?;
            mend_text(&mut head[start..], |bytes| root_as_message(bytes).err());
            let first = message(&head[start..])?;
            (schema_of(first.header_as_schema())?, first.version(), None)
        };
        let decoder = FileDecoder::new(schema.clone(), version);
        Ok(Self { schema, decoder, input, blocks, dictionaries: HashMap::new(), latest_batch: 0 })
    }

    pub(super) fn batches(self) -> BatchStream {
        stream::try_unfold(self, async |mut reader| Ok(reader.next().await?.map(|batch| (batch, reader))))
            .boxed()
    }

    fn make_room(&mut self, bytes: u64) -> Result<()> {
        let held = self.dictionaries.values().sum::<u64>() + self.latest_batch;
        self.input.memory.grow_to(held.saturating_add(bytes), "reading a batch").map_err(|error| {
            let hint = format!(
                "{}; or write the file in smaller batches",
                error.hint().unwrap_or("get a sound file")
            );
            error.with_hint(hint)
        })
    }

    /// The next message, with the lengths of its two parts.
    async fn next_message(&mut self) -> Result<Option<(Block, Buffer)>> {
        let outside = || damaged("a batch lies outside it");
        if let Some(blocks) = &mut self.blocks {
            let Some(block) = blocks.pop() else { return Ok(None) };
            let parts = [block.offset(), block.metaDataLength().into(), block.bodyLength()]
                .map(|part| u64::try_from(part).ok());
            let [Some(start), Some(head), Some(body)] = parts else { return Err(outside()) };
            let end = Some(start.saturating_add(head + body))
                .filter(|end| *end <= self.input.file.size())
                .ok_or_else(outside)?;
            self.make_room(head + body)?;
            // It arrives in pieces, since a store's client would hold a second copy of one large answer.
            let mut bytes = MutableBuffer::with_capacity((head + body) as usize);
            self.input
                .file
                .stream(start..end)
                .map_ok(|piece| bytes.extend_from_slice(&piece))
                .try_collect::<()>()
                .await?;
            return Ok(Some((block, bytes.into())));
        }
        let Some((head, start)) = self.input.head().await? else { return Ok(None) };
        let body = u64::try_from(message(&head[start..])?.bodyLength())
            .ok()
            .filter(|len| *len <= self.input.left)
            .ok_or_else(not_ipc)?;
        self.make_room(body)?;
        let mut bytes = MutableBuffer::with_capacity(head.len() + body as usize);
        bytes.extend_from_slice(&head);
        match self.input.read(body, &mut bytes).await? {
            true => Ok(Some((Block::new(0, head.len() as i32, body as i64), bytes.into()))),
            false => Err(not_ipc()),
        }
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let unreadable = |why| damaged(&format!("Arrow cannot read a batch: {why}"));
        while let Some((block, bytes)) = self.next_message().await? {
            let (head, body) = bytes.split_at(block.metaDataLength() as usize);
            let own = message(
                head.get(if head.starts_with(&CONTINUATION) { 8 } else { 4 }..).ok_or_else(not_ipc)?,
            )?;
            let dictionary = own.header_as_dictionary_batch();
            let batch =
                dictionary.map_or(own.header_as_record_batch(), |own| own.data()).ok_or_else(not_ipc)?;
            let unpacked =
                unpacked_bytes(batch, body).ok_or_else(|| damaged("a buffer has a length that cannot be"))?;
            self.make_room(bytes.len() as u64 + unpacked)?;
            let kept = if unpacked > 0 { unpacked } else { bytes.len() as u64 };
            let Some(dictionary) = dictionary else {
                self.latest_batch = kept;
                return guarded(|| self.decoder.read_record_batch(&block, &bytes).map_err(unreadable));
            };
            let held = self.dictionaries.entry(dictionary.id()).or_default();
            *held = kept + if dictionary.isDelta() { *held } else { 0 };
            guarded(|| self.decoder.read_dictionary(&block, &bytes).map_err(unreadable))?;
        }
        Ok(None)
    }
}

/// What the compressed buffers of `batch` take once they are unpacked. Each starts with that length.
fn unpacked_bytes(batch: ipc::RecordBatch, body: &[u8]) -> Option<u64> {
    let mut buffers = batch
        .buffers()
        .into_iter()
        .flatten()
        .filter(|buffer| batch.compression().is_some() && buffer.length() != 0);
    buffers.try_fold(0_u64, |sum, buffer| {
        let stored = body
            .get(usize::try_from(buffer.offset()).ok()?..)?
            .get(..usize::try_from(buffer.length()).ok()?)?;
        match i64::from_le_bytes(*stored.first_chunk()?) {
            // It was stored as it is.
            -1 => Some(sum + stored.len() as u64),
            len => u64::try_from(len)
                .ok()
                .filter(|len| len / MAX_COMPRESSION <= stored.len() as u64)?
                .checked_add(sum),
        }
    })
}
