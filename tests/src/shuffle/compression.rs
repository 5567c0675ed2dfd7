//! What each choice between speed and size does to text.

use fastrand::Rng;
use overhand_shuffle::ShuffleCompression::{Auto, Size, Speed};

use super::*;
use crate::support::{lines, sorted};

/// Values of about `words` words each, from a vocabulary of `distinct`.
fn prose(bytes: usize, words: usize, distinct: usize) -> RecordBatch {
    let random = &mut Rng::with_seed(1);
    let word =
        |_| String::from_iter((0..5).map(|_| ['e', 't', 'a', 'ö', 'n', 's', 'R'][random.usize(..7)])) + " ";
    let (vocabulary, rows) = (Vec::from_iter((0..distinct).map(word)), bytes / 7 / words);
    let value = |row| {
        String::from_iter((0..words).map(|_| &*vocabulary[random.usize(..distinct)])) + &format!("{row}")
    };
    batch!("key" => Int64Array::from_iter_values(0..rows as i64), "text" => StringArray::from_iter_values((0..rows).map(value)))
}

/// Whether the rows, which must come back, took under three quarters of their text.
fn shrinks(rows: &RecordBatch, compression: ShuffleCompression, storage: ShuffleStorage) -> bool {
    let config = ShuffleConfig::default().with_compression(compression).with_storage(storage);
    let rig = Rig::configured(by_key(rows, 3), 1, config);
    let stored = rig.write(0, [rows.clone()]).unwrap().bytes() as usize;
    assert!(sorted(lines(&rig.read(rig.everything()).unwrap())) == sorted(lines(std::slice::from_ref(rows))));
    stored < rows["text"].to_data().buffers()[1].len() * 3 / 4
}

#[test]
fn long_text_is_compressed_only_where_its_bytes_are_dear() {
    let (long, short, repetitive) =
        (prose(1 << 20, 50, 5000), prose(1 << 20, 6, 5000), prose(1 << 20, 50, 1));
    for (rows, expected) in
        [(&long, [false, false, true]), (&short, [true, false, true]), (&repetitive, [true; 3])]
    {
        assert_eq!(
            [Auto, Speed, Size].map(|choice| shrinks(rows, choice, ShuffleStorage::Scratch)),
            expected
        );
    }
    assert!(shrinks(&long, Auto, ShuffleStorage::Memory));
    assert!(!shrinks(&long, Speed, ShuffleStorage::Memory));
}

#[test]
fn text_too_short_to_sample_comes_back_under_speed() {
    for rows in [300, 1000, 9000] {
        let empty = StringArray::from_iter_values(
            (0..rows).map(|row| if row < 290 { format!("{row}") } else { String::new() }),
        );
        shrinks(
            &batch!("key" => Int64Array::from_iter_values(0..rows), "text" => empty),
            Speed,
            ShuffleStorage::Scratch,
        );
    }
}
