//! The codecs against plain references, and against bytes that no writer made.

use std::sync::Arc;

use fastrand::Rng;
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::compute::concat_batches;
use overhand_sdk::arrow::datatypes::Int64Type;

use super::*;
use crate::block::{BLOCK_BYTES, Header, Layout};

fn blocks_of(batch: &RecordBatch) -> Vec<(usize, Vec<u8>)> {
    let (mut stage, mut blocks) = (Stage::new(batch.schema_ref()).unwrap(), Vec::new());
    crate::normalize::slices(batch).for_each(|slice| stage.push(&slice.unwrap()).unwrap());
    let mut keep = |block: crate::block::Block| {
        blocks.push((block.rows, block.bytes[Header::LEN..].to_vec()));
        Ok(())
    };
    stage.drain(&Layout::unchanged(batch.num_rows()), BLOCK_BYTES, &mut keep).unwrap();
    blocks
}

/// Checks that `column` comes back as it went in, and returns its stored bytes.
#[track_caller]
fn stored_size(column: impl Array + 'static) -> usize {
    let batch = RecordBatch::try_from_iter([("x", Arc::new(column) as ArrayRef)]).unwrap();
    let (blocks, mut decoder) = (blocks_of(&batch), Decoder::new(batch.schema_ref()).unwrap());
    let decode = |(rows, bytes): &(usize, Vec<u8>)| {
        decoder.push(*rows, bytes, 0).unwrap();
        decoder.finish().unwrap().unwrap()
    };
    let decoded: Vec<_> = blocks.iter().map(decode).collect();
    decoded.iter().for_each(|batch| batch.column(0).to_data().validate_full().unwrap());
    assert!(concat_batches(batch.schema_ref(), &decoded).unwrap() == batch);
    blocks.iter().map(|(_, bytes)| bytes.len()).sum()
}

fn words(random: &mut Rng, count: usize) -> String {
    const WORDS: [&str; 8] = ["the ", "quick ", "föx ", "jumps ", "över ", "a ", "lazy ", "犬 "];
    (0..count).map(|_| WORDS[random.usize(..WORDS.len())]).collect()
}

#[test]
fn integers_of_every_width_count_and_form_come_back() {
    let mut random = Rng::with_seed(1);
    for width in 0..=64 {
        for count in [1, 2, 23, 24, 127, 255, 256, 257, 700] {
            let (base, step) = (random.i64(..), [1, 1, 6, 1000, 1 << 20][random.usize(..5)]);
            let stored = |_| random.u64(..).checked_shr(64 - width).unwrap_or(0) as i64;
            let mut values: Vec<i64> =
                (0..count).map(stored).map(|n| base.wrapping_add(n.wrapping_mul(step))).collect();
            if random.bool() {
                values.sort_unstable();
            }
            let (mut bytes, mut found) = (Vec::new(), Vec::<i64>::new());
            write_signed(values.iter().copied(), &mut bytes);
            let mut cursor = Cursor(&bytes);
            read_ints(&mut cursor, count, &mut found).unwrap();
            assert!(found == values && cursor.0.is_empty(), "width {width}, count {count}");
        }
    }
}

#[test]
fn each_form_takes_the_bits_that_it_should() {
    const ROWS: usize = 8192;
    let mut random = Rng::with_seed(2);
    let bits_each = |bytes: usize| bytes * 8 / ROWS;
    let mut numbers =
        |below: i64| -> Vec<i64> { (0..ROWS).map(|_| random.i64(..below).rem_euclid(below)).collect() };
    assert_eq!(bits_each(stored_size(Int64Array::from_value(-7, ROWS))), 0);
    assert_eq!(bits_each(stored_size(Int64Array::from_iter_values(0..ROWS as i64))), 0);
    assert_eq!(
        bits_each(stored_size(Int64Array::from_iter_values(numbers(1000).iter().map(|n| n + (1 << 50))))),
        10
    );
    assert_eq!(
        bits_each(stored_size(Int64Array::from_iter_values(numbers(1000).iter().map(|n| n * 1_000_000)))),
        10
    );
    assert_eq!(
        bits_each(stored_size(Decimal128Array::from_iter_values(
            numbers(1000).iter().map(|n| (n - 500).into())
        ))),
        10
    );
    assert_eq!(
        bits_each(stored_size(Float64Array::from_iter_values(
            numbers(1000).iter().map(|n| *n as f64 / 100.0)
        ))),
        10
    );
    assert_eq!(
        bits_each(stored_size(StringArray::from_iter_values(
            numbers(8).iter().map(|n| format!("label {n}"))
        ))),
        3
    );
    assert_eq!(
        bits_each(stored_size(Int64Array::from_iter(numbers(1000).iter().map(|n| (*n < 5).then_some(*n))))),
        0
    );
}

