//! The data: eight maps in memory, in batches of up to 8,192 rows, the same on every run.

use std::fs::File;
use std::sync::Arc;

use fastrand::Rng;
use overhand_shuffle::arrow::array::*;
use overhand_shuffle::arrow::buffer::OffsetBuffer;
use overhand_shuffle::arrow::compute::cast;
use overhand_shuffle::arrow::datatypes::{DataType, Field, Int64Type, SchemaRef};
use overhand_shuffle::arrow::ipc::reader::StreamReader;
use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::{Error, Result};

use crate::copy::buffers_of;

const MAPS: usize = 8;
const BATCH_ROWS: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// TPC-H at scale 1, with `Utf8` strings.
    Lineitem,
    Views,
    /// Lineitem, with one key in half of the rows.
    HotKey,
    Floats,
    Uuids,
    LongText,
    /// Long text with capitals, digits, punctuation and a few accents.
    RichText,
    Wide,
    MostlyNull,
    Nested,
    /// A table that `tables.py` has stored. Each map holds a share of it, or all if it is small.
    Stored {
        name: &'static str,
        key: &'static str,
        is_repeated: bool,
    },
}

impl Shape {
    pub(crate) const OTHERS: [(&str, Self); 12] = [
        ("floats", Self::Floats),
        ("uuids", Self::Uuids),
        ("long-text", Self::LongText),
        ("rich-text", Self::RichText),
        ("500-columns", Self::Wide),
        ("mostly-null", Self::MostlyNull),
        ("nested", Self::Nested),
        ("views", Self::Views),
        ("hot-key", Self::HotKey),
        ("store_sales", Self::Stored { name: "store_sales", key: "ss_item_sk", is_repeated: false }),
        ("customer", Self::Stored { name: "customer", key: "c_customer_sk", is_repeated: true }),
        ("flights", Self::Stored { name: "flights", key: "tailnum", is_repeated: true }),
    ];
}

pub(crate) struct Data {
    pub(crate) shape: Shape,
    pub(crate) schema: SchemaRef,
    pub(crate) key: &'static str,
    pub(crate) maps: Vec<Vec<RecordBatch>>,
}

impl Data {
    pub(crate) async fn generate(shape: Shape) -> Result<Self> {
        let mut random = Rng::with_seed(1);
        let words = vocabulary(&mut random);
        let (key, maps) = match shape {
            Shape::Lineitem | Shape::Views | Shape::HotKey => {
                ("l_partkey", lineitem(shape, &mut random).await?)
            }
            Shape::Floats => synthetic(64, 8, &mut random, |random, _| floats(random))?,
            Shape::Uuids => synthetic(48, 2, &mut random, |random, _| strings(random, uuid))?,
            Shape::LongText => synthetic(4, 1, &mut random, |random, _| {
                strings(random, |random| prose(random, &words, 50..300))
            })?,
            Shape::RichText => {
                let words: Vec<String> =
                    words.iter().zip(0..).map(|(word, rank)| dressed(word, rank)).collect();
                synthetic(4, 1, &mut random, |random, _| {
                    strings(random, |random| prose(random, &words, 50..300))
                })?
            }
            Shape::Wide => synthetic(2, 499, &mut random, |random, column| mixed(random, column, &words))?,
            Shape::MostlyNull => synthetic(32, 20, &mut random, |random, column| {
                mostly_null(mixed(random, column, &words), random)
            })?,
            Shape::Nested => synthetic(32, 3, &mut random, |random, column| nested(random, column, &words))?,
            Shape::Stored { name, key, is_repeated } => (key, stored(name, shape, is_repeated, &mut random)?),
        };
        Ok(Self { shape, schema: maps[0][0].schema(), key, maps })
    }

    pub(crate) fn rows(&self) -> usize {
        self.maps.iter().flatten().map(RecordBatch::num_rows).sum()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.maps.iter().flat_map(|batches| buffers_of(batches)).map(|buffer| buffer.len()).sum()
    }
}

