//! What the tests of the databases share.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use overhand_sdk::arrow::array::*;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::*;
use tempfile::TempDir;

use crate::support::{batch, fails, lines, read, row_count, sorted};

pub(super) fn variable(name: &str) -> String {
    std::env::var(format!("OVERHAND_TEST_{name}")).expect("`.ci/with-servers` sets OVERHAND_TEST_*")
}

pub(super) fn unique() -> String {
    format!("t{:x}", fastrand::u64(..))
}

pub(super) async fn open(input: impl Into<Input>) -> Result<Table> {
    overhand_cli::registry().open(input).await
}

/// The rows in order, as `1|x 2|y`.
pub(super) async fn rows(input: impl Into<Input>) -> String {
    sorted(lines(&read(input).await.unwrap())).join(" ")
}

pub(super) async fn columns(input: impl Into<Input>) -> String {
    overhand_sdk::types::describe_columns(open(input).await.unwrap().schema().fields())
}

/// The rows of `columns` that pass `filter`, and how many the source gave for them.
pub(super) async fn filtered(table: &Table, columns: &[&str], filter: &str) -> (String, u64) {
    let scan = table.scan().select(columns.iter().copied()).filter(filter.parse().unwrap()).build().unwrap();
    (sorted(lines(&scan.collect().await.unwrap())).join(" "), scan.request().metrics.rows_read())
}

/// What the server answers by itself.
pub(super) async fn answer(table: &Table, filter: &str, aggregates: &[ScanAggregate]) -> Option<String> {
    let scan = (!filter.is_empty())
        .then(|| filter.parse().unwrap())
        .into_iter()
        .fold(table.scan(), ScanBuilder::filter);
    let values = scan.build().unwrap().aggregate(aggregates).await.unwrap()?;
    Some(Vec::from_iter(values.iter().map(Value::to_string)).join(" "))
}

/// `id` and a `text` of so many bytes.
pub(super) fn numbered(ids: std::ops::Range<i64>, bytes: usize) -> RecordBatch {
    let texts = StringArray::from_iter_values(ids.clone().map(|id| "x".repeat(bytes - 1) + &id.to_string()));
    batch!("id" => Int64Array::from_iter_values(ids), "text" => texts)
}

/// `rows` without `columns`, which the server has no type for.
pub(super) fn without(mut rows: RecordBatch, columns: &[&str]) -> RecordBatch {
    columns.iter().for_each(|name| drop(rows.remove_column(rows.schema().index_of(name).unwrap())));
    rows
}

/// `found`, with the columns and types of `like`.
pub(super) fn shaped(found: Result<Vec<RecordBatch>>, like: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let shape = |rows: &RecordBatch| {
        let fields = like.schema_ref().fields().iter();
        let columns = fields.map(|own| {
            arrow::compute::cast(rows.column_by_name(own.name()).unwrap(), own.data_type()).unwrap()
        });
        RecordBatch::try_new(like.schema(), columns.collect()).unwrap()
    };
    Ok(found?.iter().map(shape).collect())
}

/// Checks a server whose certificate is for 127.0.0.1, and was issued by the tests' root.
pub(super) async fn check_tls(url: &str) {
    let (root, other) = (variable("ROOT"), variable("ROOT").replace("root.crt", "self-signed.crt"));
    let with = |url: &str, mode: &str, root: &str| {
        read(Input::new(url).option("sslmode", mode).option("sslrootcert", root))
    };
    assert_eq!(row_count(&with(url, "verify-full", &root).await.unwrap()), 1);
    assert_eq!(row_count(&read(Input::new(url).option("sslmode", "require")).await.unwrap()), 1);
    fails(with(url, "verify-full", &other).await, &["certificate", "sslrootcert"]);
    fails(read(Input::new(url).option("sslmode", "verify-full")).await, &["certificate", "sslrootcert"]);
    fails(with(url, "verify-full", "/no/such/file").await, &["cannot read `sslrootcert`"]);
}

