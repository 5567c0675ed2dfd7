//! Values arrive unchanged, or not at all.

use overhand_shuffle::{JoinKind, count, max, sum};

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_usual_types_survive_a_read_and_a_write() {
    let database = Database::with(
        r#"CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN count AS int;
        CREATE TABLE t (u uuid, j jsonb, m mood, c count, n numeric, d numeric(30,9), b bytea, a int[], s text[], i interval,
            f char(3), z timestamptz, o time);
        INSERT INTO t VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": 1}', 'ok', 3, 1.50, -12345678901234567890.000000012,
            '\x00ff', '{1,NULL}', '{"a\"\\,","NULL"}', '1 mon', 'ab', '1900-01-31 12:00:00.5+01', '23:59:59.999999'), (DEFAULT, DEFAULT,
            DEFAULT, DEFAULT, DEFAULT, 0, DEFAULT, '{}', DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT);
        CREATE TABLE copy (LIKE t)"#,
    );
    let database = database.await;
    let rows = read(database.input("t")).await.unwrap();
    let expected = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|{\"a\": 1}|ok|3|1.50|-12345678901234567890.000000012|00ff|[1, NULL]|\
        [a\"\\,, NULL]|1 mon|ab|1900-01-31T11:00:00.500Z|23:59:59.999999";
    assert_eq!(lines(&rows)[0], expected);
    write(&rows, database.output("copy", SaveMode::Append)).await.unwrap();
    assert_eq!(read(database.input("copy")).await.unwrap(), rows);

    let table = overhand_cli::registry().open(database.input("t")).await.unwrap();
    assert!(table.warnings()[0].contains("numeric_scale"));
    assert_eq!(
        read(database.input("t").option("numeric_scale", 1)).await.unwrap()[0]["n"]
            .as_primitive::<overhand_sdk::arrow::datatypes::Decimal128Type>()
            .value(0),
        15
    );
    fails(read(database.input("t").option("numeric_scale", 0)).await, &["`n`", "numeric_scale"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_value_that_would_change_is_refused_and_nothing_is_written() {
    let database = Database::with(
        "CREATE TABLE odd AS SELECT 'infinity'::date d, 'NaN'::numeric(5,2) n, '{{1},{2}}'::int[] a;
        CREATE TABLE t (x numeric(5,1), s varchar(2), k int UNIQUE); INSERT INTO t VALUES (1, 'a', 1)",
    );
    let database = database.await;
    let odd = overhand_cli::registry().open(database.input("odd")).await.unwrap();
    for (column, word) in [("d", "infinity"), ("n", "NaN"), ("a", "dimensions")] {
        fails(odd.scan().select([column]).build().unwrap().collect().await, &[column, word]);
    }
    for (rows, word) in [
        (batch!("x" => Float64Array::from(vec![1.25])), "change a value"),
        (batch!("s" => StringArray::from(vec!["abc"])), "too long"),
        (batch!("k" => Int64Array::from(vec![2, 2])), "unique"),
        (batch!("other" => Int64Array::from(vec![2])), "no column"),
    ] {
        fails(write(&[rows], database.output("t", SaveMode::Overwrite)).await, &[word]);
        assert_eq!(
            (lines(&read(database.input("t")).await.unwrap()), database.tables().await),
            (vec!["1.0|a|1".into()], 2)
        );
    }
}

const DOMAINS: &str =
    "CREATE DOMAIN code AS varchar(3); CREATE DOMAIN subcode AS code; CREATE DOMAIN codes AS code[];
    CREATE DOMAIN price AS numeric(10,2)";

/// Writes `column` to a new table with a column of `sql_type`, and gives what is stored there.
async fn stored(database: &Database, sql_type: &str, column: ArrayRef) -> Result<Vec<String>> {
    database.run(&format!("SET TimeZone = UTC; DROP TABLE IF EXISTS t; CREATE TABLE t (x {sql_type})")).await;
    let written = write(
        &[RecordBatch::try_from_iter([("x", column)]).unwrap()],
        database.output("t", SaveMode::Append),
    )
    .await;
    let rows = database.rows("TABLE t").await;
    assert_eq!(written.is_err(), rows.is_empty());
    written.map(|_| rows)
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn text_that_its_column_would_cut_or_round_is_refused() {
    let database = Database::with(DOMAINS).await;
    let too_long_a_name = "n".repeat(64);
    for (sql_type, fits, shown, misfits) in [
        ("code", "abc", "abc", &["abcdef", "abc "][..]),
        ("subcode", "ab", "ab", &["abcd"]),
        ("code[]", "{abc,NULL}", "{abc,NULL}", &["{a,abcd}"]),
        ("codes", "{abc}", "{abc}", &["{abcd}"]),
        ("varchar(3)", "ab ", "ab ", &["ab  "]),
        ("char(3)", "é", "é  ", &["abcd", "abc "]),
        ("\"char\"", "a", "a", &["ab"]),
        ("name", "n", "n", &[&too_long_a_name]),
        ("bit(3)", "101", "101", &["1010", "1"]),
        ("varbit(3)", "10", "10", &["1010"]),
        ("numeric(10,2)", "1.2", "1.20", &["1.239"]),
        ("price", "1.2300", "1.23", &["1.239"]),
        ("price[]", "{1.2}", "{1.20}", &["{1,1.239}"]),
        ("money", "$1,000.5", "$1,000.50", &["1.239", "0.001"]),
        ("real", "0.1", "0.1", &["0.123456789012", "16777217"]),
        ("real", "-Infinity", "-Infinity", &[]),
        ("float8", "0.10000000000000001", "0.1", &["9007199254740993"]),
        ("time(0)", "12:00:01", "12:00:01", &["12:00:01.5", "12:00:01+02", "2024-01-31 12:00:01"]),
        ("timetz(1)", "12:00:01.5+02", "12:00:01.5+02", &["12:00:01.55+02"]),
        (
            "timestamp",
            "2024-01-31T12:00Z",
            "2024-01-31 12:00:00",
            &["2024-01-31 12:00+02", "2024-01-31 12:00:00.1234567"],
        ),
        ("timestamptz(0)", "2024-01-31 12:00+02", "2024-01-31 10:00:00+00", &["2024-01-31 12:00:00.5"]),
        ("date", "2024-01-31 00:00", "2024-01-31", &["2024-01-31 12:00"]),
        ("interval(0)", "1 mon 2 s", "1 mon 00:00:02", &["1.5 s"]),
        ("interval day", "2 days", "2 days", &["2 days 01:00"]),
    ] {
        let text = |text: &str| Arc::new(StringArray::from(vec![text]));
        assert_eq!(stored(&database, sql_type, text(fits)).await.unwrap(), [shown]);
        for misfit in misfits {
            let error = stored(&database, sql_type, text(misfit)).await.expect_err(misfit);
            assert!(error.message().contains("column \"x\" is"), "{misfit} as {sql_type}: {error}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn other_values_that_their_column_would_round_are_refused() {
    let database = Database::with(DOMAINS).await;
    let decimal =
        |n| Arc::new(Decimal128Array::from(vec![n]).with_precision_and_scale(9, 3).unwrap()) as ArrayRef;
    let float = |n| Arc::new(Float64Array::from(vec![n])) as ArrayRef;
    let integer = |n| Arc::new(Int64Array::from(vec![n])) as ArrayRef;
    let time = |n| Arc::new(Time64MicrosecondArray::from(vec![n])) as ArrayRef;
    let texts = |text| {
        let mut list = ListBuilder::new(StringBuilder::new());
        list.append_value([Some(text)]);
        Arc::new(list.finish()) as ArrayRef
    };
    for (sql_type, fits, shown, misfit) in [
        ("price", decimal(1230), "1.23", decimal(1239)),
        ("money", decimal(1230), "$1.23", decimal(1239)),
        ("real", float(0.5), "0.5", float(0.1)),
        ("real", integer(4), "4", integer(16_777_217)),
        ("code", integer(123), "123", integer(1234)),
        ("time(0)", time(1_000_000), "00:00:01", time(1_500_000)),
        ("code[]", texts("abc"), "{abc}", texts("abcd")),
    ] {
        assert_eq!(stored(&database, sql_type, fits).await.unwrap(), [shown]);
        fails(stored(&database, sql_type, misfit).await, &["column \"x\" is"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn dates_before_christ_and_past_9999_are_written() {
    let database = Database::with(
        "CREATE TABLE t AS SELECT d::date, d::timestamp + '12:34:56.000007' AS t, d::timestamptz AS z, ARRAY[d::date] AS a
            FROM unnest('{4714-11-24 BC, 0044-03-15 BC, 0001-02-29 BC, 0001-01-01, 1969-12-31, 10000-01-01, 290000-02-28}'::text[]) d;
        INSERT INTO t (d) VALUES ('5874897-12-31')",
    );
    let database = database.await;
    write(&read(database.input("t")).await.unwrap(), database.output("copy", SaveMode::Error)).await.unwrap();
    assert_eq!(database.rows("TABLE copy").await, database.rows("TABLE t").await);
    let too_early = batch!("d" => Date32Array::from(vec![-2_440_589]));
    fails(write(&[too_early], database.output("copy", SaveMode::Append)).await, &["column `d`", "4714 BC"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_bare_numeric_is_compared_as_a_number_or_not_at_all() {
    let database = Database::with(
        "CREATE TABLE t (amount numeric); INSERT INTO t VALUES (9), (200000.5), (1.239); CREATE TABLE cents (amount numeric(10,2))",
    );
    let (database, session) = (database.await, Session::new(overhand_cli::registry()).unwrap());
    let text = session.read(database.input("t")).await.unwrap();
    let all = || text.clone();
    for refused in [
        all().filter_sql("amount > 100000"),
        all().filter_sql("'100000' < amount"),
        all().filter_sql("amount IN ('9.0')"),
        all().filter_sql("amount + 1 > 2"),
        all().sort(["amount"]),
        all().rename("amount", "other").unwrap().sort(["other"]),
        all().repartition(2).unwrap().sort_within_partitions(["amount"]),
        all().aggregate([max("amount")]),
        all().aggregate([sum("amount")]),
        all().distinct(),
        all().join(all(), ["amount"], JoinKind::Inner),
    ] {
        assert!(fails(refused, &["numeric"]).hint().unwrap().contains("numeric_scale"));
    }
    let counted = all().filter_sql("amount IS NOT NULL").unwrap().aggregate([count("amount")]).unwrap();
    assert_eq!(lines(&counted.collect().await.unwrap()), ["3"]);
    fails(all().write(database.output("cents", SaveMode::Append)).await, &["1.239"]);

    let exact = session.read(database.input("t").option("numeric_scale", 3)).await.unwrap();
    assert_eq!(
        lines(&exact.clone().filter_sql("amount > 100000").unwrap().collect().await.unwrap()),
        ["200000.500"]
    );
    assert_eq!(lines(&exact.aggregate([max("amount")]).unwrap().collect().await.unwrap()), ["200000.500"]);
    fails(read(database.input("t").option("numeric_scale", 39)).await, &["numeric_scale", "38"]);
}