async fn lineitem(shape: Shape, random: &mut Rng) -> Result<Vec<Vec<RecordBatch>>> {
    let scan = overhand_cli::registry().open("tpch://lineitem?scale=1").await?.scan().build()?;
    let mut maps = Vec::new();
    for split in scan.plan().await?.splits {
        let generated: Vec<_> = scan.read(&split).await?.try_collect().await?;
        let whole = overhand_shuffle::arrow::compute::concat_batches(&scan.schema(), &generated)?;
        let starts = (0..whole.num_rows()).step_by(BATCH_ROWS);
        let slices = starts.map(|start| whole.slice(start, BATCH_ROWS.min(whole.num_rows() - start)));
        maps.push(slices.map(|slice| reshape(&slice, shape, random)).collect::<Result<_>>()?);
    }
    Ok(maps)
}

/// Copies `slice` into buffers of its own, as a scan would return it.
fn reshape(slice: &RecordBatch, shape: Shape, random: &mut Rng) -> Result<RecordBatch> {
    let all = UInt32Array::from_iter_values(0..slice.num_rows() as u32);
    let column = |(field, column): (&Arc<Field>, &ArrayRef)| {
        let own: ArrayRef = match (shape, column.data_type()) {
            (Shape::Views, DataType::Utf8View) => Arc::new(column.as_string_view().gc()),
            (_, DataType::Utf8View) => cast(column, &DataType::Utf8)?,
            (Shape::HotKey, _) if field.name() == "l_partkey" => {
                let keys = column.as_primitive::<Int64Type>().values().iter();
                Arc::new(Int64Array::from_iter_values(keys.map(|key| if random.bool() { 1 } else { *key })))
            }
            _ => overhand_shuffle::arrow::compute::take(column, &all, None)?,
        };
        Ok((field.name().clone(), own, field.is_nullable()))
    };
    let columns = slice.schema_ref().fields().iter().zip(slice.columns()).map(column);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?)
}

/// Copies of a row lie in different maps, so that no codec finds one beside another.
fn stored(name: &str, shape: Shape, is_repeated: bool, random: &mut Rng) -> Result<Vec<Vec<RecordBatch>>> {
    let path = format!("{}/../target/benchmarks/{name}.arrows", env!("CARGO_MANIFEST_DIR"));
    let mut read = || -> Result<Vec<RecordBatch>> {
        let missing = |error| Error::from(error).at(&path).with_hint("run benchmarks/shuffle/tables.py");
        let batches = StreamReader::try_new(File::open(&path).map_err(missing)?, None)?;
        batches.map(|batch| reshape(&batch?, shape, random)).collect()
    };
    if is_repeated {
        return (0..MAPS).map(|_| read()).collect();
    }
    let batches = read()?;
    Ok(batches.chunks(batches.len().div_ceil(MAPS)).map(<[_]>::to_vec).collect())
}

/// A random key and `columns` more.
fn synthetic(
    batches_per_map: usize,
    columns: usize,
    random: &mut Rng,
    column: impl Fn(&mut Rng, usize) -> ArrayRef,
) -> Result<(&'static str, Vec<Vec<RecordBatch>>)> {
    let mut batch = || {
        let key = ("key".to_owned(), integers(random, BATCH_ROWS, 0..1 << 40), false);
        let rest = (0..columns).map(|at| (format!("c{at}"), column(random, at), true));
        Ok(RecordBatch::try_from_iter_with_nullable(std::iter::once(key).chain(rest))?)
    };
    let maps = (0..MAPS).map(|_| (0..batches_per_map).map(|_| batch()).collect());
    Ok(("key", maps.collect::<Result<_>>()?))
}

fn integers(random: &mut Rng, rows: usize, range: std::ops::Range<i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..rows).map(|_| random.i64(range.clone()))))
}

fn floats(random: &mut Rng) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values((0..BATCH_ROWS).map(|_| random.f64())))
}

