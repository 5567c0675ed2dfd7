//! Rows held narrowed, column by column, until they are arranged and written as blocks.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, GenericListArray, OffsetSizeTrait, RecordBatch, StringArray,
};
use overhand_sdk::arrow::buffer::MutableBuffer;
use overhand_sdk::arrow::compute::filter;
use overhand_sdk::arrow::datatypes::{DataType, Fields, Schema, i256};

use super::arranged::{ArrangedColumn, ArrangedValues, estimate_sizes};
use super::narrow::Ints;
use super::scatter::{Arranged, Scatter};
use super::strings::Strings;
use super::{MAX_GROWTH, PAGE};
use crate::block::{Block, BlockSink, Header, Layout, ShuffleCompression};
use crate::normalize::{not_normalized, primitive_array, primitive_bytes};

/// For each value: its place, its start, and its copy in the one column being arranged.
const HEADROOM_PER_VALUE: usize = 16;

/// A decoder counts at most this many times what a writer estimates: views are wider than offsets.
const DECODED_PER_WEIGHED: usize = 8;

/// Rows that wait, narrowed, to be written as blocks.
pub struct Stage {
    columns: Vec<Column>,
    rows: usize,
}

struct Column {
    /// 1 for each value and 0 for each null.
    valid: Ints,
    values: Values,
}

enum Values {
    Bools(Ints),
    /// One lane for each 64 bits. Higher lanes are XORed with the lowest one's sign, so that they
    /// are zero for any number that fits it.
    Ints {
        width: usize,
        lanes: Vec<Ints>,
    },
    Floats(Ints),
    Strings(Box<Strings>),
    List {
        lengths: Ints,
        items: Box<Column>,
    },
    Struct(Vec<Column>),
}

impl Stage {
    /// An empty one, which favours size.
    pub fn new(normalized: &Schema) -> Result<Self> {
        Self::with_compression(normalized, ShuffleCompression::Size)
    }

    pub(crate) fn with_compression(normalized: &Schema, compression: ShuffleCompression) -> Result<Self> {
        Ok(Self { columns: Column::for_each_of(normalized.fields(), compression)?, rows: 0 })
    }

    /// Narrows and keeps the rows.
    pub fn push(&mut self, normalized: &RecordBatch) -> Result<()> {
        self.rows += normalized.num_rows();
        let mut pairs = self.columns.iter_mut().zip(normalized.columns());
        pairs.try_for_each(|(column, array)| column.push(array))
    }

    /// Goes back to when it had `rows` rows.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.rows = rows;
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
    }

    /// The bytes held, with the headroom that [`drain`](Self::drain) needs.
    pub(crate) fn memory(&self) -> usize {
        self.rows * HEADROOM_PER_VALUE + self.columns.iter().map(Column::memory).sum::<usize>()
    }

    /// A few of a column's values, with its least and greatest among them, where narrowing has found those.
    /// It holds only if nothing was truncated.
    pub fn extremes(&self, column: usize, data_type: &DataType) -> Option<ArrayRef> {
        let is_signed = data_type.is_signed_integer() || data_type.is_decimal() || data_type.is_temporal();
        match &self.columns[column].values {
            Values::Ints { width, lanes } if is_signed && !matches!(data_type, DataType::Interval(_)) => {
                let fits_one_lane = lanes[1..].iter().all(|lane| lane.bounds() == Some([0, 0]));
                let mut values = MutableBuffer::new(2 * width);
                for bound in lanes[0].bounds().filter(|_| fits_one_lane)? {
                    values.extend_from_slice(&i256::from_i128(bound.into()).to_le_bytes()[..*width]);
                }
                primitive_array(data_type, values.into(), None).ok()
            }
            Values::Strings(strings) if data_type.is_string() => {
                let values = strings.distinct()?.map(|value| std::str::from_utf8(value).ok());
                Some(Arc::new(values.collect::<StringArray>()))
            }
            _ => None,
        }
    }

    /// The most that one row can weigh once decoded.
    pub(crate) fn heaviest_row(&self) -> usize {
        heaviest_of(&self.columns)
    }

    /// Writes all rows as blocks that decode to about `block_bytes`, and leaves the stage empty.
    pub fn drain(&mut self, layout: &Layout, block_bytes: usize, sink: BlockSink) -> Result<()> {
        self.rows = 0;
        let heaviest_row = self.heaviest_row();
        let mut columns = Scatter::with(&layout.places, |scatter| arrange_all(&mut self.columns, scatter));
        let mut bytes = Vec::new();
        for &(partition, mut rows_left) in &layout.segments {
            while rows_left > 0 {
                let mut rows = rows_left.div_ceil(rows_left.div_ceil(PAGE));
                while rows > 1 && rows.saturating_mul(heaviest_row) > block_bytes {
                    match estimate_sizes(&columns, rows).div_ceil(block_bytes) {
                        0 | 1 => break,
                        parts => rows = (rows / parts).max(1),
                    }
                }
                let oversized =
                    if rows == 1 && heaviest_row > block_bytes { estimate_sizes(&columns, 1) } else { 0 };
                bytes.clear();
                bytes.extend_from_slice(&[0; Header::LEN]);
                columns.iter_mut().for_each(|column| column.write(rows, &mut bytes));
                // Padding lets decoders refuse any block that claims far more than its size justifies.
                bytes.resize(bytes.len().max(oversized * DECODED_PER_WEIGHED / MAX_GROWTH), 0);
                Header::seal(&mut bytes, 0, partition, rows);
                sink(Block { partition, rows, bytes: &bytes })?;
                rows_left -= rows;
            }
        }
        Ok(())
    }
}

