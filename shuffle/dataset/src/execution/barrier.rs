//! Running a barrier stage: all of its tasks at once, and all of them again if one fails.

use std::sync::Arc;

use overhand_sdk::futures::future::join_all;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::schema::conform;
use overhand_sdk::{Error, Result};
use overhand_shuffle_storage::StorageLevel;

use super::prepare;
use crate::barrier::{BarrierContext, BarrierFunction, Rendezvous, restarts_after};
use crate::partitions::{Cached, DeterministicLevel, Parts};
use crate::plan::Plan;
use crate::scheduler::{Job, Stage, Task, first_cause};
use crate::session::Slots;
use crate::threads::spawn;

/// The stage's rows, stored. If any are lost later, all are discarded.
pub(super) async fn run(job: &Arc<Job>, plan: &Plan, function: &BarrierFunction) -> Result<Parts> {
    let counted = job.properties(&plan.inputs[0]).await?.partitioning.count.map(|count| count as usize);
    counted.map_or(Ok(()), |tasks| check_room(job, tasks))?;
    let input = prepare(job, &plan.inputs[0]).await?;
    let tasks = counted.unwrap_or(input.len());
    check_room(job, tasks)?;
    job.make_ready(&input).await?;
    let (stage, mut failures) = (Stage::start(job, "barrier", tasks), 0);
    stage.show(job);
    for attempt in 0.. {
        let output = output_of(plan, function, &input, tasks, attempt);
        let stored =
            Cached::new(&job.session, output, plan.schema.clone(), StorageLevel::MEMORY_AND_DISK_PACKED)
                .parts();
        match run_together(job, &stage, &stored).await {
            Ok(()) => return stored.check_current().map(|()| stored),
            Err(error) if job.may_recover(&error) => job.make_ready(&input).await?,
            Err(error) if restarts_after(&error) && input.check_current().is_ok() => {
                failures += 1;
                job.pause_before_restart(error, failures)?;
            }
            Err(error) => return Err(error),
        }
    }
    Err(Error::external("a barrier stage has started over too often"))
}

fn check_room(job: &Job, tasks: usize) -> Result<()> {
    let threads = job.threads();
    if tasks <= threads {
        return Ok(());
    }
    Err(Error::invalid_argument(format!(
        "a barrier stage runs its {tasks} tasks at once, and the session has {threads} thread(s)"
    ))
    .with_hint(format!("call repartition({threads}) before it, or give the session more threads and memory")))
}

/// What one attempt gives. A partition with no rows has a task too.
fn output_of(plan: &Plan, function: &BarrierFunction, input: &Parts, tasks: usize, attempt: u32) -> Parts {
    let (rows, function, schema) = (input.clone(), function.clone(), plan.schema.clone());
    let (peers, meeting) =
        (Arc::<[_]>::from(vec!["localhost".to_owned(); tasks]), Arc::new(Rendezvous::at_call(tasks, 1)));
    let output = Parts::new(0..tasks, move |index, task| {
        let found = if rows.len() == tasks { Some(index) } else { rows.numbers.binary_search(&index).ok() };
        let batches = found.map_or_else(|| stream::empty().boxed(), |at| rows.open(at, task));
        function(batches, BarrierContext::new(index, attempt, peers.clone(), meeting.clone()))
    });
    let output = output.reading(input).weakened(|_| DeterministicLevel::Indeterminate);
    output.map(move |batch| conform(batch, &schema, "a barrier function"))
}

/// Jobs share no threads and wait for no memory, so that two of them cannot hold each other up.
async fn run_together(job: &Arc<Job>, stage: &Arc<Stage>, parts: &Parts) -> Result<()> {
    let (_slots, parent) = (Slots::insist(job.session.0.workspace.as_ref(), parts.len()), job.root.child());
    let start = |index| {
        let (own, stage, parts, parent) = (job.clone(), stage.clone(), parts.clone(), parent.clone());
        // Made here, so that a thread which cannot start stops the others too.
        let cancel_on_failure = parent.cancellation().on_drop();
        spawn(&job.runtime, async move {
            let store = |task: Task| task.batches().try_for_each(async |_| Ok(()));
            let outcome = stage.attempt(&own, (&parts, index), (&parent, index), store).await;
            outcome.map(|()| cancel_on_failure.disarm())
        })
    };
    first_cause(join_all((0..parts.len()).map(start)).await).map_or(Ok(()), Err)
}
