//! CSV gives the right table, or a message that names the place and the cure.

use std::io::Write;

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{Input, Output, Result, parse_schema};

use super::{folder_of, write};
use crate::support::{batch, fails, lines, read};

async fn read_as(bytes: impl AsRef<[u8]>, set_up: impl FnOnce(Input) -> Input) -> Result<Vec<RecordBatch>> {
    let folder = folder_of([("t.csv", bytes.as_ref())]);
    read(set_up(Input::new(folder.path().join("t.csv")))).await
}

async fn rows(bytes: impl AsRef<[u8]>) -> Result<Vec<String>> {
    Ok(lines(&read_as(bytes, |input| input).await?))
}

#[tokio::test]
async fn a_file_as_people_save_it_reads_as_the_clean_one() {
    let clean = read_as("id,name\n1,Zoë\n2,b\n", |input| input).await.unwrap();
    for saved in [
        "\u{FEFF}id,name\n1,Zoë\n2,b\n",
        "id,name\r\n1,Zoë\r\n2,b\r\n",
        "id,name\r1,Zoë\r2,b\r",
        "id,name\n1,Zoë\n2,b",
        "\nid,name\n\n1,Zoë\n\n2,b\n\n\n",
        "id,name\n1,Zoë\n  \n2,b\n \n",
        "id;name\n1;Zoë\n2;b\n",
        "id\tname\n1\tZoë\n2\tb\n",
        "id|name\n1|Zoë\n2|b\n",
        "\"id\",\"name\"\n\"1\",\"Zoë\"\n\"2\",\"b\"\n",
        "sep=;\nid;name\n1;Zoë\n2;b\n",
        "id , name\n 1 ,Zoë\n2,b\n",
    ] {
        let found = read_as(saved, |input| input).await.unwrap();
        assert_eq!((found[0].schema(), lines(&found)), (clean[0].schema(), lines(&clean)), "{saved:?}");
    }
}

#[tokio::test]
async fn a_type_is_inferred_only_if_it_keeps_every_value() {
    let text = "zip,long,float,flag,day,when,us\n\
        0870,12345678901234567890,1,TRUE,2024-01-31,2024-01-31 10:00:00,03/04/2024\n\
        1234,1,1.5,false,NA,2024-02-01,04/03/2024\n";
    let found = read_as(text, |input| input).await.unwrap();
    assert_eq!(
        lines(&found),
        [
            "0870|12345678901234567890|1.0|true|2024-01-31|2024-01-31T10:00:00|03/04/2024",
            "1234|1|1.5|false|NULL|2024-02-01T00:00:00|04/03/2024"
        ]
    );
    assert_eq!(found[0]["long"].data_type(), &DataType::Decimal128(38, 0));
}

#[tokio::test]
async fn a_late_value_of_another_type_names_its_line_and_the_cure() {
    for late in ["1.5", "007"] {
        let text = format!("n,m\n{}{late},1\n", "1,1\n".repeat(300));
        let sampled = read_as(&text, |input| input.option("infer_rows", 100)).await;
        fails(sampled, &["t.csv", "line 302", "`n`", late, "infer_rows=all"]);
        let whole = read_as(&text, |input| input.option("infer_rows", "all")).await.unwrap();
        assert_eq!(lines(&whole)[300], format!("{late}|1"));
    }
}

#[tokio::test]
async fn quotes_keep_line_breaks_and_tell_empty_text_from_null() {
    assert_eq!(rows("a,b\n1,\"x\n2,y\"\n").await.unwrap(), ["1|x\n2,y"]);
    assert_eq!(
        rows("a,b\n1,\"\"\n2,\n3,\"say \"\"hi\"\"\"\n").await.unwrap(),
        ["1|", "2|NULL", "3|say \"hi\""]
    );
    assert_eq!(rows("a,b\n1,5\" nail\n2,x\n").await.unwrap(), ["1|5\" nail", "2|x"]);
}

#[tokio::test]
async fn what_cannot_be_read_rightly_is_refused_with_its_cause() {
    fails(rows("a,b\n1,2\n3\n").await, &["t.csv", "line 3", "1 fields"]);
    fails(rows("a,b\n1,\"x\n2,y\n").await, &["line 2", "quote"]);
    fails(rows(b"a,b\n1,caf\xE9\n").await, &["line 2", "UTF-8", "encoding"]);
    fails(rows(b"a\0,\0b\0").await, &["UTF-16", "encoding=utf-16le"]);
    fails(rows("a,b\r1,2\r\r3\r").await, &["line 4", "ragged=pad"]);
    fails(rows("a,b\n1,\"x\\\"y\"\n").await, &["line 2", "escape"]);
    fails(rows("1,2\n3,4\n").await, &["header=false"]);
    fails(rows("").await, &["empty"]);
    fails(rows("\u{FEFF}").await, &["empty"]);
}

#[tokio::test]
async fn options_describe_what_cannot_be_seen() {
    let found = read_as("Report\n1:-\n", |input| {
        input.option("skip_lines", 1).option("header", false).option("delimiter", ":").option("null", "-")
    });
    assert_eq!(lines(&found.await.unwrap()), ["1|NULL"]);
}

