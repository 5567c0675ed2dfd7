//! Fits a line by gradient descent, in a barrier stage. In each round every task sums the gradient of its own points,
//! and all tasks add those sums up. The same function runs in one task, in a `Dataset` and on a cluster.

use std::process::ExitCode;
use std::sync::Arc;

use overhand_ballista::{ClusterFrameExt, ClusterLauncher, ClusterNode, connect};
use overhand_datafusion::SessionContextExt;
use overhand_sdk::arrow::array::{AsArray, Float64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{Float64Type, SchemaRef};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Result, batch_stream, parse_schema};
use overhand_shuffle::{BarrierContext, Session};

const ROUNDS: usize = 200;
const STEP: f64 = 0.5;

fn model_schema() -> Result<SchemaRef> {
    parse_schema("slope DOUBLE, intercept DOUBLE")
}

fn numbers(batch: &RecordBatch, column: usize) -> &[f64] {
    batch.column(column).as_primitive::<Float64Type>().values()
}

async fn fit(rows: BatchStream, task: BarrierContext) -> Result<BatchStream> {
    let batches: Vec<_> = rows.try_collect().await?;
    let (mut slope, mut intercept) = (0.0, 0.0);
    for _ in 0..ROUNDS {
        // The gradient by the slope and by the intercept, and the count of points.
        let mut own = [0.0_f64; 3];
        for (x, y) in batches.iter().flat_map(|batch| numbers(batch, 0).iter().zip(numbers(batch, 1))) {
            let error = slope * x + intercept - y;
            own = [own[0] + error * x, own[1] + error, own[2] + 1.0];
        }
        let mut total = [0.0; 3];
        for theirs in task.all_gather(own.map(f64::to_le_bytes).concat()).await? {
            total
                .iter_mut()
                .zip(theirs.as_chunks().0)
                .for_each(|(sum, part)| *sum += f64::from_le_bytes(*part));
        }
        (slope, intercept) = (slope - STEP * total[0] / total[2], intercept - STEP * total[1] / total[2]);
    }
    // All tasks have the same model, and the first gives it.
    let columns = [slope, intercept].map(|value| Arc::new(Float64Array::from(vec![value])) as _);
    let model = RecordBatch::try_new(model_schema()?, columns.into());
    Ok(batch_stream((task.index() == 0).then_some(model)))
}

fn show(how: &str, batches: &[RecordBatch]) {
    for model in batches.iter().filter(|batch| batch.num_rows() > 0) {
        println!("{how}: y = {:.6} x + {:.6}", numbers(model, 0)[0], numbers(model, 1)[0]);
    }
}

#[tokio::main]
async fn demonstrate() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (points, xs) = (folder.path().join("points.csv"), (-500..500).map(|step| f64::from(step) / 500.0));
    std::fs::write(
        &points,
        String::from_iter(
            ["x,y\n".into()].into_iter().chain(xs.map(|x| format!("{x:?},{:?}\n", 3.0 * x + 2.0))),
        ),
    )?;

    let session = Session::builder(overhand_cli::registry()).threads(3).build()?;
    for tasks in [1, 3] {
        let model = session.read(&points).await?.repartition(tasks)?.map_barrier(model_schema()?, fit);
        show(&format!("a Dataset of {tasks} task(s)"), &model.collect().await?);
    }

    let cluster = ClusterLauncher::new(std::env::current_exe()?).executors(2).slots(2).start().await?;
    let context = connect(cluster.url(), overhand_cli::registry()).await?;
    context.register_input("points", &points).await?;
    let model = context.table("points").await?.map_barrier("fit", 4, model_schema()?)?;
    show("a cluster with 4 tasks", &model.collect().await?);
    Ok(cluster.stop().await?)
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    // The launcher starts this binary again, with arguments, as its scheduler and its executors.
    if std::env::args().len() > 1 {
        return Ok(ClusterNode::new(overhand_cli::registry()).barrier_function("fit", fit).main());
    }
    demonstrate().map(|()| ExitCode::SUCCESS)
}