fn arrange_all<'a>(columns: &'a mut [Column], scatter: &mut Scatter) -> Vec<ArrangedColumn<'a>> {
    columns.iter_mut().map(|column| column.arrange(scatter)).collect()
}

fn heaviest_of(columns: &[Column]) -> usize {
    columns.iter().map(Column::heaviest).fold(0, usize::saturating_add)
}

impl Column {
    fn for_each_of(fields: &Fields, compression: ShuffleCompression) -> Result<Vec<Self>> {
        fields.iter().map(|field| Self::new(field.data_type(), compression)).collect()
    }

    fn new(data_type: &DataType, compression: ShuffleCompression) -> Result<Self> {
        use DataType as T;
        let values = match data_type {
            T::Null => Values::Struct(Vec::new()),
            T::Boolean => Values::Bools(Ints::default()),
            T::Float64 => Values::Floats(Ints::default()),
            T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView => {
                Values::Strings(Box::new(Strings::new(compression)))
            }
            T::List(item) | T::LargeList(item) => Values::List {
                lengths: Ints::default(),
                items: Box::new(Self::new(item.data_type(), compression)?),
            },
            T::Struct(fields) => Values::Struct(Self::for_each_of(fields, compression)?),
            other => {
                let width = other.primitive_width().ok_or_else(|| not_normalized(other))?;
                Values::Ints { width, lanes: (0..width.div_ceil(8)).map(|_| Ints::default()).collect() }
            }
        };
        Ok(Self { valid: Ints::default(), values })
    }

    fn push(&mut self, array: &dyn Array) -> Result<()> {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.valid.repeat(1, array.len());
            return self.values.push(array);
        };
        let mut flags = vec![0_u8; array.len()];
        nulls.valid_indices().for_each(|row| flags[row] = 1);
        self.valid.extend_above(0, flags.iter().map(|flag| u32::from(*flag)));
        self.values.push(&filter(array, &BooleanArray::new(nulls.inner().clone(), None))?)
    }

    fn truncate(&mut self, len: usize) {
        self.valid.truncate(len);
        let values = self.valid.sum();
        match &mut self.values {
            Values::Bools(ints) | Values::Floats(ints) => ints.truncate(values),
            Values::Ints { lanes, .. } => lanes.iter_mut().for_each(|lane| lane.truncate(values)),
            Values::Strings(strings) => strings.truncate(values),
            Values::List { lengths, items } => {
                lengths.truncate(values);
                items.truncate(lengths.sum());
            }
            Values::Struct(columns) => columns.iter_mut().for_each(|column| column.truncate(values)),
        }
    }

    fn memory(&self) -> usize {
        self.valid.memory()
            + match &self.values {
                Values::Bools(ints) | Values::Floats(ints) => ints.memory(),
                Values::Ints { lanes, .. } => lanes.iter().map(Ints::memory).sum(),
                Values::Strings(strings) => strings.memory(),
                Values::List { lengths, items } => {
                    lengths.memory() + items.memory() + items.valid.len() * HEADROOM_PER_VALUE
                }
                Values::Struct(columns) => columns.iter().map(Self::memory).sum(),
            }
    }

    /// The most that one value can weigh once decoded.
    fn heaviest(&self) -> usize {
        match &self.values {
            Values::Bools(_) => 1,
            Values::Floats(_) => size_of::<f64>(),
            Values::Ints { width, .. } => *width,
            Values::Strings(strings) => strings.heaviest(),
            Values::List { lengths, items } => {
                lengths.largest().saturating_mul(items.heaviest()).saturating_add(4)
            }
            Values::Struct(columns) => heaviest_of(columns).saturating_add(1),
        }
    }

    fn arrange(&mut self, scatter: &mut Scatter) -> ArrangedColumn<'_> {
        let (flags, places) = (std::mem::take(&mut self.valid), scatter.places);
        let valid = flags.arrange(places);
        let values = match valid.sum(places.len()) == places.len() {
            true => self.values.arrange(scatter),
            false => Scatter::with(&places_of_items(&flags, &valid, places), |own| self.values.arrange(own)),
        };
        ArrangedColumn { valid, values }
    }
}

