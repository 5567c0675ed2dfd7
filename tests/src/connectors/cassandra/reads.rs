//! Types, token ranges, and the filters that CQL allows.

use super::*;
use crate::support::row_count;

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn every_type_is_read_and_a_copy_keeps_it() {
    let uuid = "11111111-1111-1111-8111-111111111111";
    let cases = [
        ("ascii", "'a'", "a"),
        ("blob", "0xff", "ff"),
        ("boolean", "true", "true"),
        ("tinyint", "-128", "-128"),
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("float", "0.1", "0.1"),
        ("varint", "-99999999999999999999999999999999999999", "-99999999999999999999999999999999999999"),
        ("decimal", "-0.050", "-0.050"),
        ("decimal", "12E+200", "12E200"),
        ("date", "'1969-12-31'", "1969-12-31"),
        ("time", "'23:59:59.999999999'", "23:59:59.999999999"),
        ("timestamp", "-1", "1969-12-31T23:59:59.999Z"),
        ("duration", "-14mo3d1ns", "-14 mons -3 days -0.000000001 secs"),
        ("duration", "9223372036854775807ns", "2562047 hours 47 mins 16.854775807 secs"),
        ("timeuuid", uuid, uuid),
        ("inet", "'::1'", "::1"),
        ("list<frozen<set<int>>>", "[{2, 1}, {}]", "[[1, 2], []]"),
        ("map<text, frozen<pair>>", "{'k': {a: 1}}", "{k: {a: 1, b: NULL}}"),
        ("tuple<int, text>", "(null, 'x')", "{field_1: NULL, field_2: x}"),
        ("vector<float, 2>", "[1.5, -2]", "[1.5, -2.0]"),
        ("vector<text, 2>", "['a', 'bc']", "[a, bc]"),
    ];
    let each =
        |show: &dyn Fn(usize) -> String, between| Vec::from_iter((0..cases.len()).map(show)).join(between);
    let (declared, names) =
        (each(&|at| format!("c{at:02} {}", cases[at].0), ", "), each(&|at| format!("c{at:02}"), ", "));
    let keyspace = Keyspace::with(&format!(
        "CREATE TYPE pair (a int, b text); CREATE TABLE t (k int PRIMARY KEY, {declared}); CREATE TABLE u (k int PRIMARY KEY, {declared});
        INSERT INTO t (k, {names}) VALUES (1, {}); INSERT INTO t (k) VALUES (2);
        CREATE TABLE n (k int PRIMARY KEY, n counter); UPDATE n SET n = n + 5 WHERE k = 1",
        each(&|at| cases[at].1.into(), ", ")
    )).await;
    let expected = format!("1|{} 2|{}", each(&|at| cases[at].2.into(), "|"), each(&|_| "NULL".into(), "|"));
    assert_eq!(rows(keyspace.input("t")).await, expected);
    write(&read(keyspace.input("t")).await.unwrap(), keyspace.output("u", SaveMode::Append)).await.unwrap();
    assert_eq!(rows(keyspace.input("u")).await, expected);
    assert_eq!(rows(keyspace.input("n")).await, "1|5");
    fails(
        write(&read(keyspace.input("n")).await.unwrap(), keyspace.output("n", SaveMode::Append)).await,
        &["counter"],
    );

    assert!(open(keyspace.input("t")).await.unwrap().warnings()[0].contains("numeric_scale"));
    fails(
        read(keyspace.input("t").option("numeric_scale", 2)).await,
        &["the row with k = 1", "`c08`", "DECIMAL(38, 2)"],
    );
    keyspace.run("UPDATE u SET c04 = blobAsBigint(0x) WHERE k = 2").await;
    fails(read(keyspace.input("u")).await, &["k = 2", "`c04`", "empty value"]);
}

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn token_ranges_cover_the_ring() {
    let keyspace = Keyspace::with("").await;
    write(&[numbered(0..3000, 1)], keyspace.output("t", SaveMode::Error).upsert(["id"])).await.unwrap();
    for splits in [1, 2, 7, 100] {
        assert_ids(&read(keyspace.input("t").option("splits", splits)).await.unwrap(), 3000);
    }
    let table = open(keyspace.input("t")).await.unwrap();
    let all = [ScanAggregate::CountRows, ScanAggregate::Min("text".into()), ScanAggregate::Max("id".into())];
    assert_eq!(answer(&table, "", &all).await.unwrap(), "3000 '0' 2999");
    let many = Vec::from_iter((2400..3100).map(|id| id.to_string())).join(", ");
    assert_eq!(filtered(&table, &[], &format!("id IN ({many})")).await.1, 600);
    let limited = table.scan().limit(5).build().unwrap();
    assert_eq!((row_count(&limited.collect().await.unwrap()), limited.request().metrics.rows_read()), (5, 5));
}

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn filters_reach_the_server_by_its_rules_and_a_static_partition_is_one_row() {
    let keyspace = Keyspace::with(
        "CREATE TABLE t (a text, b int, c int, d int, s int STATIC, v int, PRIMARY KEY ((a, b), c, d));
        INSERT INTO t (a, b, s) VALUES ('only', 0, 9)",
    );
    let keyspace = keyspace.await;
    let digit = |place: i32| Int32Array::from_iter_values((0..81).map(|n| n / place % 3));
    let a = StringArray::from_iter_values((0..81).map(|n| ["x", "'y", ""][n / 27]));
    write(
        &[batch!("a" => a, "b" => digit(9), "c" => digit(3), "d" => digit(1), "v" => digit(1))],
        keyspace.output("t", SaveMode::Append),
    )
    .await
    .unwrap();
    let (table, filtering) = (
        open(keyspace.input("t")).await.unwrap(),
        open(keyspace.input("t").option("allow_filtering", true)).await.unwrap(),
    );
    for column in ["a", "c", "s", "v"] {
        assert_eq!(filtered(&table, &[column], "TRUE").await.1, 82);
    }
    assert_eq!(
        answer(&table, "", &[ScanAggregate::CountRows, ScanAggregate::Count("c".into())]).await.unwrap(),
        "82 81"
    );
    for (filter, passing, read, read_with_filtering) in [
        ("a = '''y' AND b = 1", 9, 9, 9),
        ("a IN ('x', '') AND (b = 1 OR b = 2) AND c = 0 AND d > 0 AND d >= 2", 4, 8, 8),
        ("a = 'x' AND b = 1 AND c IN (0, 2) AND d <= 0", 2, 2, 2),
        ("a = 'x' AND b = 1 AND c > 0 AND d = 1", 2, 6, 2),
        ("a = 'x' AND b = 1 AND d = 1", 3, 9, 3),
        ("a = 'only' AND b = 0 AND c >= 0", 0, 0, 0),
        ("a = 'x'", 27, 82, 82),
        ("c = 1 AND v < 1", 9, 82, 9),
        ("a = 'x' AND b = 1.5", 0, 82, 82),
    ] {
        for (table, read) in [(&table, read), (&filtering, read_with_filtering)] {
            let (found, counted) = filtered(table, &["b"], filter).await;
            assert_eq!((found.split_whitespace().count(), counted), (passing, read), "{filter}");
            let count = answer(table, filter, &[ScanAggregate::CountRows]).await;
            assert_eq!(count, (passing as u64 == read).then(|| passing.to_string()), "{filter}");
        }
    }
}
