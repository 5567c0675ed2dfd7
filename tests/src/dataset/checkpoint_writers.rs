//! Several writers at one checkpoint.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use overhand_connectors::Stores;
use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::{BoxFuture, join_all};
use overhand_sdk::{
    CommitMessage, CommitOutcome, DataSource, Folder, FolderSource, FolderWriter, Input, JobId, Location,
    Options, Output, Registry, SaveMode, Sink, Table, TaskAttempt, WriteJob,
};
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{assert_all_rows, rows, session, table};
use crate::support::{batch, fails, files_in, lines, read};

fn numbers(n: i64) -> RecordBatch {
    batch!("n" => Int64Array::from(vec![n]))
}

fn overwrite() -> WriteJob {
    WriteJob::new(JobId::random(), numbers(0).schema(), SaveMode::Overwrite)
}

async fn sink_at(location: impl Into<Location>) -> Arc<dyn Sink> {
    overhand_cli::registry().sink(&Output::new(location).format("checkpoint")).await.unwrap()
}

/// Two parts, which both hold `n`.
async fn stage(sink: &dyn Sink, job: &WriteJob, n: i64) -> Result<Vec<(usize, CommitMessage)>> {
    let mut staged = Vec::new();
    for partition in 0..2 {
        let mut writer = sink.writer(job, TaskAttempt::new(partition, 0)).await?;
        writer.write(numbers(n)).await?;
        staged.push((partition, writer.finish().await?));
    }
    Ok(staged)
}

async fn write(sink: &dyn Sink, n: i64) -> Result<()> {
    let job = overwrite();
    job.run(sink, stage(sink, &job, n)).await.map(drop)
}

#[tokio::test]
async fn of_two_sinks_the_first_to_commit_wins_whole() {
    let folder = TempDir::new().unwrap();
    for location in [Location::from(folder.path()), format!("file://{}", folder.path().display()).into()] {
        let (sink, slow) = (sink_at(location).await, overwrite());
        let overtaken = async {
            let staged = stage(&*sink, &slow, 1).await;
            write(&*sink, 2).await.unwrap();
            staged
        };
        let error = fails(slow.run(&*sink, overtaken).await, &["another write changed the checkpoint"]);
        assert_eq!(error.commit_outcome(), Some(CommitOutcome::NotCommitted));
        assert_eq!(lines(&read(folder.path()).await.unwrap()), ["2", "2"]);
        assert_eq!(files_in(folder.path()).len(), 4, "two parts, the manifest and its record");
    }
}

