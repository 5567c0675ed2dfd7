//! Upserts, and what a failed write leaves.

use super::*;

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn an_upsert_keeps_other_fields_and_takes_no_value_for_an_operator() {
    let database =
        Database::with(r#"[{"_id": {"$oid": "00000000000000000000000a"}, "k": "$x", "kept": 1, "n": 1}]"#)
            .await;
    let job = [
        batch!("_id" => StringArray::from(vec!["00000000000000000000000a"]), "n" => Int32Array::from(vec![None])),
    ];
    write(&job, database.output("c", SaveMode::Error).upsert(["_id"]).option("object_ids", "_id"))
        .await
        .unwrap();
    assert_eq!(rows(database.typed("k TEXT, kept INT, n INT")).await, "$x|1|NULL");

    let (job, by_k) = (
        [batch!("k" => StringArray::from(vec!["$x", "y"]), "n" => StringArray::from(vec!["$kept"; 2]))],
        ["k"],
    );
    fails(
        write(&job, database.output("c", SaveMode::Error).upsert(by_k)).await,
        &["needs an index", "nothing was committed"],
    );
    database
        .own
        .run_command(doc! { "createIndexes": "c", "indexes": [{ "key": { "k": 1 }, "name": "k" }] })
        .await
        .unwrap();
    write(&job, database.output("c", SaveMode::Error).upsert(by_k)).await.unwrap();
    assert_eq!(rows(database.typed("k TEXT, kept INT, n TEXT")).await, "$x|1|$kept y|NULL|$kept");

    let dotted = [batch!("k" => Int32Array::from(vec![1]), "a.b" => Int32Array::from(vec![1]))];
    fails(write(&dotted, database.output("c", SaveMode::Error).upsert(by_k)).await, &["`a.b`", "path"]);
    let null = [batch!("k" => Int32Array::from(vec![None]))];
    fails(write(&null, database.output("c", SaveMode::Error).upsert(by_k)).await, &["`k` has a null"]);
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_failure_says_what_it_leaves() {
    let database = Database::with(r#"[{"_id": 2}]"#).await;
    let ids = [batch!("_id" => Int32Array::from(vec![1, 2, 3]))];
    let error = fails(
        write(&ids, database.output("c", SaveMode::Append)).await,
        &["duplicate key", "upsert", "may have been written"],
    );
    assert_eq!(error.commit_outcome(), Some(CommitOutcome::Partial));
    fails(
        write(&ids, database.output("c", SaveMode::Overwrite)).await,
        &["no mode overwrite", "error, append, ignore, upsert"],
    );
    for (column, word) in [
        (batch!("t" => TimestampMicrosecondArray::from(vec![1])), "milliseconds"),
        (batch!("t" => Time32SecondArray::from(vec![1])), "no type"),
        (batch!("t" => Decimal128Array::from(vec![10_i128.pow(37) + 1])), "34 digits"),
    ] {
        fails(write(&[column], database.output("c", SaveMode::Append)).await, &["column `t`", word]);
    }
    assert_eq!(rows(database.input("c")).await, "1 2");
}
