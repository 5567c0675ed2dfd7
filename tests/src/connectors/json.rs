//! JSON's values reach their types exactly, or an error names the line and the key.

use overhand_connectors::JsonRecords;
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::Float64Type;
use overhand_sdk::{Options, Output, Result, parse_schema};

use super::{Seen, folder_of, look, look_at, write};
use crate::support::{batch, data_file, fails, lines, read};

async fn inferred(text: &str) -> Seen {
    look("t.jsonl", text, &[]).await.unwrap()
}

async fn given(schema: &str, text: &str) -> Result<Seen> {
    look("t.jsonl", text, &[("schema", schema)]).await
}

fn rows_of(values: &[&str]) -> String {
    values.iter().map(|value| format!("{{\"x\":{value}}}\n")).collect()
}

#[tokio::test]
async fn objects_become_rows() {
    let seen =
        inferred("\u{FEFF}{\"z\":1,\"a\":{\"b\":[1,2]}}\r\n\n{\"z\":2.5,\"s\":\"\\u00e9\",\"n\":null}").await;
    seen.is(
        "z DOUBLE, a STRUCT<b ARRAY<BIGINT>>, s TEXT, n TEXT",
        "1.0|{b: [1, 2]}|NULL|NULL 2.5|NULL|é|NULL",
    )
    .warns(&[]);
    inferred(r#"{"h":[{"a":1},null],"e":{},"l":[]}"#)
        .await
        .is("h ARRAY<STRUCT<a BIGINT>>, e JSON, l ARRAY<TEXT>", "[{a: 1}, NULL]|{}|[]");
}

#[tokio::test]
async fn every_double_keeps_its_bits() {
    let mut random = fastrand::Rng::with_seed(1);
    let any = |at| if at % 2 == 0 { random.f64() } else { f64::from_bits(random.u64(..0x7FF0 << 48)) };
    let doubles = Vec::from_iter((0..6000).map(any));
    let text: String = doubles.iter().map(|x| format!("{{\"x\":{x:?},\"y\":{x:.16e}}}\n")).collect();
    let folder = folder_of([("t.jsonl", text.as_bytes())]);
    let batches = read(overhand_sdk::Input::new(folder.path()).option("infer_rows", 100)).await.unwrap();
    assert!(
        batches[0]
            .columns()
            .iter()
            .all(|column| column.as_primitive::<Float64Type>().values() == &doubles[..])
    );
}

#[tokio::test]
async fn a_number_gets_a_type_that_holds_it() {
    for (values, data_type, rows) in [
        (&["9007199254740993", "-1"][..], "BIGINT", "9007199254740993 -1"),
        (
            &["18446744073709551615", "123456789012345678901"],
            "DECIMAL(38,0)",
            "18446744073709551615 123456789012345678901",
        ),
        (&["12345678901234567.89", "1"], "DECIMAL(38,2)", "12345678901234567.89 1.00"),
        (&["9007199254740993", "0.5"], "DECIMAL(38,1)", "9007199254740993.0 0.5"),
        (&["1e05", "NaN", "-Infinity"], "DOUBLE", "100000.0 NaN -inf"),
    ] {
        inferred(&rows_of(values)).await.is(&format!("x {data_type}"), rows).warns(&[]);
    }
    for beyond in ["1e400", "1e-400", "1.23456789012345678901234567890e5"] {
        inferred(&rows_of(&[beyond])).await.is("x TEXT", beyond).warns(&["t.jsonl", "`x`", "DOUBLE"]);
    }
}

#[tokio::test]
async fn a_given_type_is_met_exactly_or_refused() {
    for (data_type, value, expected) in [
        ("DECIMAL(20,2)", "12345678901234567.89", "12345678901234567.89"),
        ("DECIMAL(10,2)", "1.2300e2", "123.00"),
        ("DECIMAL(10,2)", "\"0.10\"", "0.10"),
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("BIGINT", "9007199254740993.0", "9007199254740993"),
        ("TEXT", "1.50", "1.50"),
        ("TEXT", "{\"a\": [1]}", "{\"a\": [1]}"),
        ("JSON", "\"a\"", "\"a\""),
        ("MAP<INT, ARRAY<BOOLEAN>>", "{\"7\":[true]}", "{7: [true]}"),
        ("UUID", "\"00000000-0000-0000-0000-0000000000ff\"", "000000000000000000000000000000ff"),
    ] {
        assert_eq!(given(&format!("x {data_type}"), &rows_of(&[value])).await.unwrap().rows, expected);
    }
    for (data_type, value) in [
        ("DECIMAL(10,2)", "1.239"),
        ("DECIMAL(4,2)", "100"),
        ("BIGINT", "1.5"),
        ("BIGINT", "9223372036854775808"),
        ("BIGINT", "1e99999999999"),
        ("TINYINT", "128"),
        ("REAL", "1e39"),
        ("BOOLEAN", "1"),
        ("DATE", "\"2024-01-31T10:00:00\""),
        ("TIMESTAMP", "\"2024-01-31T10:00:00.0000001\""),
        ("TIMESTAMP(9)", "\"2024-01-31T10:00:00.0000000001\""),
        ("ARRAY<INT>", "1"),
    ] {
        fails(
            given(&format!("x {data_type}"), &rows_of(&["null", value])).await,
            &["t.jsonl", "line 2", "key `x`", value, data_type],
        );
    }
    fails(given("x INT NOT NULL, y INT", "{\"x\":1}\n{\"y\":1}").await, &["line 2", "key `x`", "NOT NULL"]);
}

#[tokio::test]
async fn dates_and_times_are_inferred_as_in_csv() {
    let text = r#"{"d":"2024-01-31","t":"2024-01-31 13:05","z":"2021-08-06T13:18Z","n":"12","u":{"d":["31/01/2024"]}}"#;
    inferred(text).await.is(
        "d DATE, t TIMESTAMP, z TIMESTAMPTZ, n TEXT, u STRUCT<d ARRAY<DATE>>",
        "2024-01-31|2024-01-31T13:05:00|2021-08-06T13:18:00Z|12|{d: [2024-01-31]}",
    );
    let unclear = rows_of(&["\"03/04/2024\""]);
    inferred(&unclear).await.is("x TEXT", "03/04/2024").warns(&["date_format"]);
    look("t.jsonl", &unclear, &[("date_format", "%d/%m/%Y")])
        .await
        .unwrap()
        .is("x DATE", "2024-04-03")
        .warns(&[]);
    look("t.jsonl", rows_of(&["\"2024-01-31\""]), &[("text_columns", "x")])
        .await
        .unwrap()
        .is("x TEXT", "2024-01-31");
    let [a, b] = ["\"31/01/2024\"", "\"02/28/2024\""].map(|value| rows_of(&[value, "\"03/04/2024\""]));
    let folder = folder_of([("a.jsonl", a.as_bytes()), ("b.jsonl", b.as_bytes())]);
    look_at(folder.path(), &[]).await.unwrap().is("x DATE", "2024-01-31 2024-04-03 2024-02-28 2024-03-04");

    let count = rows_of(&["1700000000.5"]);
    let in_seconds =
        look("t.jsonl", &count, &[("schema", "x TIMESTAMP"), ("epoch_unit", "s")]).await.unwrap();
    in_seconds.is("x TIMESTAMP", "2023-11-14T22:13:20.500").warns(&[]);
    given("x TIMESTAMP", &rows_of(&["1000000"]))
        .await
        .unwrap()
        .is("x TIMESTAMP", "1970-01-01T00:00:01")
        .warns(&["epoch_unit"]);
}

#[tokio::test]
async fn a_key_whose_type_changes_is_kept_with_a_warning() {
    inferred(&rows_of(&["1.50", "\"a\"", "true"]))
        .await
        .is("x TEXT", "1.50 a true")
        .warns(&["`x`", "text and numbers"]);
    inferred(&rows_of(&["{\"a\":1}", "\"a\"", "[1]"]))
        .await
        .is("x JSON", "{\"a\":1} \"a\" [1]")
        .warns(&["`x`", "JSON"]);
    inferred("{\"id\":1}\n{\"ID\":2}")
        .await
        .is("id BIGINT, ID BIGINT", "1|NULL NULL|2")
        .warns(&["letter case"]);
}

#[tokio::test]
async fn objects_whose_keys_are_data_become_maps() {
    let text: String = (0..3000).map(|at| format!("{{\"m\":{{\"k{at}\":{at}}}}}\n")).collect();
    let seen = inferred(&text).await;
    assert!(
        seen.columns == "m MAP<TEXT, BIGINT>" && seen.rows.ends_with("{k2999: 2999}"),
        "{}",
        seen.columns
    );
}

#[tokio::test]
async fn what_the_sample_did_not_foresee_names_its_place_and_a_cure_that_works() {
    let start = "{\"n\":1,\"o\":{\"l\":[1]},\"z\":null}\n".repeat(100);
    for (late, key) in [
        (r#"{"n":1.5}"#, "`n`"),
        (r#"{"n":"007"}"#, "`n`"),
        (r#"{"new":2}"#, "`new`"),
        (r#"{"o":{"new":2}}"#, "`o.new`"),
        (r#"{"o":{"l":[1,true]}}"#, "`o.l[1]`"),
        (r#"{"z":5}"#, "`z`"),
    ] {
        let text = format!("{start}{late}\n");
        fails(
            look("t.jsonl", &text, &[("infer_rows", "100")]).await,
            &["t.jsonl", "line 101", key, "infer_rows=all"],
        );
        assert_eq!(
            look("t.jsonl", &text, &[("infer_rows", "all")]).await.unwrap().rows.matches('|').count() % 101,
            0
        );
    }
}

#[tokio::test]
async fn a_key_that_is_misspelt_or_repeated_is_named() {
    let text = r#"{"amount":1,"u":{"name":"a"}}"#;
    fails(given("amuont BIGINT", text).await, &["t.jsonl", "`amuont`", "`amount`"]);
    fails(given("u STRUCT<Name TEXT>", text).await, &["`u.Name`", "`name`"]);
    given("rare BIGINT", text).await.unwrap().is("rare BIGINT", "NULL").warns(&["`rare`", "missing_keys"]);
    look("t.jsonl", text, &[("schema", "amuont BIGINT"), ("missing_keys", "null")]).await.unwrap().warns(&[]);

    let twice = r#"{"a":[1],"b":"x","a":[2,3]}"#;
    fails(look("t.jsonl", twice, &[]).await, &["line 1", "`a`", "duplicate_keys=last"]);
    assert_eq!(look("t.jsonl", twice, &[("duplicate_keys", "last")]).await.unwrap().rows, "[2, 3]|x");
}

#[test]
fn a_column_of_bytes_is_decoded_by_the_same_rules() {
    let records: [Option<&[u8]>; 6] = [
        Some(br#"{"a":1,"l":[1]}"#),
        None,
        Some(br#"{"l":[2,3],"a":"x"}"#),
        Some(b"\xFF"),
        Some(b"{} {}"),
        Some(br#" {"a":2} "#),
    ];
    let (records, options) = (BinaryArray::from(records.to_vec()), Options::default());
    let decoder = JsonRecords::new(parse_schema("a INT, l ARRAY<INT>").unwrap(), &options).unwrap();
    let (good, bad) = decoder.decode_good(&records).unwrap();
    assert_eq!(lines(&[good]), ["1|[1]", "NULL|NULL", "2|NULL"]);
    assert_eq!(Vec::from_iter(bad.iter().map(|(at, _)| *at)), [2, 3, 4]);
    fails(decoder.decode(&records), &["record 2", "key `a`"]);
    fails(decoder.decode(&Int32Array::from(vec![1])), &["TEXT or BINARY", "INT"]);
    let found = JsonRecords::infer(&records.slice(3, 3), &options).unwrap();
    assert_eq!(found.schema(), parse_schema("a BIGINT").unwrap());
}

#[tokio::test]
async fn a_value_that_has_no_text_is_refused_by_its_column() {
    let folder = folder_of([]);
    let infinite = read(data_file("foreign/infinite-dates.parquet")).await.unwrap();
    for (name, at) in [("t.jsonl", 0), ("t.json", 1), ("t.csv", 0), ("t.csv", 1)] {
        let rows = infinite[0].project(&[at]).unwrap();
        fails(
            write(&[rows], Output::new(folder.path().join(name))).await,
            &[["`d`", "`t`"][at], "write Parquet"],
        );
    }
    let not_a_number = batch!("x" => Float64Array::from(vec![f64::NAN]));
    fails(write(&[not_a_number], folder.path().join("t.jsonl")).await, &["`x`", "NaN"]);
}

#[tokio::test]
async fn keys_that_are_data_become_maps_at_any_depth() {
    let lines = |row: fn(usize) -> String| String::from_iter((0..3000).map(|at| row(at) + "\n"));
    let nested = lines(|at| format!(r#"{{"m":{{"a{}":{{"b{}":1}}}}}}"#, at % 70, at % 151));
    assert_eq!(look("t.jsonl", nested, &[]).await.unwrap().columns, "m MAP<TEXT, MAP<TEXT, BIGINT>>");
    let flat = lines(|at| format!(r#"{{"u{}":1}}"#, at % 200));
    look("t.jsonl", flat, &[]).await.unwrap().warns(&["200 different keys", "schema"]);
}

fn random_event(random: &mut fastrand::Rng) -> String {
    let count = random.i64(-5_000..4_000_000_000_000) * 10_i64.pow(random.u32(..2) * 6);
    let within =
        ["null", "{}", r#"{"s":"x"}"#, r#"{ "s" : null, "other": [1] }"#, r#"{"s":"x","s":"y"}"#, "7"];
    let object = format!(r#"{{"n":{},"b":{}}}"#, random.u8(..), within[random.usize(..within.len())]);
    match random.usize(..8) {
        0 => format!(r#"{{"a":{object},"t":"bad"}}"#),
        1 => format!(r#"{{"l":[null,{object},null,null],"a":null}}"#),
        2 | 3 => format!(r#"{{"t":{count},"a":{object}}}"#),
        _ => format!(r#"{{"t":{count}}}"#),
    }
}

#[test]
fn nested_objects_and_counts_read_as_by_the_parser_one_at_a_time() {
    let (mut random, object) = (fastrand::Rng::with_seed(1), "STRUCT<n INT, b STRUCT<s TEXT>>");
    let schema = parse_schema(&format!("t TIMESTAMP, a {object}, l ARRAY<{object}>")).unwrap();
    for unit in ["s", "ms", "us", "ns"] {
        let decoder = JsonRecords::new(schema.clone(), &Options::from_iter([("epoch_unit", unit)])).unwrap();
        let events = Vec::from_iter((0..2_000).map(|_| random_event(&mut random)));
        // A leading space keeps a record from the quick path.
        let alone = |event| decoder.decode(&StringArray::from(vec![format!(" {event}")])).ok();
        let wanted = Vec::from_iter(events.iter().filter_map(alone));
        let (found, bad) = decoder.decode_good(&StringArray::from(events)).unwrap();
        assert!(wanted.len() > 500 && bad.len() > 200);
        assert_eq!(found, overhand_sdk::arrow::compute::concat_batches(&schema, &wanted).unwrap());
    }
}
