//! Delta's modes, conflicts and features.

use serde_json::{Value as Json, json};

use super::*;

fn commit_file(table: &Path, version: u64) -> std::path::PathBuf {
    table.join(format!("_delta_log/{version:020}.json"))
}

pub(super) fn actions(table: &Path, version: u64) -> Vec<Json> {
    let text = std::fs::read_to_string(commit_file(table, version)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Changes the actions of a commit to what another program might have written.
pub(super) fn rewrite(table: &Path, version: u64, change: impl Fn(&mut Json)) {
    let mut all = actions(table, version);
    all.iter_mut().for_each(change);
    std::fs::write(commit_file(table, version), Vec::from_iter(all.iter().map(Json::to_string)).join("\n"))
        .unwrap();
}

/// A table with the row `1|a`, that protocol and configuration, and that metadata on its column `kind`.
async fn table_with(protocol: Json, configuration: Json, metadata: Json) -> tempfile::TempDir {
    let folder = folder_of([]);
    append(folder.path(), "delta", &[(1, "a")]).await;
    rewrite(folder.path(), 0, |action| {
        action.get_mut("protocol").into_iter().for_each(|own| *own = protocol.clone());
        if let Some(table) = action.get_mut("metaData") {
            let mut schema: Json = serde_json::from_str(table["schemaString"].as_str().unwrap()).unwrap();
            schema["fields"][1]["metadata"] = metadata.clone();
            (table["configuration"], table["schemaString"]) =
                (configuration.clone(), schema.to_string().into());
        }
    });
    folder
}

fn writer(version: u32) -> Json {
    json!({"minReaderVersion": 1, "minWriterVersion": version})
}

#[tokio::test]
async fn every_version_stays_readable_past_overwrites_and_checkpoints() {
    let folder = folder_of([]);
    let table = folder.path();
    write(&rows(&[(0, "a"), (0, "b")]), Output::new(table).format("delta").partition_by(["kind"]))
        .await
        .unwrap();
    assert!(actions(table, 0).contains(&json!({"protocol": writer(2)})));
    for id in 1..=11 {
        write(&rows(&[(id, "b")]), Output::new(table).mode(SaveMode::OverwritePartitions)).await.unwrap();
    }
    write(&rows(&[(12, "c")]), Output::new(table).mode(SaveMode::Overwrite)).await.unwrap();
    assert_eq!(rows_at(Input::new(table).option("version", 3)).await, "0|a 3|b");
    fails(read(Input::new(table).option("version", 13)).await, &["no version 13", "12"]);
    for version in 0..=12 {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400 * (version + 1));
        std::fs::File::open(commit_file(table, version)).unwrap().set_modified(time).unwrap();
    }
    assert_eq!(rows_at(Input::new(table).option("as_of", "1970-01-06T12:00:00Z")).await, "0|a 4|b");
    fails(read(Input::new(table).option("as_of", "1970-01-01")).await, &["no version of that time"]);
    (0..10).for_each(|version| std::fs::remove_file(commit_file(table, version)).unwrap());
    assert_eq!(rows_at(Input::new(table).option("version", 11)).await, "0|a 11|b");
    assert_eq!(rows_at(table).await, "12|c");
    fails(read(Input::new(table).option("version", 3)).await, &["version 3", "later"]);
}

#[tokio::test]
async fn an_overwrite_fails_only_if_a_rival_has_changed_what_it_replaces() {
    let folder = folder_of([]);
    let output = |mode| Output::new(folder.path()).format("delta").partition_by(["kind"]).mode(mode);
    write(&rows(&[(1, "a"), (2, "b")]), output(SaveMode::Error)).await.unwrap();
    let whole = Waiting::with(rows(&[(3, "a")]), output(SaveMode::Overwrite)).await;
    let of_a = Waiting::with(rows(&[(4, "a")]), output(SaveMode::OverwritePartitions)).await;
    let of_b = Waiting::with(rows(&[(5, "b")]), output(SaveMode::OverwritePartitions)).await;
    append(folder.path(), "delta", &[(6, "b")]).await;
    fails(whole.commit().await, &["another writer", "again"]);
    fails(of_b.commit().await, &["another writer"]);
    of_a.commit().await.unwrap();
    assert_eq!(rows_at(folder.path()).await, "2|b 4|a 6|b");
    assert_eq!(files_in(folder.path()).iter().filter(|file| file.ends_with(".parquet")).count(), 4);
}

#[tokio::test]
async fn a_job_that_rewrites_the_table_it_read_drops_no_later_commit() {
    let (folder, session) =
        (folder_of([]), overhand_shuffle::Session::new(overhand_connectors::registry()).unwrap());
    append(folder.path(), "delta", &[(1, "a")]).await;
    let stale = session.read(folder.path()).await.unwrap();
    append(folder.path(), "delta", &[(2, "b")]).await;
    let overwrite = || Output::new(folder.path()).mode(SaveMode::Overwrite);
    fails(stale.write(overwrite()).await, &["another writer"]);
    session
        .read(folder.path())
        .await
        .unwrap()
        .filter_sql("id > 1")
        .unwrap()
        .write(overwrite())
        .await
        .unwrap();
    assert_eq!(rows_at(folder.path()).await, "2|b");
    let first = session.read(Input::new(folder.path()).option("version", 0)).await.unwrap();
    first.write(overwrite()).await.unwrap();
    assert_eq!(rows_at(folder.path()).await, "1|a");
}

#[tokio::test]
async fn an_upsert_rewrites_only_the_files_with_its_keys_and_sees_rivals_rows() {
    let folder = folder_of([]);
    let upsert = || Output::new(folder.path()).upsert(["id"]);
    append(folder.path(), "delta", &[(1, "a"), (2, "a"), (2, "twice")]).await;
    append(folder.path(), "delta", &[(0, "b"), (9, "b")]).await;
    let waiting = Waiting::with(rows(&[(2, "new"), (3, "new")]), upsert()).await;
    append(folder.path(), "delta", &[(3, "rival"), (4, "rival")]).await;
    waiting.commit().await.unwrap();
    assert_eq!(rows_at(folder.path()).await, "0|b 1|a 2|new 3|new 4|rival 9|b");
    assert_eq!(actions(folder.path(), 3).iter().filter(|action| action.get("remove").is_some()).count(), 2);
    let before = files_in(folder.path());
    fails(write(&rows(&[(7, "x"), (7, "y")]), upsert()).await, &["key 7 twice"]);
    fails(
        write(
            &[batch!("id" => Int64Array::from(vec![None]), "kind" => StringArray::from(vec!["x"]))],
            upsert(),
        )
        .await,
        &["null"],
    );
    fails(write(&[batch!("id" => Int64Array::from(vec![1]))], upsert()).await, &["whole rows", "`kind`"]);
    assert_eq!(files_in(folder.path()), before);
}

#[tokio::test]
async fn an_upsert_of_more_keys_than_one_bucket_holds_finds_them_all() {
    let folder = folder_of([]);
    let numbered = |ids: std::ops::Range<i64>, mark: i64| {
        [
            batch!("id" => Int64Array::from_iter_values(ids.clone()), "mark" => Int64Array::from_value(mark, ids.count())),
        ]
    };
    write(&numbered(0..100_000, 0), Output::new(folder.path()).format("delta")).await.unwrap();
    write(&numbered(2..120_000, 1), Output::new(folder.path()).upsert(["id"])).await.unwrap();
    assert_eq!(scan(folder.path(), "mark = 0").await.0, "0|0 1|0");
    assert_eq!(crate::support::row_count(&read(folder.path()).await.unwrap()), 120_000);
}

#[tokio::test]
async fn rounded_statistics_skip_no_file_that_has_a_wanted_row() {
    let (folder, long) = (folder_of([]), format!("{}😀", "x".repeat(32)));
    let exact = batch!(
        "at" => TimestampMicrosecondArray::from(vec![456_789]).with_timezone("UTC"),
        "text" => StringArray::from(vec![long.clone()]),
        "big" => Decimal128Array::from(vec![10_i128.pow(18) + 1]).with_precision_and_scale(30, 0).unwrap(),
        "float" => Float64Array::from(vec![f64::NAN]),
    );
    write(&[exact], Output::new(folder.path()).format("delta")).await.unwrap();
    let bounds =
        |text: String| json!({"at": "1970-01-01T00:00:00.456Z", "text": text, "big": 1e18, "float": 1.0});
    let stats = json!({"numRecords": 1, "minValues": bounds("x".repeat(32)), "maxValues": bounds("x".repeat(32) + "\u{fffd}")});
    rewrite(folder.path(), 0, |action| {
        action.get_mut("add").into_iter().for_each(|add| add["stats"] = stats.to_string().into())
    });
    for filter in [
        "at > TIMESTAMP '1970-01-01 00:00:00.4565'",
        &format!("text = '{long}'"),
        "big = 1000000000000000001",
        "float > 2",
    ] {
        assert_ne!(scan(folder.path(), filter).await.0, "", "{filter}");
    }
    assert_eq!(scan(folder.path(), "at > TIMESTAMP '1970-01-01 00:00:01'").await.1, 0);
}

#[tokio::test]
async fn a_feature_is_refused_by_name_for_reading_and_for_writing_apart() {
    let features = |readers: &[&str], writers: &[&str]| json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers});
    let unreadable = table_with(features(&["teleport"], &["teleport"]), json!({}), json!({})).await;
    assert_eq!(fails(read(unreadable.path()).await, &["teleport"]).kind(), ErrorKind::Unsupported);
    for (protocol, configuration, metadata, feature) in [
        (features(&[], &["teleport"]), json!({}), json!({}), "teleport"),
        (writer(4), json!({}), json!({"delta.generationExpression": "id"}), "generatedColumns"),
        (writer(6), json!({}), json!({"delta.identity.start": 1}), "identityColumns"),
        (
            writer(2),
            json!({}),
            json!({"delta.invariants": r#"{"expression":{"expression":"id > 0"}}"#}),
            "invariants",
        ),
        (writer(3), json!({"delta.constraints.odd": "soundex(kind) = 'A'"}), json!({}), "checkConstraints"),
        (writer(4), json!({"delta.enableChangeDataFeed": "true"}), json!({}), "changeDataFeed"),
        (writer(2), json!({"delta.appendOnly": "true"}), json!({}), "appendOnly"),
    ] {
        let folder = table_with(protocol, configuration, metadata).await;
        fails(write(&rows(&[(2, "b")]), Output::new(folder.path()).upsert(["id"])).await, &[feature]);
        assert_eq!(rows_at(folder.path()).await, "1|a");
    }
}

#[tokio::test]
async fn constraints_are_enforced_even_one_that_comes_during_a_write() {
    let (rules, declared) = (
        json!({"delta.constraints.small": "id < 9 AND kind <> 'x'"}),
        json!({"__CHAR_VARCHAR_TYPE_STRING": "varchar(2)"}),
    );
    let folder = table_with(writer(4), rules, declared).await;
    let output = || Output::new(folder.path()).mode(SaveMode::Append);
    fails(write(&rows(&[(2, "b"), (9, "b")]), output()).await, &["constraint `small`"]);
    fails(write(&[batch!("id" => Int64Array::from(vec![2]))], output()).await, &["constraint `small`"]);
    fails(write(&rows(&[(2, "abc")]), output()).await, &["VARCHAR(2)"]);
    write(&rows(&[(2, "éé")]), output()).await.unwrap();
    assert!(
        actions(folder.path(), 1)
            .iter()
            .all(|action| action.get("protocol").or(action.get("metaData")).is_none())
    );
    let waiting = Waiting::with(rows(&[(8, "c")]), output()).await;
    let mut stricter =
        actions(folder.path(), 0).into_iter().find(|action| action.get("metaData").is_some()).unwrap();
    stricter["metaData"]["configuration"]["delta.constraints.smaller"] = "id < 5".into();
    std::fs::write(commit_file(folder.path(), 2), stricter.to_string()).unwrap();
    fails(waiting.commit().await, &["constraints"]);
    assert_eq!(rows_at(folder.path()).await, "1|a 2|éé");
}

#[tokio::test]
async fn odd_names_get_column_mapping_and_an_empty_partition_value_is_refused() {
    let folder = folder_of([]);
    let odd = |kind: &str| {
        [batch!("order id" => Int64Array::from(vec![1]), "a=b" => StringArray::from(vec![kind]))]
    };
    let output = || Output::new(folder.path()).format("delta").partition_by(["a=b"]).mode(SaveMode::Append);
    fails(write(&odd(""), output()).await, &["`a=b`", "null"]);
    for kind in ["x", "y"] {
        let warnings = write(&odd(kind), output()).await.unwrap().warnings;
        assert_eq!(warnings.concat().contains("column mapping"), kind == "x");
    }
    assert_eq!(scan(folder.path(), r#""a=b" = 'y' AND "order id" = 1"#).await, ("1|y".into(), 1));
}

#[tokio::test]
async fn a_log_cannot_send_its_reader_to_a_web_address() {
    let folder = folder_of([]);
    append(folder.path(), "delta", &[(1, "a")]).await;
    rewrite(folder.path(), 0, |action| {
        action.get_mut("add").into_iter().for_each(|add| add["path"] = "http://127.0.0.1:9/a.parquet".into())
    });
    fails(read(folder.path()).await, &["in no bucket"]);
}

#[tokio::test]
async fn sparks_table_has_its_current_rows_and_columns() {
    let table = crate::support::data_file("lakes/spark-delta");
    assert_eq!(
        rows_at(Input::new(&table).option("version", 1)).await,
        "1|a|{x: 1}|old 2|b|{x: 2}|old 3|NULL|{x: 3}|old 4|x|{x: 4}|old"
    );
    assert_eq!(
        rows_at(&table).await,
        "1|a|{y: 1}|NULL 3|NULL|{y: 3}|NULL 4|x|{y: 4}|NULL 5000000000|x|{y: 5}|new"
    );
    assert_eq!(scan(&table, "key >= 2 AND note IS NULL").await.0, "3|NULL|{y: 3}|NULL 4|x|{y: 4}|NULL");
}
