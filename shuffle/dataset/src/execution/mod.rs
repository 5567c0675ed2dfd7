//! Turning a plan into partitions that tasks can read, running its shuffles and checkpoints on the way.

mod barrier;
mod checkpoint;
mod clustering;
mod exchange;
mod join;
mod limit_by;
pub(crate) mod output;
mod pruning;
pub(crate) mod send;
mod top;

use std::sync::Arc;

use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::schema::conform;
use overhand_sdk::{Error, Result, batch_stream, column_index};
use overhand_shuffle_core::internal::batch_of;

use self::exchange::exchange;
use crate::barrier::PartitionContext;
use crate::partitions::{DeterministicLevel, Parts};
use crate::plan::{Plan, Step, Top};
use crate::scheduler::Job;

/// Runs every shuffle of `plan` that is not stored, and returns its last stage unread.
pub(crate) fn prepare<'a>(job: &'a Arc<Job>, plan: &'a Plan) -> BoxFuture<'a, Result<Parts>> {
    match &plan.step {
        Step::Exchange(wanted) => stored(job, plan, exchange(job, &plan.inputs[0], wanted).boxed()).boxed(),
        Step::Join(step) => stored(job, plan, join::run(step, job, plan).boxed()).boxed(),
        Step::Barrier(function, _) => stored(job, plan, barrier::run(job, plan, function).boxed()).boxed(),
        Step::Limit(_) if let Some(top) = Top::of(plan) => {
            stored(job, plan, top::run(job, top).boxed()).boxed()
        }
        Step::Persist(persistence) if !persistence.is_ended() => {
            let cached = async {
                Ok(persistence.parts(&job.session, prepare(job, &plan.inputs[0]).await?, plan.schema.clone()))
            };
            stored(job, plan, cached.boxed()).boxed()
        }
        Step::Checkpoint(step) => async move {
            let turn = job.unless_cancelled(async { Ok(plan.turn.lock().await) }).await?;
            checkpoint::write(step, job).await?;
            drop(turn);
            prepare(job, &step.plan()).await
        }
        .boxed(),
        _ => async move {
            let mut inputs = Vec::new();
            for input in &plan.inputs {
                inputs.push(prepare(job, input).await?);
            }
            let properties = job.properties(plan).await?;
            Ok(match (&properties.scan, inputs.len()) {
                (Some(scan), _) => scan.clone().parts(job.threads()),
                (None, 1) => apply(plan, inputs.swap_remove(0), properties.partitioning.count),
                (None, _) => Parts::union(&inputs),
            })
        }
        .boxed(),
    }
}

/// What `plan` has stored, or else what `run` gives, which it then keeps for later actions.
async fn stored(job: &Arc<Job>, plan: &Plan, run: BoxFuture<'_, Result<Parts>>) -> Result<Parts> {
    let _turn = job.unless_cancelled(async { Ok(plan.turn.lock().await) }).await?;
    if let Some((parts, _)) = plan.stored() {
        job.note_reuse(plan);
        return Ok(parts);
    }
    plan.store(None);
    let (properties, parts) = (job.properties(plan).await?, run.await?);
    plan.store(Some((parts.clone(), properties)));
    job.add_stored(plan);
    Ok(parts)
}

/// Applies a step that needs no shuffle. `count` includes the partitions that have no rows.
fn apply(plan: &Plan, input: Parts, count: Option<u32>) -> Parts {
    let listed = input.numbers.last().map_or(0, |last| last + 1);
    let (schema, count) = (plan.schema.clone(), count.map_or(listed, |count| count as usize));
    match plan.step.clone() {
        Step::Select(names) => input.map(move |batch| {
            let columns =
                names.iter().map(|name| Ok(batch.column(column_index(batch.schema_ref(), name)?).clone()));
            batch_of(&schema, columns.collect::<Result<_>>()?, batch.num_rows())
        }),
        Step::Convert => input.map(move |batch| {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let pairs = batch.columns().iter().zip(schema.fields());
            let columns = pairs.map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
            batch_of(&schema, columns.collect::<Result<_, _>>()?, batch.num_rows())
        }),
        Step::Column(column) => input.map(move |batch| {
            let (mut columns, values) = (batch.columns().to_vec(), column.evaluate(&batch)?);
            match columns.get_mut(column_index(&schema, column.field().name())?) {
                Some(replaced) => *replaced = values,
                None => columns.push(values),
            }
            batch_of(&schema, columns, batch.num_rows())
        }),
        Step::LimitBy(rows, keys) => {
            input.weakened(DeterministicLevel::if_in_order).map_streams(move |batches, _, _| {
                limit_by::first_of_each(batches, &schema, &keys, rows)
                    .unwrap_or_else(|error| batch_stream([Err::<_, Error>(error)]))
            })
        }
        Step::Filter(predicate) => input.map(move |batch| predicate.filter(&batch)),
        Step::Map(function) => input
            // Its author promises the same rows, but not their order, which a `HashMap` would change.
            .weakened(|determinism| match (function.is_deterministic, function.sees_order) {
                (false, _) => DeterministicLevel::Indeterminate,
                (true, true) => determinism.if_in_order().min(DeterministicLevel::Unordered),
                (true, false) => determinism.min(DeterministicLevel::Unordered),
            })
            .map_streams(move |batches, index, task| {
                (function.call)(batches, PartitionContext { index, count, attempt: task.attempt() })
            })
            .map(move |batch| conform(batch, &schema, "a map function")),
        Step::Pipe(pipe) => {
            let schemas = [plan.inputs[0].schema.clone(), schema];
            let run = move |batches, number, _: &_| {
                crate::pipe::run(pipe.clone(), number, batches, schemas.clone())
            };
            input.weakened(|_| DeterministicLevel::Indeterminate).map_streams(run)
        }
        Step::Limit(rows) => input.limit(rows),
        _ => input,
    }
}
