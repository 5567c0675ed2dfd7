//! Filters that are found while a job runs, by which a source can skip rows.

use std::sync::Arc;

use overhand_sdk::{Expr, Result, Support};

use crate::partitions::PlannedScan;
use crate::plan::Plan;
use crate::scheduler::Job;

/// Whether `plan` is a scan that gives the same rows each time, and skips by `filter` without decoding them all.
pub(super) async fn can_prune(job: &Job, plan: &Plan, filter: &Expr) -> Result<bool> {
    let properties = job.properties(plan).await?;
    let Some(planned) = &properties.scan else { return Ok(false) };
    let tried = planned.scan.table().scan().prefilter(filter.clone()).build();
    let skips =
        tried.is_ok_and(|scan| scan.filters().iter().all(|(_, support)| *support == Support::Inexact));
    Ok(skips && properties.is_repeatable && planned.scan.request().limit.is_none())
}

/// The scan `derived` from `plan`, unless the table has changed since that was planned.
pub(super) async fn of_same_version(
    job: &Job,
    plan: &Plan,
    derived: &Plan,
) -> Result<Option<Arc<PlannedScan>>> {
    let (before, after) =
        (job.properties(plan).await?.scan.clone(), job.properties(derived).await?.scan.clone());
    Ok(before
        .zip(after)
        .filter(|(before, after)| before.plan.version == after.plan.version)
        .map(|(_, after)| after))
}

/// The scan of `plan` with `filter` too, where that can spare it work.
pub(super) async fn pruned(job: &Job, plan: &Plan, filter: Expr) -> Result<Option<Arc<PlannedScan>>> {
    match can_prune(job, plan, &filter).await? {
        true => of_same_version(job, plan, &plan.filter(filter)?).await,
        false => Ok(None),
    }
}
