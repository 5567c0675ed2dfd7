//! CSV that has one reading is read without options, and every guess warns.

use super::{Seen, folder_of, look, look_at};
use crate::support::fails;

async fn seen(text: &str) -> Seen {
    look("t.csv", text, &[]).await.unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

#[tokio::test]
async fn what_stands_above_a_regular_table_is_skipped_with_a_note() {
    for (above, line) in [
        ("# note\n", 2),
        ("# a; note\n#\n", 3),
        ("Report\n", 2),
        ("Sales, by shop\n\n", 3),
        ("Report;\n;\n", 3),
        ("Source: a 5\" disk\nDate: Jan 3, 2024\n", 3),
        ("\"Two\nlines\"\n", 3),
    ] {
        let found = seen(&format!("{above}shop;units\na;1\n")).await;
        found.is("shop TEXT, units BIGINT", "a|1").warns(&[
            "t.csv",
            &format!("line {line} is read as the header"),
            "skip_lines",
        ]);
    }
    seen("Account;123\nOwner;me\n\nday;text;sum\n2024-01-31;a;1\n")
        .await
        .is("day DATE, text TEXT, sum BIGINT", "2024-01-31|a|1");
    seen("All shops\nshop,town\na,b\n").await.is("shop TEXT, town TEXT", "a|b");
    // These could be one column whose commas lack their quotes.
    fails(look("t.csv", "name\nSmith, John\nDoe, Jane\n", &[]).await, &["line 2", "skip_lines"]);
    fails(look("t.csv", "price\n1,5\n2,5\n", &[]).await, &["line 2", "delimiter"]);
    seen("#id,n\na,1\n\nb,2\n").await.is("\"#id\" TEXT, n BIGINT", "a|1 b|2").warns(&[]);
}

#[tokio::test]
async fn the_hint_names_the_option_that_works() {
    for (text, option, rows) in [
        ("a,b\n1, \"x, y\" \n", ("trim", "true"), "1|x, y"),
        ("a,b\n1,x\\,y\n", ("escape", "\\"), "1|x,y"),
        ("a,b\n1,\"x\\\"y\\z\"\n", ("escape", "\\"), "1|x\"y\\z"),
        ("a,b\n1,'x,y'\n", ("quote", "'"), "1|x,y"),
        ("a,b\n1,\"x\" y\n", ("quote", "none"), "1|\"x\" y"),
        ("a,b\n1,x\n# it's \"odd\n2,y\n", ("comment", "#"), "1|x 2|y"),
        ("a,b\n1,x\n2,y,\n3,z\n", ("ragged", "pad"), "1|x 2|y 3|z"),
    ] {
        fails(look("t.csv", text, &[]).await, &[&format!("{}={}", option.0, option.1)]);
        assert_eq!(look("t.csv", text, &[option]).await.unwrap().rows, rows);
    }
}

#[tokio::test]
async fn a_delimiter_at_the_end_of_every_line_starts_no_column() {
    for text in ["a,b,\n1,x,\n2,y,\n", "a,b,,\r\n1,x,,\r\n2,y", "a,b\n1,x,\n2,y,\n", "a,b,\n1,x\n2,y\n"] {
        seen(text).await.is("a BIGINT, b TEXT", "1|x 2|y").warns(&[]);
    }
    look("t.csv", "1|x|\n", &[("header", "false")])
        .await
        .unwrap()
        .is("column_1 BIGINT, column_2 TEXT", "1|x");
    assert_eq!(
        look("t.csv", "1,\n", &[("header", "false"), ("schema", "a INT, b INT")]).await.unwrap().rows,
        "1|NULL"
    );
    let late = format!("a,b,\n{}2,y,z\n", "1,x,\n".repeat(60_000));
    fails(look("t.csv", &late, &[]).await, &["line 60002", "trailing_delimiter=false"]);
    assert!(look("t.csv", &late, &[("trailing_delimiter", "false")]).await.unwrap().rows.ends_with("2|y|z"));
}

#[tokio::test]
async fn values_are_never_taken_for_a_header_in_silence() {
    for text in ["2024-01-31,5,1.5", "7\n", "bob,2020\namy,35\n", "FR,2020,2021\nDE,1999,2000\n"] {
        fails(look("t.csv", text, &[]).await, &["line 1", "header=false"]);
    }
    for text in ["alice,5\n", "007,alice\n008,bob\n", "03/04/2024,x\n05/06/2024,y\n"] {
        seen(text).await.warns(&["line 1", "header=false"]);
    }
    let years = seen("country,2020,2021\nFR,1.5,2\n").await;
    years.is("country TEXT, \"2020\" DOUBLE, \"2021\" BIGINT", "FR|1.5|2").warns(&["header=true"]);
    seen("id,1,2\n5,6,7\n").await.warns(&[]);
}

#[tokio::test]
async fn evidence_comes_from_one_column_of_one_file() {
    seen("a\tb\n1,250\t8,10\n").await.is("a TEXT, b DOUBLE", "1,250|8.1").warns(&[
        "`a`",
        "decimal=,",
        "thousands=,",
    ]);
    for (first, second, columns, rows, warning) in [
        ("8,10", "1,250", "x TEXT", "8,10 1,250", &["2.csv", "decimal"][..]),
        ("8,10", "1.5", "x DOUBLE", "8.1 1.5", &[]),
        ("31/01/2024", "03/04/2024", "x TEXT", "31/01/2024 03/04/2024", &["2.csv", "date_format"]),
        ("31/01/2024", "01/31/2024", "x DATE", "2024-01-31 2024-01-31", &[]),
        ("1", "true", "x TEXT", "1 true", &["2.csv", "1.csv"]),
    ] {
        let [a, b] = [first, second].map(|value| format!("sep=;\nx\n{value}\n"));
        let folder = folder_of([("1.csv", a.as_bytes()), ("2.csv", b.as_bytes())]);
        look_at(folder.path(), &[]).await.unwrap().is(columns, rows).warns(warning);
    }
    let folder = folder_of([("1.csv", b"amount\n7\n"), ("2.csv", b"Amount\n5\n")]);
    look_at(folder.path(), &[]).await.unwrap().is("amount BIGINT", "7 5").warns(&["`Amount`", "`amount`"]);
}

#[tokio::test]
async fn numbers_with_one_reading_are_numbers_and_others_warn() {
    for (values, rows) in [
        ("\"1,200.50\"\n3\n", "1200.5 3.0"),
        ("\"1.200,50\"\n\"0,5\"\n", "1200.5 0.5"),
        ("1'200.50\n", "1200.5"),
        ("\"1 200,5\"\n", "1200.5"),
    ] {
        seen(&format!("x\n{values}")).await.is("x DOUBLE", rows).warns(&[]);
    }
    let towns = "stadt;einwohner\nA;12.500\nB;980\n";
    seen(towns).await.warns(&["`einwohner`", "thousands=."]);
    look("t.csv", towns, &[("thousands", ".")])
        .await
        .unwrap()
        .is("stadt TEXT, einwohner BIGINT", "A|12500 B|980")
        .warns(&[]);
    seen("a,b\n1.125,0.500\n2.250,12.500\n").await.warns(&[]);
    seen("code\n32E0134\n12E3\n").await.is("code TEXT", "32E0134 12E3");
    seen("code\n12E3\n").await.warns(&["`12E3`", "text_columns"]);
    look("t.csv", "code\n12E3\n", &[("text_columns", "code")])
        .await
        .unwrap()
        .is("code TEXT", "12E3")
        .warns(&[]);
    fails(look("t.csv", "code\n1\n", &[("text_columns", "cdoe")]).await, &["text_columns", "`code`"]);
    seen("ids\n\"101,102,103\"\n").await.is("ids TEXT", "101,102,103").warns(&["thousands"]);
    seen("p\n1.000000000000000056e-01\n").await.is("p DOUBLE", "0.1").warns(&[]);
}

#[tokio::test]
async fn no_part_of_a_time_is_dropped() {
    for (value, format, data_type, expected) in [
        ("03/04/2024 13:05", "%d/%m/%Y %H:%M", "TIMESTAMP", "2024-04-03T13:05:00"),
        ("1:05PM 03/04/2024", "%I:%M%p %d/%m/%Y", "TIMESTAMP", "2024-04-03T13:05:00"),
        ("2024040313", "%Y%m%d%H", "TIMESTAMP", "2024-04-03T13:00:00"),
        ("03/Apr/2024:13:05:09 +0200", "%d/%b/%Y:%H:%M:%S %z", "TIMESTAMPTZ", "2024-04-03T11:05:09Z"),
        ("03/04/2024 13:05+01", "%d/%m/%Y", "TIMESTAMPTZ", "2024-04-03T12:05:00Z"),
    ] {
        look("t.csv", format!("t\n{value}\n"), &[("date_format", format)])
            .await
            .unwrap()
            .is(&format!("t {data_type}"), expected);
    }
    seen("t\n2021-08-06T13:18Z\n").await.is("t TIMESTAMPTZ", "2021-08-06T13:18:00Z");
    fails(look("t.csv", "t\nx\n", &[("date_format", "%F %T %Z")]).await, &["%Z"]);
    let far = seen("t\n2024-01-31 10:00:00.1234567\n9999-12-31 23:59:59.9999999\n").await;
    assert_eq!(far.columns, "t TEXT");
    far.warns(&["`t`", "2262"]);
}

#[tokio::test]
async fn bytes_are_hex_where_all_of_them_could_be() {
    look("t.csv", "b\n00ff\n", &[("schema", "b BINARY")])
        .await
        .unwrap()
        .is("b BINARY", "00ff")
        .warns(&["bytes=text"]);
    look("t.csv", "b\n00ff\n", &[("schema", "b BINARY"), ("bytes", "text")])
        .await
        .unwrap()
        .is("b BINARY", "30306666")
        .warns(&[]);
    look("t.csv", "b\nhi\n", &[("schema", "b BINARY")]).await.unwrap().is("b BINARY", "6869").warns(&[]);
}
