//! The `arrow-ipc` serializer: each partition is a standard IPC stream.
//!
//! A message's metadata may be padded, and readers skip the padding. The [`Header`] goes there,
//! which gives each message a checksum and leaves the stream readable by any Arrow library.

mod check;

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use overhand_sdk::arrow::buffer::Buffer;
use overhand_sdk::arrow::compute::{concat, interleave};
use overhand_sdk::arrow::datatypes::{DataType, SchemaRef};
use overhand_sdk::arrow::ipc::reader::StreamDecoder;
use overhand_sdk::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use overhand_sdk::arrow::ipc::{MetadataVersion, root_as_message};

use super::{BLOCK_BYTES, Block, BlockSink, Format, Frame, Header, Layout, damaged, packed};
use crate::PartitionId;
use crate::normalize::{BATCH_ROWS, batch_of, batch_size, normalize_batch, restore_batch, slices};

pub(crate) const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];
const PREFIX_LEN: usize = 8;
/// The header keeps this alignment, which is the widest that Arrow's types need.
const ALIGNMENT: usize = 16;
/// A place and a source position for each row.
const HEADROOM_PER_ROW: usize = 32;

/// The schema message that starts the stream of `partition`.
pub(crate) fn stream_start(schema: &SchemaRef, partition: PartitionId) -> Result<Vec<u8>> {
    let mut sealed = Vec::new();
    seal_messages(writer(schema)?.get_ref(), partition, 0, &mut sealed)?;
    Ok(sealed)
}

/// Fails for a schema that an Arrow IPC stream cannot hold.
pub fn check_ipc_schema(schema: &SchemaRef) -> Result<()> {
    let is_unwritable = |data_type: &DataType| matches!(data_type, DataType::Dictionary(_, values) if matches!(**values, DataType::Dictionary(..)));
    match schema.flattened_fields().iter().find(|field| is_unwritable(field.data_type())) {
        Some(field) => {
            let message = format!("Arrow IPC cannot hold `{}`, a dictionary of dictionaries", field.name());
            Err(overhand_sdk::Error::unsupported(message).with_hint("use the serializer packed"))
        }
        None => Ok(()),
    }
}

fn writer(schema: &SchemaRef) -> Result<StreamWriter<Vec<u8>>> {
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    Ok(StreamWriter::try_new_with_options(Vec::new(), schema, options)?)
}

/// Copies `messages` with a header in each. The last one is the batch, and counts the rows.
fn seal_messages(mut messages: &[u8], partition: PartitionId, rows: usize, out: &mut Vec<u8>) -> Result<()> {
    let malformed = || damaged("Arrow wrote a message that it cannot read");
    while let Some((prefix, rest)) = messages.split_first_chunk::<PREFIX_LEN>() {
        let metadata_len = (u64::from_le_bytes(*prefix) >> 32) as usize;
        let (metadata, rest) = rest.split_at_checked(metadata_len).ok_or_else(malformed)?;
        let body_len = root_as_message(metadata).map_err(|_| malformed())?.bodyLength();
        let (body, rest) = rest.split_at_checked(body_len as usize).ok_or_else(malformed)?;
        let start = out.len();
        out.extend_from_slice(&prefix[..4]);
        out.extend_from_slice(&((metadata_len + Header::LEN) as u32).to_le_bytes());
        out.extend_from_slice(metadata);
        out.extend_from_slice(&[0; Header::LEN]);
        out.extend_from_slice(body);
        let rows = if rest.is_empty() { rows } else { 0 };
        Header::seal(&mut out[start..], PREFIX_LEN + metadata_len, partition, rows);
        messages = rest;
    }
    Ok(())
}

/// Holds normalized batches as they are.
pub(crate) struct Stage {
    format: Format,
    batches: Vec<RecordBatch>,
    rows: usize,
    estimated_size: usize,
}

impl Stage {
    pub(super) fn new(format: Format) -> Self {
        Self { format, batches: Vec::new(), rows: 0, estimated_size: 0 }
    }

    pub(super) fn push(&mut self, normalized: &RecordBatch) -> Result<()> {
        self.rows += normalized.num_rows();
        self.estimated_size += batch_size(normalized);
        // A copy, because a slice or a view would keep buffers alive that are not counted.
        let all: Vec<_> = (0..normalized.num_rows()).map(|row| (0, row)).collect();
        self.batches.push(gather(&self.format.normalized, std::slice::from_ref(normalized), &all)?);
        Ok(())
    }

