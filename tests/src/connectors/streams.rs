//! Files, receivers and the rate as streams, and the kit that checks them.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use overhand_connectors::{Received, Receiver, registry};
use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{
    BatchStream, Folder, Input, LatestOffset, Offset, ReadLimit, Result, StreamSource, Table, async_trait,
    parse_schema,
};
use overhand_shuffle::Place;
use tempfile::TempDir;

use super::folder_of;
use crate::support::{batch, data_file, fails, files_in, lines};

fn log_in(folder: &Path) -> Arc<dyn Folder> {
    Place::new(folder).open(&registry()).unwrap()
}

fn numbers(values: std::ops::Range<i64>) -> RecordBatch {
    batch!("n" => Int64Array::from_iter_values(values))
}

/// A stream, read as a query would.
struct Follower {
    source: Arc<dyn StreamSource>,
    at: Offset,
}

impl Follower {
    async fn new(source: Arc<dyn StreamSource>, log: &Path, at: Option<Offset>) -> Self {
        source.recover(log_in(log), at.as_ref()).await.unwrap();
        Self { at: at.unwrap_or(source.initial_offset().await.unwrap()), source }
    }

    async fn of_files(folder: &Path, log: &Path, at: Option<Offset>) -> Self {
        let input =
            Input::new(folder).format("text").option("settle_seconds", 0).option("max_files_per_batch", 1);
        Self::new(registry().stream(input).await.unwrap(), log, at).await
    }

    /// The rows that are there now.
    async fn drain(&mut self) -> Vec<String> {
        let mut rows = Vec::new();
        self.source.freeze().await.unwrap();
        loop {
            let end = self.source.latest_offset(&self.at, ReadLimit::ALL).await.unwrap().offset;
            if end == self.at {
                return rows;
            }
            rows.extend(lines(
                &self
                    .source
                    .table(&self.at, &end)
                    .await
                    .unwrap()
                    .scan()
                    .build()
                    .unwrap()
                    .collect()
                    .await
                    .unwrap(),
            ));
            self.source.commit(&end).await.unwrap();
            self.at = end;
        }
    }
}

#[tokio::test]
async fn files_conform() {
    let (folder, log) = (
        folder_of([("k=1/a.csv", b"n\n1\n2\n"), ("k=2/b.csv", b"n\n3\n"), ("k=2/c.csv", b"n\n4\n")]),
        folder_of([]),
    );
    let input = Input::new(folder.path()).option("settle_seconds", 0).option("max_files_per_batch", 1);
    let rows = batch!("n" => Int64Array::from(vec![1, 2, 3, 4]), "k" => Int64Array::from(vec![1, 1, 2, 2]));
    let kit = Conformance::new().expect_rows([rows]);
    kit.check_stream(log_in(log.path()), async || registry().stream(input.clone()).await).await.unwrap();
}

#[tokio::test]
async fn a_file_that_is_being_written_is_not_read_half() {
    let (folder, log) = (folder_of([("download.part", b"half")]), folder_of([]));
    let mut follower = Follower::of_files(folder.path(), log.path(), None).await;
    let mut file = std::fs::File::create(folder.path().join("a")).unwrap();
    file.write_all(b"one\ntw").unwrap();
    assert_eq!(follower.drain().await, [""; 0]);
    assert!(follower.source.warnings()[0].contains("still being written"));
    file.write_all(b"o\n").unwrap();
    drop(file);
    // A process that another test is starting may hold a copy of the descriptor for a moment.
    let mut rows = Vec::new();
    while rows.is_empty() {
        rows = follower.drain().await;
    }
    assert_eq!(rows, ["one", "two"]);
}

#[tokio::test]
async fn a_file_that_is_replaced_renamed_or_packed_is_refused_or_by_option_passed_over() {
    let changes = [
        ("echo 2 > .b && touch -d @5 .b && mv .b a", "written anew", "has changed"),
        ("mkdir done && mv a done", "as a,", "seems to have read"),
        ("gzip a", "as a,", "seems to have read"),
    ];
    for (change, warning, error) in changes {
        let (folder, log) = (folder_of([("a", b"1\n")]), folder_of([]));
        let mut follower = Follower::of_files(folder.path(), log.path(), None).await;
        while follower.drain().await.is_empty() {}
        let changed = std::process::Command::new("sh").args(["-c", change]).current_dir(&folder).status();
        assert!(changed.unwrap().success());
        fails(follower.source.freeze().await, &[error, "on_data_loss=skip"]);

        let input = Input::new(folder.path()).format("text").option("on_data_loss", "skip");
        let mut follower =
            Follower::new(registry().stream(input).await.unwrap(), log.path(), Some(follower.at)).await;
        assert_eq!(follower.drain().await, [""; 0]);
        assert!(follower.source.warnings()[0].contains(warning), "{change}");
    }
}

