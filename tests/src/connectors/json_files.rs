//! JSON's layouts, splits and bad rows.

use overhand_sdk::arrow::array::Int64Array;
use overhand_sdk::{Input, Output};

use super::{folder_of, look, write};
use crate::support::{batch, fails, lines, read};

#[tokio::test]
async fn every_layout_reads_as_the_same_rows() {
    let (a, b) = (r#"{"id":1,"s":"]\"}"}"#, r#"{"id":2,"s":"é"}"#);
    let pretty = |row: &str| row.replacen('{', "{\n  ", 1).replacen(',', ",\n  ", 1);
    for text in [
        format!("{a}\n{b}\n"),
        format!("\n{a}\r\n  \r\n{b}"),
        format!("{a}\r{b}\r"),
        format!("{a}{b}\n"),
        format!("\u{FEFF}{a}\n\u{FEFF}{b}\n"),
        format!("[{a},{b}]"),
        format!("\u{FEFF} [\n{},\n{}\n]\n", pretty(a), pretty(b)),
        format!("[{a}]\n[]\n[{b}]\n"),
        format!("{}\n{}\n", pretty(a), pretty(b)),
    ] {
        look("t.json", &text, &[]).await.unwrap().is("id BIGINT, s TEXT", "1|]\"} 2|é").warns(&[]);
    }
    let utf16 = Vec::from_iter(format!("\u{FEFF}[{a},{b}]").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(look("t.json", utf16, &[]).await.unwrap().rows, "1|]\"} 2|é");
}

#[tokio::test]
async fn what_is_not_json_names_its_line() {
    for (text, phrases) in [
        ("{\"a\":1}\n{\"a\":\n", &["line 2", "ends before", "rejects"][..]),
        ("{\"a\":1}\n{'a':1}\n", &["line 2", "not JSON"]),
        ("{\"a\":1}\n[1]\n", &["line 2", "must be an object"]),
        ("{\"a\":1}\n{\"a\":\"\\ud83d\"}\n", &["line 2", "`a`", "half of a character"]),
        ("[1,2]", &["line 1", "must be an object"]),
        ("[{\"a\":1},\n{\"a\":2}", &["line 2", "never closed"]),
        ("[{\"a\":1},\n{\"a\":", &["line 2", "cut off"]),
        ("[{\"a\":1},\n]", &["line 2", "comma"]),
        ("[{\"a\":1}\n{\"a\":2}]", &["line 2", "comma"]),
        ("[{\"a\":1}] x", &["byte 10", "outside the array"]),
        ("{\n\"a\":1,\n}\n", &["line 3", "trailing comma"]),
    ] {
        fails(look("t.json", text, &[]).await, &[&["t.json"], phrases].concat());
    }
    fails(look("t.json", b"{\"a\":\"caf\xE9\"}", &[]).await, &["line 1", "encoding"]);
    let long = format!("{{\"a\":1}}\n{{\"a\":\"{}\"}}\n", "x".repeat(500_000));
    fails(look("t.json", &long, &[("max_row_bytes", "1000")]).await, &["line 2", "max_row_bytes"]);
}

/// Brackets, quotes and backslashes in its strings would mislead a search that took them for syntax.
fn random_row(random: &mut fastrand::Rng, id: usize, gap: &str) -> String {
    let pieces = [
        "},{",
        "\\\"",
        "\\\\",
        "]",
        "[{",
        "\\n",
        "plain text that is long enough to fill a vector or two of bytes",
    ];
    let mut text = || String::from_iter((0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]));
    format!(
        "{{{gap}\"id\":{id},\"l\":[{{\"id\":0}},{gap}{{\"s\":\"{}\"}}],{gap}\"s\":\"{}\"}}",
        text(),
        text()
    )
}

#[tokio::test]
async fn splits_give_each_row_once_in_every_layout() {
    let mut random = fastrand::Rng::with_seed(3);
    for (start, gap, between, end) in [
        ("\u{FEFF}", "", "\n", ""),
        ("[", "", ",", "]"),
        ("\u{FEFF}[\n", "\n", ",\n", "\n]\n"),
        ("", "\n", "\n", "\n"),
    ] {
        let rows = Vec::from_iter((0..4000).map(|id| random_row(&mut random, id, gap)));
        let text = format!("{start}{}{end}", rows.join(between));
        let folder = folder_of([("t.json", text.as_bytes())]);
        let input = || Input::new(folder.path()).option("infer_rows", 100);
        let whole = lines(&read(input()).await.unwrap());
        assert_eq!(whole.len(), rows.len());
        for split_bytes in [3001, 250_000] {
            let table = overhand_connectors::registry()
                .open(input().option("split_bytes", split_bytes))
                .await
                .unwrap();
            let scan = table.scan().build().unwrap();
            assert!(scan.plan().await.unwrap().splits.len() > text.len() / split_bytes / 2);
            assert_eq!(lines(&scan.collect().await.unwrap()), whole);
        }
        let spoilt = text.replace("\"id\":3900,", "\"id\":true,");
        let line = format!("line {}:", spoilt[..spoilt.find("true").unwrap()].matches('\n').count() + 1);
        fails(
            look("t.json", spoilt, &[("infer_rows", "100"), ("split_bytes", "3001")]).await,
            &[&line, "`id`"],
        );
    }
}

#[tokio::test]
async fn keys_that_are_not_selected_are_not_built() {
    let text = format!("{}{{\"a\":2,\"b\":\"no number\",\"c\":1}}\n", "{\"a\":1,\"b\":1}\n".repeat(100));
    let folder = folder_of([("t.jsonl", text.as_bytes())]);
    let table = overhand_connectors::registry()
        .open(Input::new(folder.path()).option("infer_rows", 100))
        .await
        .unwrap();
    assert_eq!(lines(&table.scan().select(["a"]).build().unwrap().collect().await.unwrap())[100], "2");
    let counted = table.scan().select([""; 0]).build().unwrap().collect().await.unwrap();
    assert_eq!(counted[0].num_rows(), 101);
}

#[tokio::test]
async fn bad_rows_are_set_aside_whole_and_once() {
    let rows = [r#"{"l":[1],"s":"a"}"#, r#"{"s":"lost","l":[2,"x"]}"#, "7", r#"{"l":[3],"s":"b"}"#];
    for (text, lines_of_bad) in
        [(rows.join("\n") + "\n{\"l\":[4", &[2, 3, 5][..]), (format!("[{}]", rows.join(",")), &[1, 1])]
    {
        let folder = folder_of([("t.json", text.as_bytes())]);
        let (path, schema) =
            (|name| folder.path().join(name), overhand_sdk::parse_schema("l ARRAY<INT>, s TEXT").unwrap());
        let input = Input::new(path("t.json")).schema(schema).option("rejects", path("bad.csv").display());
        let table = overhand_connectors::registry().open(input).await.unwrap();
        assert_eq!(lines(&table.scan().build().unwrap().collect().await.unwrap()), ["[1]|a", "[3]|b"]);
        assert_eq!(lines(&table.scan().select(["s"]).build().unwrap().collect().await.unwrap()), ["a", "b"]);
        let bad = lines(&read(path("bad.csv")).await.unwrap());
        assert_eq!(
            Vec::from_iter(bad.iter().map(|row| row.split('|').nth(1).unwrap().parse::<i32>().unwrap())),
            lines_of_bad
        );
        assert!(bad[0].contains("key `l[1]`") && bad[0].ends_with(rows[1]), "{bad:?}");
    }
}

#[tokio::test]
async fn a_json_file_is_one_array_and_a_jsonl_file_is_lines() {
    let (folder, parts) = (folder_of([]), [1, 2].map(|n| batch!("n" => Int64Array::from(vec![n]))));
    for (name, parts, expected) in [
        ("a.json", &parts[..], "[\n{\"n\":1},\n{\"n\":2}\n]\n"),
        ("b.json", &[parts[0].slice(0, 0)], "[]\n"),
        ("c.jsonl", &parts, "{\"n\":1}\n{\"n\":2}\n"),
    ] {
        write(parts, folder.path().join(name)).await.unwrap();
        assert_eq!(std::fs::read_to_string(folder.path().join(name)).unwrap(), expected);
    }
    write(&parts, Output::new(folder.path().join("d.json")).option("array", false)).await.unwrap();
    assert_eq!(
        std::fs::read(folder.path().join("d.json")).unwrap(),
        std::fs::read(folder.path().join("c.jsonl")).unwrap()
    );
}
