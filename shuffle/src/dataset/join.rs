//! Bringing both sides of a join into the same partitions, and dividing those among tasks.

use std::fmt;
use std::sync::Arc;

use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{BatchStream, Result};

use super::distribution::{Distribution, Exchange, partitions_for};
use super::exchange::{PART_BYTES, Written, exchange, shuffle_once};
use super::facts::Facts;
use super::job::Job;
use super::parts::{Parts, even_share};
use super::plan::Plan;
use crate::digest::Digest;
use crate::join::{Joiner, Side};
use crate::{JoinKey, PartitionId, ReadRange, ShuffleSizes};

#[derive(Clone)]
pub(super) struct Join {
    pub(super) joiner: Arc<Joiner>,
    pub(super) partitions: Option<u32>,
}

impl Join {
    /// Equal for joins that give equal rows.
    pub(super) fn identity(&self) -> Digest {
        let keys = Side::BOTH.map(|side| self.joiner.key_names(side));
        Digest::of((self.joiner.kind.name(), &keys[..], self.partitions))
    }

    /// The count that was asked for, or that of a side which is hashed by its keys already.
    fn fixed_count(&self, inputs: &[Arc<Facts>]) -> Option<u32> {
        let shape = |side: Side| &inputs[side as usize].shape;
        let hashed = Side::BOTH.into_iter().filter(|side| shape(*side).keys == self.joiner.key_names(*side));
        self.partitions.or(hashed.filter_map(|side| shape(side).count).max())
    }

    /// What each side needs.
    pub(super) fn exchanges(&self, inputs: &[Arc<Facts>]) -> [Exchange; 2] {
        let by_size = || partitions_for(inputs.iter().filter_map(|input| input.bytes).max());
        let partitions = Some(self.fixed_count(inputs).unwrap_or_else(by_size));
        Side::BOTH.map(|side| {
            let by = Distribution::Hash(self.joiner.key_names(side));
            Exchange { partitions, ..Exchange::new(by, self.joiner.ordering(side), None) }
        })
    }

    pub(super) async fn run(&self, job: &Arc<Job>, plan: &Plan) -> Result<Parts> {
        let facts = [job.facts(&plan.inputs[0]).await?, job.facts(&plan.inputs[1]).await?];
        let ([left, right], inputs) = (self.exchanges(&facts), &plan.inputs);
        Ok(match self.fixed_count(&facts) {
            Some(_) => self.by_number(
                job,
                [exchange(job, &inputs[0], &left).await?, exchange(job, &inputs[1], &right).await?],
            ),
            None => self.by_size(
                job,
                [shuffle_once(job, &inputs[0], &left).await?, shuffle_once(job, &inputs[1], &right).await?],
            ),
        })
    }

    /// A part for each numbered partition.
    fn by_number(&self, job: &Job, sides: [Parts; 2]) -> Parts {
        let numbers = merged(sides.iter().flat_map(|side| side.numbers.iter().copied()));
        let (joiner, session, inputs) = (self.joiner.clone(), job.session.clone(), sides.clone());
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

    /// Small partitions are joined into parts, and one with a hot key is divided, as far as the kind allows.
    fn by_size(&self, job: &Job, sides: [Written; 2]) -> Parts {
        let sizes = |side: Side| &sides[side as usize].1;
        let largest = |side: Side| sizes(side).partitions().map(|size| size.bytes).max();
        let larger = if sizes(Side::Left).total_bytes() < sizes(Side::Right).total_bytes() {
            Side::Right
        } else {
            Side::Left
        };
        let is_hotter =
            self.joiner.kind.may_divide(larger.other()) && largest(larger.other()) > largest(larger);
        let lead = if is_hotter { larger.other() } else { larger };
        let target = even_share(sizes(lead).total_bytes(), PART_BYTES, job.threads() as u64);
        let ranges = if self.joiner.kind.may_divide(lead) {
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
        let shared = (
            self.joiner.clone(),
            job.session.clone(),
            sides.each_ref().map(|(shuffled, _)| shuffled.clone()),
        );
        let parts = Parts::new(0..shares.len(), move |index, task| {
            let ((joiner, session, shuffles), task, (partitions, maps)) =
                (shared.clone(), task.clone(), shares[index].clone());
            let join = move |partition: PartitionId| {
                let read = |side: Side| {
                    let range = ReadRange { maps: maps.clone().filter(|_| side == lead), ..partition.into() };
                    shuffles[side as usize].clone().read(range, &task)
                };
                joiner.clone().join(Side::BOTH.map(read), session.spiller(&task))
            };
            stream::iter(partitions).flat_map(join).boxed()
        });
        sides.iter().fold(Parts { division, ..parts }, |parts, (shuffled, _)| shuffled.behind(parts))
    }
}

fn merged<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut all: Vec<_> = items.collect();
    all.sort();
    all.dedup();
    all
}

impl fmt::Display for Join {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |JoinKey([left, right]): &JoinKey| {
            if left == right { left.clone() } else { format!("{left} = {right}") }
        };
        write!(
            f,
            "Join {} on {}",
            self.joiner.kind,
            Vec::from_iter(self.joiner.keys.iter().map(pair)).join(", ")
        )
    }
}
