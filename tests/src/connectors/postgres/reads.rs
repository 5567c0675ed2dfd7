//! Snapshots, locks, queries and pushdown.

use futures::TryStreamExt;

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn all_splits_see_one_snapshot_and_a_table_can_be_overwritten_from_itself() {
    let database =
        Database::with("CREATE TABLE t AS SELECT generate_series(1, 2000) n; CREATE VIEW v AS TABLE t").await;
    let table = overhand_cli::registry().open(database.input("t").option("split_bytes", 8192)).await.unwrap();
    let scan = table.scan().filter("n > 1000".parse().unwrap()).build().unwrap();
    let splits = scan.plan().await.unwrap().splits;
    database.client.batch_execute("UPDATE t SET n = n - 1000").await.unwrap();
    let rows: Vec<_> = futures::TryStreamExt::try_collect(scan.read_all(splits.clone())).await.unwrap();
    assert_eq!((splits.len() > 5, row_count(&rows), scan.request().metrics.rows_read()), (true, 1000, 1000));

    let own = Session::new(overhand_cli::registry()).unwrap().read(database.input("t")).await.unwrap();
    own.filter_sql("n > 998").unwrap().write(database.output("t", SaveMode::Overwrite)).await.unwrap();
    assert_eq!(sorted(lines(&read(database.input("v")).await.unwrap())), ["1000", "999"]);
}

