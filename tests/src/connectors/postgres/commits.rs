//! Commits that race, repeat, or lose their answer.

use futures::future::join_all;

use super::proxy::{Cut, Proxy};
use super::*;

fn through(proxy: &Proxy, mut output: Output) -> Output {
    output.location = proxy.url.as_str().into();
    output
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_commit_whose_answer_is_lost_asks_the_server() {
    let database = Database::with("CREATE TABLE t (n int8)").await;
    for cut in [Cut::BeforeCommit, Cut::Silently] {
        let proxy = Proxy::to(&database.url, cut).await;
        let error = write(&[numbers([1])], through(&proxy, database.output("t", SaveMode::Append)))
            .await
            .unwrap_err();
        assert_eq!(error.commit_outcome(), Some(CommitOutcome::NotCommitted), "{error}");
    }
    let proxy = Proxy::to(&database.url, Cut::AfterCommit).await;
    write(&[numbers([2])], through(&proxy, database.output("t", SaveMode::Append))).await.unwrap();
    assert_eq!((database.rows("TABLE t").await, database.tables().await), (vec!["2".into()], 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_write_of_unknown_outcome_is_repeated_under_its_id() {
    let database = Database::with("").await;
    let output = database.output("t", SaveMode::Append).id(JobId::named("monday"));
    let proxy = Proxy::to(&database.url, Cut::AfterCommitForGood).await;
    let error = fails(write(&[numbers([1])], through(&proxy, output.clone())).await, &["same id"]);
    assert_eq!(error.commit_outcome(), Some(CommitOutcome::Unknown));
    assert!(write(&[numbers([1])], output).await.unwrap().was_committed_before);
    assert_eq!(database.rows("TABLE t").await, ["1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_refused_commit_says_so_and_one_with_no_id_cannot_be_doubled() {
    let database = Database::with("CREATE TABLE t (n int8 UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let refused = Staged::new(numbers([1, 1]), database.output("t", SaveMode::Append)).await;
    fails(refused.commit().await, &["unique", "nothing was committed"]);
    refused.abort().await;
    let staged = Staged::new(numbers([1]), database.output("new", SaveMode::Append)).await;
    staged.commit().await.unwrap();
    fails(staged.commit().await, &["gone"]);
    assert_eq!(
        (database.rows("TABLE t UNION ALL TABLE new").await, database.tables().await),
        (vec!["1".into()], 2)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn of_several_runs_of_one_id_one_commits() {
    let database = Database::with("").await;
    for (table, mode) in [("t", SaveMode::Append), ("u", SaveMode::Error)] {
        let output = database.output(table, mode).id(JobId::named("monday"));
        let runs = join_all((0..4).map(|n| Staged::new(numbers([n, n]), output.clone()))).await;
        runs[0].abort().await;
        join_all(runs[1..].iter().map(Staged::commit)).await.into_iter().for_each(Result::unwrap);
        assert_eq!(database.rows(&format!("SELECT count(*), count(DISTINCT n) FROM {table}")).await, ["2|1"]);
        let skipped = runs.iter().filter_map(|run| run.sink.skipped_at_commit(&run.job));
        assert_eq!(Vec::from_iter(skipped), [Begin::AlreadyCommitted; 2]);
    }
    assert_eq!(database.tables().await, 3);
    // The id went with the table's rows.
    database.run("DROP TABLE t; CREATE TABLE t (n int8)").await;
    write(&[numbers([9])], database.output("t", SaveMode::Append).id(JobId::named("monday"))).await.unwrap();
    assert_eq!(database.rows("TABLE t").await, ["9"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_ledger_of_version_1_is_read_and_a_newer_one_is_refused() {
    let database = Database::with(include_str!("../../../data/postgres-ledger-v1.sql")).await;
    let run =
        async |id| write(&[numbers([2])], database.output("t", SaveMode::Append).id(JobId::named(id))).await;
    assert!(run("a").await.unwrap().was_committed_before);
    assert!(!run("b").await.unwrap().was_committed_before);
    database.run("UPDATE _overhand_writes SET version = 2").await;
    fails(run("c").await, &["version 2", "newer"]);
    assert_eq!(database.rows("TABLE t").await, ["1", "2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn writers_that_race_for_a_new_table_each_win_or_lose_whole() {
    let database = Database::with("").await;
    use SaveMode as Mode;
    for (mode, successes, left) in [
        (Mode::Append, 4, "400|4"),
        (Mode::Overwrite, 4, "100|1"),
        (Mode::Error, 1, "100|1"),
        (Mode::Ignore, 4, "100|1"),
    ] {
        let mut output = database.output(&mode.to_string(), mode);
        output.location =
            format!("{}?options=-cdefault_transaction_isolation%3Dserializable", database.url).into();
        let jobs = join_all((0..4).map(|n| Staged::new(numbers([n; 100]), output.clone()))).await;
        let mut failures = 0;
        for (outcome, job) in join_all(jobs.iter().map(Staged::commit)).await.into_iter().zip(&jobs) {
            if outcome.is_err() {
                fails(outcome, &["the table exists", "nothing was committed"]);
                job.abort().await;
                failures += 1;
            }
        }
        assert_eq!(4 - failures, successes);
        assert_eq!(
            database.rows(&format!("SELECT count(*), count(DISTINCT n) FROM \"{mode}\"")).await,
            [left]
        );
    }
    assert_eq!(database.tables().await, 4);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_later_write_clears_what_a_dead_writer_staged_and_nothing_else() {
    let database =
        Database::with("CREATE TABLE _overhand_staging_0123456789abcdef (); CREATE TABLE t (n int8)").await;
    let (output, proxy) =
        (database.output("t", SaveMode::Append), Proxy::to(&database.url, Cut::BeforeCommit).await);
    let Staged { job, message, .. } = Staged::new(numbers([1]), output.clone()).await;
    let mut dying = through(&proxy, output.clone());
    dying.location = format!("{}&application_name={}", proxy.url, database.schema).into();
    Staged::new(numbers([2]), dying).await;
    write(&[numbers([3])], output.clone()).await.unwrap();
    assert_eq!(database.tables().await, 4);

    proxy.end();
    database.until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = current_schema)").await;
    write(&[numbers([4])], output.clone()).await.unwrap();
    assert_eq!(database.tables().await, 3);
    overhand_cli::registry().sink(&output).await.unwrap().commit(&job, vec![message]).await.unwrap();
    assert_eq!((database.rows("TABLE t").await.concat(), database.tables().await), ("134".into(), 2));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn staging_that_cannot_be_dropped_is_a_warning() {
    let database = Database::with("").await;
    let staged = Staged::new(numbers([1]), database.output("t", SaveMode::Append)).await;
    let mut straggler = staged.sink.writer(&staged.job, TaskAttempt::new(0, 1)).await.unwrap();
    straggler.write(numbers([2])).await.unwrap();
    staged.commit().await.unwrap();
    assert!(staged.sink.warnings()[0].contains("staged rows are left"));
    straggler.finish().await.unwrap();
    write(&[numbers([3])], database.output("t", SaveMode::Append)).await.unwrap();
    assert_eq!((database.rows("TABLE t").await.concat(), database.tables().await), ("13".into(), 1));
}
