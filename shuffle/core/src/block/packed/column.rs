//! One column of a stage: taking its values in, narrowed, and arranging them.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, GenericListArray, NullBufferBuilder, OffsetSizeTrait, StringArray,
};
use overhand_sdk::arrow::buffer::{MutableBuffer, NullBuffer, ScalarBuffer};
use overhand_sdk::arrow::compute::filter;
use overhand_sdk::arrow::datatypes::{DataType, Fields, Float64Type, i256};
use overhand_sdk::arrow::util::bit_chunk_iterator::UnalignedBitChunk;

use super::arranged::{ArrangedColumn, ArrangedValues};
use super::narrow::Ints;
use super::scatter::{Arranged, Scatter};
use super::strings::{Strings, is_snug};
use super::validity::ArrangedValidity;
use crate::block::ShuffleCompression;
use crate::normalize::{not_normalized, primitive_array, primitive_bytes};

/// For each value: its place, its start, and its copy in the one column being arranged.
pub(super) const HEADROOM_PER_VALUE: usize = 16;

pub(super) struct Column {
    valid: NullBufferBuilder,
    /// Whether each null has a value that stands in for it. The column can then travel with others that have
    /// other nulls. The first batch with nulls decides.
    has_stand_ins: bool,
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

pub(super) fn arrange_all<'a>(columns: &'a mut [Column], scatter: &mut Scatter) -> Vec<ArrangedColumn<'a>> {
    columns.iter_mut().map(|column| column.arrange(scatter)).collect()
}

pub(super) fn heaviest_of(columns: &[Column]) -> usize {
    columns.iter().map(Column::heaviest).fold(0, usize::saturating_add)
}

impl Column {
    pub(super) fn for_each_of(fields: &Fields, compression: ShuffleCompression) -> Result<Vec<Self>> {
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
        Ok(Self { valid: NullBufferBuilder::new(0), has_stand_ins: false, values })
    }

    pub(super) fn push(&mut self, array: &dyn Array) -> Result<()> {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.valid.append_n_non_nulls(array.len());
            return self.values.push(array);
        };
        if self.valid.as_slice().is_none() {
            self.has_stand_ins = matches!(self.values, Values::Ints { .. } | Values::Floats(_))
                && nulls.null_count() < nulls.len() / 2;
        }
        self.valid.append_buffer(nulls);
        match &mut self.values {
            Values::Floats(ints) if self.has_stand_ins => {
                push_with_stand_ins(std::slice::from_mut(ints), 8, primitive_bytes(array)?, nulls)
            }
            Values::Ints { width, lanes } if self.has_stand_ins => {
                push_with_stand_ins(lanes, *width, primitive_bytes(array)?, nulls)
            }
            values => values.push(&filter(array, &BooleanArray::new(nulls.inner().clone(), None))?)?,
        }
        Ok(())
    }

    /// See [`Stage::extremes`](super::Stage::extremes).
    pub(super) fn extremes(&self, data_type: &DataType) -> Option<ArrayRef> {
        let is_signed = data_type.is_signed_integer() || data_type.is_decimal() || data_type.is_temporal();
        match &self.values {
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

    pub(super) fn truncate(&mut self, len: usize) {
        self.valid.truncate(len);
        let values = match self.valid.as_slice().filter(|_| !self.has_stand_ins) {
            Some(bits) => UnalignedBitChunk::new(bits, 0, len).count_ones(),
            None => len,
        };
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

    pub(super) fn memory(&self) -> usize {
        // The bits are held in both orders.
        2 * self.valid.allocated_size()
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
        let (nulls, has_stand_ins) = (self.valid.finish(), std::mem::take(&mut self.has_stand_ins));
        let valid = ArrangedValidity::new(nulls.as_ref(), scatter.places);
        let values = match nulls.filter(|_| !has_stand_ins) {
            Some(nulls) => {
                Scatter::with(&valid.places_of_values(&nulls, scatter.places), |own| self.values.arrange(own))
            }
            None => self.values.arrange(scatter),
        };
        ArrangedColumn { valid, has_stand_ins, values }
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
            Self::Floats(ints) => push_floats(ints, array.as_primitive::<Float64Type>().values()),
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

/// The bits of most floats differ too much to be narrowed.
fn push_floats(ints: &mut Ints, floats: &ScalarBuffer<f64>) {
    let buffer = floats.inner();
    if !ints.extend_if_close::<1>(buffer.as_chunks().0.as_chunks().0) {
        let bits = ScalarBuffer::<u64>::from(buffer.clone());
        ints.share(if is_snug(buffer, buffer.len()) { bits } else { bits.to_vec().into() });
    }
}

/// What a null hides must not widen the column, so a valid value takes its place.
fn push_with_stand_ins(lanes: &mut [Ints], width: usize, bytes: &[u8], nulls: &NullBuffer) {
    fn replace<const WIDTH: usize>(bytes: &mut [u8], valid: usize, nulls: &NullBuffer) {
        let values = bytes.as_chunks_mut::<WIDTH>().0;
        let stand_in = values[valid];
        (!nulls.inner()).set_indices().for_each(|row| values[row] = stand_in);
    }
    let Some(valid) = nulls.valid_indices().next() else {
        return lanes.iter_mut().for_each(|lane| lane.repeat(lane.least(), nulls.len()));
    };
    let replace = match width {
        1 => replace::<1>,
        2 => replace::<2>,
        4 => replace::<4>,
        8 => replace::<8>,
        16 => replace::<16>,
        _ => replace::<32>,
    };
    let mut bytes = bytes.to_vec();
    replace(&mut bytes, valid, nulls);
    push_ints(lanes, width, &bytes);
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
