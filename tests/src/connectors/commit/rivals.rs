//! Two writes at once, and a write during a read, one interleaving at a time.

use std::sync::Arc;

use overhand_connectors::registry;
use overhand_sdk::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use overhand_sdk::*;
use overhand_shuffle::Session;

use super::{Waiting, by_k, rows, rows_at};
use crate::connectors::s3_server::{Fault, Server};
use crate::connectors::{folder_of, write};
use crate::support::{array, fails, files_in, lines, read};

#[tokio::test]
async fn of_two_overwrites_one_wins_and_the_other_says_why() {
    let folder = folder_of([]);
    let to = || by_k(folder.path(), SaveMode::Overwrite);
    write(&rows(&[(0, 0)]), to()).await.unwrap();
    let (first, second) =
        (Waiting::with(rows(&[(1, 1)]), to()).await, Waiting::with(rows(&[(2, 2)]), to()).await);
    second.commit().await.unwrap();
    fails(first.commit().await, &[&format!("overwrite {}", second.job.id), "after this one began"]);
    assert_eq!((rows_at(folder.path()).await.as_str(), files_in(folder.path()).len()), ("2|2", 2));
}

#[tokio::test]
async fn an_overwrite_never_removes_rows_that_were_appended_after_it_began() {
    use SaveMode::{Append, Overwrite, OverwritePartitions};
    for (mode, appended_to, expected) in
        [(Overwrite, 2, None), (OverwritePartitions, 1, None), (OverwritePartitions, 2, Some("1|1 2|2"))]
    {
        let folder = folder_of([]);
        write(&rows(&[(0, 1)]), by_k(folder.path(), Append)).await.unwrap();
        let overwrite = Waiting::with(rows(&[(1, 1)]), by_k(folder.path(), mode)).await;
        write(&rows(&[(2, appended_to)]), by_k(folder.path(), Append)).await.unwrap();
        assert_eq!(overwrite.commit().await.is_ok(), expected.is_some());
        assert_eq!(
            rows_at(folder.path()).await,
            expected.map_or(format!("0|1 2|{appended_to}"), str::to_owned)
        );
    }
}

#[tokio::test]
async fn an_overwrite_of_its_own_input_keeps_what_was_appended_after_that_was_listed() {
    let folder = folder_of([]);
    write(&rows(&[(1, 1)]), folder.path()).await.unwrap();
    let own = Session::new(registry()).unwrap().read(folder.path()).await.unwrap();
    write(&rows(&[(2, 2)]), Output::new(folder.path()).mode(SaveMode::Append)).await.unwrap();
    fails(
        own.write(Output::new(folder.path()).mode(SaveMode::Overwrite)).await,
        &["append", "would be lost"],
    );
    assert_eq!(rows_at(folder.path()).await, "1|1 2|2");
}

#[tokio::test]
async fn an_append_outlives_an_overwrite_that_commits_first() {
    let folder = folder_of([]);
    let append = Waiting::with(rows(&[(1, 1)]), by_k(folder.path(), SaveMode::Append)).await;
    write(&rows(&[(2, 1)]), by_k(folder.path(), SaveMode::Overwrite)).await.unwrap();
    append.commit().await.unwrap();
    assert_eq!(rows_at(folder.path()).await, "1|1 2|1");
}

#[tokio::test]
async fn only_one_of_two_writes_creates_a_folder_or_a_file() {
    let (folder, server) = (folder_of([]), Server::start(true).await);
    for (name, mode) in
        ["t", "t.csv"].into_iter().flat_map(|name| [(name, SaveMode::Error), (name, SaveMode::Ignore)])
    {
        let name = format!("{mode}-{name}");
        let local = folder.path().join(&name);
        for (input, output) in
            [(Input::new(&local), Output::new(&local)), (server.input(&name), server.output(&name))]
        {
            let first = Waiting::with(rows(&[(1, 1)]), output.clone().mode(mode)).await;
            let second = Waiting::with(rows(&[(2, 2)]), output.mode(mode)).await;
            let (won, lost) = tokio::join!(first.commit(), async {
                // This server does not make two creations at once exclude each other.
                while read(input.clone()).await.is_err() {}
                second.commit().await
            });
            won.unwrap();
            assert_eq!(lost.is_ok(), mode == SaveMode::Ignore, "{name}");
            let skipped = [first, second].map(|write| write.sink.skipped_at_commit(&write.job));
            assert_eq!(skipped, [None, lost.ok().map(|()| Begin::Skip)], "{name}");
            assert_eq!(rows_at(input).await, "1|1");
        }
    }
    assert_eq!(files_in(folder.path()).len(), 2 * (2 + 1));
    assert_eq!(files_in(&server.folder.path().join("bucket")).len(), 2 * (2 + 1));
}

