//! Columns in folder names.

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::*;

use super::{folder_of, write};
use crate::support::{batch, fails, files_in, lines, read, sorted};

#[tokio::test]
async fn folder_names_are_typed_columns() {
    let folder = folder_of([
        ("c=foo%2Fbar/p=__HIVE_DEFAULT_PARTITION__/day=2024-01-31/zip=007/a.csv", b"n\n1\n"),
        ("c=100%/p=-5/day=2024-02-01/zip=12/a.csv", b"n\n2\n"),
    ]);
    let rows = read(folder.path()).await.unwrap();
    assert_eq!(lines(&rows), ["2|100%|-5|2024-02-01|12", "1|foo/bar|NULL|2024-01-31|007"]);
    let types: Vec<_> = rows[0].columns().iter().map(|column| column.data_type().clone()).collect();
    assert_eq!(types[1..], [DataType::Utf8, DataType::Int64, DataType::Date32, DataType::Utf8]);

    let given = Input::new(folder.path()).schema(parse_schema("zip INT, n TEXT").unwrap());
    assert_eq!(lines(&read(given).await.unwrap()), ["12|2", "7|1"]);
    assert_eq!(lines(&read(Input::new(folder.path()).option("hive", false)).await.unwrap()), ["2", "1"]);
    assert_eq!(
        lines(&read(folder.path().join("**/zip=007/*.csv")).await.unwrap()),
        ["1|foo/bar|NULL|2024-01-31|007"]
    );
}

#[tokio::test]
async fn what_the_sampled_folders_did_not_show_is_an_error_with_a_cure() {
    for (odd_path, odd_file, word) in
        [("k=1/j=x/a.csv", "n\n1\n", "`x`"), ("k=1/j=1/a.csv", "n,more\n1,2\n", "`more`")]
    {
        let folder = folder_of([(odd_path, odd_file.as_bytes()), ("k=2/j=2/a.csv", b"n\n2\n")]);
        let sampled = |folders: &str| Input::new(folder.path()).option("sample_folders", folders);
        fails(read(sampled("1")).await, &[word, "k=1", "sample_folders=all"]);
        assert_eq!(lines(&read(sampled("all")).await.unwrap()).len(), 2);
    }
    let stray = folder_of([("k=1/a.csv", b"n\n1\n"), ("b.csv", b"n\n2\n")]);
    fails(read(stray.path()).await, &["b.csv", "`k`", "hive=false"]);
}

#[tokio::test]
async fn any_text_is_a_partition_value_and_stays_inside_the_output() {
    let texts = [
        "../x",
        "..",
        "/",
        "",
        " ",
        "a=b",
        "%2F",
        "é😀",
        "x\ny\0",
        "__HIVE_DEFAULT_PARTITION__",
        "*?[{",
        "#1",
        "A",
        "a",
    ];
    let values = StringArray::from_iter(texts.map(Some).into_iter().chain([None]));
    let rows = batch!("n" => Int64Array::from_iter_values(0..15), "_k/=" => values);
    let folder = folder_of([]);
    let path = folder.path().join("out");
    write(std::slice::from_ref(&rows), Output::new(&path).partition_by(["_k/="])).await.unwrap();
    assert_eq!(sorted(lines(&read(&path).await.unwrap())), sorted(lines(&[rows])));
    let files = files_in(folder.path());
    assert!(files.len() == 16 && files.iter().all(|file| file.starts_with("out/")), "{files:?}");

    let long = batch!("n" => Int64Array::from(vec![1]), "k" => StringArray::from(vec!["x".repeat(300)]));
    fails(write(&[long], Output::new(folder.path().join("long")).partition_by(["k"])).await, &["`k`", "255"]);
    assert_eq!(files_in(folder.path()), files);
}

#[tokio::test]
async fn an_append_must_fit_the_table_and_an_overwrite_leaves_no_old_folder() {
    let folder = folder_of([]);
    let rows = |k: i64| [batch!("n" => Int64Array::from(vec![1]), "k" => Int64Array::from(vec![k]))];
    let to = |mode| Output::new(folder.path()).partition_by(["k"]).mode(mode);
    write(&rows(1), to(SaveMode::Error)).await.unwrap();
    write(&rows(2), to(SaveMode::Append)).await.unwrap();
    fails(write(&rows(3), to(SaveMode::Append).partition_by(["n"])).await, &["partition by k"]);
    fails(write(&rows(3), to(SaveMode::Append).format("csv")).await, &["not csv"]);
    let text = batch!("n" => StringArray::from(vec!["x"]), "k" => Int64Array::from(vec![3]));
    fails(write(&[text], to(SaveMode::Append)).await, &["nothing was appended", "`n`"]);
    assert_eq!(lines(&read(folder.path()).await.unwrap()), ["1|1", "1|2"]);

    write(&rows(3), to(SaveMode::Overwrite)).await.unwrap();
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 3, "_SUCCESS, the log and k=3");
}

#[tokio::test]
async fn a_padded_folder_value_stays_text_and_compares_as_a_number() {
    let folder = folder_of([("month=03/a.csv", b"n\n1\n"), ("month=10/a.csv", b"n\n2\n")]);
    let table = overhand_connectors::registry().open(folder.path()).await.unwrap();
    for (sql, expected) in [
        ("month = 3", "1|03"),
        ("month = '03'", "1|03"),
        ("month > 9", "2|10"),
        ("month IN (1, 3) OR n > 5", "1|03"),
    ] {
        let scan = table.scan().filter(sql.parse().unwrap()).build().unwrap();
        assert_eq!(lines(&scan.collect().await.unwrap()), [expected], "{sql}");
    }
}
