//! Folders that another system's log governs.

use overhand_sdk::*;

use super::{by_k, rows, rows_at};
use crate::connectors::s3_server::Server;
use crate::connectors::{folder_of, write};
use crate::support::{fails, files_in, read};

const TABLES: [(&str, &str); 7] = [
    ("Delta Lake", "_delta_log/00000000000000000000.json"),
    ("Iceberg", "metadata/00001-9c12d441-03fe-4693-9a96-a0705ddf69c1.metadata.json"),
    ("Iceberg", "metadata/v2.gz.metadata.json"),
    ("Hudi", ".hoodie/hoodie.properties"),
    ("Paimon", "snapshot/snapshot-1"),
    ("Lance", "_versions/1.manifest"),
    ("Spark stream", "_spark_metadata/0"),
];

#[tokio::test]
async fn as_plain_files_they_are_refused_by_name_however_they_are_reached() {
    let server = Server::start(true).await;
    let bucket = server.folder.path().join("bucket");
    for (at, (system, marker)) in TABLES.into_iter().enumerate() {
        let table = format!("lake{at}/t");
        for (path, text) in [(marker, "{}"), ("data/k=1/part-0.csv", "n\n1\n")] {
            let path = bucket.join(&table).join(path);
            std::fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| std::fs::write(path, text))
                .unwrap();
        }
        let before = files_in(&bucket);
        for within in ["", "/data", "/data/k=1"] {
            let name = format!("{table}{within}");
            let local = bucket.join(&name);
            for input in [Input::new(&local), server.input(&name), Input::new(local.join("**/*.csv"))] {
                assert_eq!(fails(read(input.format("csv")).await, &[system]).kind(), ErrorKind::Unsupported);
            }
            let one_file = format!("{name}/a.csv");
            for mode in [SaveMode::Overwrite, SaveMode::Append] {
                for output in [
                    Output::new(&local),
                    server.output(&name),
                    Output::new(bucket.join(&one_file)),
                    server.output(&one_file),
                ] {
                    fails(write(&rows(&[(2, 2)]), output.format("csv").mode(mode)).await, &[system]);
                }
            }
        }
        fails(read(bucket.join(format!("lake{at}"))).await, &[system, &table]);
        assert_eq!(files_in(&bucket), before);
        assert_eq!(
            rows_at(bucket.join(&table).join("data/k=1/part-0.csv")).await,
            "1",
            "a file is what it is"
        );
        assert_eq!(
            rows_at(Input::new(bucket.join(&table).join("data")).option("ignore_log", true)).await,
            "1|1"
        );
    }
}

#[tokio::test]
async fn some_are_known_by_the_names_of_their_data() {
    for (system, path) in [
        ("Hive", "delta_0000001_0000001_0000/part-0.csv"),
        ("DuckLake", "ducklake-01970f3e-7c1a-7b52-9d0e-3a1f5c7e9b24.parquet"),
    ] {
        fails(read(folder_of([(path, b"n\n1\n")]).path()).await, &[system]);
    }
}

#[tokio::test]
async fn a_folder_that_only_has_such_a_name_is_read() {
    let folder = folder_of([
        ("metadata/a.csv", b"n\n1\n"),
        ("snapshot/b.csv", b"n\n2\n"),
        ("base_2024010/c.csv", b"n\n3\n"),
    ]);
    assert_eq!(rows_at(folder.path()).await, "1 2 3");
}

#[tokio::test]
async fn a_log_that_appears_during_a_write_stops_its_commit() {
    let folder = folder_of([]);
    write(&rows(&[(1, 1)]), by_k(folder.path(), SaveMode::Error)).await.unwrap();
    let overwrite = super::Waiting::with(rows(&[(2, 2)]), by_k(folder.path(), SaveMode::Overwrite)).await;
    std::fs::create_dir(folder.path().join("_delta_log")).unwrap();
    std::fs::write(folder.path().join(TABLES[0].1), "{}").unwrap();
    fails(overwrite.commit().await, &["Delta Lake"]);
    assert_eq!(rows_at(Input::new(folder.path()).option("ignore_log", true)).await, "1|1");
}
