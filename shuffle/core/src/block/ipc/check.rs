//! Checking a stored IPC message before Arrow decodes it. Arrow validates values, but it panics on
//! metadata that does not fit the body.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{BufferSpec, layout};
use overhand_sdk::arrow::datatypes::{DataType, Schema, SchemaRef};
use overhand_sdk::arrow::ipc::convert::try_schema_from_ipc_buffer;
use overhand_sdk::arrow::ipc::{self, MetadataVersion, root_as_message};

use super::{ALIGNMENT, END_OF_STREAM, PREFIX_LEN, writer};
use crate::block::{Frame, Header, damaged};
use crate::normalize::BATCH_ROWS;

pub(super) struct Checker {
    schema_metadata: Vec<u8>,
    /// With the ids that the writer gives to dictionaries.
    schema: Schema,
}

impl Checker {
    pub(super) fn new(schema: &SchemaRef) -> Result<Self> {
        let message = std::mem::take(writer(schema)?.get_mut());
        Ok(Self {
            schema: try_schema_from_ipc_buffer(&message)?,
            schema_metadata: message[PREFIX_LEN..].to_vec(),
        })
    }

    pub(super) fn check(&self, frame: &Frame) -> Result<()> {
        if *frame.bytes == END_OF_STREAM {
            return Ok(());
        }
        self.fits(frame).ok_or_else(|| damaged("it is no Arrow message with the shuffle's columns"))
    }

    fn fits(&self, frame: &Frame) -> Option<()> {
        let body_len = frame.payload().len();
        let metadata = frame.bytes.get(PREFIX_LEN..frame.bytes.len() - body_len - Header::LEN)?;
        let message = root_as_message(metadata).ok()?;
        require(frame.bytes.starts_with(&END_OF_STREAM[..4]) && message.bodyLength() == body_len as i64)?;
        require(message.version() == MetadataVersion::V5)?;
        if let Some(batch) = message.header_as_record_batch() {
            require(batch.length() == frame.rows() as i64 && frame.rows() <= BATCH_ROWS)?;
            let columns = self.schema.fields().iter().map(|field| field.data_type());
            return Parts::of(batch, body_len)?.take_all(columns);
        }
        require(frame.rows() == 0)?;
        let Some(dictionary) = message.header_as_dictionary_batch() else {
            return require(metadata == self.schema_metadata);
        };
        #[expect(deprecated, reason = "Arrow's own reader finds a dictionary's type this way")]
        let fields = self.schema.fields_with_dict_id(dictionary.id());
        let DataType::Dictionary(_, values) = fields.first()?.data_type() else { return None };
        require(!dictionary.isDelta())?;
        Parts::of(dictionary.data()?, body_len)?.take_all([values.as_ref()].into_iter())
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// What a batch's metadata lists, depth first. Each list is reversed, to be taken from its end.
struct Parts {
    /// Each array's length and nulls.
    nodes: Vec<(usize, usize)>,
    buffer_lens: Vec<usize>,
    view_buffer_counts: Vec<usize>,
}

impl Parts {
    fn of(batch: ipc::RecordBatch, body_len: usize) -> Option<Self> {
        let count = |stored: i64| i32::try_from(stored).ok().and_then(|count| usize::try_from(count).ok());
        let node = |node: &ipc::FieldNode| count(node.length()).zip(count(node.null_count()));
        let buffer_len = |buffer: &ipc::Buffer| {
            let (start, len) = (count(buffer.offset())?, count(buffer.length())?);
            (start % ALIGNMENT == 0 && start + len <= body_len).then_some(len)
        };
        require(batch.compression().is_none())?;
        let view_buffer_counts = batch.variadicBufferCounts().into_iter().flatten();
        Some(Self {
            nodes: batch.nodes()?.iter().rev().map(node).collect::<Option<_>>()?,
            buffer_lens: batch.buffers()?.iter().rev().map(buffer_len).collect::<Option<_>>()?,
            view_buffer_counts: view_buffer_counts.rev().map(count).collect::<Option<_>>()?,
        })
    }

    fn take_all<'a>(mut self, mut columns: impl Iterator<Item = &'a DataType>) -> Option<()> {
        columns.try_for_each(|column| self.take(column).map(drop))?;
        require(self.nodes.is_empty() && self.buffer_lens.is_empty() && self.view_buffer_counts.is_empty())
    }

    /// Takes one array's parts, and returns its length.
    fn take(&mut self, data_type: &DataType) -> Option<usize> {
        use DataType as T;
        let ((len, nulls), layout) = (self.nodes.pop()?, layout(data_type));
        require(nulls <= len)?;
        if layout.can_contain_null_mask {
            require(self.buffer_lens.pop()? * 8 >= len || nulls == 0)?;
        }
        for spec in &layout.buffers {
            let bytes = self.buffer_lens.pop()?;
            if let BufferSpec::FixedWidth { byte_width, .. } = *spec {
                require(bytes >= len * byte_width && bytes.is_multiple_of(byte_width))?;
            }
        }
        if layout.variadic {
            self.buffer_lens.truncate(self.buffer_lens.len().checked_sub(self.view_buffer_counts.pop()?)?);
        }
        match data_type {
            T::List(item) | T::LargeList(item) | T::Map(item, _) => self.take(item.data_type()).map(drop),
            T::ListView(item) | T::LargeListView(item) => self.take(item.data_type()).map(drop),
            T::FixedSizeList(item, size) => require(self.take(item.data_type())? == len * *size as usize),
            T::Struct(fields) => {
                fields.iter().try_for_each(|field| require(self.take(field.data_type())? == len))
            }
            T::Union(variants, _) => {
                variants.iter().try_for_each(|(_, field)| self.take(field.data_type()).map(drop))
            }
            T::RunEndEncoded(ends, values) => {
                require(self.take(ends.data_type())? == self.take(values.data_type())?)
            }
            _ => Some(()),
        }?;
        Some(len)
    }
}
