//! Bringing the rows of a join's sides together: by a broadcast of one, or by a shuffle of both.

use std::sync::{Arc, Mutex};

use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{BatchStream, Result};
use overhand_shuffle_core::{PartitionId, ReadRange, ShuffleSizes};
use overhand_shuffle_storage::internal::Digest;

use super::exchange::{PART_BYTES, divide, exchange, one_partition, shuffle_once};
use super::prepare;
use super::pruning::pruned;
use crate::join::{Hashed, Side};
use crate::partitions::{Broadcast, Parts, Written, even_share};
use crate::plan::{Distribution, Exchange, Join, Plan};
use crate::scheduler::Job;

pub(crate) async fn run(step: &Join, job: &Arc<Job>, plan: &Plan) -> Result<Parts> {
    let properties = [job.properties(&plan.inputs[0]).await?, job.properties(&plan.inputs[1]).await?];
    let (exchanges, inputs) = (step.exchanges(&properties), &plan.inputs);
    if step.fixed_count(&properties).is_some() {
        let sides = [
            exchange(job, &inputs[0], &exchanges[0]).await?,
            exchange(job, &inputs[1], &exchanges[1]).await?,
        ];
        return Ok(by_number(step, job, sides));
    }
    let shuffle = |side: Side| shuffle_once(job, &inputs[side as usize], &exchanges[side as usize]);
    // The shuffle tells the side's real size, keeps its rows for later actions, and is needed if it does not fit.
    let small = step.broadcast_side(&properties, job.session.0.broadcast_limit);
    let side = small.unwrap_or(Side::Left);
    let first = shuffle(side).await?;
    if small.is_some()
        && let Some(parts) = by_broadcast(step, job, (side, &first), &inputs[side.other() as usize]).await?
    {
        return Ok(parts);
    }
    let second = shuffle(side.other()).await?;
    Ok(by_size(step, job, if side == Side::Left { [first, second] } else { [second, first] }))
}

/// A part for each of those of `large`, unless the rows of the other side do not fit in memory.
async fn by_broadcast(
    step: &Join,
    job: &Arc<Job>,
    (side, small): (Side, &Written),
    large: &Plan,
) -> Result<Option<Parts>> {
    let rows = small.1.partitions().map(|size| size.rows).sum::<u64>();
    if Hashed::estimate(rows as usize, small.1.total_bytes() as usize) > job.broadcast_room() {
        return Ok(None);
    }
    let input = divide(
        job,
        &Exchange::new(Distribution::Hash(step.joiner.key_names(side)), Vec::new(), None),
        small.clone(),
    );
    let broadcast = Arc::new(Broadcast { joiner: step.joiner.clone(), side, input, table: Mutex::default() });
    let Some(table) = job.try_broadcast(&broadcast).await? else { return Ok(None) };
    job.note(format!("Broadcast {rows} rows, so the join's other side is not shuffled"));
    // A filter that skips no split would only cost time.
    if let Some(whole) = &job.properties(large).await?.scan
        && let Some(filter) = table.key_range()
        && let Some(scan) = pruned(job, large, filter).await?
        && scan.plan.splits.len() < whole.plan.splits.len()
    {
        return Ok(Some(broadcast.join(scan.parts(job.threads()))));
    }
    Ok(Some(broadcast.join(prepare(job, large).await?)))
}

/// A part for each numbered partition.
fn by_number(step: &Join, job: &Job, sides: [Parts; 2]) -> Parts {
    let numbers = merged(sides.iter().flat_map(|side| side.numbers.iter().copied()));
    let (joiner, session, inputs) = (step.joiner.clone(), job.session.clone(), sides.clone());
    let parts = Parts::new(numbers.clone(), move |index, task| {
        let open = |side: &Parts| -> BatchStream {
            side.numbers
                .binary_search(&numbers[index])
                .map_or_else(|_| stream::empty().boxed(), |at| side.open(at, task))
        };
        joiner.clone().join(inputs.each_ref().map(open), session.spiller(task))
    });
    sides.iter().fold(parts, Parts::reading)
}

/// Small partitions are coalesced into parts, and one with a hot key is divided, as far as the kind allows.
fn by_size(step: &Join, job: &Job, sides: [Written; 2]) -> Parts {
    let sizes = |side: Side| &sides[side as usize].1;
    let largest = |side: Side| sizes(side).partitions().map(|size| size.bytes).max();
    let larger = if sizes(Side::Left).total_bytes() < sizes(Side::Right).total_bytes() {
        Side::Right
    } else {
        Side::Left
    };
    let is_hotter = step.joiner.kind.may_divide(larger.other()) && largest(larger.other()) > largest(larger);
    let lead = if is_hotter { larger.other() } else { larger };
    let target = even_share(sizes(lead).total_bytes(), PART_BYTES, job.threads() as u64);
    let ranges = if step.joiner.kind.may_divide(lead) {
        sizes(lead).split_skewed(target)
    } else {
        sizes(lead).coalesce(target)
    };
    let with_rows = |range: ReadRange| {
        let filled = |(_, sizes): &(_, ShuffleSizes)| {
            Vec::from_iter(sizes.filled(&range.partitions).iter().map(|size| size.partition))
        };
        Some((merged(sides.iter().flat_map(filled)), range.maps))
            .filter(|(partitions, _)| !partitions.is_empty())
    };
    let shares: Vec<_> = ranges.into_iter().filter_map(with_rows).collect();
    let division = Digest::of((lead == Side::Left, &shares));
    let shared =
        (step.joiner.clone(), job.session.clone(), sides.each_ref().map(|(shuffled, _)| shuffled.clone()));
    let parts = Parts::new(0..shares.len(), move |index, task| {
        let ((joiner, session, shuffles), task, (partitions, maps)) =
            (shared.clone(), task.clone(), shares[index].clone());
        let join = move |partition: PartitionId| {
            let read = |side: Side| {
                let range = one_partition(partition, maps.clone().filter(|_| side == lead));
                shuffles[side as usize].clone().read(range, &task)
            };
            joiner.clone().join(Side::BOTH.map(read), session.spiller(&task))
        };
        stream::iter(partitions).flat_map(join).boxed()
    });
    sides.iter().fold(Parts { division, ..parts }, |parts, (shuffled, _)| shuffled.behind(parts))
}

fn merged<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut all: Vec<_> = items.collect();
    all.sort();
    all.dedup();
    all
}
