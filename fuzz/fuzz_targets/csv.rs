//! CSV: with every guess, with each option, and against the `csv` crate.
#![no_main]

use overhand_fuzz::text::{file, read_every_way};
use overhand_shuffle::Result;
use overhand_shuffle::arrow::array::{Array, AsArray};
use overhand_shuffle::arrow::compute::cast;
use overhand_shuffle::arrow::datatypes::DataType;
use overhand_shuffle::sdk::parse_schema;

const OPTIONS: [(&str, &str); 7] = [
    ("delimiter", ";"),
    ("header", "false"),
    ("trim", "true"),
    ("escape", "\\"),
    ("comment", "#"),
    ("infer_rows", "2"),
    ("quote", "'"),
];

/// Where nothing is left to guess, the fields are those that a plain tokenizer finds.
fn agrees_with_the_crate(text: &[u8], split_bytes: u8) -> Result<()> {
    let text = [b"a,b\n", text].concat();
    let input = file("plain.csv", &text)?.schema(parse_schema("a TEXT, b TEXT")?);
    let input = input.option("delimiter", ",").option("encoding", "utf-8").option("header", "true");
    let Some(rows) = read_every_way(&input, split_bytes) else { return Ok(()) };
    let columns = [cast(rows.column(0), &DataType::Utf8)?, cast(rows.column(1), &DataType::Utf8)?];
    let row = |at| {
        columns.each_ref().map(|own| if own.is_valid(at) { own.as_string::<i32>().value(at) } else { "" })
    };
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(&text[..]);
    let records = reader.byte_records().flatten().filter(|record| record.len() > 1);
    let expected = records.map(|record| [0, 1].map(|at| String::from_utf8_lossy(&record[at]).into_owned()));
    assert_eq!(Vec::from_iter(expected), Vec::from_iter((0..rows.num_rows()).map(row)));
    Ok(())
}

fn check(input: &[u8]) -> Result<()> {
    let [chosen, split_bytes, text @ ..] = input else { return Ok(()) };
    if *chosen == u8::MAX {
        return agrees_with_the_crate(text, *split_bytes);
    }
    let options = OPTIONS.iter().enumerate().filter(|(bit, _)| *chosen < 128 && chosen >> bit & 1 == 1);
    let input = options.fold(file("t.csv", text)?, |input, (_, (key, value))| input.option(key, value));
    read_every_way(&input, *split_bytes);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| assert!(check(input).is_ok()));