#[tokio::test]
async fn the_list_of_seen_files_follows_the_folder() {
    let (folder, log, mut at) = (folder_of([("kept", b"kept")]), folder_of([]), None);
    for round in 0..10 {
        let names = Vec::from_iter((0..20).map(|file| folder.path().join(format!("{round}-{file}"))));
        names.iter().for_each(|name| std::fs::write(name, "row").unwrap());
        let (mut follower, mut rows) = (Follower::of_files(folder.path(), log.path(), at).await, 0);
        while rows < 20 + usize::from(round == 0) {
            rows += follower.drain().await.len();
        }
        assert_eq!((rows, follower.drain().await.len()), (20 + usize::from(round == 0), 0));
        names.iter().for_each(|name| std::fs::remove_file(name).unwrap());
        at = Some(follower.at);
    }
    let stored = files_in(log.path());
    let text =
        String::from_iter(stored.iter().map(|name| std::fs::read_to_string(log.path().join(name)).unwrap()));
    assert!(stored.len() <= 33 && text.matches("size").count() < 60 && text.contains("kept"), "{stored:?}");
}

/// Each batch comes a while after the one before, and so has an entry of its own.
struct Trickle(std::ops::Range<i64>);

#[async_trait]
impl Receiver for Trickle {
    fn schema(&self) -> SchemaRef {
        numbers(0..0).schema()
    }

    async fn receive(&self) -> Result<BatchStream> {
        let slowly = async |n| {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            Ok(numbers(n..n + 1))
        };
        Ok(stream::iter(self.0.clone()).then(slowly).boxed())
    }
}

#[tokio::test]
async fn a_receiver_is_replayed_from_its_log() {
    let log = folder_of([]);
    let first = Follower::new(Arc::new(Received::new(Trickle(0..4))), log.path(), None).await;
    while first.source.latest_offset(&first.at, ReadLimit::rows(1)).await.unwrap().backlog < 3 {
        tokio::task::yield_now().await;
    }
    drop(first);
    let silent = async || Ok(Arc::new(Received::new(Trickle(0..0))) as _);
    Conformance::new().expect_rows([numbers(0..4)]).check_stream(log_in(log.path()), silent).await.unwrap();
    assert_eq!(files_in(log.path()), ["2.rows", "3.rows", "4.rows"]);
    std::fs::write(log.path().join("3.rows"), "damaged").unwrap();
    fails(
        Received::new(Trickle(0..0)).recover(log_in(log.path()), Some(&Offset::new(&1).unwrap())).await,
        &["3.rows", "damaged"],
    );
}

#[tokio::test]
async fn format_1_of_the_file_log_and_of_the_write_ahead_log_is_read() {
    let copy = |name: &str| {
        let (from, to) = (data_file(name), TempDir::new().unwrap());
        for file in files_in(&from) {
            std::fs::copy(from.join(&file), to.path().join(&file)).unwrap();
        }
        to
    };
    let (folder, log) = (folder_of([("a", b"a"), ("b", b"b"), ("c", b"c")]), copy("file-log-1"));
    std::fs::File::open(folder.path().join("a")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    assert_eq!(
        Follower::of_files(folder.path(), log.path(), Offset::new(&32).ok()).await.drain().await,
        ["b", "c"]
    );
    let log = copy("write-ahead-log-1");
    assert_eq!(
        Follower::new(Arc::new(Received::new(Trickle(0..0))), log.path(), None).await.drain().await,
        ["7"]
    );
}

#[tokio::test]
async fn the_rate_conforms() {
    let log = folder_of([]);
    let open = async || registry().stream("rate://?rows_per_second=1000000").await;
    let source = open().await.unwrap();
    let start = source.initial_offset().await.unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    let end = source.latest_offset(&start, ReadLimit::rows(3)).await.unwrap().offset;
    let rows = source
        .table(&start, &end)
        .await
        .unwrap()
        .scan()
        .select(["value"])
        .build()
        .unwrap()
        .collect()
        .await
        .unwrap();
    assert_eq!(lines(&rows), ["0", "1", "2"]);
    let fast = async || registry().stream("rate://?rows_per_second=1000000000").await;
    Conformance::new().check_stream(log_in(log.path()), fast).await.unwrap();
}

/// Counts to 10, with each range off by so much at its end.
struct Counter(i64);

#[async_trait]
impl StreamSource for Counter {
    fn schema(&self) -> SchemaRef {
        parse_schema("n BIGINT").unwrap()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&0)
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        let end = start.content::<u64>()?.saturating_add(limit.rows).min(10);
        Ok(LatestOffset::new(Offset::new(&end)?, 10 - end))
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        Ok(Table::from_batches(
            self.schema(),
            vec![vec![numbers(start.content()?..end.content::<i64>()? + self.0)]],
        ))
    }
}

#[tokio::test]
async fn the_kit_finds_overlaps_gaps_and_ranges_that_change() {
    let (log, kit) = (folder_of([]), Conformance::new());
    let check = async |errors: [i64; 2]| {
        let errors = std::sync::Mutex::new(errors.into_iter());
        kit.check_stream(log_in(log.path()), async || {
            Ok(Arc::new(Counter(errors.lock().unwrap().next().unwrap())) as _)
        })
        .await
    };
    check([0, 0]).await.unwrap();
    fails(check([1, 1]).await, &["neighbouring", "too often"]);
    fails(check([-1, -1]).await, &["neighbouring", "is missing"]);
    fails(check([0, 1]).await, &["after a restart"]);
}
