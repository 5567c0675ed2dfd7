//! What a nightly job needs: replacing partitions, running twice, and few files.

use overhand_connectors::registry;
use overhand_sdk::arrow::array::{AsArray, Int64Array, StringArray};
use overhand_sdk::arrow::datatypes::Int64Type;
use overhand_sdk::*;
use overhand_shuffle::Session;

use super::{Waiting, by_k, rows, rows_at};
use crate::connectors::{folder_of, write};
use crate::support::{batch, fails, files_in, read};

#[tokio::test]
async fn only_the_partitions_that_a_job_has_rows_for_are_replaced() {
    let folder =
        folder_of([("k=3/data_0.csv", b"n\n1\n"), ("k=4/part-0.csv", b"n\n2\n"), ("k=5/notes.txt", b"keep")]);
    let to = || by_k(folder.path(), SaveMode::OverwritePartitions).format("csv");
    fails(write(&rows(&[(9, 4), (9, 5)]), to()).await, &["k=5/notes.txt", "nothing was committed"]);
    std::fs::remove_dir_all(folder.path().join("k=5")).unwrap();
    write(&rows(&[(7, 3), (8, 6)]), to()).await.unwrap();
    write(&rows(&[]), to()).await.unwrap();
    fails(write(&rows(&[(9, 4)]), to().partition_by(["n"])).await, &["partition by k"]);
    fails(write(&rows(&[(9, 4)]), to().partition_by([""; 0])).await, &["--partition-by"]);
    fails(write(&rows(&[(9, 4)]), to().upsert(["n"])).await, &["no mode upsert"]);
    assert_eq!(rows_at(folder.path()).await, "2|4 7|3 8|6");
}

#[tokio::test]
async fn another_spelling_is_replaced_only_where_it_is_surely_the_same_value() {
    for (old, value, data_type, kept) in [
        (&["007", "7"][..], "7", "BIGINT", None),
        (&["1.0"], "1", "BIGINT", None),
        (&["3"], "03", "TEXT", None),
        (&["007", "7"], "7", "TEXT", Some(1)),
        (&["90071992547409921"], "90071992547409920", "BIGINT", Some(1)),
        (&["True"], "true", "BOOLEAN", Some(0)),
        (&["2024-01-02 00%3A00%3A00", "2024-01-02T10%3A00%3A00"], "2024-01-02", "DATE", Some(1)),
        (&["2024-01-02T03%3A04%3A05.000"], "2024-01-02 03:04:05", "TIMESTAMP", Some(0)),
        (&["01:02:03.000000"], "01:02:03", "TIME", Some(0)),
    ] {
        let folder = folder_of([]);
        for name in old {
            let partition = folder.path().join(format!("k={name}"));
            std::fs::create_dir(&partition)
                .and_then(|()| std::fs::write(partition.join("a.csv"), "n\n1\n"))
                .unwrap();
        }
        let data_type = parse_schema(&format!("k {data_type}")).unwrap().field(0).data_type().clone();
        let key = arrow::compute::cast(&StringArray::from(vec![value]), &data_type).unwrap();
        let new = [batch!("n" => Int64Array::from(vec![2]), "k" => key)];
        let outcome = write(&new, by_k(folder.path(), SaveMode::OverwritePartitions).format("csv")).await;
        let left = files_in(folder.path()).iter().filter(|name| name.ends_with("/a.csv")).count();
        assert_eq!(
            (outcome.is_ok(), left),
            (kept.is_some(), kept.unwrap_or(old.len())),
            "{value} over {old:?}"
        );
    }
}

#[tokio::test]
async fn a_first_night_with_no_rows_does_not_fix_the_types() {
    let (folder, none) = (folder_of([]), || StringArray::from(Vec::<&str>::new()));
    let to = || by_k(folder.path(), SaveMode::OverwritePartitions);
    write(&[batch!("n" => none(), "k" => none())], to()).await.unwrap();
    write(&rows(&[(1, 1)]), to()).await.unwrap();
    assert_eq!((rows_at(folder.path()).await.as_str(), files_in(folder.path()).len()), ("1|1", 2));
}

#[tokio::test]
async fn an_append_cannot_change_how_the_table_is_read() {
    for has_header in [true, false] {
        let folder = folder_of([]);
        let to =
            |header| Output::new(folder.path()).format("csv").mode(SaveMode::Append).option("header", header);
        for _ in 0..2 {
            write(&rows(&[(1, 1), (2, 2)]), to(has_header)).await.unwrap();
        }
        fails(write(&rows(&[(3, 3), (4, 4)]), to(!has_header)).await, &[&format!("header={has_header}")]);
    }
    let (folder, text) =
        (folder_of([]), [batch!("n" => Int64Array::from(vec![2]), "k" => StringArray::from(vec!["x"]))]);
    let (own, theirs) = (folder.path().join("own"), folder.path().join("theirs"));
    write(&rows(&[(1, 1)]), by_k(&own, SaveMode::Append)).await.unwrap();
    let report = write(&text, by_k(&own, SaveMode::Append)).await.unwrap();
    assert!(report.warnings[0].contains("`k` held only numbers"), "{:?}", report.warnings);
    // Polars keeps the partition column in the files too, where it has a type.
    write(&rows(&[(1, 1)]), theirs.join("k=1/0.parquet")).await.unwrap();
    fails(write(&text, by_k(&theirs, SaveMode::Append)).await, &["nothing was appended", "`x`"]);
}

