//! Save modes, and commits that lose nothing.

use overhand_connectors::registry;
use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::*;
use overhand_shuffle::Session;

use super::{folder_of, write};
use crate::support::{batch, fails, files_in, lines, read, sorted};

/// A partition for each number.
fn parts(numbers: &[i64]) -> Vec<RecordBatch> {
    numbers.iter().map(|number| batch!("n" => Int64Array::from(vec![*number]))).collect()
}

async fn rows_at(path: &std::path::Path) -> String {
    sorted(lines(&read(path).await.unwrap())).join(" ")
}

#[tokio::test]
async fn a_folder_has_numbered_parts_and_a_success_marker() {
    let folder = folder_of([]);
    write(&parts(&[1, 2]), folder.path()).await.unwrap();
    let files = files_in(folder.path());
    assert_eq!((files.len(), files[0].as_str()), (3, "_SUCCESS"));
    assert!(files[1].starts_with("part-00000-") && files[2].starts_with("part-00001-"));
    assert!(files[1].ends_with(".parquet"));
}

#[tokio::test]
async fn the_four_modes() {
    let folder = folder_of([]);
    for name in ["parts", "one.csv"] {
        let path = folder.path().join(name);
        let save = async |numbers: &[i64], mode| write(&parts(numbers), Output::new(&path).mode(mode)).await;
        save(&[1, 2], SaveMode::Error).await.unwrap();
        assert_eq!(
            fails(save(&[3], SaveMode::Error).await, &[name, "overwrite"]).kind(),
            ErrorKind::AlreadyExists
        );
        assert!(save(&[3], SaveMode::Ignore).await.unwrap().skipped);
        assert_eq!(rows_at(&path).await, "1 2");
        save(&[3], SaveMode::Overwrite).await.unwrap();
        assert_eq!(rows_at(&path).await, "3");
        let appended = save(&[4], SaveMode::Append).await;
        assert_eq!(
            (appended.is_ok(), rows_at(&path).await.as_str()),
            if name == "parts" { (true, "3 4") } else { (false, "3") }
        );
    }
}

#[tokio::test]
async fn overwriting_keeps_files_that_are_not_a_tables_and_may_read_its_own_output() {
    let folder = folder_of([("mine/notes.txt", b"keep")]);
    let overwrite = |name| Output::new(folder.path().join(name)).mode(SaveMode::Overwrite);
    fails(write(&parts(&[1]), overwrite("mine")).await, &["notes.txt"]);
    assert_eq!(files_in(folder.path()), ["mine/notes.txt"]);

    write(&parts(&[1, 2, 3]), overwrite("t")).await.unwrap();
    let own = Session::new(registry()).unwrap().read(folder.path().join("t")).await.unwrap();
    own.filter(col("n").gt(1)).unwrap().write(overwrite("t")).await.unwrap();
    assert_eq!(rows_at(&folder.path().join("t")).await, "2 3");
}

#[tokio::test]
async fn a_table_with_no_rows_keeps_its_columns() {
    let folder = folder_of([]);
    for name in ["parts", "one.parquet", "one.csv"] {
        write(&[parts(&[1])[0].slice(0, 0)], folder.path().join(name)).await.unwrap();
        let table = registry().open(folder.path().join(name)).await.unwrap();
        assert_eq!(table.schema().field(0).name(), "n");
    }
}

#[tokio::test]
async fn only_the_committed_attempt_of_a_task_shows() {
    let (folder, rows) = (folder_of([]), parts(&[1, 2]));
    let sink = registry().sink(&folder.path().into()).await.unwrap();
    let job = WriteJob::new(JobId(1), rows[0].schema(), SaveMode::Error);
    sink.begin(&job).await.unwrap();
    let mut messages = Vec::new();
    for (rows, attempt) in rows.into_iter().zip(0..) {
        let mut writer = sink.writer(&job, TaskAttempt::new(0, attempt)).await.unwrap();
        writer.write(rows).await.unwrap();
        messages.push(writer.finish().await.unwrap());
    }
    assert!(read(folder.path()).await.is_err(), "nothing shows before the commit");
    sink.commit(&job, messages.split_off(1)).await.unwrap();
    assert_eq!((rows_at(folder.path()).await.as_str(), files_in(folder.path()).len()), ("2", 2));
}

#[tokio::test]
async fn an_overwritten_file_keeps_its_permissions_and_a_large_part_is_divided_in_order() {
    use std::os::unix::fs::PermissionsExt;
    let folder = folder_of([("private.csv", b"n\n0\n")]);
    let path = folder.path().join("private.csv");
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    write(&parts(&[1]), Output::new(&path).mode(SaveMode::Overwrite)).await.unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let (rows, path) = (parts(&Vec::from_iter(0..12)), folder.path().join("t"));
    let one_task =
        Session::new(registry()).unwrap().table(Table::from_batches(rows[0].schema(), vec![rows.clone()]));
    one_task.write(Output::new(&path).format("csv").option("file_bytes", 1)).await.unwrap();
    assert_eq!((files_in(&path).len(), lines(&read(&path).await.unwrap())), (13, lines(&rows)));
}
