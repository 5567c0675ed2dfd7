//! Types, splits, snapshots, queries and pushdown.

use overhand_sdk::futures::TryStreamExt;

use super::*;
use crate::support::{lines, row_count};

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn every_type_is_read_exactly() {
    let cases = [
        ("TINYINT(1)", "2", "TINYINT", "2"),
        ("MEDIUMINT", "-8388608", "INT", "-8388608"),
        ("BIGINT UNSIGNED", "18446744073709551615", "UInt64", "18446744073709551615"),
        ("DECIMAL(5,2)", "-0.05", "DECIMAL(5,2)", "-0.05"),
        ("DECIMAL(3,0) UNSIGNED ZEROFILL", "7", "DECIMAL(3,0)", "7"),
        ("DECIMAL(65,30)", "-1e30", "Decimal256(65, 30)", &format!("-1{0}.{0}", "0".repeat(30))),
        ("FLOAT", "16777216", "REAL", "16777216.0"),
        ("DOUBLE", "0.1", "DOUBLE", "0.1"),
        ("BIT(10)", "b'1000000001'", "UInt64", "513"),
        ("YEAR", "2155", "SMALLINT", "2155"),
        ("DATE", "'1000-01-01'", "DATE", "1000-01-01"),
        ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", "TIMESTAMP", "9999-12-31T23:59:59.999999"),
        ("TIMESTAMP(3) NULL", "FROM_UNIXTIME(1700000000.5)", "TIMESTAMPTZ", "2023-11-14T22:13:20.500Z"),
        ("TIME", "'-838:59:59'", "Duration", "-PT3020399S"),
        ("CHAR(3) CHARACTER SET latin1", "'é'", "TEXT", "é"),
        ("TEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", "'😀 '", "TEXT", "😀 "),
        ("BINARY(2)", "X'FF'", "BINARY", "ff00"),
        ("ENUM('b', 'a')", "'a'", "TEXT", "a"),
        ("SET('b', 'a')", "'a,b'", "TEXT", "b,a"),
        ("JSON", "'[1]'", "TEXT", "[1]"),
        ("POINT", "POINT(0, 0)", "BINARY", &format!("000000000101{}", "0".repeat(38))),
    ];
    let mut both = Database::on_both("").await;
    for database in &mut both {
        for (at, (sql_type, value, arrow_type, shown)) in cases.iter().enumerate() {
            database
                .run(&format!(
                    "CREATE TABLE t{at} (c {sql_type}); INSERT INTO t{at} VALUES ({value}), (NULL)"
                ))
                .await;
            let input = database.input(&format!("t{at}"));
            let found = open(input.clone()).await.unwrap().schema().field(0).data_type().clone();
            assert!(
                format!("{} {found}", type_name(&found)).contains(arrow_type),
                "{sql_type}: {found}, {}",
                type_name(&found)
            );
            assert_eq!(lines(&read(input).await.unwrap()), [*shown, "NULL"], "{sql_type}");
        }
    }
    let [mysql, mariadb] = &mut both;
    mysql.run("CREATE TABLE own (c VECTOR(2)); INSERT INTO own VALUES (TO_VECTOR('[1.5, -2]'))").await;
    assert_eq!(rows(mysql.input("own")).await, "[1.5, -2.0]");
    mariadb.run("CREATE TABLE own (u UUID, i INET6); INSERT INTO own VALUES (REPEAT('1', 32), '::1')").await;
    let own = open(mariadb.input("own")).await.unwrap();
    assert_eq!(
        filtered(&own, &["u", "i"], "i = '::1' AND u != 'x'").await.0,
        "11111111-1111-1111-1111-111111111111|::1"
    );
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_zero_date_names_its_row_or_is_null_or_set_aside() {
    let create = "SET sql_mode = ALLOW_INVALID_DATES; CREATE TABLE t (id INT PRIMARY KEY, d DATE NOT NULL); \
        INSERT INTO t VALUES (1, '2024-01-01'), (7, '0000-00-00'), (8, '2024-02-31')";
    for database in Database::on_both(create).await {
        let (table, folder) = (open(database.input("t")).await.unwrap(), tempfile::tempdir().unwrap());
        let dates = table.scan().select(["d"]).build().unwrap().collect().await;
        fails(dates, &["table t", "id = 7", "`d`", "0000-00-00", "zero_dates=null", "rejects"]);
        assert_eq!(filtered(&table, &["id"], "d IS NULL").await.0, "");
        assert_eq!(answer(&table, "", &[ScanAggregate::Min("d".into())]).await, None);

        let lenient = open(database.input("t").option("zero_dates", "null")).await.unwrap();
        assert_eq!(filtered(&lenient, &["id"], "d IS NULL").await.0, "7 8");
        assert_eq!(filtered(&lenient, &["id"], "d < '2025-01-01'").await.0, "1");

        let file = folder.path().join("rejects.csv");
        let picky = open(database.input("t").option("rejects", file.display())).await.unwrap();
        assert_eq!(filtered(&picky, &["id"], "id > 0").await.0, "1");
        assert_eq!(answer(&picky, "", &[ScanAggregate::CountRows]).await, None);
        let listed = std::fs::read_to_string(&file).unwrap();
        assert!(listed.lines().count() == 3 && listed.contains("id = 8, d = '2024-02-31'"), "{listed}");
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn text_is_compared_by_its_bytes_and_aggregated_by_the_server() {
    let create = "CREATE TABLE t (s VARCHAR(5), KEY (s)) COLLATE utf8mb4_general_ci; INSERT INTO t VALUES ('a'), ('A'), ('a '), (NULL)";
    for database in Database::on_both(create).await {
        let table = open(database.input("t")).await.unwrap();
        assert_eq!(filtered(&table, &["s"], "s != 'a'").await, ("A a ".into(), 2));
        assert_eq!(filtered(&table, &["s"], "s IN ('a', '\\'' OR 1 -- ')").await, ("a".into(), 1));
        let all = [
            ScanAggregate::CountRows,
            ScanAggregate::Count("s".into()),
            ScanAggregate::Min("s".into()),
            ScanAggregate::Max("s".into()),
        ];
        assert_eq!(answer(&table, "", &all).await.unwrap(), "4 3 'A' 'a '");
        assert_eq!(answer(&table, "s > 'b'", &all).await.unwrap(), "0 0 NULL NULL");
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_large_table_is_halved_whether_its_key_is_even_or_not() {
    for key in ["id DIV 3 - 9000", "id * id * id"] {
        let ids = format!(
            "SELECT (a.n - 1) * 400 + b.n - 1 AS id FROM (SELECT n FROM {0}) a, (SELECT n FROM {0}) b",
            series(400)
        );
        let create = format!(
            "CREATE TABLE t (id BIGINT, k BIGINT, PRIMARY KEY (k, id)); INSERT INTO t SELECT id, {key} FROM ({ids}) ids ORDER BY id; ANALYZE TABLE t"
        );
        for database in Database::on_both(&create).await {
            let table =
                open(database.input("t").option("split_rows", 1000).option("connections", 2)).await.unwrap();
            let (scan, mut all) = (table.scan().build().unwrap().end_when_dropped(), Vec::new());
            for split in scan.plan().await.unwrap().splits {
                let rows: Vec<_> = scan.read(&split).await.unwrap().try_collect().await.unwrap();
                assert!((60_000..100_000).contains(&row_count(&rows)), "{key}: {}", row_count(&rows));
                all.extend(rows);
            }
            assert_ids(&all, 160_000);
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn skewed_keys_give_even_splits_under_one_snapshot() {
    for (key, values) in [
        ("k BIGINT, PRIMARY KEY (k)", "IF(n = 1, -9000000000000000000, n * n * n)"),
        ("k VARCHAR(20), PRIMARY KEY (k)", "CONCAT(IF(n % 2, 'a', 'B'), n, 'é')"),
        ("k DATETIME(6), PRIMARY KEY (k, id)", "'2024-01-01' + INTERVAL (n > 1990) MICROSECOND"),
    ] {
        let create = format!(
            "CREATE TABLE t (id BIGINT, {key}); INSERT INTO t SELECT n - 1, {values} FROM {}; ANALYZE TABLE t",
            series(2000)
        );
        for mut database in Database::on_both(&create).await {
            let table =
                open(database.input("t").option("split_rows", 100).option("connections", 4)).await.unwrap();
            let scan = table.scan().build().unwrap();
            let plan = scan.plan().await.unwrap();
            assert!(
                plan.statistics.rows.value().is_some_and(|rows| (1500..2500).contains(rows)),
                "{:?}",
                plan.statistics
            );
            database.run("DELETE FROM t WHERE id % 2").await;
            let mut all = Vec::new();
            for split in [&plan.splits[..], &plan.splits[..1]].concat() {
                all.push(scan.read(&split).await.unwrap().try_collect::<Vec<_>>().await.unwrap());
                assert!(
                    (200..800).contains(&row_count(all.last().unwrap())),
                    "{key}: {}",
                    row_count(all.last().unwrap())
                );
            }
            assert_ids(&all[..4].concat(), 2000);
            scan.end();
            database.run("SET lock_wait_timeout = 20; DROP TABLE t").await;
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn without_a_lock_one_statement_reads_all() {
    let create = format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY); INSERT INTO t SELECT n - 1 FROM {}; ANALYZE TABLE t",
        series(500)
    );
    for mut database in Database::on_both(&create).await {
        let user = database.name.clone();
        database
            .run(&format!("CREATE USER {user} IDENTIFIED BY 'tester-secret'; GRANT SELECT ON t TO {user}"))
            .await;
        let reader = Input::new(database.url.replace("//tester", &format!("//{user}"))).option("table", "t");
        database.run("BEGIN; INSERT INTO t VALUES (-1)").await;
        for (input, is_one) in
            [(reader.clone(), true), (database.input("t"), true), (reader.option("snapshot", false), false)]
        {
            let scan = open(input.option("split_rows", 100).option("connections", 2))
                .await
                .unwrap()
                .scan()
                .build()
                .unwrap();
            assert_eq!(scan.plan().await.unwrap().splits.len() == 1, is_one);
            assert_ids(&scan.collect().await.unwrap(), 500);
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_query_is_read_with_pushdown_and_changes_nothing() {
    for database in Database::on_both(&format!(
        "CREATE TABLE t AS SELECT n FROM {}; CREATE VIEW v AS SELECT 'x' s",
        series(9)
    ))
    .await
    {
        let query = |sql: &str| Input::new(&database.url).option("query", sql);
        let table = open(query(
            "WITH few AS (SELECT n, ':a?' s FROM t) SELECT s, SUM(n) total FROM few GROUP BY s, n % 2;",
        ))
        .await
        .unwrap();
        assert_eq!(filtered(&table, &["s", "total"], "total > 20 AND s = ':a?'").await, (":a?|25".into(), 1));
        assert_eq!(filtered(&open(database.input("v")).await.unwrap(), &["s"], "s = 'x'").await.0, "x");
        for (sql, word) in [
            ("DELETE FROM t", "one SELECT"),
            ("SELECT 1; DELETE FROM t", "one SELECT"),
            ("SELECT 1) AS a, (SELECT 2", "one SELECT"),
            ("SELECT ?", "parameters"),
            ("SELECT 1 a, 2 a", "name each with AS"),
        ] {
            fails(read(query(sql)).await, &[word]);
        }
        fails(read(database.input("none")).await, &["table none", "doesn't exist"]);
        let limited = open(database.input("t")).await.unwrap().scan().limit(2).build().unwrap();
        assert_eq!(
            (row_count(&limited.collect().await.unwrap()), limited.request().metrics.rows_read()),
            (2, 2)
        );
        assert_eq!(row_count(&read(database.input("t")).await.unwrap()), 9);
    }
}
