//! Seeded random schemas and arrays of every Arrow type. Arrays are sliced, and hide junk under nulls.

use std::sync::Arc;

use fastrand::Rng;
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::*;

use super::array;

pub(crate) fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

pub(crate) fn flat_types() -> Vec<DataType> {
    use DataType::*;
    use IntervalUnit::*;
    use TimeUnit::*;
    #[rustfmt::skip]
    let types = vec![
        Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64,
        Decimal32(9, 2), Decimal64(18, 4), Decimal128(15, 2), Decimal128(38, 10), Decimal256(76, 3),
        Date32, Date64, Time32(Second), Time64(Nanosecond), Timestamp(Second, None),
        Timestamp(Nanosecond, Some("+02:00".into())), Duration(Millisecond),
        Interval(YearMonth), Interval(DayTime), Interval(MonthDayNano),
        Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView, FixedSizeBinary(3), FixedSizeBinary(0),
    ];
    types
}

pub(crate) fn data_type(random: &mut Rng, depth: usize) -> DataType {
    use DataType::*;
    if depth == 0 || random.bool() {
        return pick(random, &flat_types());
    }
    let child = |random: &mut Rng, name: &str| Arc::new(field(random, name, depth - 1));
    let nullable = |random: &mut Rng, name: &str| Field::new(name, data_type(random, depth - 1), true);
    match random.usize(..11) {
        0 => List(child(random, "item")),
        1 => LargeList(child(random, "item")),
        2 => ListView(child(random, "item")),
        3 => LargeListView(child(random, "item")),
        4 => FixedSizeList(child(random, "item"), random.i32(0..3)),
        5 | 6 => Struct((0..random.usize(..4)).map(|at| child(random, &format!("f{at}"))).collect()),
        7 => {
            let entry =
                vec![Field::new("key", pick(random, &[Utf8, Int32]), false), nullable(random, "value")];
            Map(Arc::new(Field::new_struct("entries", entry, false)), false)
        }
        8 => {
            Dictionary(Box::new(pick(random, &[Int8, UInt16, Int64])), Box::new(data_type(random, depth - 1)))
        }
        9 => RunEndEncoded(
            Arc::new(Field::new("run_ends", Int16, false)),
            Arc::new(nullable(random, "values")),
        ),
        _ => {
            let variants =
                UnionFields::try_new([2, 5], [nullable(random, "a"), nullable(random, "b")]).unwrap();
            Union(variants, pick(random, &[UnionMode::Sparse, UnionMode::Dense]))
        }
    }
}

pub(crate) fn field(random: &mut Rng, name: &str, depth: usize) -> Field {
    use DataType::*;
    let data_type = data_type(random, depth);
    let hides_nulls = matches!(data_type, Null | Dictionary(..) | RunEndEncoded(..) | Union(..));
    Field::new(name, data_type, hides_nulls || random.usize(..4) > 0)
}

pub(crate) fn batch(random: &mut Rng, schema: &SchemaRef, rows: usize) -> RecordBatch {
    let columns = schema.fields().iter().map(|field| column(random, field, rows)).collect();
    RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
    .unwrap()
}

pub(crate) fn column(random: &mut Rng, field: &Field, rows: usize) -> ArrayRef {
    // Arrow's own validation mishandles sliced unions inside other arrays.
    let skipped = random.usize(..3) * usize::from(!format!("{}", field.data_type()).contains("Union"));
    let len = rows + skipped;
    let null_share = if field.is_nullable() { pick(random, &[0.0, 0.0, 0.02, 0.4, 0.98, 1.0]) } else { 0.0 };
    let nulls = (null_share > 0.0).then(|| (0..len).map(|_| random.f64() >= null_share).collect());
    unsliced(random, field.data_type(), len, nulls).slice(skipped, rows)
}

