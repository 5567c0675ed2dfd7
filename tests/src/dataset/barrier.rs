//! Barrier stages, and a map that knows its partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, batch_stream, parse_schema};
use overhand_shuffle::*;

use super::{Meter, ROWS, rows, session, table};
use crate::support::{fails, sorted};

fn schema() -> SchemaRef {
    parse_schema("a BIGINT, b BIGINT, c BIGINT").unwrap()
}

fn row(cells: [usize; 3]) -> RecordBatch {
    RecordBatch::try_new(
        schema(),
        cells.map(|cell| Arc::new(Int64Array::from(vec![cell as i64])) as _).into(),
    )
    .unwrap()
}

/// Its number, its attempt, and the rows of all tasks.
async fn census(batches: BatchStream, task: BarrierContext) -> Result<BatchStream> {
    let own = batches.try_fold(0, async |count, batch| Ok(count + batch.num_rows())).await?;
    task.barrier().await?;
    let all = task.all_gather(format!("{} {own}", task.index())).await?;
    let count = |(index, text): (usize, &[u8])| {
        String::from_utf8_lossy(text).strip_prefix(&format!("{index} ")).unwrap().parse::<usize>().unwrap()
    };
    assert!(all.len() == task.count() && task.peers() == vec!["localhost"; task.count()]);
    let total = all.iter().map(|text| &text[..]).enumerate().map(count).sum();
    Ok(batch_stream([Ok::<_, Error>(row([task.index(), task.attempt() as usize, total]))]))
}

fn expected(attempt: usize, total: impl std::fmt::Display) -> Vec<String> {
    (0..3).map(|task| format!("{task}|{attempt}|{total}")).collect()
}

#[tokio::test]
async fn every_partition_has_a_task_and_two_jobs_do_not_hold_each_other_up() {
    let ((session, _scratch), meter) = (session(), Meter::default());
    let all = meter.after(session.table(table())).repartition(3).unwrap().map_barrier(schema(), census);
    let one_row = session.table(table()).limit(1).repartition_by(["id"]).unwrap().partitions(3).unwrap();
    let (first, second) =
        tokio::join!(rows(Ok(all.clone())), rows(Ok(one_row.map_barrier(schema(), census))));
    assert_eq!((first, second), (expected(0, ROWS), expected(0, 1)));
    assert!(all.explain().await.unwrap().contains("Barrier stage"));
    meter.take();
    // A limit would not start the other tasks, but the rows are stored.
    assert_eq!((rows(Ok(all.limit(1))).await.len(), meter.take()), (1, 0));
}

#[tokio::test]
async fn all_start_over_after_a_failure_or_a_panic() {
    let (session, _scratch) = session();
    let input = session.table(table()).repartition(3).unwrap();
    let unlucky = input.clone().map_barrier(schema(), async |batches, task: BarrierContext| {
        let counted = census(batches, task.clone()).await?;
        match (task.attempt(), task.index()) {
            (0, 2) => {
                Ok(counted.chain(batch_stream([Err::<RecordBatch, _>(Error::external("bad luck"))])).boxed())
            }
            (1, 0) => panic!("worse luck"),
            _ => Ok(counted),
        }
    });
    assert_eq!(rows(Ok(unlucky)).await, expected(2, ROWS));
    let hopeless = input.map_barrier(schema(), async |batches, task: BarrierContext| match task.index() {
        1 => Err(Error::external("no luck")),
        _ => census(batches, task).await,
    });
    assert_eq!(fails(hopeless.count().await, &["attempts", "no luck"]).kind(), ErrorKind::External);
}

#[tokio::test]
async fn unequal_calls_name_the_tasks_and_are_not_tried_again() {
    let ((session, _scratch), starts) = (session(), Arc::new(AtomicUsize::new(0)));
    let (input, counted) = (session.table(table()).repartition(3).unwrap(), starts.clone());
    let uneven = input.clone().map_barrier(schema(), move |batches, task: BarrierContext| {
        counted.fetch_add(1, Ordering::Relaxed);
        async move {
            let rows = census(batches, task.clone()).await;
            if task.index() == 1 { task.barrier().await.and(rows) } else { rows }
        }
    });
    let why = "at call 3 of a barrier stage, task 1 called barrier, but tasks 0, 2 ended without it";
    assert_eq!(fails(uneven.count().await, &[why]).kind(), ErrorKind::InvalidArgument);
    assert_eq!(starts.load(Ordering::Relaxed), 3);
    let mixed = input.map_barrier(schema(), async |batches, task: BarrierContext| match task.index() {
        0 => task.all_gather("").await.map(|_| batches),
        _ => census(batches, task).await,
    });
    assert_eq!(
        fails(mixed.count().await, &["tasks 1, 2 called barrier, but task 0 called all_gather"]).kind(),
        ErrorKind::InvalidArgument
    );
}

#[tokio::test]
async fn more_tasks_than_threads_fail_before_a_row_is_read() {
    let ((session, _scratch), meter) = (session(), Meter::default());
    let stage = meter.after(session.table(table())).repartition(4).unwrap().map_barrier(schema(), census);
    assert_eq!(
        fails(stage.count().await, &["its 4 tasks at once", "repartition(3)"]).kind(),
        ErrorKind::InvalidArgument
    );
    assert_eq!(meter.take(), 0);
}

#[tokio::test]
async fn a_map_is_told_its_partition() {
    let (session, _scratch) = session();
    let told = session.table(table()).repartition(5).unwrap().map_partitions_with_context(
        schema(),
        |batches, task| {
            batches.take(1).map_ok(move |_| row([task.index, task.count, task.attempt as usize])).boxed()
        },
    );
    assert_eq!(sorted(rows(Ok(told)).await), Vec::from_iter((0..5).map(|index| format!("{index}|5|0"))));
}