/// Where the items go, if each row has `lengths` of them and moves to its place.
fn places_of_items(lengths: &Ints, arranged: &Arranged, places: &[u32]) -> Vec<u32> {
    const AT_ONCE: usize = 4;
    let (starts, total) = (arranged.starts(), arranged.sum(places.len()));
    let (mut item_places, mut at, mut row) = (vec![0; total + AT_ONCE], 0, 0);
    lengths.for_each(|length| {
        let (start, length) = (starts[places[row] as usize], length as usize);
        // Writing a fixed number spares short lists a branch that cannot be predicted.
        match length <= AT_ONCE {
            true => item_places[at..at + AT_ONCE].copy_from_slice(&[0, 1, 2, 3].map(|item| start + item)),
            false => item_places[at..at + length].iter_mut().zip(start..).for_each(|(to, place)| *to = place),
        }
        (at, row) = (at + length, row + 1);
    });
    item_places.truncate(total);
    item_places
}

impl Values {
    /// Appends `array`, which has no nulls.
    fn push(&mut self, array: &dyn Array) -> Result<()> {
        match self {
            Self::Bools(ints) => {
                let flags: Vec<bool> = array.as_boolean().values().iter().collect();
                ints.extend(flags.iter().map(|flag| i64::from(*flag)));
            }
            Self::Floats(ints) => push_ints(std::slice::from_mut(ints), 8, primitive_bytes(array)?),
            Self::Ints { width, lanes } => push_ints(lanes, *width, primitive_bytes(array)?),
            Self::Strings(strings) => strings.push(array)?,
            Self::List { lengths, items } => match array.data_type() {
                DataType::List(_) => push_list(array.as_list::<i32>(), lengths, items)?,
                _ => push_list(array.as_list::<i64>(), lengths, items)?,
            },
            Self::Struct(columns) => {
                let arrays = array.as_struct_opt().map_or(&[][..], |array| array.columns());
                columns.iter_mut().zip(arrays).try_for_each(|(column, array)| column.push(array))?;
            }
        }
        Ok(())
    }

    fn arrange(&mut self, scatter: &mut Scatter) -> ArrangedValues<'_> {
        let mut arrange = |ints: &mut Ints| scatter.arrange(std::mem::take(ints));
        match self {
            Self::Bools(ints) => ArrangedValues::Ints { width: 1, lanes: vec![arrange(ints)] },
            Self::Floats(ints) => ArrangedValues::Floats(arrange(ints)),
            Self::Ints { width, lanes } => {
                ArrangedValues::Ints { width: *width, lanes: lanes.iter_mut().map(arrange).collect() }
            }
            Self::Strings(strings) => ArrangedValues::Strings(Box::new(strings.arrange(scatter))),
            Self::List { lengths, items } => {
                let unarranged = std::mem::take(lengths);
                let lengths = unarranged.arrange(scatter.places);
                let places = places_of_items(&unarranged, &lengths, scatter.places);
                let items = Box::new(Scatter::with(&places, |own| items.arrange(own)));
                ArrangedValues::List { lengths, items }
            }
            Self::Struct(columns) => ArrangedValues::Struct(arrange_all(columns, scatter)),
        }
    }
}

fn push_ints(lanes: &mut [Ints], width: usize, bytes: &[u8]) {
    match width {
        1 => lanes[0].extend(bytes.iter().map(|byte| i64::from(*byte as i8))),
        2 => lanes[0].extend(bytes.as_chunks().0.iter().map(|value| i16::from_le_bytes(*value).into())),
        4 => {
            let above_least = |value: &[u8; 4]| u32::from_le_bytes(*value) ^ 1 << 31;
            lanes[0].extend_above(i32::MIN.into(), bytes.as_chunks().0.iter().map(above_least))
        }
        8 => push_lanes::<1>(lanes, bytes),
        16 => push_lanes::<2>(lanes, bytes),
        _ => push_lanes::<4>(lanes, bytes),
    }
}

fn push_lanes<const LANES: usize>(lanes: &mut [Ints], bytes: &[u8]) {
    let values = bytes.as_chunks::<8>().0.as_chunks::<LANES>().0;
    if lanes[0].extend_if_close(values) {
        return lanes[1..].iter_mut().for_each(|lane| lane.repeat(0, values.len()));
    }
    let values = values.iter();
    let word = |value: &[[u8; 8]; LANES], lane: usize| i64::from_le_bytes(value[lane % LANES]);
    lanes[0].extend(values.clone().map(|value| word(value, 0)));
    for (lane, ints) in lanes.iter_mut().enumerate().skip(1) {
        ints.extend(values.clone().map(|value| word(value, lane) ^ (word(value, 0) >> 63)));
    }
}

fn push_list<O: OffsetSizeTrait>(
    list: &GenericListArray<O>,
    lengths: &mut Ints,
    items: &mut Column,
) -> Result<()> {
    let offsets = list.value_offsets();
    lengths.extend(offsets.iter().zip(&offsets[1..]).map(|(a, b)| (*b - *a).as_usize() as i64));
    let (first, last) = (offsets[0].as_usize(), offsets[list.len()].as_usize());
    items.push(&list.values().slice(first, last - first))
}