#[tokio::test]
async fn columns_are_matched_by_name() {
    let given = |schema: &'static str| move |input: Input| input.schema(parse_schema(schema).unwrap());
    assert_eq!(lines(&read_as("a,b\n1,2\n", given("b TEXT, a INT")).await.unwrap()), ["2|1"]);
    fails(read_as("name\nx\n", given("nme TEXT")).await, &["`nme`", "`name`"]);
    fails(read_as("a\n1.005\n", given("a DECIMAL(5,2)")).await, &["line 2", "1.005"]);

    let folder = folder_of([("1.csv", b"a,b\n1,x\n"), ("2.csv", b"c,b,a\ntrue,y,2.5\n")]);
    assert_eq!(lines(&read(folder.path()).await.unwrap()), ["1.0|x|NULL", "2.5|y|true"]);

    let twice = read_as("a,a,\n1,2,3\n", |input| input).await.unwrap();
    let names: Vec<_> = twice[0].schema_ref().fields().iter().map(|field| field.name().clone()).collect();
    assert_eq!(names, ["a", "a_2", "column_3"]);
}

#[tokio::test]
async fn what_is_written_reads_back_the_same() {
    let texts = [Some(""), None, Some("a,b"), Some("\"q\""), Some("x\r\ny"), Some("NA"), Some(" é;| ")];
    let floats = [0.1, -0.0, 1e300, f64::NAN, f64::INFINITY, 5e-324, 2.0];
    let wide = batch!(
        "te,xt" => StringArray::from(texts.to_vec()),
        "float" => Float64Array::from(floats.to_vec()),
        "day" => Date32Array::from_iter((0..7).map(|day| (day != 3).then_some(day * 4000))),
    );
    for rows in [wide.clone(), wide.project(&[0]).unwrap()] {
        let folder = folder_of([]);
        let parts = [rows.slice(0, 3), rows.slice(3, 4)];
        for (name, delimiter) in [("one.csv", ","), ("parts", "tab")] {
            let path = folder.path().join(name);
            write(&parts, Output::new(&path).format("csv").option("delimiter", delimiter)).await.unwrap();
            assert_eq!(lines(&read(&path).await.unwrap()), lines(&parts), "{name}");
        }
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn other_encodings_and_compressed_files_read_as_the_clean_one() {
    let (text, halves) = ("id,name\n1,Zoë\n2,€\n", ["id,name\n1,Zo", "ë\n2,€\n"]);
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{FEFF}{text}").encode_utf16().flat_map(order).collect::<Vec<u8>>()
    };
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    for saved in [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        halves.map(gzip).concat(),
        halves.map(zstd).concat(),
    ] {
        assert_eq!(rows(&saved).await.unwrap(), ["1|Zoë", "2|€"]);
        fails(rows(&saved[..saved.len() - 1]).await, &["t.csv"]);
    }
    let western = read_as(b"id,name\n1,Zo\xEB\n2,\x80\n", |input| input.option("encoding", "latin1")).await;
    assert_eq!(lines(&western.unwrap()), ["1|Zoë", "2|€"]);
    assert_eq!(rows([gzip("\u{FEFF}"), gzip(text)].concat()).await.unwrap(), ["1|Zoë", "2|€"]);
}

#[tokio::test]
async fn numbers_and_dates_are_read_as_people_spell_them() {
    for (text, expected) in [
        ("a;b\n1,5;2\n-0,125;3,25\n", "1.5|2.0 -0.125|3.25"),
        ("a\n0.12345678901234567890123\n1\n", "0.12345678901234567890123 1.00000000000000000000000"),
        ("a\n9007199254740993\n0.5\n", "9007199254740993.0 0.5"),
        ("a\n0.30000000000000004\n0.10000000000000001\n", "0.30000000000000004 0.1"),
        ("a,b\n31/01/2024,1/31/2024\n03/04/2024,3/4/2024\n", "2024-01-31|2024-01-31 2024-04-03|2024-03-04"),
        ("a,b,c\n31.01.2024,2024/01/31,\"Jan 31, 2024\"\n", "2024-01-31|2024-01-31|2024-01-31"),
        ("a,b\n1/31/2024 1:05 PM,5 March 2024 09:30:00\n", "2024-01-31T13:05:00|2024-03-05T09:30:00"),
        ("a,b\n2024-01-31T10:00:00+01:00,13:05:09\n", "2024-01-31T09:00:00Z|13:05:09"),
    ] {
        assert_eq!(rows(text).await.unwrap().join(" "), expected, "{text:?}");
    }
    let late = format!("n\n{}0.12345678901234567890123\n", "1.5\n".repeat(200));
    fails(read_as(late, |input| input.option("infer_rows", 100)).await, &["line 202", "infer_rows"]);
}

#[tokio::test]
async fn what_would_be_a_guess_is_left_with_a_warning_that_names_the_option() {
    for (text, options, left, cured) in [
        ("a,b\n03/04/2024,1\n", &[("date_format", "%d/%m/%Y")][..], "03/04/2024|1", "2024-04-03|1"),
        ("a,b\n31/01/24,1\n", &[("date_format", "%d/%m/%y")], "31/01/24|1", "2024-01-31|1"),
        ("a;b\n1,250;1\n", &[("decimal", ",")], "1,250|1", "1.25|1"),
        ("a,b\n\"1,234\",1\n", &[("thousands", ",")], "1,234|1", "1234|1"),
        ("a;b\n1.250;0,5\n", &[("thousands", ".")], "1.250|0.5", "1250|0.5"),
        ("a,b\nx,1\nNA,2\n", &[("null", "NA")], "x|1 NA|2", "x|1 NULL|2"),
        ("a,b\nx,1\n,\n", &[("skip_empty_rows", "true")], "x|1 NULL|NULL", "x|1"),
        ("a,b\n1,1\n#REF!,2\n3,3\n", &[("null", "#REF!")], "1|1 #REF!|2 3|3", "1|1 NULL|2 3|3"),
        ("a, b\n1, x\n", &[("trim", "true")], "1| x", "1|x"),
    ] {
        let folder = folder_of([("t.csv", text.as_bytes())]);
        let open = async |options: &[(&str, &str)]| {
            let input = options
                .iter()
                .fold(Input::new(folder.path()), |input, (key, value)| input.option(key, value));
            let table = overhand_connectors::registry().open(input).await.unwrap();
            (
                lines(&table.scan().build().unwrap().collect().await.unwrap()).join(" "),
                table.warnings().concat(),
            )
        };
        let (found, warning) = open(&[]).await;
        assert!(
            found == left && warning.contains("t.csv") && warning.contains(options[0].0),
            "{found}: {warning}"
        );
        assert_eq!(open(options).await, (cured.to_owned(), String::new()));
    }
}

#[tokio::test]
async fn short_rows_are_padded_and_backslashes_escape_by_option() {
    let padded = read_as("a,b\n1\n2,x,,\n", |input| input.option("ragged", "pad")).await;
    assert_eq!(lines(&padded.unwrap()), ["1|NULL", "2|x"]);
    fails(read_as("a,b\n1,x,lost\n", |input| input.option("ragged", "pad")).await, &["line 2"]);
    let escaped = read_as("a,b\n\"x\\\"y\\\\\",\"\"\"\"\n", |input| input.option("escape", "\\")).await;
    assert_eq!(lines(&escaped.unwrap()), ["x\"y\\|\""]);
}

#[tokio::test]
async fn bad_rows_go_to_the_rejects_file_once_with_line_and_reason() {
    let folder = folder_of([
        ("t.csv", b"a,b\n1,\"x\ny\"\n2\nbad,z\n3,\xFF\n4,\"q\"q\n5,ok\n"),
        ("open.csv", b"a,b\n1,\"x\n2,y\n"),
    ]);
    let (path, schema) = (|name| folder.path().join(name), parse_schema("a INT, b TEXT").unwrap());
    let input = |name, rejects| {
        Input::new(path(name)).schema(schema.clone()).option("rejects", path(rejects).display())
    };
    let table = overhand_connectors::registry().open(input("t.csv", "rejects.csv")).await.unwrap();
    for _ in 0..2 {
        let scan = table.scan().select(["b"]).build().unwrap();
        assert_eq!(lines(&scan.collect().await.unwrap()), ["x\ny", "ok"]);
        assert_eq!(scan.request().metrics.rows_rejected(), 4);
    }
    let rejects = lines(&read(path("rejects.csv")).await.unwrap());
    let expected =
        ["|4|the row has 1 fields", "|5|column `a`: `bad`", "|6|the text is not UTF-8", "|7|a quote"];
    assert!(
        rejects.len() == 4 && rejects.iter().zip(expected).all(|(row, words)| row.contains(words)),
        "{rejects:?}"
    );
    assert!(rejects[1].ends_with("|bad,z"));

    fails(read(input("t.csv", "t.csv")).await, &["would be lost"]);
    fails(read(input("open.csv", "rejects.csv")).await, &["line 2", "quote"]);
}

#[tokio::test]
async fn a_name_chooses_tabs_or_compression_and_an_option_defuses_formulas() {
    let rows = [batch!("=a" => StringArray::from(vec!["=1+1", "@x"]), "n" => Int64Array::from(vec![-1, 2]))];
    let folder = folder_of([]);
    for (name, start) in [("t.tsv", &b"=a\tn"[..]), ("t.csv.gz", b"\x1F\x8B"), ("t.csv.zst", b"\x28\xB5")] {
        write(&rows, folder.path().join(name)).await.unwrap();
        assert!(std::fs::read(folder.path().join(name)).unwrap().starts_with(start));
        assert_eq!(read(folder.path().join(name)).await.unwrap(), rows);
    }
    write(&rows, Output::new(folder.path().join("parts")).format("csv").option("compression", "gzip"))
        .await
        .unwrap();
    assert_eq!(read(folder.path().join("parts/*.csv.gz")).await.unwrap(), rows);

    write(&rows, Output::new(folder.path().join("safe.csv")).option("escape_formulas", true)).await.unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("safe.csv")).unwrap(), "'=a,n\n'=1+1,-1\n'@x,2\n");
}
