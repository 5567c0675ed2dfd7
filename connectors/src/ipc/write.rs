//! Writing streams and files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ipc::convert::IpcSchemaEncoder;
use arrow::ipc::writer::{
    DictionaryTracker, EncodedData, FileWriter, IpcDataGenerator, IpcWriteContext, IpcWriteOptions,
    StreamWriter, write_message,
};
use arrow::ipc::{Block, Footer, FooterArgs, MetadataVersion};
use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use overhand_sdk::{MemoryQuota, QuotaReservation, Result};

use super::FILE_MAGIC;
use super::compact::{Dictionary, compact, compact_alone};
use crate::FileEncoder;

const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];

/// `rows` rows of `columns`, under the names of `schema`.
pub(super) fn batch_of(schema: &Schema, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let typed = |(field, column): (&Arc<Field>, &ArrayRef)| {
        field.as_ref().clone().with_data_type(column.data_type().clone())
    };
    let schema = Schema::new(Vec::from_iter(schema.fields().iter().zip(&columns).map(typed)));
    let rows = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), columns, &rows)?)
}

/// Each batch brings its own dictionaries.
pub(super) struct IpcStreamEncoder(StreamWriter<Vec<u8>>);

impl IpcStreamEncoder {
    pub(super) fn new(schema: &SchemaRef) -> Result<Self> {
        Ok(Self(StreamWriter::try_new(Vec::new(), schema)?))
    }
}

impl FileEncoder for IpcStreamEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, column)| compact_alone(field, column)).collect::<Result<_>>()?;
        self.0.write(&batch_of(batch.schema_ref(), columns, batch.num_rows())?)?;
        Ok(std::mem::take(self.0.get_mut()).into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(self.0.into_inner()?.into())
    }
}

/// A file has one dictionary for each field, and which values its rows use is known only at the end. So the
/// dictionaries follow the batches, which the format allows and Arrow's own writer cannot do.
pub(super) struct IpcFileEncoder {
    schema: SchemaRef,
    /// One for each dictionary field, depth first.
    dictionaries: Vec<Dictionary>,
    batches: Vec<Block>,
    context: IpcWriteContext,
    ready: Vec<u8>,
    /// The bytes before `ready`.
    sent: usize,
    memory: QuotaReservation,
}

impl IpcFileEncoder {
    pub(super) fn new(schema: &SchemaRef) -> Result<Self> {
        let start = std::mem::take(FileWriter::try_new(Vec::new(), schema)?.get_mut());
        let (dictionaries, batches, context) = Default::default();
        Ok(Self {
            schema: schema.clone(),
            dictionaries,
            batches,
            context,
            ready: start,
            sent: 0,
            memory: MemoryQuota::default().reservation(),
        })
    }

    fn messages(&mut self, batch: &RecordBatch) -> Result<(Vec<EncodedData>, EncodedData)> {
        let (generator, options) = (IpcDataGenerator::default(), IpcWriteOptions::default());
        // Encoding the schema is what numbers its dictionaries.
        let mut tracker = DictionaryTracker::new(true);
        generator.schema_to_bytes_with_dictionary_tracker(batch.schema_ref(), &mut tracker, &options);
        Ok(generator.encode(batch, &mut tracker, &options, &mut self.context)?)
    }

    fn append(&mut self, message: EncodedData) -> Result<Block> {
        let start = self.sent + self.ready.len();
        let (head, body) = write_message(&mut self.ready, message, &IpcWriteOptions::default())?;
        Ok(Block::new(start as i64, head as i32, body as i64))
    }

    /// No rows, with every dictionary complete.
    fn dictionaries_alone(&self) -> Result<RecordBatch> {
        let (mut dictionaries, unused) = (self.dictionaries.iter(), Dictionary::default());
        let mut fill = |field: &Field, empty: ArrayRef| {
            dictionaries
                .next()
                .unwrap_or(&unused)
                .with_keys(field, empty.as_any_dictionary().keys().to_data())
        };
        let column = |field: &Arc<Field>| compact(field, &new_empty_array(field.data_type()), &mut fill);
        batch_of(&self.schema, self.schema.fields().iter().map(column).collect::<Result<_>>()?, 0)
    }
}

impl FileEncoder for IpcFileEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        let mut next = 0;
        // A batch holds only a dictionary's keys, so a column of those has the same bytes.
        let mut keys_of = |field: &Field, array: ArrayRef| {
            next += 1;
            self.dictionaries.resize_with(next.max(self.dictionaries.len()), Dictionary::default);
            self.dictionaries[next - 1].add(field, &array)
        };
        let columns = self.schema.fields().iter().zip(batch.columns());
        let columns =
            columns.map(|(field, column)| compact(field, column, &mut keys_of)).collect::<Result<_>>()?;
        let held = self.dictionaries.iter().map(|dictionary| dictionary.bytes).sum();
        self.memory.grow_to(held, "holding an Arrow file's dictionaries, as a stream need not,")?;
        let (_, message) = self.messages(&batch_of(batch.schema_ref(), columns, batch.num_rows())?)?;
        let block = self.append(message)?;
        self.batches.push(block);
        self.sent += self.ready.len();
        Ok(std::mem::take(&mut self.ready).into())
    }

    fn draw_on(&mut self, memory: &MemoryQuota) {
        self.memory = memory.reservation();
    }

    fn finish(mut self: Box<Self>) -> Result<Bytes> {
        let (messages, _) = self.messages(&self.dictionaries_alone()?)?;
        let dictionaries =
            messages.into_iter().map(|message| self.append(message)).collect::<Result<Vec<_>>>()?;
        let (mut builder, mut tracker) = (FlatBufferBuilder::new(), DictionaryTracker::new(true));
        let mut schemas = IpcSchemaEncoder::new().with_dictionary_tracker(&mut tracker);
        let fields = FooterArgs {
            version: MetadataVersion::V5,
            schema: Some(schemas.schema_to_fb_offset(&mut builder, &self.schema)),
            dictionaries: Some(builder.create_vector(&dictionaries)),
            recordBatches: Some(builder.create_vector(&self.batches)),
            custom_metadata: None,
        };
        let footer = Footer::create(&mut builder, &fields);
        builder.finish(footer, None);
        let footer = builder.finished_data();
        let len = (footer.len() as i32).to_le_bytes();
        Ok([&self.ready[..], &END_OF_STREAM, footer, &len, FILE_MAGIC].concat().into())
    }
}
