//! PostgreSQL, on a real server.

use overhand_sdk::arrow::array::*;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;
use overhand_shuffle::Session;

use super::conformance::varied_rows;
use super::write;
use crate::support::{batch, fails, lines, read, row_count, sorted};

/// A schema of its own on the test server.
struct Database {
    url: String,
    schema: String,
    client: tokio_postgres::Client,
}

impl Database {
    async fn with(sql: &str) -> Self {
        let url =
            std::env::var("OVERHAND_TEST_POSTGRES").expect("`.ci/with-servers` sets OVERHAND_TEST_POSTGRES");
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let schema = format!("s{:x}", fastrand::u64(..));
        client
            .batch_execute(&format!("CREATE SCHEMA {schema}; SET search_path = {schema}; {sql}"))
            .await
            .unwrap();
        Self { url, schema, client }
    }

    fn input(&self, table: &str) -> Input {
        Input::new(&self.url).option("table_schema", &self.schema).option("table", table)
    }

    fn output(&self, table: &str, mode: SaveMode) -> Output {
        Output::new(&self.url).option("table_schema", &self.schema).option("table", table).mode(mode)
    }

    async fn tables(&self) -> i64 {
        self.client
            .query_one("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema", &[])
            .await
            .unwrap()
            .get(0)
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_source_and_the_sink_conform_under_any_collation() {
    let (database, registry, rows) = (Database::with("").await, overhand_etl::registry(), varied_rows());
    let name = |place| format!("t\"; DROP {place}.");
    let open = async |place| registry.sink(&database.output(&name(place), SaveMode::Error)).await;
    Conformance::new()
        .check_sink(&rows, open, async |place| read(database.input(&name(place))).await)
        .await
        .unwrap();

    write(std::slice::from_ref(&rows), database.output("t", SaveMode::Error)).await.unwrap();
    let loosen = r#"CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        ALTER TABLE t SET (fillfactor = 10); ALTER TABLE t ALTER "te""xt" TYPE varchar(20) COLLATE loose"#;
    database.client.batch_execute(loosen).await.unwrap();
    let open = async || registry.open(database.input("t").option("split_bytes", 40_000)).await;
    assert!(open().await.unwrap().scan().build().unwrap().plan().await.unwrap().splits.len() > 1);
    Conformance::new().cases(200).expect_rows([rows]).check_source(open).await.unwrap();
}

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

    let table = overhand_etl::registry().open(database.input("t")).await.unwrap();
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
    let odd = overhand_etl::registry().open(database.input("odd")).await.unwrap();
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

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn all_splits_see_one_snapshot_and_a_table_can_be_overwritten_from_itself() {
    let database =
        Database::with("CREATE TABLE t AS SELECT generate_series(1, 2000) n; CREATE VIEW v AS TABLE t").await;
    let table = overhand_etl::registry().open(database.input("t").option("split_bytes", 8192)).await.unwrap();
    let scan = table.scan().filter("n > 1000".parse().unwrap()).build().unwrap();
    let splits = scan.plan().await.unwrap().splits;
    database.client.batch_execute("UPDATE t SET n = n - 1000").await.unwrap();
    let rows: Vec<_> = futures::TryStreamExt::try_collect(scan.read_all(splits.clone())).await.unwrap();
    assert_eq!((splits.len() > 5, row_count(&rows), scan.request().metrics.rows_read()), (true, 1000, 1000));

    let own = Session::new(overhand_etl::registry()).unwrap().read(database.input("t")).await.unwrap();
    own.filter_sql("n > 998").unwrap().write(database.output("t", SaveMode::Overwrite)).await.unwrap();
    assert_eq!(sorted(lines(&read(database.input("v")).await.unwrap())), ["1000", "999"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn tls_is_used_and_checked_as_sslmode_says() {
    let database =
        Database::with("CREATE VIEW v AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await;
    let root = std::env::var("OVERHAND_TEST_POSTGRES_ROOT").unwrap();
    let with = |mode: &str| database.input("v").option("sslmode", mode);
    for (input, is_encrypted) in [
        (with("disable"), false),
        (with("prefer"), true),
        (with("verify-full").option("sslrootcert", &root), true),
    ] {
        assert_eq!(lines(&read(input).await.unwrap()), [is_encrypted.to_string()]);
    }
    fails(read(with("verify-full")).await, &["certificate"]);
    let mut by_other_name = with("verify-full").option("sslrootcert", &root);
    by_other_name.location = database.url.replace("127.0.0.1", "localhost").into();
    fails(read(by_other_name.clone()).await, &["certificate"]);
    assert_eq!(lines(&read(by_other_name.option("sslmode", "verify-ca")).await.unwrap()), ["true"]);
    assert!(
        !fails(read(with("prefer").option("password", "hush")).await, &["password"])
            .to_string()
            .contains("hush")
    );
}
