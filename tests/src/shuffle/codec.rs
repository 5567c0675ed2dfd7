//! Packed blocks without a shuffle.

use fastrand::Rng;
use overhand_shuffle::arrow::datatypes::{Schema, SchemaRef};

use super::*;
use crate::support::cells::rows_of;
use crate::support::{fails, random};

fn encoded(batch: &RecordBatch) -> Vec<u8> {
    let mut bytes = Vec::new();
    PackedEncoder::new(&batch.schema()).unwrap().encode(PartitionId(0), [batch], &mut bytes).unwrap();
    bytes
}

/// Pushes `bytes` in cuts of `cut`.
pub(super) fn decoded(schema: &SchemaRef, bytes: &[u8], cut: usize) -> Result<Vec<RecordBatch>> {
    let (mut decoder, mut batches) = (PackedDecoder::new(schema)?, Vec::new());
    for chunk in bytes.chunks(cut) {
        decoder.push(chunk.to_vec())?;
        while let Some(batch) = decoder.next_batch()? {
            batches.push(batch);
        }
    }
    decoder.finish().map(|()| batches)
}

#[test]
fn every_type_comes_back_however_the_bytes_are_cut() {
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let schema =
            Arc::new(Schema::new(vec![random::field(&mut rng, "a", 2), random::field(&mut rng, "a", 1)]));
        let sizes: &[usize] = if seed % 40 == 0 { &[9000, 1, 300] } else { &[0, 1, 70, 0, 9] };
        let batches = Vec::from_iter(sizes.iter().map(|rows| random::batch(&mut rng, &schema, *rows)));
        let (mut encoder, mut bytes) = (PackedEncoder::new(&schema).unwrap(), Vec::new());
        let first = encoder.encode(PartitionId(3), &batches[..2], &mut bytes).unwrap();
        let second = encoder.encode(PartitionId(5), &batches[2..], &mut bytes).unwrap();
        assert_eq!(
            (first.rows, first.bytes + second.bytes),
            ((sizes[0] + sizes[1]) as u64, bytes.len() as u64)
        );

        let back = decoded(&schema, &bytes, random::pick(&mut rng, &[7, 1000, usize::MAX])).unwrap();
        assert!(rows_of(&back) == rows_of(&batches), "seed {seed}, {schema}");
        assert!(back.iter().all(|batch| batch.schema() == schema), "seed {seed}");
        let blocks = PackedDecoder::new(&schema).unwrap().push(bytes).unwrap();
        let in_last = blocks.iter().filter(|block| block.partition == PartitionId(5));
        assert_eq!(in_last.map(|block| block.rows).sum::<u64>(), second.rows);
    }
}

#[test]
fn any_flipped_bit_or_cut_is_an_error() {
    let batch = numbered(0..40);
    let (schema, bytes) = (batch.schema(), encoded(&batch));
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert_eq!(decoded(&schema, &flipped, 64).unwrap_err().kind(), ErrorKind::InvalidData, "byte {at}");
        if at > 0 {
            fails(decoded(&schema, &bytes[..at], 64), &["cut off"]);
        }
    }
}

#[test]
fn misuse_loses_no_rows_in_silence() {
    let (batch, other) = (numbered(0..5), batch!("key" => Int64Array::from(vec![1])));
    let (mut encoder, mut bytes) = (PackedEncoder::new(&batch.schema()).unwrap(), Vec::new());
    fails(encoder.encode(PartitionId(0), [&batch, &other], &mut bytes), &["(key BIGINT)", "text TEXT"]);
    assert_eq!(encoder.encode(PartitionId(0), [&batch], &mut bytes).unwrap().rows, 5);
    assert_eq!(bytes, encoded(&batch));

    let mut decoder = PackedDecoder::new(&batch.schema()).unwrap();
    decoder.push(bytes.clone()).unwrap();
    fails(decoder.finish(), &["still holds rows"]);

    let mut decoder = PackedDecoder::new(&batch.schema()).unwrap();
    fails(decoder.push(vec![1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]), &["checksum"]);
    fails(decoder.push(bytes), &["failed before"]);
}
