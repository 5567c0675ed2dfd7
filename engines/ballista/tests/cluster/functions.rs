//! The barrier functions of the tests' cluster. Each gives a row for each task.

use std::sync::Arc;

use overhand_ballista::ClusterNode;
use overhand_sdk::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Error, Result, batch_stream};
use overhand_shuffle::BarrierContext;

/// `task BIGINT, attempt BIGINT, total BIGINT, peers TEXT`, where `total` counts the rows of all tasks.
async fn census(rows: BatchStream, task: BarrierContext) -> Result<BatchStream> {
    let own = rows.try_fold(0_i64, async |count, batch| Ok(count + batch.num_rows() as i64)).await?;
    task.barrier().await?;
    let all = task.all_gather(own.to_string()).await?;
    let total = all.iter().filter_map(|count| String::from_utf8_lossy(count).parse::<i64>().ok()).sum();
    let number = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
    Ok(batch_stream([RecordBatch::try_from_iter([
        ("task", number(task.index() as i64)),
        ("attempt", number(task.attempt().into())),
        ("total", number(total)),
        ("peers", Arc::new(StringArray::from(vec![task.peers().join(" ")]))),
    ])]))
}

#[allow(dead_code, reason = "only the executors' binary calls it")]
pub(crate) fn added_to(node: ClusterNode) -> ClusterNode {
    node.barrier_function("census", census)
        .barrier_function("fails once", async |rows, task: BarrierContext| {
            let rows = census(rows, task.clone()).await;
            if (task.index(), task.attempt()) == (1, 0) { Err(Error::external("bad luck")) } else { rows }
        })
        .barrier_function("dies once", async |rows, task: BarrierContext| {
            task.barrier().await?;
            if (task.index(), task.attempt()) == (0, 0) {
                rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
                    .map_err(Error::external)?;
            }
            census(rows, task).await
        })
        .barrier_function("always fails", async |rows, task: BarrierContext| match task.index() {
            2 => Err(Error::external(format!("bad luck at attempt {}", task.attempt()))),
            _ => census(rows, task).await,
        })
        .barrier_function("uneven", async |rows, task: BarrierContext| {
            let rows = census(rows, task.clone()).await;
            if task.index().is_multiple_of(2) { task.barrier().await.and(rows) } else { rows }
        })
}
