//! Decoding blocks straight into the buffers of one batch.

use std::mem::take;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    ArrayRef, BooleanArray, GenericListArray, NullArray, NullBufferBuilder, OffsetSizeTrait, RecordBatch,
    StructArray,
};
use overhand_sdk::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::datatypes::{ArrowNativeType, DataType, FieldRef, Fields, SchemaRef};

use super::cursor::{Cursor, out_of_range};
use super::decode_strings::StringsBuilder;
use super::floats::read_floats;
use super::ints::{FromStored, read_ints, skip_zeros};
use super::nulls::read_nulls;
use super::{ALWAYS_DECODED, MAX_GROWTH, PAGE, pages};
use crate::block::{BLOCK_BYTES, damaged};
use crate::normalize::{BATCH_ROWS, batch_of, not_normalized, primitive_array};

/// More than a writer puts in a block, and less than 32-bit offsets can count.
const MAX_DECODED: usize = 3 << 29;

/// Decodes many blocks into one batch.
pub struct Decoder {
    schema: SchemaRef,
    columns: Vec<Builder>,
    least_row_bytes: usize,
    rows: usize,
    /// Set while a block is half decoded, when the columns must not become arrays.
    is_torn: bool,
    work: Work,
}

/// What all builders of a batch share.
#[derive(Default)]
pub(super) struct Work {
    decoded_bytes: usize,
    /// What `decoded_bytes` may reach within the current block.
    most_bytes: usize,
    /// How many blocks like the first the batch is expected to hold.
    blocks_expected: f32,
    pub(super) lengths: Vec<u32>,
    pub(super) codes: Vec<u32>,
}

impl Work {
    /// For decoding up to `most_bytes` that are no part of the batch.
    pub(super) fn aside(most_bytes: usize) -> Self {
        Self { most_bytes, ..Self::default() }
    }

    /// Accounts for `bytes` more, before they are allocated.
    #[inline]
    pub(super) fn admit(&mut self, bytes: usize) -> Result<()> {
        self.decoded_bytes = self.decoded_bytes.saturating_add(bytes);
        if self.decoded_bytes > self.most_bytes { Err(out_of_range()) } else { Ok(()) }
    }

    /// Accounts for `count` more values, and sizes `buffer` for the whole batch if they are its first.
    #[inline]
    pub(super) fn make_room<T>(&mut self, buffer: &mut Vec<T>, count: usize) -> Result<()> {
        self.admit(count.saturating_mul(size_of::<T>()))?;
        if buffer.capacity() == 0 {
            let expected = ((count + count / 16 + 8) as f32 * self.blocks_expected) as usize;
            let affordable = BLOCK_BYTES.saturating_sub(self.decoded_bytes) / size_of::<T>();
            buffer.reserve_exact(expected.min(affordable));
        }
        Ok(())
    }
}

struct Builder {
    valid: NullBufferBuilder,
    values: Values,
}

/// Only values that are not null, until `finish` spreads them out.
enum Values {
    Bytes(Vec<u8>),
    Shorts(Vec<i16>),
    Words(Vec<i32>),
    Longs(Vec<i64>),
    Floats(Vec<i64>),
    Wide(Vec<i128>),
    Widest([Vec<i64>; 4]),
    Strings(StringsBuilder),
    List { lengths: Vec<u32>, items: Box<Builder> },
    Struct(Vec<Builder>),
}

impl Decoder {
    /// A decoder that holds no rows yet.
    pub fn new(normalized: &SchemaRef) -> Result<Self> {
        let columns = Builder::for_each_of(normalized.fields())?;
        Ok(Self {
            schema: normalized.clone(),
            least_row_bytes: columns.iter().map(|column| column.values.null_size()).sum::<usize>().max(1),
            columns,
            rows: 0,
            is_torn: false,
            work: Work::default(),
        })
    }

    /// The rows and bytes decoded since the last batch.
    pub(crate) fn held(&self) -> (usize, usize) {
        (self.rows, self.work.decoded_bytes)
    }

    /// Decodes one block's payload. After an error the decoder is of no further use.
    pub fn push(&mut self, rows: usize, payload: &[u8], bytes_to_come: u64) -> Result<()> {
        if std::mem::replace(&mut self.is_torn, true) || !(1..=PAGE).contains(&rows) {
            return Err(out_of_range());
        }
        if self.rows == 0 {
            let by_bytes = (bytes_to_come.div_ceil(payload.len().max(1) as u64) as usize).saturating_add(1);
            let by_weight = BLOCK_BYTES.div_ceil(rows * self.least_row_bytes);
            let by_rows = if 2 * rows > BATCH_ROWS { 1.0 } else { BATCH_ROWS as f32 / rows as f32 };
            self.work.blocks_expected = by_rows.min(by_bytes.min(by_weight) as f32);
        }
        self.rows += rows;
        self.work.most_bytes =
            MAX_DECODED.min(self.work.decoded_bytes + ALWAYS_DECODED + payload.len() * MAX_GROWTH);
        let mut cursor = Cursor(payload);
        for column in &mut self.columns {
            column.read(&mut cursor, rows, &mut self.work)?;
        }
        self.is_torn = false;
        if cursor.0.iter().all(|padding| *padding == 0) {
            Ok(())
        } else {
            Err(damaged("it has bytes left over"))
        }
    }

