//! What a release has stored, every later one reads.

use std::sync::Arc;

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::{Int8Type, Int32Type};
use overhand_sdk::{Estimate, Input, Value};
use overhand_shuffle::{Checkpoints, Event, History, JobState};
use tempfile::TempDir;

use super::session;
use crate::support::cells::rows_of;
use crate::support::{batch, data_file, fails, files_in};

/// Rows that take every form of page: `docs/format.md` lists them.
fn golden_rows() -> RecordBatch {
    let rows = || 0..2100_u64;
    let noise = |n: u64| {
        (n + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 7
    };
    let words = ["Élan ", "quartz, ", "Jumping ", "(vex) ", "WOLVES ", "by 1984 ", "night! ", "fjords. "];
    let text = |row: u64, pieces: u64, of: &[&str]| {
        (0..pieces).map(|at| of[noise(row * 999 + at) as usize % of.len()]).collect::<String>()
    };
    batch!(
        "id" => UInt64Array::from_iter_values(rows().map(|n| n * 3 + n % 2)),
        "wide" => Int64Array::from_iter_values(rows().map(|n| noise(n) as i64 - (1 << 56))),
        "seconds" => TimestampMicrosecondArray::from_iter_values(rows().map(|n| (noise(n) % 999) as i64 * 1_000_000)).with_timezone("UTC"),
        "price" => Float64Array::from_iter(rows().map(|n| (n % 100 > 0).then_some((noise(n) % 999) as f64 / 100.0))),
        "ratio" => Float64Array::from_iter(rows().map(|n| (n % 50 == 0).then_some(1.0 / (n + 3) as f64))),
        "huge" => Decimal128Array::from_iter(rows().map(|n| (n % 3 == 0).then_some(i128::from(n % 9) << 70))),
        "flag" => BooleanArray::from_iter(rows().map(|n| Some(n % 3 == 0))),
        "label" => rows().map(|n| words[n as usize % 5]).collect::<DictionaryArray<Int8Type>>(),
        "prose" => StringViewArray::from_iter_values(rows().map(|n| text(n, 36, &words))),
        "bits" => StringArray::from_iter_values(rows().map(|n| text(n, 256, &["0", "1"]))),
        "short" => StringArray::from_iter_values(rows().map(|n| format!("the same long start {n}"))),
        "list" => ListArray::from_iter_primitive::<Int32Type, _, _>(rows().map(|n| (n % 7 > 0).then(|| vec![Some(n as i32); n as usize % 3]))),
        "record" => StructArray::try_from(vec![("n", Arc::new(Int8Array::from_iter_values(rows().map(|n| n as i8))) as ArrayRef)]).unwrap(),
    )
}

#[tokio::test]
async fn a_checkpoint_of_version_1_opens_whole() {
    let ((session, _scratch), golden) = (session(), data_file("checkpoint-v1"));
    let kept = session.read(&golden).await.unwrap();
    assert_eq!(kept.schema(), golden_rows().schema());
    assert!(rows_of(&kept.collect().await.unwrap()) == rows_of(&[golden_rows()]));
    assert!(kept.sort(["id"]).unwrap().explain().await.unwrap().contains("skipped"));

    let registry = overhand_cli::registry();
    assert_eq!(Checkpoints::new(&registry).verify(&golden).await.unwrap().rows, 2100);
    let plan = registry.open(&golden).await.unwrap().scan().build().unwrap().plan().await.unwrap();
    let columns = &plan.statistics.columns;
    assert_eq!(
        (&columns["id"].max, columns["price"].nulls),
        (&Estimate::Exact(Value::Int(6298)), Estimate::Exact(21))
    );
    assert_eq!(columns["label"].min, Estimate::Exact("(vex) ".into()));
}

#[test]
fn an_event_log_of_version_1_opens_whole() {
    let history = History::new(data_file("history-v1"));
    let [job] = &history.jobs().unwrap()[..] else { panic!("there is one job") };
    assert_eq!(
        (&job.state, job.name.as_str()),
        (&JobState::Succeeded, "Checkpoint to data/checkpoint-v1, from a table")
    );
    let events = history.job(&job.id).unwrap().events;
    assert!(matches!(
        &events[..],
        [
            Event::Plan { .. },
            Event::Stage { tasks: 1, .. },
            ..,
            Event::Note { .. },
            Event::End { error: None, .. }
        ]
    ));
    assert!(events.iter().any(|event| matches!(event, Event::Shuffle { rows: 2100, partitions: 200, .. })));
    assert!(events.iter().any(|event| matches!(event, Event::Task(task) if task.rows == 2100)));
}

#[tokio::test]
async fn a_later_version_is_refused_and_left_alone() {
    let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
    std::fs::write(folder.path().join("_overhand_checkpoint"), "overhand-checkpoint 2 0\n{}").unwrap();
    fails(session.read(Input::new(folder.path())).await, &["version 2", "later one"]);
    fails(session.table(super::table()).checkpoint(folder.path()).await, &["version 2"]);
    assert_eq!(files_in(folder.path()), ["_overhand_checkpoint"]);
    std::fs::write(folder.path().join("a.events"), "{\"overhand_event_log\":2}\n").unwrap();
    fails(History::new(folder.path()).job("a"), &["version 2", "later one"]);
}