/// Checks that `url` needs its `password`, and that none is ever shown.
pub(super) async fn check_passwords(url: &str, password: &str, cure: &str) {
    let with = |other: &str| url.replace(&format!(":{password}@"), &format!(":{other}@"));
    let table = open(Input::new(with("hunter2")).option("password", password)).await.unwrap();
    let splits = table.scan().build().unwrap().end_when_dropped().plan().await.unwrap().splits;
    assert!(!serde_json::to_string(&splits).unwrap().contains(password));
    fails(read(with("hunter2")).await, &[cure]);
    for wrong in [
        "hunter2",
        "hunter2/x",
        "12/hunter2",
        "12?hunter2",
        "hunter2?a=b",
        "hun%zzter2",
        "hunter2@x",
        "hunter2#x",
    ] {
        let error = fails(read(with(wrong)).await, &[]);
        assert!(!format!("{error:?}").contains("ter2"), "{error}");
    }
}

/// A server that a test may kill.
pub(super) struct OwnServer {
    command: Command,
    process: Child,
    pub(super) port: u16,
    folder: TempDir,
}

impl OwnServer {
    pub(super) async fn start(name: &str, flags: &[&str]) -> Self {
        // Below those that the system hands out, and with room for a second port beside it.
        static NEXT: AtomicU16 = AtomicU16::new(21_000);
        let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(2, Ordering::Relaxed));
        let port = ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
        let (folder, mut command) =
            (TempDir::new().unwrap(), Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/database")));
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        command.arg(name).arg(folder.path().join(name)).arg(port.to_string()).args(flags);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut server = Self { process: command.spawn().unwrap(), command, port, folder };
        server.until_it_listens().await;
        server
    }

    async fn until_it_listens(&mut self) {
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            let log = || std::fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(self.process.try_wait().unwrap().is_none(), "{}", log());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub(super) fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }

    pub(super) async fn restart(&mut self) {
        self.process = self.command.spawn().unwrap();
        self.until_it_listens().await;
    }

    /// Kills and restarts the server after the first batch of a scan, which must then fail or give each of the
    /// table's `count` ids once. Gives the error.
    pub(super) async fn interrupt_scan(&mut self, input: impl Into<Input>, count: usize) -> Option<Error> {
        let mut batches = open(input).await.unwrap().scan().build().unwrap().stream().await.unwrap();
        let first = batches.try_next().await.unwrap().unwrap();
        self.kill();
        self.restart().await;
        let rest = match batches.try_collect::<Vec<_>>().await {
            Ok(rest) => rest,
            Err(error) => return Some(error),
        };
        assert_ids(&[vec![first], rest].concat(), count);
        None
    }

    /// Kills and restarts the server between two halves of a task's `rows`, and gives how the write ends.
    pub(super) async fn interrupt_write(&mut self, output: &Output, rows: &RecordBatch) -> Result<Written> {
        let (sink, job, half) = (
            overhand_cli::registry().sink(output).await?,
            WriteJob::to(output, rows.schema()),
            rows.num_rows() / 2,
        );
        let stage = async {
            let mut writer = sink.writer(&job, TaskAttempt::default()).await?;
            writer.write(rows.slice(0, half)).await?;
            self.kill();
            let (written, ()) =
                tokio::join!(writer.write(rows.slice(half, rows.num_rows() - half)), self.restart());
            written?;
            Ok(vec![(0, writer.finish().await?)])
        };
        job.run(&*sink, stage).await
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The rows must have each `id` below `count` once.
#[track_caller]
pub(super) fn assert_ids(found: &[RecordBatch], count: usize) {
    let ids = found
        .iter()
        .flat_map(|rows| rows["id"].as_primitive::<arrow::datatypes::Int64Type>().values().to_vec());
    let ids = sorted(ids.collect());
    assert!(ids == Vec::from_iter(0..count as i64), "{} ids for {count}", ids.len());
}

/// The largest batch of a table with wide rows, in bytes.
pub(super) async fn largest_batch(input: impl Into<Input>) -> usize {
    let size = |rows: &RecordBatch| rows["text"].as_string::<i32>().iter().flatten().map(str::len).sum();
    read(input).await.unwrap().iter().map(size).max().unwrap()
}