fn query(database: &Database, sql: &str) -> Input {
    Input::new(&database.url).option("query", sql.replace("SCHEMA", &database.schema))
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_scan_that_waits_for_a_reload_sees_its_rows() {
    let database = Database::with(
        "CREATE TABLE t (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF t DEFAULT; CREATE VIEW v AS TABLE t",
    );
    let database = database.await;
    for input in
        [database.input("part"), database.input("t"), database.input("v"), query(&database, "TABLE SCHEMA.v")]
    {
        let scan = overhand_cli::registry().open(input).await.unwrap().scan().build().unwrap();
        database.run("BEGIN; TRUNCATE part; INSERT INTO part VALUES (1), (2)").await;
        let (rows, ()) = tokio::join!(scan.collect(), async {
            database.until_a_session_waits_for("part").await;
            database.run("COMMIT").await;
        });
        assert_eq!(lines(&rows.unwrap()), ["1", "2"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_job_fails_where_it_would_wait_for_ever_behind_alter_table() {
    let database = Database::with("CREATE TABLE t AS SELECT generate_series(1, 2000)::int8 n").await;
    let open = async || overhand_cli::registry().open(database.input("t").option("split_bytes", 8192)).await;
    let (scan, opened) = (open().await.unwrap().scan().build().unwrap(), open().await.unwrap());
    let splits = scan.plan().await.unwrap().splits;
    let staged = Staged::new(numbers([1]), database.output("t", SaveMode::Overwrite)).await;
    let other = database.session().await;
    let alter = tokio::spawn(async move { other.batch_execute("ALTER TABLE t ADD x int").await });
    database.until_a_session_waits_for("t").await;

    fails(scan.read_all(splits).try_collect::<Vec<_>>().await, &["ALTER TABLE", "again"]);
    fails(open().await, &["ALTER TABLE"]);
    fails(opened.scan().build().unwrap().plan().await, &["ALTER TABLE"]);
    fails(staged.commit().await, &["ALTER TABLE", "nothing was committed"]);
    staged.abort().await;
    scan.end();
    alter.await.unwrap().unwrap();
    assert_eq!(database.rows("SELECT count(*) FROM t").await, ["2000"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_type_that_changed_since_opening_is_not_misread() {
    let database = Database::with("CREATE TABLE t AS SELECT 1 n").await;
    let table = overhand_cli::registry().open(database.input("t")).await.unwrap();
    database.run("ALTER TABLE t ALTER n TYPE real").await;
    fails(table.scan().build().unwrap().collect().await, &["`n`", "open the table again"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_query_is_read_with_pushdown_and_changes_nothing() {
    let database = Database::with("CREATE SEQUENCE s").await;
    let rows = varied_rows();
    write(std::slice::from_ref(&rows), database.output("t", SaveMode::Error)).await.unwrap();
    let open = async |sql: &str| overhand_cli::registry().open(query(&database, sql)).await;
    let all = async || open("SELECT * FROM SCHEMA.t -- every row").await;
    Conformance::new().cases(30).expect_rows([rows]).check_source(all).await.unwrap();

    let table = open("WITH few AS (SELECT id, $$a'); %s\\$$ AS s FROM SCHEMA.t) TABLE few;\n").await.unwrap();
    let scan = table.scan().filter("id = 7".parse().unwrap()).build().unwrap();
    assert_eq!(lines(&scan.collect().await.unwrap()), ["7|a'); %s\\"]);
    assert_eq!(scan.request().metrics.rows_read(), 1);
    assert_eq!(lines(&read(format!("{}?query=SELECT%201%2B1", database.url)).await.unwrap()), ["2"]);

    for (sql, word) in [
        ("DELETE FROM SCHEMA.t RETURNING id", "one SELECT"),
        ("WITH gone AS (DELETE FROM SCHEMA.t RETURNING id) TABLE gone", "one SELECT"),
        ("SELECT 1; DELETE FROM SCHEMA.t", "one SELECT"),
        ("SELECT 1) AS a, (SELECT 2", "one SELECT"),
        ("SELECT $1::int", "parameters"),
        ("SELECT nextval('SCHEMA.s')", "read-only"),
        ("SELECT 1 AS a, 2 AS a", "more than one column"),
    ] {
        fails(read(query(&database, sql)).await, &[word]);
    }
    fails(read(database.input("t").option("query", "SELECT 1")).await, &["`query`", "`table`"]);
    fails(write(&[numbers([1])], format!("{}?query=SELECT%201", database.url)).await, &["cannot be written"]);
    assert_eq!(database.rows("SELECT count(*) FROM t").await, ["60"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_filter_on_a_uuid_uses_its_index_and_means_what_it_does_for_text() {
    let database = Database::with(
        "CREATE TABLE t AS SELECT md5(n::text)::uuid u FROM generate_series(1, 5000) n UNION SELECT NULL;
        CREATE INDEX by_uuid ON t (u); ANALYZE t",
    );
    let database = database.await;
    let found = async |filter: &str| {
        let table = overhand_cli::registry().open(database.input("t")).await.unwrap();
        table.scan().filter(filter.parse().unwrap()).build().unwrap().collect().await.unwrap()
    };
    let one = "c4ca4238-a0b9-2382-0dcc-509a6f75849b";
    for (scans, filter) in
        (1..).zip([format!("u = '{one}'"), format!("u IN ('{one}', 'x')"), "u IS NULL".into()])
    {
        assert_eq!(row_count(&found(&filter).await), 1);
        database.until(&format!("pg_stat_get_numscans('by_uuid'::regclass) >= {scans}")).await;
    }
    let all = found("TRUE").await;
    for literal in [one, &one.to_uppercase(), &one.replace('-', ""), &format!("{{{one}}}"), "c4", "it''s", ""]
    {
        for test in ["u = ?", "u <> ?", "u < ?", "u >= ?", "NOT u = ?", "u NOT IN (?, 'x')"] {
            let filter = test.replace('?', &format!("'{literal}'"));
            let predicate = Predicate::new(filter.parse().unwrap(), all[0].schema_ref()).unwrap();
            let expected: Vec<_> = all.iter().map(|rows| predicate.filter(rows).unwrap()).collect();
            assert_eq!(sorted(lines(&found(&filter).await)), sorted(lines(&expected)), "{filter}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_transaction_ends_with_its_scan_unless_the_snapshot_is_held() {
    let database = Database::with("CREATE TABLE t AS SELECT 1 n").await;
    let is_free = "NOT EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass)";
    let session = Session::new(overhand_cli::registry()).unwrap();
    let dataset = session.read(database.input("t")).await.unwrap();
    let table = overhand_cli::registry().open(database.input("t")).await.unwrap();
    let scan = table.scan().build().unwrap();
    for rows in 1..3 {
        assert_eq!(row_count(&scan.collect().await.unwrap()), rows);
        assert_eq!(row_count(&dataset.collect().await.unwrap()), rows);
        assert_eq!(dataset.count().await.unwrap(), rows as u64);
        database.until(is_free).await;
        database.run("INSERT INTO t VALUES (2)").await;
    }

    let splits = table.scan().build().unwrap().plan().await.unwrap().splits;
    database.run("DELETE FROM t").await;
    assert_eq!(row_count(&scan.read_all(splits.clone()).try_collect::<Vec<_>>().await.unwrap()), 3);
    drop((scan, table));
    database.until(is_free).await;

    let held = session.read(database.input("t").option("hold_snapshot", true)).await.unwrap();
    assert_eq!(held.count().await.unwrap(), 0);
    database.run("INSERT INTO t VALUES (2)").await;
    assert_eq!((held.count().await.unwrap(), dataset.count().await.unwrap()), (0, 1));
    let late = overhand_cli::registry().open(database.input("t")).await.unwrap().scan().build().unwrap();
    fails(late.read(&splits[0]).await, &["snapshot is gone"]);
}
