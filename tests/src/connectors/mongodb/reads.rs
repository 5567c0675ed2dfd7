//! Types, bad documents, splits and pushdown.

use super::*;
use crate::support::lines;

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn every_type_is_read_and_a_copy_keeps_it() {
    let database = Database::with(
        r#"[{"_id": {"$oid": "00000000000000000000000a"}, "n": {"$numberLong": "9007199254740993"}, "x": 1.5, "s": "é", "b": true,
            "d": {"$numberDecimal": "-1.250000"}, "at": {"$date": "2024-01-02T03:04:05.678Z"}, "raw": {"$binary": {"base64": "/w==", "subType": "00"}},
            "u": {"$uuid": "11111111-1111-4111-8111-111111111111"}, "list": [[{"a": 1.0}], []], "c": {"a": "A", "b": null},
            "mixed": 1, "re": {"$regularExpression": {"pattern": "a", "options": "i"}}, "ts": {"$timestamp": {"t": 1, "i": 2}}, "a.b": {},
            "md5": {"$binary": {"base64": "/w==", "subType": "05"}}},
           {"_id": {"$oid": "00000000000000000000000b"}, "mixed": "1", "c": null}]"#,
    );
    let database = database.await;
    let (table, found) =
        (open(database.input("c")).await.unwrap(), lines(&read(database.input("c")).await.unwrap()));
    let expected = [
        "00000000000000000000000a|9007199254740993|1.5|é|true|-1.250000|2024-01-02T03:04:05.678Z|ff|11111111-1111-4111-8111-111111111111",
        r#"[[{a: 1.0}], []]|{a: A, b: NULL}|1|{"$regularExpression":{"pattern":"a","options":"i"}}|{"$timestamp":{"t":1,"i":2}}|{}"#,
        r#"{"$binary":{"base64":"/w==","subType":"05"}}"#,
    ];
    assert_eq!(found[0], expected.join("|"));
    assert!(found[1].ends_with(r#"|NULL|NULL|"1"|NULL|NULL|NULL|NULL"#), "{}", found[1]);
    assert!(
        table.warnings().len() == 5 && table.warnings()[0].contains("`mixed` is read as Extended JSON"),
        "{:?}",
        table.warnings()
    );
    assert_eq!(filtered(&table, &["a.b"], "_id < '00000000000000000000000b'").await, ("{}".into(), 1));
    assert_eq!(filtered(&table, &["s"], "u = '11111111-1111-4111-8111-111111111111'").await, ("é".into(), 1));

    write(&read(database.input("c")).await.unwrap(), database.output("copy", SaveMode::Error)).await.unwrap();
    assert_eq!(database.documents("copy").await[0], database.documents("c").await[0]);
    let given = database.typed("x DECIMAL(4,2), d DECIMAL(3,2), at TIMESTAMP, c MAP<TEXT, TEXT>, N INT");
    assert!(open(given.clone()).await.unwrap().warnings()[0].contains("`N`"));
    assert_eq!(
        rows(given).await,
        "1.50|-1.25|2024-01-02T03:04:05.678|{a: A, b: NULL}|NULL NULL|NULL|NULL|NULL|NULL"
    );
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn what_the_sample_lacks_is_never_dropped_or_nulled() {
    for (odd, words) in [
        (r#""n": 1, "extra": 2"#, &["a field `extra`", "infer_rows=all"][..]),
        (r#""c": {"a": "A", "extra": 2}"#, &["column `c`", "a field `extra`"]),
        (r#""c": {"b": 5}"#, &["column `c`", "field `b`", "5 is not a value of type TEXT"]),
        (r#""c": 5"#, &["column `c`", "5 is not"]),
        (r#""n": 1.5"#, &["column `n`", "1.5 is not a value of type BIGINT"]),
        (r#""n": "1""#, &["column `n`", "text_columns"]),
    ] {
        let usual = r#""n": 1, "c": {"a": "A", "b": null}"#;
        let database = Database::with(&format!(
            r#"[{{"_id": 1, {usual}}}, {{"_id": 2, {odd}}}, {{"_id": 3, {usual}}}]"#
        ))
        .await;
        let (input, folder) = (database.input("c").option("infer_rows", 2), tempfile::tempdir().unwrap());
        fails(read(input.clone()).await, &[&["the document with _id 2", "rejects=FILE"], words].concat());
        assert_eq!(lines(&read(input.clone().option("infer_rows", "all")).await.unwrap()).len(), 3);
        let table = open(input.option("rejects", folder.path().join("r").display())).await.unwrap();
        assert_eq!(filtered(&table, &["_id"], "_id > 0").await.0, "1 3");
        assert!(std::fs::read_to_string(folder.path().join("r")).unwrap().contains(r#"{""_id"":2,"#));
    }
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_filter_has_the_meaning_of_the_sdk() {
    let database = Database::with(r#"[{"_id": 1, "x": 1}, {"_id": 2, "x": 2.0}, {"_id": 3}, {"_id": 4, "x": null}, {"_id": 5, "x": 7}]"#).await;
    let (table, count) = (open(database.typed("_id INT, x INT")).await.unwrap(), [ScanAggregate::CountRows]);
    assert_eq!(filtered(&table, &["_id"], "x != 1").await, ("2 5".into(), 2));
    assert_eq!(filtered(&table, &["_id"], "x IS NULL").await, ("3 4".into(), 2));
    assert_eq!(
        answer(&table, "x > 2", &[ScanAggregate::CountRows, ScanAggregate::Max("x".into())]).await.unwrap(),
        "1 7"
    );
    assert_eq!(
        answer(&table, "x > 9", &[ScanAggregate::CountRows, ScanAggregate::Min("_id".into())]).await.unwrap(),
        "0 NULL"
    );
    assert_eq!(answer(&table, "x = 2", &count).await, None);

    for (odd, filter) in [(doc! { "_id": 6, "x": [1, 2] }, "x = 1"), (doc! { "_id": 7, "x": "8" }, "x > 7")] {
        database.insert("c", vec![odd]).await;
        let scan = table.scan().select(["_id"]).filter(filter.parse().unwrap()).build().unwrap();
        fails(scan.collect().await, &["column `x`", "is not a value of type INT"]);
        assert_eq!(answer(&table, filter, &count).await, None);
    }
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn ids_of_any_type_are_each_in_one_split() {
    let (database, id) = (Database::new().await, |n: i32| match n % 6 {
        0 => doc! { "_id": n },
        1 => doc! { "_id": f64::from(n) + 0.5 },
        2 => doc! { "_id": format!("${n}") },
        3 => doc! { "_id": { "z": n, "a": [n] } },
        4 => doc! { "_id": mongodb::bson::DateTime::from_millis(n.into()) },
        _ if n == 5 => doc! { "_id": null },
        _ if n == 11 => doc! { "_id": f64::NAN },
        _ => doc! {},
    });
    database
        .insert("c", (0..600).map(|n| id(n).into_iter().chain(doc! { "id": n }).collect()).collect())
        .await;
    let scan =
        open(database.typed("id BIGINT").option("split_bytes", 700)).await.unwrap().scan().build().unwrap();
    let plan = scan.plan().await.unwrap();
    assert!(
        plan.splits.len() > 20 && plan.statistics.rows.value().is_some_and(|rows| (600..650).contains(rows))
    );
    assert_ids(&scan.collect().await.unwrap(), 600);
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn nested_fields_are_fetched_and_filtered_alone() {
    let database = Database::new().await;
    database
        .insert(
            "c",
            (0..50)
                .map(|n| doc! { "_id": n, "a": { "b": { "c": n }, "wide": "w".repeat(10_000) } })
                .collect(),
        )
        .await;
    let path = ["a", "b", "c"].map(String::from).to_vec();
    let table = open(database.input("c")).await.unwrap().with_nested_fields(&[path]).unwrap();
    assert_eq!(filtered(&table, &["a.b.c"], r#""a.b.c" > 47"#).await, ("48 49".into(), 2));
    let narrow = open(database.typed("a STRUCT<b STRUCT<c INT>>")).await.unwrap();
    for scan in [table.scan().select(["a.b.c"]), narrow.scan()].map(|scan| scan.build().unwrap()) {
        assert_eq!(lines(&scan.collect().await.unwrap()).len(), 50);
        assert!(scan.request().metrics.bytes_read() < 10_000);
    }
    database.insert("c", vec![doc! { "_id": 50, "a": { "b": 5 } }]).await;
    for scan in [table.scan().select(["a.b.c"]), narrow.scan()] {
        fails(scan.build().unwrap().collect().await, &["_id 50", "5 is not"]);
    }
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_pipeline_or_a_view_is_read_with_pushdown_and_changes_nothing() {
    let database = Database::with(r#"[{"k": "a", "n": 1}, {"k": "a", "n": 2}, {"k": "b", "n": 9}]"#).await;
    let stages = r#"[{"$match": {"n": {"$gt": {"$numberLong": "0"}}}}, {"$group": {"_id": "$k", "total": {"$sum": "$n"}}}]"#;
    let pipeline: Vec<Document> = serde_json::from_str(stages).unwrap();
    database.own.run_command(doc! { "create": "v", "viewOn": "c", "pipeline": pipeline }).await.unwrap();
    for input in [database.input("c").option("pipeline", stages), database.input("v")] {
        let table = open(input).await.unwrap();
        assert_eq!(filtered(&table, &["_id", "total"], "total < 5").await, ("a|3".into(), 1));
        assert_eq!(answer(&table, "", &[ScanAggregate::CountRows]).await.unwrap(), "2");
    }
    fails(read(database.input("c").option("pipeline", r#"[{"$out": "c"}]"#)).await, &["would write"]);
    fails(read(database.input("c").option("pipeline", "[{private: 1}]")).await, &["line 1, column 3"]);
    fails(read(database.input("C")).await, &["no such collection", "letter case"]);
}