#[tokio::test]
async fn an_abort_or_a_resume_leaves_another_writers_parts() {
    let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
    let keep = async || session.read("tpch://region").await?.checkpoint(folder.path()).await.map(drop);
    keep().await.unwrap();
    let (sink, job, failing) = (sink_at(folder.path()).await, overwrite(), overwrite());
    let disturbed = async {
        let staged = stage(&*sink, &job, 1).await;
        let boom = stage(&*sink, &failing, 2).map(|_| Err(Error::external("boom")));
        fails(failing.run(&*sink, boom).await, &["boom"]);
        keep().await.and(staged)
    };
    job.run(&*sink, disturbed).await.unwrap();
    assert_eq!(lines(&read(folder.path()).await.unwrap()), ["1", "1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overtaken_dataset_uses_an_equal_result_and_fails_at_another() {
    for (other_version, is_equal) in [("1", true), ("2", false)] {
        let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
        let (source, gate) = (session.table(table()), Arc::new(std::sync::RwLock::new(())));
        let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
        let (closed, waited_for) = (gate.write().unwrap(), gate.clone());
        let slow = source.clone().map_batches(source.schema(), move |batch| {
            let _ = started.send(());
            Ok(waited_for.read().map(|_| batch).unwrap())
        });
        let (slow, place) = (slow.versioned("1").unwrap(), folder.path().to_owned());
        let slow = tokio::spawn(async move { slow.checkpoint(place).await });
        let quick = source.clone().map_batches(source.schema(), Ok).versioned(other_version).unwrap();
        let overtake = async { has_started.recv().then(|_| quick.checkpoint(folder.path())).await };
        drop(tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(overtake)).unwrap());
        drop(closed);
        match is_equal {
            true => assert_all_rows(&slow.await.unwrap().unwrap().collect().await.unwrap()),
            false => drop(fails(slow.await.unwrap(), &["another write changed the checkpoint"])),
        }
        assert_all_rows(&read(folder.path()).await.unwrap());
        assert_eq!(files_in(folder.path()).len(), 6 + 2);
    }
}

#[tokio::test]
async fn a_reader_is_told_that_its_checkpoint_was_replaced_or_deleted() {
    let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
    let earlier = session.table(table()).checkpoint(folder.path()).await.unwrap();
    let later = session.table(table()).limit(3).checkpoint(folder.path()).await.unwrap();
    let error = fails(earlier.count().await, &["another write replaced the checkpoint"]);
    assert!(!error.to_string().contains("delete"), "{error}");
    Checkpoints::new(&Registry::new()).delete(folder.path()).await.unwrap();
    fails(later.count().await, &["was deleted after it was opened"]);
    assert_eq!(files_in(folder.path()), [""; 0]);
}

#[tokio::test]
async fn a_sink_records_the_order_of_sorted_rows() {
    let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
    let sorted = session.table(table()).sort(["key", "id"]).unwrap().partitions(4).unwrap();
    sorted.write(Output::new(folder.path()).format("checkpoint")).await.unwrap();
    let again = session.read(folder.path()).await.unwrap().sort(["key"]).unwrap();
    assert_eq!(again.for_each(|_| Ok(())).await.unwrap().shuffles.len(), 0);
    assert_eq!(rows(Ok(again)).await, rows(Ok(sorted)).await);
}

#[tokio::test]
async fn what_an_earlier_release_wrote_last_outranks_the_records_that_it_left() {
    let (folder, golden) = (TempDir::new().unwrap(), crate::support::data_file("checkpoint-v1"));
    let sink = sink_at(folder.path()).await;
    write(&*sink, 1).await.unwrap();
    for name in files_in(&golden) {
        std::fs::copy(golden.join(&name), folder.path().join(name)).unwrap();
    }
    assert_eq!(lines(&read(folder.path()).await.unwrap()).len(), 2100);
    write(&*sink, 2).await.unwrap();
    assert_eq!(lines(&read(folder.path()).await.unwrap()), ["2", "2"]);
}

#[tokio::test]
async fn a_commit_record_of_version_1_stands_though_its_writer_died_before_the_manifest() {
    let (folder, golden) = (TempDir::new().unwrap(), crate::support::data_file("checkpoint-v1-record"));
    for name in files_in(&golden) {
        std::fs::copy(golden.join(&name), folder.path().join(name)).unwrap();
    }
    let expected = lines(&read("tpch://region").await.unwrap());
    assert_eq!(lines(&read(Input::new(folder.path()).format("checkpoint")).await.unwrap()), expected);
    let begun = sink_at(folder.path())
        .await
        .begin(&WriteJob::new(JobId(1), numbers(0).schema(), SaveMode::Error))
        .await;
    fails(begun, &["there is a checkpoint"]);
    assert!(folder.path().join("_overhand_checkpoint").exists());
}

/// One process's way to a folder. Any call may be slow, fail, lose its answer, land late, or be its last.
#[derive(Clone)]
struct Unreliable {
    folder: Arc<dyn Folder>,
    random: Arc<Mutex<Rng>>,
    is_dead: Arc<Mutex<bool>>,
    late: Arc<Mutex<Vec<tokio::task::JoinHandle<()>>>>,
}

async fn wait(turns: u32) {
    for _ in 0..turns {
        tokio::task::yield_now().await;
    }
}

impl Unreliable {
    async fn call<T: 'static>(
        &self,
        work: impl FnOnce(Arc<dyn Folder>) -> BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        let draw = |below| self.random.lock().unwrap().u32(..below);
        let (lost, work) =
            (Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into()), work(self.folder.clone()));
        wait(if draw(12) == 0 { draw(200) } else { draw(3) }).await;
        let fate = draw(80);
        *self.is_dead.lock().unwrap() |= fate == 0;
        if *self.is_dead.lock().unwrap() {
            return lost;
        }
        match fate {
            1 => lost,
            2 | 3 => work.await.and(lost),
            4 | 5 => {
                self.late.lock().unwrap().push(tokio::spawn(wait(draw(300)).then(|()| work.map(drop))));
                lost
            }
            _ => work.await,
        }
    }
}

impl std::fmt::Display for Unreliable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.fmt(f)
    }
}