fn strings(random: &mut Rng, text: impl Fn(&mut Rng) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values((0..BATCH_ROWS).map(|_| text(random))))
}

fn uuid(random: &mut Rng) -> String {
    let hex = format!("{:032x}", random.u128(..));
    format!("{}-{}-4{}-{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[16..20], &hex[20..])
}

/// Made-up words, whose letters are about as uneven as English ones.
fn vocabulary(random: &mut Rng) -> Vec<String> {
    const LETTERS: &[u8] = b"eeeeeetttttaaaaooooiiiinnnnssshhhrrrddllcumwfgypbvk";
    let word =
        |_| (0..random.usize(2..10)).map(|_| char::from(LETTERS[random.usize(..LETTERS.len())])).collect();
    (0..20_000).map(word).collect()
}

fn dressed(word: &str, rank: usize) -> String {
    match rank % 16 {
        3 => format!("{word},"),
        7 => format!("{}{}", word[..1].to_uppercase(), &word[1..]),
        9 => format!("{word}{}", [".", "?", "!", ":", "é"][rank % 5]),
        15 => format!("({rank})"),
        _ => word.to_owned(),
    }
}

/// Words follow Zipf's law.
fn prose(random: &mut Rng, words: &[String], lengths: std::ops::Range<usize>) -> String {
    let chosen = (0..random.usize(lengths))
        .map(|_| words[(words.len() as f64).powf(random.f64()) as usize - 1].as_str());
    chosen.collect::<Vec<_>>().join(" ")
}

/// Counters, ids, measurements, labels and short text, in turn.
fn mixed(random: &mut Rng, column: usize, words: &[String]) -> ArrayRef {
    match column % 5 {
        0 => integers(random, BATCH_ROWS, 0..100),
        1 => integers(random, BATCH_ROWS, 0..1 << 31),
        2 => floats(random),
        3 => strings(random, |random| words[random.usize(..20)].clone()),
        _ => strings(random, |random| prose(random, words, 1..4)),
    }
}

/// One value in twenty stays. Nulls hide zeros and empty text, as builders leave them.
fn mostly_null(values: ArrayRef, random: &mut Rng) -> ArrayRef {
    let mut keep = || random.u8(..20) == 0;
    match values.data_type() {
        DataType::Utf8 => {
            Arc::new(values.as_string::<i32>().iter().map(|v| v.filter(|_| keep())).collect::<StringArray>())
        }
        DataType::Int64 => Arc::new(
            values.as_primitive::<Int64Type>().iter().map(|v| v.filter(|_| keep())).collect::<Int64Array>(),
        ),
        _ => {
            let floats: &Float64Array = values.as_primitive();
            Arc::new(floats.iter().map(|v| v.filter(|_| keep())).collect::<Float64Array>())
        }
    }
}

/// A list of numbers, a struct, and a list of structs, in turn.
fn nested(random: &mut Rng, column: usize, words: &[String]) -> ArrayRef {
    let record = |random: &mut Rng, rows| -> ArrayRef {
        let labels = StringArray::from_iter_values((0..rows).map(|_| &words[random.usize(..200)]));
        let field =
            |name, values: ArrayRef| (Arc::new(Field::new(name, values.data_type().clone(), true)), values);
        Arc::new(StructArray::from(vec![
            field("label", Arc::new(labels)),
            field("amount", integers(random, rows, 0..100_000)),
        ]))
    };
    if column == 1 {
        return record(random, BATCH_ROWS);
    }
    let offsets = OffsetBuffer::<i32>::from_lengths((0..BATCH_ROWS).map(|_| random.usize(..8)));
    let count = offsets[BATCH_ROWS] as usize;
    let items = if column == 0 { integers(random, count, 0..1_000_000) } else { record(random, count) };
    Arc::new(ListArray::new(
        Arc::new(Field::new_list_field(items.data_type().clone(), true)),
        offsets,
        items,
        None,
    ))
}