    /// Takes the rows that it holds, if any.
    pub fn finish(&mut self) -> Result<Option<RecordBatch>> {
        if self.is_torn {
            return Err(out_of_range());
        }
        let rows = take(&mut self.rows);
        self.work.decoded_bytes = 0;
        if rows == 0 {
            return Ok(None);
        }
        let columns = finish_all(&mut self.columns, self.schema.fields(), None)?;
        batch_of(&self.schema, columns, rows).map(Some)
    }
}

fn finish_all(
    columns: &mut [Builder],
    fields: &Fields,
    parent: Option<&NullBuffer>,
) -> Result<Vec<ArrayRef>> {
    let pairs = columns.iter_mut().zip(fields);
    pairs.map(|(column, field)| column.finish(field.data_type(), parent)).collect()
}

impl Builder {
    fn for_each_of(fields: &Fields) -> Result<Vec<Self>> {
        fields.iter().map(|field| Self::new(field.data_type())).collect()
    }

    fn new(data_type: &DataType) -> Result<Self> {
        use DataType as T;
        let values = match (data_type, data_type.primitive_width()) {
            (T::Null, _) => Values::Struct(Vec::new()),
            (T::Float64, _) => Values::Floats(Vec::new()),
            (T::Boolean, _) | (_, Some(1)) => Values::Bytes(Vec::new()),
            (_, Some(2)) => Values::Shorts(Vec::new()),
            (_, Some(4)) => Values::Words(Vec::new()),
            (_, Some(8)) => Values::Longs(Vec::new()),
            (_, Some(16)) => Values::Wide(Vec::new()),
            (_, Some(_)) => Values::Widest(Default::default()),
            (T::List(item) | T::LargeList(item), _) => {
                Values::List { lengths: Vec::new(), items: Box::new(Self::new(item.data_type())?) }
            }
            (T::Struct(fields), _) => Values::Struct(Self::for_each_of(fields)?),
            (other, None) => Values::Strings(StringsBuilder::new(other)?),
        };
        Ok(Self { valid: NullBufferBuilder::new(0), values })
    }

    fn read(&mut self, cursor: &mut Cursor, count: usize, work: &mut Work) -> Result<()> {
        for page in pages(count) {
            let values = read_nulls(cursor, page, &mut self.valid)?;
            if values < page {
                work.admit((page - values) * self.values.null_size())?;
            }
            if values > 0 {
                self.values.read(cursor, values, work)?;
            }
        }
        Ok(())
    }

    /// Takes the array. It was given only the rows where `parent` is valid, and gains nulls elsewhere.
    fn finish(&mut self, data_type: &DataType, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
        let len = parent.map_or(self.valid.len(), NullBuffer::len);
        let nulls = match (self.valid.finish(), parent) {
            (own, None) => own,
            (None, Some(parent)) => Some(parent.clone()),
            (Some(own), Some(_)) => Some(spread(own.iter().collect(), parent).into()),
        };
        let within = nulls.as_ref();
        let buffer = match (&mut self.values, data_type) {
            (Values::Bytes(flags), DataType::Boolean) => {
                let flags = spread(take(flags), within);
                let bits = BooleanBuffer::collect_bool(len, |row| flags[row] != 0);
                return Ok(Arc::new(BooleanArray::new(bits, nulls)));
            }
            (Values::Bytes(values), _) => spread_buffer(values, within),
            (Values::Shorts(values), _) => spread_buffer(values, within),
            (Values::Words(values), _) => spread_buffer(values, within),
            (Values::Longs(values) | Values::Floats(values), _) => spread_buffer(values, within),
            (Values::Wide(values), _) => spread_buffer(values, within),
            (Values::Widest(lanes), _) => join_lanes(take(lanes).map(|lane| spread(lane, within))),
            (Values::Strings(strings), _) => return strings.finish(data_type, nulls),
            (Values::List { lengths, items }, DataType::List(item)) => {
                return finish_list::<i32>(take(lengths), items, item, nulls);
            }
            (Values::List { lengths, items }, DataType::LargeList(item)) => {
                return finish_list::<i64>(take(lengths), items, item, nulls);
            }
            (Values::Struct(columns), DataType::Struct(fields)) => {
                let columns = finish_all(columns, fields, within)?;
                return Ok(Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?));
            }
            (_, DataType::Null) => return Ok(Arc::new(NullArray::new(len))),
            (_, other) => return Err(not_normalized(other)),
        };
        primitive_array(data_type, buffer, nulls)
    }
}