#[tokio::test]
async fn a_file_is_ignored_while_its_creator_still_holds_the_claim() {
    let server = Server::start(true).await;
    let output = server.output("t.csv").mode(SaveMode::Ignore);
    let first = Waiting::with(rows(&[(1, 1)]), output.clone()).await;
    let second = Waiting::with(rows(&[(2, 2)]), output).await;
    server.fail(|request| if request.to_lowercase().contains("delete") { Fault::Deny } else { Fault::None });
    first.commit().await.unwrap();
    assert!(files_in(server.folder.path()).iter().any(|file| file.ends_with("/claim")));
    second.commit().await.unwrap();
    assert_eq!(second.sink.skipped_at_commit(&second.job), Some(Begin::Skip));
    assert_eq!(rows_at(server.input("t.csv")).await, "1|1");
}

/// Just before its commit, another job takes the output.
struct Overtaken(Arc<dyn Sink>, Output);

#[async_trait]
impl Sink for Overtaken {
    fn is_idempotent(&self, job: &WriteJob) -> bool {
        self.0.is_idempotent(job)
    }

    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        self.0.skipped_at_commit(job)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        self.0.begin(job).await
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        self.0.writer(job, task).await
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        write(&rows(&[(1, 1)]), self.1.clone()).await?;
        self.0.commit(job, messages).await
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.0.abort(job).await
    }
}

#[async_trait]
impl DataSource for Overtaken {
    fn name(&self) -> &str {
        "overtaken"
    }

    async fn open(&self, _: &Input) -> Result<Table> {
        Err(Error::unsupported("it is only written"))
    }

    async fn sink(&self, _: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(Self(self.0.clone(), self.1.clone())))
    }
}

#[tokio::test]
async fn a_write_that_is_overtaken_reports_no_rows() {
    let folder = folder_of([]);
    let to = |name| Output::new(folder.path().join(name)).mode(SaveMode::Ignore);
    let named = to("named").mode(SaveMode::Append).id(JobId::named("monday"));
    for output in [to("t"), to("t.csv"), to("kept").format("checkpoint"), named] {
        let sink = overhand_cli::registry().sink(&output).await.unwrap();
        let session = Session::new(registry().with(Overtaken(sink, output.clone()))).unwrap();
        let [late] = rows(&[(2, 2)]);
        let late = session.table(Table::from_batches(late.schema(), vec![vec![late]]));
        let mut through = output.clone().format("overtaken");
        through.location = "anywhere".into();
        let report = late.write(through).await.unwrap();
        assert_eq!(
            (report.skipped, report.rows_written, report.was_committed_before),
            (true, 0, output.id.is_some()),
            "{output:?}"
        );
        let table = overhand_cli::registry().open(output.location).await.unwrap();
        assert_eq!(lines(&table.scan().build().unwrap().collect().await.unwrap()), ["1|1"]);
    }
}