#[test]
fn values_of_one_byte_come_back_as_do_others_of_that_total_length() {
    let mut random = Rng::with_seed(12);
    let flags: Vec<[u8; 1]> = (0..3000).map(|_| [random.u8(..)]).collect();
    assert!(stored_size(BinaryArray::from_iter_values(&flags).slice(5, 2000)) < 2600);
    for values in [["y", "n", "y"], ["", "no", "y"], ["", "y", "n"]] {
        assert!(stored_size(StringArray::from(values.repeat(1000))) < 1000);
    }
}

#[test]
fn floats_keep_their_bits() {
    let odd = [-0.0, f64::NAN, -f64::NAN, f64::INFINITY, 5e-324, 0.1 + 0.2, 1e300, 4503599627370497.0];
    for (odd, at) in odd.into_iter().flat_map(|odd| [(odd, 0), (odd, 99)]) {
        let floats = (0..100).map(|row| if row == at { odd } else { f64::from(row) / 10.0 });
        assert!(stored_size(Float64Array::from_iter_values(floats)) > 0);
    }
}

#[test]
fn large_text_gets_the_codec_that_pays() {
    let mut random = Rng::with_seed(3);
    let prose: Vec<String> = (0..20_000).map(|row| words(&mut random, row % 30)).collect();
    let bytes: usize = prose.iter().map(String::len).sum();
    assert!(stored_size(StringArray::from(prose.clone())) < bytes / 3);
    assert!(stored_size(StringViewArray::from(prose)) < bytes / 3);

    let mut noise = |len: usize| -> Vec<u8> { (0..len).map(|_| random.u8(..)).collect() };
    let repeats: Vec<Vec<u8>> = (0..500).map(|_| noise(100).repeat(20)).collect();
    assert!(stored_size(BinaryArray::from_iter_values(&repeats)) < 500 * 200);
    let incompressible: Vec<Vec<u8>> = (0..500).map(|_| noise(2000)).collect();
    assert!(stored_size(BinaryArray::from_iter_values(&incompressible)) < 500 * 2001);
}

#[test]
fn fsst_codes_any_bytes_of_any_length() {
    let mut random = Rng::with_seed(4);
    let mut encoder = fsst::Encoder::train(vec![words(&mut random, 2000).as_bytes()]).unwrap();
    for len in (0..100).chain([8191, 16_383, 16_384, 16_385, 50_000]) {
        let mut text = words(&mut random, len).into_bytes();
        text.truncate(len);
        (0..len / 20).for_each(|_| text[random.usize(..len)] = [0, 255, b'#'][random.usize(..3)]);
        let (mut stored, mut found) = (Vec::new(), vec![7]);
        encoder.compress(&text, &mut stored);
        fsst::decompress(&stored, len, &mut found).unwrap();
        assert!(found[0] == 7 && found[1..] == text, "length {len}");
    }
}

#[test]
fn changed_bytes_give_an_error_or_valid_arrays() {
    let mut random = Rng::with_seed(5);
    let rows = || 0..300_i64;
    let columns: [ArrayRef; 7] = [
        Arc::new(Int64Array::from_iter(rows().map(|n| (n % 3 > 0).then_some(n * n)))),
        Arc::new(Float64Array::from_iter_values(rows().map(|n| n as f64 / 4.0))),
        Arc::new(StringArray::from_iter_values(rows().map(|n| words(&mut random, n as usize % 9)))),
        Arc::new(StringViewArray::from_iter_values(rows().map(|n| words(&mut random, n as usize % 9)))),
        Arc::new(StringArray::from_iter(rows().map(|n| (n % 40 > 0).then(|| words(&mut random, 1))))),
        Arc::new(StringViewArray::from_iter_values(rows().map(|_| words(&mut random, 1).repeat(3)))),
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
            rows().map(|n| Some(vec![Some(n); n as usize % 3])),
        )),
    ];
    let mut refused = 0;
    for column in columns {
        let batch = RecordBatch::try_from_iter_with_nullable([("x", column, true)]).unwrap();
        let (rows, stored) = blocks_of(&batch).remove(0);
        for round in 0..400 {
            let mut bytes = stored.clone();
            let within = if round % 2 == 0 { bytes.len() } else { bytes.len().min(24) };
            bytes[random.usize(..within)] = random.u8(..);
            let mut decoder = Decoder::new(batch.schema_ref()).unwrap();
            match decoder.push(rows, &bytes, 0).and_then(|()| decoder.finish()) {
                Ok(batch) => batch.unwrap().column(0).to_data().validate_full().unwrap(),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 500);
}

#[test]
fn a_huge_row_is_padded_to_what_justifies_its_size() {
    let zeros = ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![Some(0); 3 << 20])]);
    assert_eq!(stored_size(zeros.clone()) >> 10, 191);

    let batch = RecordBatch::try_from_iter([("x", Arc::new(zeros) as ArrayRef)]).unwrap();
    let unpadded = &blocks_of(&batch)[0].1[..4096];
    assert!(Decoder::new(batch.schema_ref()).unwrap().push(1, unpadded, 0).is_err());
}