impl Values {
    /// What a null takes once the values are spread out.
    fn null_size(&self) -> usize {
        match self {
            Self::Bytes(_) | Self::Shorts(_) | Self::Words(_) | Self::List { .. } => 4,
            Self::Longs(_) | Self::Floats(_) | Self::Strings(_) => 8,
            Self::Wide(_) => 16,
            Self::Widest(_) => 32,
            Self::Struct(columns) => {
                1 + columns.iter().map(|column| column.values.null_size()).sum::<usize>()
            }
        }
    }

    #[inline]
    fn read(&mut self, cursor: &mut Cursor, count: usize, work: &mut Work) -> Result<()> {
        match self {
            Self::Bytes(values) => read_into(values, cursor, count, work),
            Self::Shorts(values) => read_into(values, cursor, count, work),
            Self::Words(values) => read_into(values, cursor, count, work),
            Self::Longs(values) => read_into(values, cursor, count, work),
            Self::Floats(bits) => {
                work.make_room(bits, count)?;
                read_floats(cursor, count, bits)
            }
            Self::Wide(values) => {
                let start = values.len();
                read_into(values, cursor, count, work)?;
                if !skip_zeros(cursor) {
                    let mut high: Vec<i128> = Vec::new();
                    read_ints(cursor, count, &mut high)?;
                    values[start..].iter_mut().zip(high).for_each(|(value, high)| *value ^= high << 64);
                }
                Ok(())
            }
            Self::Widest(lanes) => lanes.iter_mut().try_for_each(|lane| read_into(lane, cursor, count, work)),
            Self::Strings(strings) => strings.read(cursor, count, work),
            Self::List { lengths, items } => {
                let start = lengths.len();
                read_into(lengths, cursor, count, work)?;
                let total = lengths[start..].iter().map(|length| *length as usize).sum();
                // Items of the null type take no room, yet their offsets must not overflow.
                work.admit(total)?;
                items.read(cursor, total, work)
            }
            Self::Struct(columns) => {
                columns.iter_mut().try_for_each(|column| column.read(cursor, count, work))
            }
        }
    }
}

#[inline]
fn read_into<T: FromStored>(
    values: &mut Vec<T>,
    cursor: &mut Cursor,
    count: usize,
    work: &mut Work,
) -> Result<()> {
    work.make_room(values, count)?;
    read_ints(cursor, count, values)
}

/// Moves `values` to the valid positions of `nulls`, with defaults between.
pub(super) fn spread<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    if nulls.null_count() < nulls.len() / 8 {
        let (mut spread, mut rest) = (Vec::with_capacity(nulls.len()), values.as_slice());
        for null in (!nulls.inner()).set_indices() {
            let run;
            (run, rest) = rest.split_at(null - spread.len());
            spread.extend_from_slice(run);
            spread.push(T::default());
        }
        spread.extend_from_slice(rest);
        return spread;
    }
    let mut spread = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(values).for_each(|(row, value)| spread[row] = value);
    spread
}

fn spread_buffer<T: ArrowNativeType>(values: &mut Vec<T>, nulls: Option<&NullBuffer>) -> Buffer {
    snug(spread(take(values), nulls))
}

/// Consumers count a batch by its values, so it must not keep much room that was guessed wrongly.
pub(super) fn snug<T: ArrowNativeType>(mut values: Vec<T>) -> Buffer {
    if values.capacity() > values.len() + values.len() / 4 + 64 {
        values.shrink_to_fit();
    }
    Buffer::from_vec(values)
}

fn join_lanes(lanes: [Vec<i64>; 4]) -> Buffer {
    let halves = (0..lanes[0].len()).flat_map(|row| {
        let sign = lanes[0][row] >> 63;
        let half = |low: i64, high: i64| i128::from(low as u64) | i128::from(high) << 64;
        [half(lanes[0][row], lanes[1][row] ^ sign), half(lanes[2][row] ^ sign, lanes[3][row] ^ sign)]
    });
    Buffer::from_vec(halves.collect::<Vec<i128>>())
}

fn finish_list<O: OffsetSizeTrait>(
    lengths: Vec<u32>,
    items: &mut Builder,
    item: &FieldRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let lengths = spread(lengths, nulls.as_ref());
    let offsets = OffsetBuffer::<O>::from_lengths(lengths.into_iter().map(|length| length as usize));
    let items = items.finish(item.data_type(), None)?;
    Ok(Arc::new(GenericListArray::try_new(item.clone(), offsets, items, nulls)?))
}
