//! Checkpoints: what they cut, remember and refuse.

use std::cmp::Ordering;
use std::path::Path;
use std::sync::Arc;

use overhand_sdk::arrow::array::Float64Array;
use overhand_sdk::arrow::datatypes::{Field, Schema};
use overhand_sdk::{Estimate, Input, Table, Value};
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{Meter, ROWS, assert_all_rows, files_named, flip, rows, session, table};
use crate::support::{batch, fails, files_in, lines, random, sorted};

async fn report_of(dataset: Result<Dataset>) -> JobReport {
    dataset.unwrap().for_each(|_| Ok(())).await.unwrap()
}

#[tokio::test]
async fn it_computes_once_cuts_the_lineage_and_frees_the_shuffles() {
    let ((session, scratch), meter, out) = (session(), Meter::default(), TempDir::new().unwrap());
    let shuffled = meter.after(meter.after(session.table(table())).repartition_by(["key"]).unwrap());
    let lazy = shuffled.clone().lazy_checkpoint(out.path().join("lazy"));
    let later = lazy.clone().filter_sql("id >= 0").unwrap();
    assert!(later.explain().await.unwrap().contains("Checkpoint to ") && meter.take() == 0);
    later.count().await.unwrap();
    let eager = shuffled.checkpoint(out.path().join("eager")).await.unwrap();
    let local = shuffled.local_checkpoint().await.unwrap();
    assert_eq!((meter.take(), files_named(scratch.path(), "shuffle_")), (3 * 2 * ROWS, vec![]));
    for kept in [lazy, later, eager, local] {
        assert_all_rows(&kept.collect().await.unwrap());
        assert!(!kept.explain().await.unwrap().contains("Shuffle"));
    }
    assert_eq!((meter.take(), files_in(scratch.path())), (0, vec![]));
}

#[tokio::test]
async fn another_session_reads_it_with_pruning_and_statistics() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    drop(session.table(table()).checkpoint(out.path()).await.unwrap());
    let table = overhand_cli::registry().open(Input::new(out.path()).format("checkpoint")).await.unwrap();
    let (whole, narrow) = (table.scan().build().unwrap(), table.scan().select(["name"]).build().unwrap());
    assert_all_rows(&whole.collect().await.unwrap());
    narrow.collect().await.unwrap();
    assert!(narrow.request().metrics.bytes_read() * 3 < whole.request().metrics.bytes_read());

    let statistics = whole.plan().await.unwrap().statistics;
    assert_eq!(statistics.rows, Estimate::Exact(ROWS as u64));
    assert_eq!(statistics.columns["id"].max, Estimate::Exact(Value::Int(ROWS - 1)));
    assert_eq!(statistics.columns["name"].min, Estimate::Exact("name 0".into()));
    let one = table.scan().select(["id"]).filter(col("id").eq(12_345)).build().unwrap();
    assert_eq!(
        (one.plan().await.unwrap().splits.len(), lines(&one.collect().await.unwrap())),
        (1, vec!["12345".into()])
    );
}

#[tokio::test]
async fn statistics_never_hide_a_nan_or_a_null() {
    let (session, _scratch) = session();
    let floats = batch!("x" => Float64Array::from(vec![Some(1.0), Some(-f64::NAN), None]));
    let kept = session
        .table(Table::from_batches(floats.schema(), vec![vec![floats]]))
        .local_checkpoint()
        .await
        .unwrap();
    for (filter, expected) in [("x > 2", "NaN"), ("x < 2", "1.0"), ("x IS NULL", "NULL")] {
        assert_eq!(rows(kept.clone().filter_sql(filter)).await, [expected]);
    }
}

#[tokio::test]
async fn it_remembers_its_partitioning_and_order() {
    let ((writer, _a), (reader, _b), out) = (session(), session(), TempDir::new().unwrap());
    let hashed = |rows: Dataset| rows.repartition_by(["key"])?.partitions(5)?.sort_within_partitions(["key"]);
    let grouped = |rows: Dataset| rows.group_by(["name", "key"], [sum("id")]);
    drop(hashed(writer.table(table())).unwrap().checkpoint(out.path().join("hashed")).await.unwrap());
    drop(
        writer
            .table(table())
            .sort(["key", "id"])
            .unwrap()
            .checkpoint(out.path().join("sorted"))
            .await
            .unwrap(),
    );
    let (by_key, in_order) = (
        reader.read(out.path().join("hashed")).await.unwrap(),
        reader.read(out.path().join("sorted")).await.unwrap(),
    );

    for (dataset, shuffles) in [
        (hashed(by_key.clone()), 0),
        (grouped(by_key.clone()), 0),
        (by_key.clone().repartition_by(["key"]).unwrap().partitions(6), 1),
        (by_key.clone().repartition_by(["name"]), 1),
        (by_key.clone().sort(["key"]), 1),
        (by_key.clone().join(reader.table(table()).limit(9), ["key"], JoinKind::Semi), 1),
        (in_order.clone().sort(["key"]), 0),
        (in_order.clone().sort([SortKey::desc("key")]), 1),
    ] {
        let plan = dataset.as_ref().unwrap().explain().await.unwrap();
        assert_eq!(
            (report_of(dataset).await.shuffles.len(), plan.matches("writer: ").count()),
            (shuffles, shuffles),
            "{plan}"
        );
    }
    assert_eq!(sorted(rows(grouped(by_key)).await), sorted(rows(grouped(reader.table(table()))).await));
    assert_eq!(rows(Ok(in_order)).await, rows(reader.table(table()).sort(["key", "id"])).await);
}