#[test]
fn the_documented_example_is_what_is_written() {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![100, 103, 101]));
    let texts: ArrayRef = Arc::new(StringArray::from(vec!["a", "b", "a"]));
    let batch = RecordBatch::try_from_iter([("n", numbers), ("text", texts)]).unwrap();
    assert_eq!(blocks_of(&batch), [(3, vec![0, 8, 0xC8, 1, 0x1C, 0, 2, 0, 2, 0, 0x61, 0x62, 4, 0, 2])]);
}

#[test]
fn nulls_of_any_share_move_with_their_rows_and_hide_nothing() {
    use overhand_sdk::arrow::compute::{nullif, take_record_batch};
    let mut random = Rng::with_seed(6);
    for round in 0..60 {
        let batch_with_nulls = |random: &mut Rng| {
            let (rows, percent) = (random.usize(1..700), [0, 1, 4, 30, 70, 97, 100][random.usize(..7)]);
            let is_null: BooleanArray = (0..rows + 3).map(|_| Some(random.u8(..100) < percent)).collect();
            let numbers = || (0..rows + 3).map(|row| if is_null.value(row) { -99 } else { row as i64 % 50 });
            let columns: [ArrayRef; 6] = [
                Arc::new(Int64Array::from_iter_values(numbers())),
                Arc::new(Int8Array::from_iter_values(numbers().map(|n| n as i8))),
                Arc::new(Decimal128Array::from_iter_values(numbers().map(|n| i128::from(n) << 62))),
                Arc::new(Float64Array::from_iter_values(numbers().map(|n| n as f64 / 4.0))),
                Arc::new(Float64Array::from_iter_values(numbers().map(|_| f64::from_bits(random.u64(..))))),
                Arc::new(StringArray::from_iter_values(numbers().map(|n| n.to_string()))),
            ];
            let columns =
                columns.map(|column| ("x", nullif(&column, &is_null).unwrap().slice(3, rows), true));
            RecordBatch::try_from_iter_with_nullable(columns).unwrap()
        };
        let batches = Vec::from_iter((0..4).map(|_| batch_with_nulls(&mut random)));
        let all = concat_batches(batches[0].schema_ref(), &batches).unwrap();
        let (mut stage, mut rows) = (Stage::new(all.schema_ref()).unwrap(), 0);
        for batch in &batches {
            if round % 2 == 1 {
                stage.push(&batch_with_nulls(&mut random)).unwrap();
                stage.truncate(rows);
            }
            stage.push(batch).unwrap();
            rows += batch.num_rows();
        }
        if let Some(extremes) = stage.extremes(0, all.column(0).data_type()).filter(|_| round % 2 == 0) {
            let valid = || all.column(0).as_primitive::<Int64Type>().iter().flatten();
            let expected = [valid().min().unwrap(), valid().max().unwrap()];
            assert_eq!(extremes.as_primitive::<Int64Type>().values(), &expected);
        }
        let mut order = Vec::from_iter(0..rows as u32);
        random.shuffle(&mut order);
        let mut places = vec![0; rows];
        order.iter().zip(0..).for_each(|(row, place)| places[*row as usize] = place);
        let sizes = order.chunks([1, 7, 300, PAGE][round / 2 % 4]).map(<[u32]>::len);
        let layout = Layout { places, segments: (0..).map(crate::PartitionId).zip(sizes).collect() };
        let mut decoder = Decoder::new(all.schema_ref()).unwrap();
        let mut decode =
            |block: crate::block::Block| decoder.push(block.rows, &block.bytes[Header::LEN..], 0);
        stage.drain(&layout, BLOCK_BYTES, &mut decode).unwrap();
        let expected = take_record_batch(&all, &UInt32Array::from(order)).unwrap();
        assert!(decoder.finish().unwrap().unwrap() == expected, "round {round}");
    }
}

#[test]
fn a_page_does_not_store_the_many_entries_that_only_an_earlier_one_used() {
    let labels = |pages: usize| {
        (0..pages * PAGE).map(|row| format!("label {}", if row < PAGE { row % 2000 } else { 0 }))
    };
    let [one, five] = [1, 5].map(|pages| stored_size(StringArray::from_iter_values(labels(pages))));
    assert!(five < one + 200, "{one} and {five} bytes");
}
