//! Iceberg's snapshots, transforms and deletes.

use serde_json::{Value as Json, json};

use super::*;

fn metadata(table: &Path, version: u32) -> Json {
    serde_json::from_slice(&std::fs::read(table.join(format!("metadata/v{version}.metadata.json"))).unwrap())
        .unwrap()
}

fn store(table: &Path, name: &str, metadata: &Json) {
    std::fs::write(table.join("metadata").join(name), metadata.to_string()).unwrap();
}

#[tokio::test]
async fn the_past_is_read_by_snapshot_tag_time_or_metadata_file() {
    let folder = folder_of([]);
    let table = folder.path();
    append(table, "iceberg", &[(1, "a")]).await;
    append(table, "iceberg", &[(2, "b")]).await;
    let (first, mut latest) = (metadata(table, 1)["current-snapshot-id"].clone(), metadata(table, 2));
    latest["refs"]["audited"] = json!({"snapshot-id": first, "type": "tag"});
    latest["snapshot-log"][0]["timestamp-ms"] = 86_400_000.into();
    store(table, "v2.metadata.json", &latest);
    for (key, value) in [("snapshot", &*first.to_string()), ("snapshot", "audited"), ("as_of", "2000-01-01")]
    {
        assert_eq!(rows_at(Input::new(table).option(key, value)).await, "1|a");
    }
    assert_eq!(rows_at(table.join("metadata/v1.metadata.json")).await, "1|a");
    fails(read(Input::new(table).option("as_of", "1970-01-01")).await, &["no snapshot"]);
    fails(read(Input::new(table).option("snapshot", 7)).await, &["no snapshot", "7"]);
    assert_eq!(std::fs::read_to_string(table.join("metadata/version-hint.text")).unwrap(), "2");
    std::fs::write(table.join("metadata/version-hint.text"), "1").unwrap();
    assert_eq!(rows_at(table).await, "1|a 2|b");
}

#[tokio::test]
async fn transforms_rule_files_out_and_never_a_wanted_row() {
    let all = varied_rows().project(&[0, 4, 5, 6, 7]).unwrap();
    for spec in [
        "bucket(3, id), year(day)",
        "truncate(1, te\"xt), truncate(10000, price)",
        "month(at), truncate(20, id)",
    ] {
        let folder = folder_of([]);
        write(
            std::slice::from_ref(&all),
            Output::new(folder.path()).format("iceberg").option("partition_spec", spec),
        )
        .await
        .unwrap();
        let open = async || overhand_connectors::registry().open(folder.path()).await;
        Conformance::new().cases(40).expect_rows([all.clone()]).check_source(open).await.unwrap();
    }
    let folder = folder_of([]);
    let output = |spec| Output::new(folder.path()).format("iceberg").option("partition_spec", spec);
    fails(
        write(std::slice::from_ref(&all), output("week(day)")).await,
        &["partition_spec", "bucket(16, id)"],
    );
    fails(write(&[all], output("hour(day)")).await, &["cannot partition by `day`"]);
}

#[tokio::test]
async fn what_the_crate_cannot_write_is_refused_with_a_cure() {
    let folder =
        folder_of([("a.csv", b"n,u,at\n1,123e4567-e89b-12d3-a456-426614174000,1969-12-31T23:59:59.5Z\n")]);
    let schema = parse_schema("n INT, u UUID, at TIMESTAMPTZ").unwrap();
    let all = read(Input::new(folder.path().join("a.csv")).schema(schema)).await.unwrap();
    let output = || Output::new(folder.path().join("t")).format("iceberg");
    fails(write(&all, output().partition_by(["u"])).await, &["bucket(16, u)"]);
    fails(write(&all, output().partition_by(["at"])).await, &["day(at)"]);
    fails(
        write(&all, output().partition_by(["n"]).mode(SaveMode::OverwritePartitions)).await,
        &["one of error, append"],
    );
    write(&all, output().option("partition_spec", "bucket(16, u), day(at)")).await.unwrap();
}