#[tokio::test]
async fn only_what_can_be_compared_is_resumed() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let (input, place) = (out.path().join("in.parquet"), out.path().join("kept"));
    session.table(table()).write(&input).await.unwrap();
    let mapped = async || Meter::default().after(session.read(&input).await.unwrap());
    for (dataset, expected) in [
        (Ok(session.table(table())), "Wrote"),
        (Ok(session.table(table())), "an input has changed"),
        (Ok(mapped().await), "a map function has no version"),
        (mapped().await.versioned("1"), "had no plan to compare"),
        (mapped().await.versioned("1"), "Resumed"),
        (mapped().await.versioned("2"), "the plan has changed"),
    ] {
        let report = report_of(dataset.map(|rows| rows.lazy_checkpoint(&place))).await;
        assert!(
            report.checkpoints[0].to_string().contains(expected),
            "{:?} for {expected}",
            report.checkpoints
        );
        assert_eq!(
            files_in(&place).len(),
            Checkpoints::new(&overhand_cli::registry()).verify(&place).await.unwrap().parts + 2
        );
    }
}

#[tokio::test]
async fn a_failed_checkpoint_leaves_the_earlier_one_whole() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let earlier = session.table(table()).checkpoint(out.path()).await.unwrap();
    let before = files_in(out.path());
    let failing = earlier.clone().map_batches(earlier.schema(), |batch| {
        match lines(&[batch.slice(0, 1)])[0].starts_with("0|") {
            true => Ok(batch),
            false => Err(Error::external("boom")),
        }
    });
    fails(failing.checkpoint(out.path()).await, &["boom"]);
    assert_eq!(files_in(out.path()), before);
    assert_all_rows(&earlier.collect().await.unwrap());
}

#[tokio::test]
async fn damage_anywhere_is_an_error_that_names_the_file() {
    let ((session, scratch), out) = (session(), TempDir::new().unwrap());
    drop(session.table(table()).limit(300).checkpoint(out.path()).await.unwrap());
    let read = async || session.read(Input::new(out.path()).format("checkpoint")).await?.collect().await;
    for file in [files_named(out.path(), "rows-"), files_named(out.path(), "_overhand")].concat() {
        let (whole, name) = (std::fs::read(&file).unwrap(), file.display().to_string());
        for thousandths in (0..1000).step_by(9) {
            flip(&file, thousandths).unwrap();
            fails(read().await, &[&name]);
            std::fs::write(&file, &whole[..whole.len() * thousandths as usize / 1000]).unwrap();
            fails(read().await, &[&name, "damaged"]);
            std::fs::write(&file, &whole).unwrap();
        }
    }

    let local = session.table(table()).local_checkpoint().await.unwrap();
    let part = &files_named(scratch.path(), ".blocks")[0];
    std::fs::remove_file(part).unwrap();
    fails(local.count().await, &[Path::new(part).to_str().unwrap(), "compute it again"]);
}

#[tokio::test]
async fn a_lineage_that_is_too_deep_is_refused_with_its_cure() {
    let (session, _scratch) = session();
    let longer = |rows: Dataset, step: usize| match step % 100 {
        0 => rows.repartition(1).unwrap(),
        _ => rows.filter_sql("id >= 0").unwrap(),
    };
    let deep = (0..490).fold(session.table(table()).limit(10), longer);
    assert_eq!(
        (deep.count().await.unwrap(), deep.explain().await.unwrap().matches("Filter").count()),
        (10, 485)
    );
    fails((0..30_000).fold(deep.clone(), longer).count().await, &["500 steps", "checkpoint"]);
    assert_eq!((0..490).fold(deep.local_checkpoint().await.unwrap(), longer).count().await.unwrap(), 10);
}

#[tokio::test]
async fn deleting_touches_no_other_file() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    drop(session.table(table()).checkpoint(out.path()).await.unwrap());
    let others = ["notes", "rows-00000.done", "rows-2024-01-01.done"];
    others.iter().for_each(|name| std::fs::write(out.path().join(name), "").unwrap());
    assert!(Checkpoints::new(&overhand_cli::registry()).delete(out.path()).await.unwrap());
    assert_eq!(files_in(out.path()), others);
}

#[tokio::test]
async fn its_statistics_are_those_of_its_rows_for_every_type() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let random = &mut fastrand::Rng::with_seed(1);
    for (data_type, rows) in random::flat_types().into_iter().flat_map(|one| [(one.clone(), 2), (one, 400)]) {
        let schema = Arc::new(Schema::new([Arc::new(Field::new("x", data_type.clone(), true))]));
        let batches: Vec<_> = (0..3).map(|_| random::batch(random, &schema, rows)).collect();
        drop(
            session
                .table(Table::from_batches(schema, vec![batches.clone()]))
                .checkpoint(out.path())
                .await
                .unwrap(),
        );
        let scan = overhand_cli::registry().open(out.path()).await.unwrap().scan().build().unwrap();
        let figures = &scan.plan().await.unwrap().statistics.columns["x"];

        let nulls = batches.iter().map(|batch| batch["x"].logical_null_count() as u64).sum();
        assert_eq!(figures.nulls, Estimate::Exact(nulls), "{data_type}");
        let values =
            batches.iter().flat_map(|batch| (0..rows).filter_map(|row| Value::from_array(&batch["x"], row)));
        let values: Vec<_> = values.filter(|value| *value != Value::Null).collect();
        for (bound, outside) in [(&figures.min, Ordering::Less), (&figures.max, Ordering::Greater)] {
            let Some(bound) = bound.value() else {
                assert!(values.is_empty() || !data_type.is_integer(), "{data_type}");
                continue;
            };
            let orders: Vec<_> = values.iter().map(|value| value.compare(bound).unwrap()).collect();
            assert!(orders.contains(&Ordering::Equal) && !orders.contains(&outside), "{data_type}: {bound}");
        }
    }
}