#[tokio::test]
async fn replaced_partitions_must_fit_those_that_stay() {
    let folder = folder_of([]);
    let to = || by_k(folder.path(), SaveMode::OverwritePartitions);
    let texts = |keys: &[i64]| {
        [batch!("n" => StringArray::from(vec!["x"; keys.len()]), "k" => Int64Array::from(keys.to_vec()))]
    };
    write(&rows(&[(1, 1), (2, 2)]), to()).await.unwrap();
    fails(write(&texts(&[1]), to()).await, &["`n`"]);
    write(&texts(&[1, 2]), to()).await.unwrap();
    assert_eq!(rows_at(folder.path()).await, "x|1 x|2");
}

#[tokio::test]
async fn a_write_is_committed_once_under_its_id() {
    let folder = folder_of([]);
    let to = |mode| by_k(folder.path(), mode).id(JobId::named("2026-01-31"));
    let (first, twin) = (
        Waiting::with(rows(&[(1, 1)]), to(SaveMode::Append)).await,
        Waiting::with(rows(&[(1, 1)]), to(SaveMode::Append)).await,
    );
    for repeated in [&first, &twin, &first] {
        repeated.commit().await.unwrap();
    }
    assert_eq!((rows_at(folder.path()).await.as_str(), files_in(folder.path()).len()), ("1|1", 2));

    write(&rows(&[(2, 2)]), by_k(folder.path(), SaveMode::Overwrite)).await.unwrap();
    for mode in [SaveMode::Append, SaveMode::Error, SaveMode::Overwrite] {
        assert!(write(&rows(&[(1, 1)]), to(mode)).await.unwrap().was_committed_before);
    }
    assert_eq!(rows_at(folder.path()).await, "2|2");
    fails(
        write(&rows(&[]), Output::new(folder.path().join("a.csv")).id(JobId(1))).await,
        &["does not remember"],
    );
}

#[tokio::test]
async fn the_log_stays_small_but_keeps_what_a_running_overwrite_needs() {
    let folder = folder_of([]);
    let to = |mode| by_k(folder.path(), mode).option("kept_commits", 2);
    let records = || std::fs::read_dir(folder.path().join("_overhand-log")).unwrap().count();
    let forgetful = to(SaveMode::Append).option("kept_commits", 0);
    fails(write(&rows(&[(0, 0)]), forgetful).await, &["`kept_commits` must be at least 1"]);
    let long = Waiting::with(rows(&[(0, 0)]), to(SaveMode::OverwritePartitions)).await;
    for _ in 0..6 {
        write(&rows(&[(1, 1)]), to(SaveMode::OverwritePartitions)).await.unwrap();
    }
    long.commit().await.unwrap();
    assert_eq!(records(), 7);
    write(&rows(&[(2, 2)]), to(SaveMode::Append)).await.unwrap();
    assert_eq!((records(), rows_at(folder.path()).await.as_str()), (3, "0|0 1|1 2|2"));
}

#[tokio::test]
async fn a_failure_after_the_commit_is_a_warning() {
    let folder = folder_of([("_SUCCESS/in the way", b"")]);
    let report = write(&rows(&[(1, 1)]), folder.path()).await.unwrap();
    assert!(report.warnings[0].starts_with("the rows were committed, but _SUCCESS"), "{:?}", report.warnings);
    assert_eq!(rows_at(folder.path()).await, "1|1");
}

#[tokio::test]
async fn a_partitioned_write_gives_a_sorted_file_for_each_value_unless_parts_were_counted() {
    let column = |spread: fn(i64) -> i64| Int64Array::from_iter_values((0..60_000).map(spread));
    let all =
        batch!("a" => column(|n| n % 997), "b" => column(|n| n * 7919 % 60_013), "k" => column(|n| n % 3));
    let session = Session::builder(registry()).threads(16).build().unwrap();
    let table = session.table(Table::from_batches(
        all.schema(),
        (0..6).map(|at| vec![all.slice(at * 10_000, 10_000)]).collect(),
    ));
    let within = table.clone().repartition_by(["a"]).unwrap().sort_within_partitions(["b"]).unwrap();
    for (dataset, files) in
        [(table.sort(["b"]).unwrap(), 3), (within.clone(), 3), (within.partitions(4).unwrap(), 12)]
    {
        let (folder, mut count) = (folder_of([]), 0);
        dataset.write(by_k(folder.path(), SaveMode::Error)).await.unwrap();
        let parts: Vec<_> = files_in(folder.path()).into_iter().filter(|name| name != "_SUCCESS").collect();
        for name in &parts {
            let batches = read(folder.path().join(name)).await.unwrap();
            let values = batches.iter().flat_map(|batch| batch["b"].as_primitive::<Int64Type>().values());
            assert!(values.inspect(|_| count += 1).is_sorted(), "{name}");
        }
        assert_eq!((parts.len(), count), (files, 60_000));
    }
}