#[tokio::test]
async fn an_append_is_held_to_the_columns_of_every_earlier_one() {
    let with = |k: i64, x: Option<ArrayRef>| {
        let always = ["id", "k"].map(|name| (name, array(Int64Array::from(vec![k]))));
        [RecordBatch::try_from_iter(always.into_iter().chain(x.map(|x| ("x", x)))).unwrap()]
    };
    let (text, number) = (array(StringArray::from(vec!["a"])), array(Int64Array::from(vec![1])));
    for partition_by in [&[][..], &["k"]] {
        for text_in in 1..5 {
            let folder = folder_of([]);
            let to = || Output::new(folder.path()).partition_by(partition_by.to_vec()).mode(SaveMode::Append);
            let early = Waiting::with(with(9, Some(number.clone())), to()).await;
            for k in 0..6 {
                write(&with(k, (k == text_in).then(|| text.clone())), to()).await.unwrap();
            }
            fails(early.commit().await, &["nothing was appended", "`x`"]);
            fails(write(&with(9, Some(number.clone())), to()).await, &["nothing was appended", "`x`"]);
            assert_eq!(lines(&read(folder.path()).await.unwrap()).len(), 6);
        }
    }
}

#[tokio::test]
async fn a_read_that_an_overwrite_overtakes_names_it() {
    let many: Vec<_> = (0..40).map(|k| (k, k)).collect();
    for (pairs, format) in [(&many[..2], "parquet"), (&many[..2], "csv"), (&many, "parquet")] {
        let (folder, id) = (folder_of([]), JobId::named("nightly"));
        let to = || by_k(folder.path(), SaveMode::Overwrite).format(format);
        write(&rows(pairs), to()).await.unwrap();
        let table = registry().open(folder.path()).await.unwrap();
        let [renamed] = rows(pairs)
            .map(|rows| RecordBatch::try_from_iter(["m", "k"].into_iter().zip(rows.columns().to_vec())));
        write(&[renamed.unwrap()], to().id(id)).await.unwrap();
        fails(table.scan().build().unwrap().collect().await, &[&format!("another write (overwrite {id})")]);
    }
}

#[tokio::test]
async fn a_table_is_never_changed_through_a_link() {
    let folder = folder_of([]);
    let (own, other) = (folder.path().join("own"), folder.path().join("other"));
    write(&rows(&[(1, 1)]), by_k(&own, SaveMode::Error)).await.unwrap();
    write(&rows(&[(2, 2)]), by_k(&other, SaveMode::Error)).await.unwrap();
    let began_before = Waiting::with(rows(&[(3, 3)]), by_k(&own, SaveMode::Overwrite)).await;
    std::os::unix::fs::symlink(other.join("k=2"), own.join("k=2")).unwrap();
    fails(began_before.commit().await, &["`k=2` is a link"]);
    fails(write(&rows(&[(3, 3)]), by_k(&own, SaveMode::Overwrite)).await, &["`k=2` is a link"]);
    fails(write(&rows(&[(3, 2)]), by_k(&own, SaveMode::OverwritePartitions)).await, &["`k=2` is a link"]);
    write(&rows(&[(3, 1)]), by_k(&own, SaveMode::OverwritePartitions)).await.unwrap();
    assert_eq!((rows_at(&own).await.as_str(), rows_at(&other).await.as_str()), ("2|2 3|1", "2|2"));
}

#[tokio::test]
async fn an_overwrite_keeps_what_came_meanwhile_with_no_record_in_its_log() {
    let folder = folder_of([]);
    let [all] = rows(&[(2, 1)]);
    let to_partition = || Output::new(folder.path().join("k=1")).mode(SaveMode::Overwrite);
    write(&rows(&[(0, 1)]), by_k(folder.path(), SaveMode::Error)).await.unwrap();
    let outer = Waiting::with(rows(&[(1, 1)]), by_k(folder.path(), SaveMode::Overwrite)).await;
    write(&[all.project(&[0]).unwrap()], to_partition()).await.unwrap();
    fails(outer.commit().await, &["another write (of `k=1/part-", "would be lost"]);

    let inner = Waiting::with([all.project(&[0]).unwrap()], to_partition()).await;
    write(&rows(&[(3, 1)]), by_k(folder.path(), SaveMode::Overwrite)).await.unwrap();
    fails(inner.commit().await, &["another write (of `part-"]);
    assert_eq!(rows_at(folder.path()).await, "3|1");
}