#[tokio::test]
async fn a_folder_that_a_catalog_governs_is_read_with_a_warning_and_never_written() {
    let folder = folder_of([]);
    let (table, name) = (folder.path(), "00001-9c12d441-03fe-4693-9a96-a0705ddf69c1.metadata.json");
    append(table, "iceberg", &[(1, "a")]).await;
    let only = metadata(table, 1);
    store(table, name, &only);
    for gone in ["v1.metadata.json", "version-hint.text"] {
        std::fs::remove_file(table.join("metadata").join(gone)).unwrap();
    }
    crate::connectors::look_at(table, &[])
        .await
        .unwrap()
        .is("id BIGINT, kind TEXT", "1|a")
        .warns(&["catalog", name]);
    fails(write(&rows(&[(2, "b")]), Output::new(table).mode(SaveMode::Append)).await, &["a catalog governs"]);
    store(table, &name.replace("9c12", "0000"), &only);
    fails(read(table).await, &["several metadata files"]);
}

#[tokio::test]
async fn a_later_format_version_and_a_cut_manifest_are_refused() {
    let folder = folder_of([]);
    append(folder.path(), "iceberg", &[(1, "a")]).await;
    let manifest = folder
        .path()
        .join(files_in(folder.path()).into_iter().find(|file| file.ends_with("-m0.avro")).unwrap());
    let bytes = std::fs::read(&manifest).unwrap();
    let header = bytes.windows(16).position(|own| own == &bytes[bytes.len() - 16..]).unwrap() + 16;
    for length in [0, 30, header, bytes.len() - 20] {
        std::fs::write(&manifest, &bytes[..length]).unwrap();
        fails(read(folder.path()).await, &["-m0.avro"]);
    }
    let mut later = metadata(folder.path(), 1);
    later["format-version"] = 3.into();
    store(folder.path(), "v2.metadata.json", &later);
    fails(read(folder.path()).await, &["format version 3"]);
}

#[tokio::test]
async fn an_append_follows_a_rivals_new_column() {
    let folder = folder_of([]);
    append(folder.path(), "iceberg", &[(1, "a")]).await;
    let waiting = Waiting::with(rows(&[(2, "b")]), Output::new(folder.path()).mode(SaveMode::Append)).await;
    let mut wider = metadata(folder.path(), 1);
    let mut schema = wider["schemas"][0].clone();
    (schema["schema-id"], schema["fields"][1]) =
        (1.into(), json!({"id": 3, "name": "kind", "required": false, "type": "long"}));
    wider["schemas"].as_array_mut().unwrap().push(schema);
    (wider["current-schema-id"], wider["last-column-id"]) = (1.into(), 3.into());
    store(folder.path(), "v2.metadata.json", &wider);
    waiting.commit().await.unwrap();
    assert_eq!(rows_at(folder.path()).await, "1|NULL 2|NULL");
}

/// It lies elsewhere than Spark wrote it. Its equality delete of `x` came before the last row, and spares the null.
#[tokio::test]
async fn sparks_table_has_its_current_rows_and_columns() {
    let table = crate::support::data_file("lakes/spark-iceberg");
    assert_eq!(rows_at(&table).await, "1|a|{y: 1}|NULL 3|NULL|{y: 3}|NULL 5000000000|x|{y: 5}|new");
    assert_eq!(scan(&table, r#""the kind" = 'x'"#).await.0, "5000000000|x|{y: 5}|new");
    let keys =
        overhand_connectors::registry().open(&table).await.unwrap().scan().select(["key"]).build().unwrap();
    assert_eq!(sorted(lines(&keys.collect().await.unwrap())), ["1", "3", "5000000000"]);
    fails(write(&rows(&[(2, "b")]), Output::new(&table).mode(SaveMode::Append)).await, &["moved"]);
}

#[tokio::test]
async fn a_catalog_is_sent_the_token_and_no_error_repeats_it() {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("iceberg+http://{}/api/shop.sales", listener.local_addr().unwrap());
    // It answers with what it was sent, as a careless one might.
    let catalog = std::thread::spawn(move || {
        let mut connection = listener.accept().unwrap().0;
        let head =
            BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(head).join(" ");
        write!(connection, "HTTP/1.1 401 Unauthorized\r\ncontent-length: {}\r\n\r\n{head}", head.len())
            .unwrap();
        head
    });
    let error = fails(read(Input::new(url).option("catalog_token", "hunter2")).await, &["denies", "401"]);
    let head = catalog.join().unwrap();
    assert!(head.starts_with("GET /api/v1/config") && head.contains("Bearer hunter2"), "{head}");
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}
