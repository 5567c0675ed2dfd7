//! Modes, values that would change, and what a write leaves behind.

use super::*;

fn texts(values: &[&str]) -> RecordBatch {
    batch!("c" => StringArray::from(values.to_vec()))
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn values_come_back_as_they_were_written() {
    let odd = ["\\N", "NULL", "a\tb\nc\r\\", "'\"\0\x1a", "😀", ""];
    let all = batch!(
        "text" => StringArray::from(odd.to_vec()),
        "bytes" => BinaryArray::from_iter_values((0..6).map(|start| Vec::from_iter(start..=255))),
        "double" => Float64Array::from(vec![f64::MAX, f64::MIN_POSITIVE, 5e-324, 0.1, -1e23, 0.0]),
        "single" => Float32Array::from(vec![f32::MAX, f32::MIN, 1e-45, 0.1, 7.038531e-26, 0.0]),
        "large" => UInt64Array::from(vec![u64::MAX; 6]),
        "span" => DurationMicrosecondArray::from(vec![-1, 3_020_399_000_000, 0, 1, -3_600_000_000, 59_999_999]),
        "instant" => TimestampMicrosecondArray::from(vec![1_700_000_000_000_001; 6]).with_timezone("UTC"),
        "price" => Decimal128Array::from(vec![-1, 0, 1, 10_i128.pow(38) - 1, 5, 50]).with_precision_and_scale(38, 30).unwrap(),
    );
    for mut database in Database::on_both("").await {
        write(std::slice::from_ref(&all), database.output("t", SaveMode::Error)).await.unwrap();
        assert_eq!(read(database.input("t")).await.unwrap(), std::slice::from_ref(&all));
        for (column, word) in [
            (batch!("c" => Float64Array::from(vec![f64::NAN])), "NaN"),
            (batch!("c" => Date32Array::from(vec![3_000_000])), "a year"),
            (batch!("c" => TimestampNanosecondArray::from(vec![1])), "microseconds"),
            (batch!("c" => TimestampSecondArray::from(vec![-5]).with_timezone("UTC")), "1969"),
            (
                batch!("c" => ListArray::new_null(std::sync::Arc::new(arrow::datatypes::Field::new_list_field(arrow::datatypes::DataType::Int8, true)), 1)),
                "no type",
            ),
        ] {
            fails(
                write(&[column], database.output("other", SaveMode::Error)).await,
                &[word, "nothing was committed"],
            );
        }
        assert_eq!(database.tables().await, ["t"]);
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_value_that_its_column_would_change_is_refused() {
    let double = |value: f64| batch!("c" => Float64Array::from(vec![value]));
    let whole = |value: i64| batch!("c" => Int64Array::from(vec![value]));
    let micros = |value: i64| batch!("c" => TimestampMicrosecondArray::from(vec![value]));
    let cases = [
        ("VARCHAR(3)", texts(&["abc"]), texts(&["abcd"])),
        ("VARCHAR(3)", texts(&["ab "]), texts(&["abc "])),
        ("VARCHAR(4)", double(1.25), double(1.2345)),
        ("CHAR(3)", texts(&["a"]), texts(&["a "])),
        ("TEXT CHARACTER SET latin1", texts(&["é"]), texts(&["😀"])),
        ("BINARY(2)", texts(&["ab"]), texts(&["a"])),
        ("ENUM('it''s', 'b')", texts(&["it's"]), texts(&["B"])),
        ("ENUM('a', 'b')", texts(&["b"]), whole(1)),
        ("TINYINT", whole(127), whole(128)),
        ("INT", double(2.0), double(2.5)),
        ("INT", texts(&["12"]), texts(&["1.5"])),
        ("INT", texts(&["-3"]), texts(&["12abc"])),
        ("INT", whole(1), micros(0)),
        ("INT NOT NULL", whole(1), batch!("c" => Int64Array::from(vec![None]))),
        ("YEAR", whole(1999), whole(99)),
        ("DECIMAL(5,2)", double(0.1), double(0.125)),
        ("FLOAT", double(0.5), double(0.1)),
        ("DOUBLE", whole(1 << 40), whole((1 << 60) + 1)),
        ("DATE", micros(0), micros(1)),
        ("DATE", texts(&["2024-02-29"]), texts(&["2023-02-29"])),
        ("DATETIME", micros(1_000_000), micros(500_000)),
        ("DATETIME", texts(&["2024-01-01 00:00:00"]), texts(&["2024-01-01T00:00:00+02:00"])),
        ("TIME", texts(&["01:02:03"]), texts(&["01:02:03.5"])),
    ];
    for mut database in Database::on_both("").await {
        for (at, (sql_type, good, bad)) in cases.iter().enumerate() {
            database.run(&format!("CREATE TABLE t{at} (C {sql_type})")).await;
            let output = database.output(&format!("t{at}"), SaveMode::Overwrite);
            let written = write(std::slice::from_ref(good), output.clone()).await;
            written.unwrap_or_else(|error| panic!("{sql_type}: {error}"));
            let before = rows(database.input(&format!("t{at}"))).await;
            let refused = write(std::slice::from_ref(bad), output)
                .await
                .err()
                .unwrap_or_else(|| panic!("{sql_type} took {bad:?}"));
            assert_eq!(refused.commit_outcome(), Some(CommitOutcome::NotCommitted), "{refused}");
            assert_eq!(rows(database.input(&format!("t{at}"))).await, before);
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn an_upsert_goes_by_its_key_alone_as_the_table_compares_it() {
    let create = "CREATE TABLE t (k VARCHAR(5) PRIMARY KEY, u INT UNIQUE, kept INT NOT NULL DEFAULT 9) COLLATE utf8mb4_general_ci; \
        INSERT INTO t VALUES ('a', 1, 1), ('b', 2, 2); CREATE TABLE bare (k TEXT, u INT)";
    let job = |keys: &[&str], values: &[i32]| {
        [batch!("k" => StringArray::from(keys.to_vec()), "u" => Int32Array::from(values.to_vec()))]
    };
    for database in Database::on_both(create).await {
        let to = |table| database.output(table, SaveMode::Error).upsert(["k"]);
        write(&job(&["A", "c"], &[10, 3]), to("t")).await.unwrap();
        fails(write(&job(&["d"], &[2]), to("t")).await, &["Duplicate entry"]);
        fails(write(&job(&["x", "X"], &[7, 8]), to("t")).await, &["2 rows with the key"]);
        assert_eq!(rows(database.input("t")).await, "a|10|1 b|2|2 c|3|9");
        fails(write(&job(&["a"], &[1]), to("bare")).await, &["needs an index", "ADD INDEX (`k`)"]);
        for values in [[1, 2, 3], [4, 5, 6]] {
            write(&job(&["a", "A", "a "], &values), to("new")).await.unwrap();
        }
        assert_eq!(rows(database.input("new")).await, "A|5 a |6 a|4");
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn what_cannot_be_all_or_none_or_reaches_other_tables_is_refused() {
    let create = "CREATE TABLE loose (c TEXT) ENGINE = MyISAM; CREATE TABLE parent (c VARCHAR(5) PRIMARY KEY); \
        CREATE TABLE child (c VARCHAR(5), FOREIGN KEY (c) REFERENCES parent (c) ON DELETE CASCADE); \
        INSERT INTO parent VALUES ('a'); INSERT INTO child VALUES ('a'); \
        CREATE TABLE _overhand_staging_0000000000000001_0000000000000002 (n INT)";
    for mut database in Database::on_both(create).await {
        fails(
            write(&[texts(&["a"])], database.output("loose", SaveMode::Append)).await,
            &["MyISAM", "InnoDB"],
        );
        fails(
            write(&[texts(&["b"])], database.output("parent", SaveMode::Overwrite)).await,
            &["`child`", "cascade=true"],
        );
        write(&[texts(&["b"])], database.output("parent", SaveMode::Overwrite).option("cascade", true))
            .await
            .unwrap();
        assert_eq!(rows(database.input("parent")).await, "b");
        assert_eq!(database.tables().await, ["child", "loose", "parent"], "a dead job's table is cleared");
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn rivals_take_turns_and_an_id_is_written_once_into_each_table() {
    for mut database in Database::on_both("").await {
        let rows = [numbered(0..100, 3)];
        let with_id = database.output("t", SaveMode::Append).id(JobId::named("load"));
        let appends = (0..4).map(|at| {
            write(std::slice::from_ref(&rows[0]), database.output("many", SaveMode::Append).id(JobId(at)))
        });
        futures::future::try_join_all(appends).await.unwrap();
        assert_eq!(
            answer(&open(database.input("many")).await.unwrap(), "", &[ScanAggregate::CountRows])
                .await
                .unwrap(),
            "400"
        );
        for is_new in [true, false, true] {
            assert_eq!(write(&rows, with_id.clone()).await.unwrap().was_committed_before, !is_new);
            assert_ids(&read(database.input("t")).await.unwrap(), 100);
            database.run(if is_new { "DO 0" } else { "DROP TABLE t" }).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_ledger_of_version_1_is_read_and_a_later_one_refused() {
    let golden = std::fs::read_to_string(crate::support::data_file("mysql-ledger-1.sql")).unwrap();
    for mut database in Database::on_both(&golden).await {
        let append = |id: &str| database.output("t", SaveMode::Append).id(JobId::named(id));
        let (known, in_draft, later) = (append("a"), append("b"), append("c"));
        assert!(write(&[texts(&["x"])], known).await.unwrap().was_committed_before);
        assert!(!write(&[texts(&["y"])], in_draft).await.unwrap().was_committed_before);
        database.run("UPDATE _overhand_writes SET version = 2").await;
        fails(write(&[texts(&["z"])], later).await, &["version 2", "newer Overhand"]);
        assert_eq!(rows(database.input("t")).await, "y");
    }
}
