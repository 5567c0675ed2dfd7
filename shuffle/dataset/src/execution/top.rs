//! The first rows of a sort, without a shuffle: each task keeps its own first, and one task sorts those.

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Expr, Result, SortKey, Value, col, lit};
use overhand_shuffle_core::Serializer;
use overhand_shuffle_core::internal::{combine_and_sort, normalize_all, top_candidates};
use overhand_shuffle_storage::StorageLevel;

use super::pruning::{can_prune, of_same_version, pruned};
use super::{apply, prepare};
use crate::partitions::{Cached, Parts};
use crate::plan::{Distribution, Exchange, Plan, Top};
use crate::scheduler::{Job, Task};

pub(super) async fn run(job: &Arc<Job>, Top { rows, sort, exchange, between }: Top) -> Result<Parts> {
    let input = &sort.inputs[0];
    let sorted = if sort.stored().is_some() || exchange.is_met_by(&job.properties(input).await?.partitioning)
    {
        prepare(job, &sort).await?
    } else {
        let narrowed = match up_to_last(job, input, &exchange.ordering[0], rows).await? {
            Some(filter) => pruned(job, input, filter).await?,
            None => None,
        };
        let parts = match narrowed {
            Some(scan) => scan.parts(job.threads()),
            None => prepare(job, input).await?,
        };
        sorted_candidates(job, parts, &input.schema, &exchange, rows).await?
    };
    Ok(between.iter().fold(sorted.limit(rows), |parts, step| apply(step, parts)))
}

/// One sorted part, which starts with the first `rows` rows of `input`.
async fn sorted_candidates(
    job: &Arc<Job>,
    input: Parts,
    schema: &SchemaRef,
    exchange: &Exchange,
    rows: usize,
) -> Result<Parts> {
    let (handle, session) = (exchange.unregistered(schema, Serializer::Packed)?, job.session.clone());
    let (own, normalized) = (handle.clone(), handle.normalized_input().clone());
    let of_each = input.map_streams(move |batches, _, task| {
        top_candidates(normalize_all(batches, own.normalized_input().clone()), &own, rows, task)
    });
    let kept = Cached::new(&session, of_each, normalized, StorageLevel::MEMORY_AND_DISK_PACKED).parts();
    let keep = |task: Task| task.batches().try_for_each(async |_| Ok(()));
    job.run_stage("choosing", &kept, (0..kept.len()).collect(), keep).await?;
    Ok(kept.limit(usize::MAX).map_streams(move |batches, _, task| {
        combine_and_sort(top_candidates(batches, &handle, rows, task), &handle, false, session.spiller(task))
    }))
}

/// A filter that the first `rows` rows pass, from a reading of `key` alone. `None` if it would not pay.
async fn up_to_last(job: &Arc<Job>, input: &Plan, key: &SortKey, rows: usize) -> Result<Option<Expr>> {
    let column = col(&key.column);
    if input.schema.fields().len() == 1 || !can_prune(job, input, &column.clone().is_null()).await? {
        return Ok(None);
    }
    let keys = input.select(vec![key.column.clone()])?;
    let Some(scan) = of_same_version(job, input, &keys).await? else { return Ok(None) };
    job.count_reads(true);
    let by_key = Exchange::new(Distribution::Range, vec![key.clone()], None);
    let first =
        sorted_candidates(job, scan.parts(job.threads()), &keys.schema, &by_key, rows).await?.limit(rows);
    let last_of = |task: Task| {
        task.batches().try_fold(None, async |_, batch| {
            Ok(batch.num_rows().checked_sub(1).and_then(|row| Value::from_array(batch.column(0), row)))
        })
    };
    let last = job.run_stage("bounding", &first, vec![0], last_of).await?.pop().flatten();
    job.count_reads(false);
    Ok(last.and_then(|last| {
        let nulls = key.nulls_first.then(|| column.clone().is_null());
        let values = match last {
            Value::Null => return nulls,
            last if key.descending => column.gt_eq(lit(last)),
            last => column.lt_eq(lit(last)),
        };
        Some(nulls.into_iter().fold(values, Expr::or))
    }))
}
