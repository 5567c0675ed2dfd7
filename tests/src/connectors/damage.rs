//! Damage in any input is an error that names the file. Nothing aborts, overflows the stack or panics.

use std::sync::Arc;

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_sdk::arrow::ipc::CompressionType;
use overhand_sdk::arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use overhand_sdk::types::MAX_NESTING;
use overhand_sdk::{ErrorKind, Input, MemoryQuota, Output, Result, parse_schema};
use parquet::file::properties::{WriterProperties, WriterVersion};

use super::conformance::varied_rows;
use super::parquet::foreign_file;
use super::{folder_of, look, write};
use crate::support::{data_file, fails, lines, read};

fn sample_rows() -> RecordBatch {
    let nested = parse_schema("l ARRAY<STRUCT<a INT, s TEXT>>, m MAP<TEXT, DOUBLE>").unwrap();
    let dictionary = Field::new_dictionary("d", DataType::Int32, DataType::Utf8, true);
    let fields =
        [nested.fields().to_vec(), vec![dictionary.into(), Field::new("v", DataType::Utf8View, true).into()]]
            .concat();
    let (flat, more) = (
        varied_rows(),
        crate::support::random::batch(&mut fastrand::Rng::with_seed(5), &Arc::new(Schema::new(fields)), 60),
    );
    let fields = [flat.schema_ref().fields().to_vec(), more.schema_ref().fields().to_vec()].concat();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), [flat.columns(), more.columns()].concat()).unwrap()
}

async fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let (rows, folder, mut samples) = (sample_rows(), folder_of([]), Vec::new());
    for (name, compression) in [("a.parquet", "none"), ("b.parquet", "zstd")] {
        let output = Output::new(folder.path().join(name))
            .option("compression", compression)
            .option("bloom_filter", "id")
            .option("row_group_rows", 40);
        write(std::slice::from_ref(&rows), output).await.unwrap();
        samples.push(("t.parquet", std::fs::read(folder.path().join(name)).unwrap()));
    }
    let second = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_dictionary_enabled(false);
    samples.push(("t.parquet", std::fs::read(foreign_file(folder.path(), &rows, second)).unwrap()));
    for compression in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
        let options = || IpcWriteOptions::default().try_with_compression(compression).unwrap();
        let mut file = FileWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options()).unwrap();
        let mut stream =
            StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options()).unwrap();
        file.write(&rows).and(stream.write(&rows)).unwrap();
        samples.extend([("t.arrow", file.into_inner().unwrap()), ("t.arrows", stream.into_inner().unwrap())]);
    }
    samples
}

/// Reads every row and, with a filter, the indexes too. What is read must be valid Arrow.
async fn read_closely(mut input: Input) -> Result<()> {
    input.memory = MemoryQuota::new(64 << 20, |bytes| if bytes < 64 << 20 { Ok(()) } else { Err(bytes) });
    let table = overhand_connectors::registry().open(input).await?;
    let lookup = table.scan().filter("id = 45".parse()?).build();
    for scan in [table.scan().build()?].into_iter().chain(lookup) {
        let batches = scan.collect().await?;
        batches
            .iter()
            .flat_map(RecordBatch::columns)
            .for_each(|column| column.to_data().validate_full().unwrap());
    }
    Ok(())
}

#[tokio::test]
async fn seeded_bits_are_flipped_in_parquet_and_arrow_files() {
    let flips = std::env::var("OVERHAND_FLIPS").map_or(200, |count| count.parse().unwrap());
    for ((name, sound), seed) in samples().await.into_iter().zip(0..) {
        let (mut random, folder, mut refused) = (fastrand::Rng::with_seed(seed), folder_of([]), 0);
        for _ in 0..flips {
            let (mut bytes, at, bit) = (sound.clone(), random.usize(..sound.len()), random.u8(..8));
            bytes[at] ^= 1 << bit;
            bytes.truncate(if random.u8(..50) == 0 { at } else { sound.len() });
            std::fs::write(folder.path().join(name), bytes).unwrap();
            if let Err(error) = read_closely(Input::new(folder.path().join(name))).await {
                let is_plain = error.kind() != ErrorKind::External && !error.to_string().contains("panic");
                assert!(
                    is_plain && error.message().contains(name),
                    "sample {seed}, byte {at}, bit {bit}: {error}"
                );
                refused += 1;
            }
        }
        assert!(refused > flips / 20, "sample {seed}: only {refused} were refused");
    }
}