fn unsliced(random: &mut Rng, data_type: &DataType, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    use DataType as T;
    let lengths = |random: &mut Rng| {
        OffsetBuffer::<i32>::from_lengths((0..len).map(|_| pick(random, &[0, 1, 1, 2, 6])))
    };
    let with_nulls =
        |values: ArrayRef| make_array(values.to_data().into_builder().nulls(nulls.clone()).build().unwrap());
    match data_type {
        T::Null => array(NullArray::new(len)),
        T::Boolean => array(BooleanArray::new((0..len).map(|_| random.bool()).collect(), nulls)),
        float if float.is_floating() => with_nulls(cast(&floats(random, len), float).unwrap()),
        primitive if primitive.is_primitive() => {
            let values = integers(random, len, primitive.primitive_width().unwrap());
            make_array(
                ArrayData::builder(primitive.clone())
                    .len(len)
                    .add_buffer(values.into())
                    .nulls(nulls)
                    .build()
                    .unwrap(),
            )
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView => {
            with_nulls(cast(&strings(random, len), data_type).unwrap())
        }
        T::FixedSizeBinary(size) => {
            let bytes: Vec<u8> = (0..len * *size as usize).map(|_| pick(random, &[0, 7, 255])).collect();
            make_array(
                ArrayData::builder(data_type.clone())
                    .len(len)
                    .add_buffer(bytes.into())
                    .nulls(nulls)
                    .build()
                    .unwrap(),
            )
        }
        T::List(item) | T::LargeList(item) | T::Map(item, _) => {
            let offsets = lengths(random);
            let items = column(random, item, offsets[len] as usize);
            match data_type {
                T::List(_) => array(ListArray::new(item.clone(), offsets, items, nulls)),
                T::Map(..) => {
                    array(MapArray::new(item.clone(), offsets, items.as_struct().clone(), nulls, false))
                }
                _ => array(LargeListArray::new(
                    item.clone(),
                    OffsetBuffer::from_lengths(offsets.lengths()),
                    items,
                    nulls,
                )),
            }
        }
        T::ListView(item) => list_view::<i32>(random, item, len, nulls),
        T::LargeListView(item) => list_view::<i64>(random, item, len, nulls),
        T::FixedSizeList(item, size) => {
            let items = column(random, item, len * *size as usize);
            array(FixedSizeListArray::try_new_with_length(item.clone(), *size, items, nulls, len).unwrap())
        }
        T::Struct(fields) => {
            let columns = fields.iter().map(|field| column(random, field, len)).collect();
            array(StructArray::try_new_with_length(fields.clone(), columns, nulls, len).unwrap())
        }
        T::Dictionary(key_type, value_type) => {
            let count = pick(random, &[1, 5, 100]);
            let values = column(random, &Field::new("values", (**value_type).clone(), true), count);
            let keys = UInt8Array::new((0..len).map(|_| random.u8(..count as u8)).collect(), nulls);
            let keys = cast(&keys, key_type).unwrap().to_data().into_builder();
            make_array(keys.data_type(data_type.clone()).child_data(vec![values.to_data()]).build().unwrap())
        }
        T::RunEndEncoded(_, values) => {
            let ends: Int16Array =
                (1..=len as i16).filter(|end| *end == len as i16 || random.bool()).collect::<Vec<_>>().into();
            let children = vec![ends.to_data(), column(random, values, ends.len()).to_data()];
            make_array(ArrayData::builder(data_type.clone()).len(len).child_data(children).build().unwrap())
        }
        T::Union(variants, mode) => {
            let ids = (0..len).map(|_| pick(random, &[2, 5])).collect();
            let offsets = (*mode == UnionMode::Dense).then(|| (0..len as i32).collect());
            let children = variants.iter().map(|(_, field)| column(random, field, len)).collect();
            array(UnionArray::try_new(variants.clone(), ids, offsets, children).unwrap())
        }
        other => panic!("cannot make {other}"),
    }
}

fn list_view<O: OffsetSizeTrait>(
    random: &mut Rng,
    item: &FieldRef,
    len: usize,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let starts = (0..len).map(|_| O::usize_as(random.usize(..20))).collect();
    let sizes = (0..len).map(|_| O::usize_as(random.usize(..4))).collect();
    array(GenericListViewArray::<O>::new(item.clone(), starts, sizes, column(random, item, 24), nulls))
}

/// Constant, narrow, sorted, stepped, extreme or of full width.
fn integers(random: &mut Rng, len: usize, width: usize) -> MutableBuffer {
    let (style, base, bits) = (random.usize(..6), pick(random, &[0, -3, 1 << 40]), random.u32(1..100));
    let mut values = MutableBuffer::new(len * width);
    for row in 0..len as i128 {
        let mut bytes = i256::from_i128(match style {
            0 => base,
            1 => base + random.i128(-2..3),
            2 => base + row * 7 + random.i128(0..7),
            3 => base + random.i128(0..40) * 1_000,
            _ => random.i128(..) >> (127 - bits),
        })
        .to_le_bytes();
        if style == 5 {
            bytes[..width].fill_with(|| pick(random, &[0, 0xFF, 0x7F, 0x80]));
        }
        values.extend_from_slice(&bytes[..width]);
    }
    values
}

fn floats(random: &mut Rng, len: usize) -> Float64Array {
    let odd = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MIN_POSITIVE, 1.5];
    let style = random.usize(..4);
    let value = |_| match style {
        0 => pick(random, &odd),
        1 => random.f64(),
        2 if random.usize(..100) == 0 => pick(random, &odd),
        _ => f64::from(random.i32(-9_999..9_999)) / 100.0,
    };
    Float64Array::from_iter_values((0..len).map(value))
}

fn strings(random: &mut Rng, len: usize) -> StringArray {
    let few = [
        "",
        "a",
        "a\0",
        "é",
        "洗牌😀",
        "twelve bytes",
        "longer than twenty-four bytes: 1",
        "longer than twenty-four bytes: 2",
    ];
    let (style, longest) = (random.usize(..3), pick(random, &[3, 20, 90]));
    let value = |_| match style {
        0 => pick(random, &few).to_owned(),
        1 => format!("{} {}", pick(random, &few), random.u16(..300)),
        _ => (0..random.usize(..longest)).map(|_| random.alphanumeric()).collect(),
    };
    StringArray::from_iter_values((0..len).map(value))
}
