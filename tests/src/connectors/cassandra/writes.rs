//! Nulls, times to live, and what a table does not take.

use super::*;

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_null_is_a_tombstone_only_where_it_deletes_a_value() {
    let keyspace =
        Keyspace::with("CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t (k, v) VALUES (1, 1)").await;
    let job = |keys: &[i32], values: &[Option<i32>]| {
        [batch!("k" => Int32Array::from(keys.to_vec()), "v" => Int32Array::from(values.to_vec()))]
    };
    let output = keyspace.output("t", SaveMode::Append);
    write(&job(&[1, 2, 3, 3], &[None, None, Some(3), None]), output.clone()).await.unwrap();
    write(&job(&[4], &[None]), output.clone().option("nulls", "delete")).await.unwrap();
    // A value from long ago shows only where no tombstone hides it.
    keyspace.run("UPDATE t USING TIMESTAMP 1 SET v = 7 WHERE k IN (1, 2, 3, 4)").await;
    assert_eq!(rows(keyspace.input("t")).await, "1|NULL 2|7 3|NULL 4|NULL");
    write(&job(&[2], &[None]), output.option("nulls", "unset")).await.unwrap();
    assert_eq!(filtered(&open(keyspace.input("t")).await.unwrap(), &["v"], "k = 2").await.0, "7");
}

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_write_has_its_time_to_live_and_its_consistency_and_changes_no_value() {
    let keyspace =
        Keyspace::with("CREATE TABLE t (id bigint PRIMARY KEY, text text, small smallint, at timestamp)")
            .await;
    let (output, one) = (keyspace.output("t", SaveMode::Append), [numbered(0..1, 1)]);
    write(&one, output.clone().option("ttl", "2h").option("consistency", "ALL")).await.unwrap();
    let ttl = keyspace
        .session
        .query_unpaged("SELECT TTL(text) FROM t", ())
        .await
        .unwrap()
        .into_rows_result()
        .unwrap();
    assert!((6000..=7200).contains(&ttl.single_row::<(i32,)>().unwrap().0));
    fails(read(keyspace.input("t").option("consistency", "any")).await, &["ANY"]);
    fails(write(&one, output.clone().option("consistency", "most")).await, &["quorum"]);
    fails(read(keyspace.input("t").option("datacenter", "mars")).await, &["datacenter"]);

    let id = || Int64Array::from(vec![1]);
    for (rows, word) in [
        (batch!("id" => id(), "small" => Int32Array::from(vec![40_000])), "no room"),
        (batch!("id" => id(), "small" => Float64Array::from(vec![0.5])), "fraction"),
        (batch!("id" => id(), "at" => TimestampMicrosecondArray::from(vec![1])), "milliseconds"),
        (batch!("id" => id(), "at" => id()), "nothing was committed"),
        (batch!("id" => id(), "other" => id()), "no column `other`"),
        (batch!("id" => Int64Array::from(vec![None])), "has a null"),
        (batch!("small" => id()), "primary key"),
    ] {
        fails(write(&[rows], output.clone()).await, &[word]);
    }
    fails(write(&one, output.upsert(["text"])).await, &["primary key"]);
    fails(write(&one, keyspace.output("none", SaveMode::Append)).await, &["no such table", "--key"]);
    assert_eq!(rows(keyspace.input("t")).await, "0|NULL|NULL|0");
}
