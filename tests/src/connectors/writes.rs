//! Save modes, and commits that lose nothing.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use overhand_connectors::object_store::memory::InMemory;
use overhand_connectors::object_store::path::Path;
use overhand_connectors::object_store::{self as store, ObjectStore};
use overhand_connectors::{Stores, registry, registry_over};
use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::futures::stream::BoxStream;
use overhand_sdk::futures::{StreamExt, TryStreamExt, future};
use overhand_sdk::*;
use overhand_shuffle::Session;

use super::{folder_of, write, write_with};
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

/// Stands for a process that is killed: after so many changes, no other reaches the store.
#[derive(Debug, Clone)]
struct Dying {
    store: Arc<InMemory>,
    changes_left: Arc<AtomicIsize>,
}

impl Dying {
    fn change(&self) -> store::Result<()> {
        match self.changes_left.fetch_sub(1, Ordering::Relaxed) > 0 {
            true => Ok(()),
            false => Err(store::Error::Generic { store: "dying", source: "killed".into() }),
        }
    }
}

impl fmt::Display for Dying {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("dying")
    }
}

#[async_trait]
impl ObjectStore for Dying {
    async fn put_opts(
        &self,
        at: &Path,
        bytes: store::PutPayload,
        options: store::PutOptions,
    ) -> store::Result<store::PutResult> {
        self.change()?;
        self.store.put_opts(at, bytes, options).await
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        options: store::PutMultipartOptions,
    ) -> store::Result<Box<dyn store::MultipartUpload>> {
        self.change()?;
        self.store.put_multipart_opts(at, options).await
    }

    async fn get_opts(&self, at: &Path, options: store::GetOptions) -> store::Result<store::GetResult> {
        self.store.get_opts(at, options).await
    }

    fn delete_stream(
        &self,
        files: BoxStream<'static, store::Result<Path>>,
    ) -> BoxStream<'static, store::Result<Path>> {
        let own = self.clone();
        self.store
            .delete_stream(files.and_then(move |file| future::ready(own.change().map(|()| file))).boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, store::Result<store::ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> store::Result<store::ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: store::CopyOptions) -> store::Result<()> {
        self.change()?;
        self.store.copy_opts(from, to, options).await
    }
}

#[tokio::test]
async fn an_overwrite_killed_at_any_step_leaves_the_old_rows_or_the_new_and_can_run_again() {
    const URL: &str = "memory://bucket/t";
    let mut seen = Vec::new();
    for changes in 0.. {
        let store = Arc::new(InMemory::new());
        let over =
            |store: Arc<dyn ObjectStore>| registry_over(Stores::default().with("memory://bucket", store));
        let overwrite = async |store, numbers: &[i64]| {
            write_with(over(store), &parts(numbers), Output::new(URL).mode(SaveMode::Overwrite)).await
        };
        let rows = async || {
            let scan = over(store.clone()).open(URL).await.unwrap().scan().build().unwrap();
            sorted(lines(&scan.collect().await.unwrap())).join(" ")
        };
        overwrite(store.clone(), &[1, 2, 3]).await.unwrap();
        let dying = Dying { store: store.clone(), changes_left: Arc::new(changes.into()) };
        let outcome = overwrite(Arc::new(dying), &[4, 5]).await;
        seen.push(rows().await);

        overwrite(store.clone(), &[6]).await.unwrap();
        assert_eq!(
            (rows().await.as_str(), store.list(None).count().await),
            ("6", 2),
            "after {changes} changes"
        );
        if outcome.is_ok() {
            break;
        }
    }
    seen.dedup();
    assert_eq!(seen, ["1 2 3", "4 5"]);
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