impl FolderSource for Unreliable {
    fn open(&self, _: &Location, _: &Options) -> Result<Arc<dyn Folder>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Folder for Unreliable {
    async fn create(&self, name: &str) -> Result<Box<dyn FolderWriter>> {
        Ok(Box::new(UnreliableFile(self.clone(), self.folder.create(name).await?)))
    }

    async fn create_if_absent(&self, name: &str, content: Bytes) -> Result<bool> {
        let name = name.to_owned();
        self.call(|folder| async move { folder.create_if_absent(&name, content).await }.boxed()).await
    }

    async fn read(&self, name: &str, bytes: Option<Range<u64>>) -> Result<Bytes> {
        let name = name.to_owned();
        self.call(|folder| async move { folder.read(&name, bytes).await }.boxed()).await
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        self.call(|folder| async move { folder.list().await }.boxed()).await
    }

    async fn delete(&self, names: &[String]) -> Result<()> {
        for name in names.iter().cloned() {
            self.call(|folder| async move { folder.delete(&[name]).await }.boxed()).await?;
        }
        Ok(())
    }
}

struct UnreliableFile(Unreliable, Box<dyn FolderWriter>);

#[async_trait]
impl FolderWriter for UnreliableFile {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.1.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self(process, file) = *self;
        process.call(|_| file.finish()).await
    }
}

#[tokio::test]
async fn under_any_faults_one_whole_result_stands_and_the_next_writer_gets_through() {
    let (location, mut outcomes_seen) = (Location::from("memory://place/kept"), Vec::new());
    for seed in 0..300 {
        let stores =
            Stores::default().with("memory://place", Arc::new(object_store::memory::InMemory::new()));
        let folder = stores.open(&location, &Options::default()).unwrap();
        let sound = Checkpoints::new(&Registry::new().with_folders(stores));
        let (output, input) = (Output::new(location.clone()), Input::new(location.clone()));
        let read = async || {
            Ok::<_, Error>(lines(&Table::scan(&sound.open(&input).await?).build()?.collect().await?))
        };
        write(&*sound.sink(&output).await.unwrap(), 0).await.unwrap();

        let (random, late) = (Arc::new(Mutex::new(Rng::with_seed(seed))), Arc::<Mutex<Vec<_>>>::default());
        let writer = async |n| {
            let process = Unreliable {
                folder: folder.clone(),
                random: random.clone(),
                is_dead: Arc::default(),
                late: late.clone(),
            };
            let sink = Checkpoints::new(&Registry::new().with_folders(process)).sink(&output).await.unwrap();
            let (start, job) = (random.lock().unwrap().u32(..300), overwrite());
            wait(start).await;
            let outcome = job.run(&*sink, stage(&*sink, &job, n)).await;
            // Not every engine knows better than to abort after any error.
            if outcome.is_err() {
                let _ = sink.abort(&job).await;
            }
            outcome.map_or_else(|error| error.commit_outcome().unwrap(), |_| CommitOutcome::Committed)
        };
        let reader = async {
            for _ in 0..20 {
                match wait(25).then(|()| read()).await {
                    Ok(rows) => assert!(rows.len() == 2 && rows[0] == rows[1], "seed {seed}: {rows:?}"),
                    failed => drop(fails(failed, &["replaced"])),
                }
            }
        };
        let (outcomes, ()) = tokio::join!(join_all((1..5).map(&writer)), reader);
        let late = std::mem::take(&mut *late.lock().unwrap());
        join_all(late).await;

        let rows = read().await.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let may_stand = match rows[0].parse::<usize>().unwrap() {
            0 => !outcomes.contains(&CommitOutcome::Committed),
            n => outcomes[n - 1] != CommitOutcome::NotCommitted,
        };
        assert!(
            may_stand && rows.len() == 2 && rows[0] == rows[1],
            "seed {seed}: {rows:?} after {outcomes:?}"
        );
        write(&*sound.sink(&output).await.unwrap(), 9).await.unwrap();
        assert_eq!((read().await.unwrap(), folder.list().await.unwrap().len()), (vec!["9".to_owned(); 2], 4));
        outcomes_seen.extend(outcomes);
    }
    for outcome in [CommitOutcome::Committed, CommitOutcome::NotCommitted, CommitOutcome::Unknown] {
        assert!(outcomes_seen.contains(&outcome), "{outcome}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn writers_that_race_on_a_disk_win_whole_or_say_that_they_lost() {
    let folder = TempDir::new().unwrap();
    let race = |place: &Path, n| {
        let place = place.to_owned();
        tokio::spawn(async move { write(&*sink_at(place).await, n).await })
    };
    for _ in 0..20 {
        let outcomes =
            Vec::from_iter(join_all((0..4).map(|n| race(folder.path(), n))).await.into_iter().flatten());
        let rows = lines(&read(folder.path()).await.unwrap());
        assert!(rows.len() == 2 && rows[0] == rows[1] && outcomes[rows[0].parse::<usize>().unwrap()].is_ok());
        outcomes.into_iter().filter(Result::is_err).for_each(|lost| drop(fails(lost, &["another write"])));
    }
}