#[tokio::test]
async fn a_length_that_cannot_be_is_not_allocated() {
    fails(read(data_file("foreign/one-bit-flipped.arrow")).await, &["one-bit-flipped.arrow", "damaged"]);
    fails(look("t.arrow", "some text that is no Arrow at all", &[]).await, &["t.arrow", "format"]);
}

#[tokio::test]
async fn a_page_that_does_not_match_its_checksum_is_an_error() {
    let mut bytes = std::fs::read(data_file("checksums.parquet")).unwrap();
    assert_eq!(look("t.parquet", &bytes, &[]).await.unwrap().rows, "1234567");
    let at = bytes.windows(8).rposition(|own| own == 1_234_567_i64.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    fails(look("t.parquet", bytes, &[]).await, &["t.parquet", "checksum"]);
}

/// A footer with one column within `groups` groups, and no rows.
fn nested_parquet(groups: usize) -> Vec<u8> {
    let count = groups + 2;
    let start = [0x15, 2, 0x19, 0xFC, count as u8 | 0x80, (count >> 7) as u8];
    let (group, leaf) = ([0x35, 2, 0x18, 1, b'g', 0x15, 2, 0], [0x15, 2, 0x25, 2, 0x18, 1, b'x', 0]);
    let footer = [&start[..], &group.repeat(groups + 1), &leaf, &[0x16, 0, 0x19, 0x0C, 0]].concat();
    [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[tokio::test]
async fn nesting_has_one_limit() {
    let json = |levels: usize| format!("{{\"a\":{}1{}}}", "[".repeat(levels - 1), "]".repeat(levels - 1));
    let text = |levels: usize| format!("a {}INT{}", "ARRAY<".repeat(levels - 1), ">".repeat(levels - 1));
    look("t.parquet", nested_parquet(MAX_NESTING - 1), &[]).await.unwrap();
    parse_schema(&text(MAX_NESTING)).unwrap();
    for levels in [MAX_NESTING + 1, 3000] {
        fails(look("t.parquet", nested_parquet(levels - 1), &[]).await, &["t.parquet", "60 levels"]);
        fails(look("t.json", json(levels), &[]).await, &["t.json", "line 1", "60 levels"]);
        fails(parse_schema(&text(levels)), &["60 levels"]);
        fails(parse_schema(&format!("a INT{}", "[]".repeat(levels - 1))), &["60 levels"]);
    }
    fails(look("t.json", json(3000), &[("schema", "a JSON")]).await, &["t.json", "levels"]);

    let folder = folder_of([("deep.json", json(MAX_NESTING).as_bytes())]);
    let deepest = read(folder.path().join("deep.json")).await.unwrap();
    for name in ["t.parquet", "t.arrow", "t.arrows", "t.jsonl"] {
        write(&deepest, folder.path().join(name)).await.unwrap();
        assert_eq!(lines(&read(folder.path().join(name)).await.unwrap()), lines(&deepest), "{name}");
    }
}

#[tokio::test]
async fn a_union_of_no_types_is_damage() {
    use overhand_sdk::arrow::datatypes::{UnionFields, UnionMode};
    let empty = DataType::Union(UnionFields::empty(), UnionMode::Dense);
    let schema = Schema::new(vec![Field::new_list("x", Field::new_list_field(empty, true), true)]);
    let folder = folder_of([]);
    let path = folder.path().join("t.arrows");
    std::fs::write(&path, StreamWriter::try_new(Vec::new(), &schema).unwrap().into_inner().unwrap()).unwrap();
    let error = read_closely(Input::new(&path)).await.unwrap_err().to_string();
    assert!(error.contains("t.arrows") && error.contains("union of no types"), "{error}");
}
