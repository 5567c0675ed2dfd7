//! CSV gives the right table, or a message that names the place and the cure.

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
        "id , name\n 1 ,Zoë\n2,b\n",
    ] {
        assert_eq!(read_as(saved, |input| input).await.unwrap(), clean, "{saved:?}");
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
    fails(rows(b"a,b\n1,caf\xE9\n").await, &["line 2", "UTF-8"]);
    fails(rows(b"\xFF\xFEa\0,\0b\0").await, &["UTF-16"]);
    fails(rows("1,2\n3,4\n").await, &["header=false"]);
    fails(rows("Report\na,b\n1,2\n3,4\n").await, &["skip_lines"]);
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