    pub(super) fn undo_push(&mut self) {
        if let Some(last) = self.batches.pop() {
            (self.rows, self.estimated_size) =
                (self.rows - last.num_rows(), self.estimated_size.saturating_sub(batch_size(&last)));
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.estimated_size + self.rows * HEADROOM_PER_ROW
    }

    fn take_batches(&mut self) -> Vec<RecordBatch> {
        (self.rows, self.estimated_size) = (0, 0);
        std::mem::take(&mut self.batches)
    }

    pub(super) fn repack(&mut self) -> Result<packed::Stage> {
        let mut packed = packed::Stage::new(&self.format.normalized)?;
        self.take_batches().into_iter().try_for_each(|batch| packed.push(&batch))?;
        Ok(packed)
    }

    pub(super) fn drain(&mut self, layout: &Layout, sink: BlockSink) -> Result<()> {
        let block_rows = (BLOCK_BYTES * self.rows / self.estimated_size.max(1)).clamp(1, BATCH_ROWS);
        let batches = self.take_batches();
        let mut sources = vec![(0, 0); layout.places.len()];
        let rows = batches.iter().enumerate();
        let rows = rows.flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)));
        rows.zip(&layout.places).for_each(|(source, place)| sources[*place as usize] = source);

        let mut rest = sources.as_slice();
        for &(partition, rows) in &layout.segments {
            let segment;
            (segment, rest) = rest.split_at(rows);
            for sources in segment.chunks(block_rows) {
                let normalized = gather(&self.format.normalized, &batches, sources)?;
                for batch in restore_batch(normalized, &self.format.schema) {
                    let batch = batch?;
                    let bytes = encode(&batch, partition)?;
                    sink(Block { partition, rows: batch.num_rows(), bytes: &bytes })?;
                }
            }
        }
        Ok(())
    }
}

/// The batch's dictionaries, then the batch.
fn encode(batch: &RecordBatch, partition: PartitionId) -> Result<Vec<u8>> {
    let mut writer = writer(batch.schema_ref())?;
    writer.get_mut().clear();
    writer.write(batch)?;
    let mut sealed = Vec::with_capacity(writer.get_ref().len() + Header::LEN);
    seal_messages(writer.get_ref(), partition, batch.num_rows(), &mut sealed)?;
    Ok(sealed)
}

fn gather(schema: &SchemaRef, batches: &[RecordBatch], sources: &[(usize, usize)]) -> Result<RecordBatch> {
    let column = |index| {
        let arrays: Vec<_> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
        without_shared_buffers(interleave(&arrays, sources)?)
    };
    let columns = (0..schema.fields().len()).map(column).collect::<Result<_>>()?;
    batch_of(schema, columns, sources.len())
}

/// IPC would write every buffer that a view points into, whole.
fn without_shared_buffers(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let compact =
                |child: &ArrayData| Ok(without_shared_buffers(make_array(child.clone()))?.to_data());
            let children = data.child_data().iter().map(compact).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

pub(crate) struct Decoder {
    format: Format,
    checker: check::Checker,
    stream: StreamDecoder,
    batches: Vec<RecordBatch>,
    rows: usize,
    estimated_size: usize,
}

impl Decoder {
    pub(super) fn new(format: Format) -> Result<Self> {
        let checker = check::Checker::new(&format.schema)?;
        Ok(Self {
            format,
            checker,
            stream: StreamDecoder::new(),
            batches: Vec::new(),
            rows: 0,
            estimated_size: 0,
        })
    }

    pub(super) fn held(&self) -> (usize, usize) {
        (self.rows, self.estimated_size)
    }

    pub(super) fn push(&mut self, frame: &Frame) -> Result<()> {
        self.checker.check(frame)?;
        // A copy, so that a small batch does not keep a whole fetched range alive.
        let mut buffer = Buffer::from(frame.bytes.as_ref());
        // The decoder ends a message with no body only on seeing the bytes after it.
        while !buffer.is_empty() {
            let Some(batch) = self.stream.decode(&mut buffer)? else { continue };
            for slice in slices(&batch) {
                let normalized = normalize_batch(&slice?, &self.format.normalized)?;
                self.rows += normalized.num_rows();
                self.estimated_size += batch_size(&normalized);
                self.batches.push(normalized);
            }
        }
        if *frame.bytes == END_OF_STREAM {
            self.stream = StreamDecoder::new();
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<Option<RecordBatch>> {
        let (batches, rows) = (std::mem::take(&mut self.batches), self.rows);
        (self.rows, self.estimated_size) = (0, 0);
        if rows == 0 {
            return Ok(None);
        }
        let column = |index| {
            let arrays: Vec<_> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
            concat(&arrays)
        };
        let columns = (0..self.format.normalized.fields().len()).map(column).collect::<Result<_, _>>()?;
        batch_of(&self.format.normalized, columns, rows).map(Some)
    }
}
