//! The first rows of a sort, without a shuffle: each task keeps its own first, and one task sorts those.

use std::collections::BTreeSet;
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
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
        let (keys, mut filter) = (&exchange.ordering[..], None);
        // The first key is cheap to read and rules out most rows. The others then rule out its ties.
        for count in (1..=keys.len()).filter(|count| [1, keys.len()].contains(count)) {
            let Some(closer) = up_to_last(job, input, &keys[..count], filter.clone(), rows).await? else {
                break;
            };
            filter = Some(closer);
        }
        let narrowed = match filter {
            Some(filter) => pruned(job, input, filter).await?,
            None => None,
        };
        let parts = match narrowed {
            Some(scan) => scan.parts(job.threads()),
            None => prepare(job, input).await?,
        };
        sorted_candidates(job, parts, &input.schema, &exchange, rows).await?
    };
    Ok(between.iter().fold(sorted.limit(rows), |parts, step| apply(step, parts, None)))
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

/// A filter that the first `rows` rows pass, from a reading of `keys` alone. `None` if it would not pay.
/// They are known to pass `within`.
async fn up_to_last(
    job: &Arc<Job>,
    input: &Plan,
    keys: &[SortKey],
    within: Option<Expr>,
    rows: usize,
) -> Result<Option<Expr>> {
    let names = BTreeSet::from_iter(keys.iter().map(|key| key.column.clone()));
    if input.schema.fields().len() == names.len()
        || !can_prune(job, input, &col(&keys[0].column).is_null()).await?
    {
        return Ok(None);
    }
    let alone = input.select(Vec::from_iter(names))?;
    let alone = within.map_or_else(|| Ok(alone.clone()), |filter| alone.filter(filter))?;
    let Some(scan) = of_same_version(job, input, &alone).await? else { return Ok(None) };
    job.count_reads(true);
    let by_keys = Exchange::new(Distribution::Range, keys.to_vec(), None);
    let first =
        sorted_candidates(job, scan.parts(job.threads()), &alone.schema, &by_keys, rows).await?.limit(rows);
    let last_of = |task: Task| task.batches().try_fold(None, async |_, batch| Ok(Some(batch)));
    let last = job.run_stage("bounding", &first, vec![0], last_of).await?.pop().flatten();
    job.count_reads(false);
    Ok(last.and_then(|last| not_after_last_row(keys, &last)))
}

/// A filter for the rows that do not come after the last of `batch`. `None` if all would pass it.
fn not_after_last_row(keys: &[SortKey], batch: &RecordBatch) -> Option<Expr> {
    let (key, others) = keys.split_first()?;
    let last = Value::from_array(batch.column_by_name(&key.column)?, batch.num_rows().checked_sub(1)?)?;
    let column = || col(&key.column);
    let with_nulls = |values: Expr| if key.nulls_first { column().is_null().or(values) } else { values };
    let (before, not_after) = match last {
        Value::Null if key.nulls_first => (None, column().is_null()),
        Value::Null => return None,
        last if key.descending => {
            (Some(with_nulls(column().gt(lit(last.clone())))), with_nulls(column().gt_eq(lit(last))))
        }
        last => (Some(with_nulls(column().lt(lit(last.clone())))), with_nulls(column().lt_eq(lit(last)))),
    };
    Some(match not_after_last_row(others, batch) {
        Some(of_ties) => not_after.and(before.into_iter().fold(of_ties, Expr::or)),
        None => not_after,
    })
}
