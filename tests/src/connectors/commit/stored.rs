//! Folders as killed writers left them, of this format and of release 0.1.0.

use std::time::{Duration, SystemTime};

use overhand_sdk::*;
use tempfile::TempDir;

use super::{by_k, rows, rows_at};
use crate::connectors::{folder_of, write};
use crate::support::{data_file, fails, files_in, read};

const OLD: &str = "1|1 2|2";
const NEW: &str = "3|2 4|3";
/// Each is an overwrite of `OLD` by `NEW`, and has the rows that it must read as.
const KILLED: [(&str, &str); 5] = [
    ("journal-v1/moving", OLD),
    ("journal-v1/deleting", NEW),
    ("commit-log-v1/moving", OLD),
    ("commit-log-v1/claimed", NEW),
    ("commit-log-v1/deleting", NEW),
];

fn copy_of(name: &str, age: Duration) -> TempDir {
    let copy = TempDir::new().unwrap();
    let source = data_file(name).join(".");
    assert!(
        std::process::Command::new("cp").arg("-r").args([&*source, copy.path()]).status().unwrap().success()
    );
    for file in files_in(copy.path()) {
        std::fs::File::open(copy.path().join(file)).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }
    copy
}

#[tokio::test]
async fn half_committed_folders_read_as_one_version() {
    for (name, expected) in KILLED {
        assert_eq!(rows_at(data_file(name)).await, expected, "{name}");
        assert_eq!(rows_at(data_file(name).join("*/*.csv")).await, expected, "{name}");
        assert_eq!(
            rows_at(data_file(name).join("k=2")).await,
            if expected == OLD { "2" } else { "3" },
            "{name}"
        );
    }
    let both = rows_at(Input::new(data_file("commit-log-v1").join("[cm]*")).format("csv")).await;
    assert_eq!(both, format!("{OLD} {NEW}"));
}

#[tokio::test]
async fn a_later_write_goes_on_from_that_version_and_clears_what_is_dead() {
    for (name, expected) in KILLED {
        for (age, mode) in [(0, SaveMode::Append), (2, SaveMode::Append), (2, SaveMode::Overwrite)] {
            let copy = copy_of(name, Duration::from_secs(age * 3600));
            write(&rows(&[(9, 9)]), by_k(copy.path(), mode).format("csv")).await.unwrap();
            let expected =
                if mode == SaveMode::Append { format!("{expected} 9|9") } else { "9|9".to_owned() };
            assert_eq!(rows_at(copy.path()).await, expected, "{name}");
            let files = files_in(copy.path());
            assert!(age == 0 || files.len() == 1 + expected.split(' ').count(), "{name}: {files:?}");
        }
    }
}

#[tokio::test]
async fn an_overwrite_of_a_partition_folder_gives_way_to_a_commit_of_its_table_unless_that_is_dead() {
    for (age, partition, expected) in [(0, 2, OLD), (0, 7, "1|1 2|2 9|7"), (2, 2, "1|1 9|2")] {
        let copy = copy_of("commit-log-v1/moving", Duration::from_secs(age * 3600));
        let to =
            Output::new(copy.path().join(format!("k={partition}"))).format("csv").mode(SaveMode::Overwrite);
        let outcome = write(&rows(&[(9, 9)]).map(|rows| rows.project(&[0]).unwrap()), to).await;
        assert_eq!((outcome.is_ok(), rows_at(copy.path()).await.as_str()), (expected != OLD, expected));
    }
}

#[tokio::test]
async fn a_write_to_a_table_clears_what_a_dead_writer_left_in_a_partition_folder() {
    for name in ["commit-log-v1/moving", "commit-log-v1/claimed", "commit-log-v1/deleting"] {
        let (table, killed) = (folder_of([]), copy_of(name, Duration::from_secs(7200)));
        std::fs::rename(killed.path(), table.path().join("n=1")).unwrap();
        let [rows] = rows(&[(9, 9)]);
        let to = Output::new(table.path()).partition_by(["k"]).mode(SaveMode::Overwrite);
        write(&[rows], to).await.unwrap();
        let files = files_in(table.path());
        assert_eq!(files.iter().filter(|file| !file.ends_with("_SUCCESS")).count(), 1, "{name}: {files:?}");
    }
}

#[tokio::test]
async fn an_overwrite_clears_at_once_what_the_first_release_left() {
    for name in ["journal-v1/moving", "journal-v1/deleting"] {
        let copy = copy_of(name, Duration::ZERO);
        std::fs::write(copy.path().join("_SUCCESS#1"), "").unwrap();
        write(&rows(&[(9, 9)]), by_k(copy.path(), SaveMode::Overwrite)).await.unwrap();
        assert_eq!((files_in(copy.path()).len(), std::fs::read_dir(copy.path()).unwrap().count()), (2, 3));
    }
}

#[tokio::test]
async fn a_journal_cannot_have_files_outside_the_table_deleted() {
    let journal = br#"{"add":["../other/part-0.csv"],"remove":[]}"#;
    let folder = folder_of([
        ("other/part-0.csv", b"n\n1\n"),
        ("t/_overhand-log/v1.journal.0000000000000001.0000000000000002", journal),
    ]);
    let report = write(&rows(&[(9, 9)]), folder.path().join("t")).await.unwrap();
    assert!(report.warnings[0].contains("../other/part-0.csv"), "{:?}", report.warnings);
    assert_eq!(rows_at(folder.path().join("other")).await, "1");
}

#[tokio::test]
async fn a_log_of_a_later_format_or_a_damaged_one_is_refused() {
    for (file, word) in [("v2.anything", "newer release"), ("v1.claim.0000000001", "damaged")] {
        let folder = folder_of([("part-0.csv", b"n\n1\n"), (&format!("_overhand-log/{file}"), b"?")]);
        fails(read(folder.path()).await, &[word]);
        fails(write(&rows(&[(9, 9)]), Output::new(folder.path()).mode(SaveMode::Overwrite)).await, &[word]);
    }
}
