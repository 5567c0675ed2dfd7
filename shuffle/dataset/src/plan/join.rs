//! A join in a plan, and the shuffles that it asks of its sides.

use std::fmt;
use std::sync::Arc;

use overhand_shuffle_storage::internal::Digest;

use super::distribution::{Distribution, Exchange, partitions_for, shuffle_identity};
use super::properties::PlanProperties;
use crate::join::{JoinKey, Joiner, Side};

#[derive(Clone)]
pub(crate) struct Join {
    pub(crate) joiner: Arc<Joiner>,
    pub(crate) partitions: Option<u32>,
}

impl Join {
    /// Equal for joins that give equal rows.
    pub(crate) fn identity(&self) -> Digest {
        let keys = Side::BOTH.map(|side| self.joiner.key_names(side));
        Digest::of((self.joiner.kind.name(), &keys[..], self.partitions))
    }

    /// The count that was asked for, or that of a side which is hashed by its keys already.
    pub(crate) fn fixed_count(&self, inputs: &[Arc<PlanProperties>]) -> Option<u32> {
        let partitioning = |side: Side| &inputs[side as usize].partitioning;
        let hashed =
            Side::BOTH.into_iter().filter(|side| partitioning(*side).keys == self.joiner.key_names(*side));
        self.partitions.or(hashed.filter_map(|side| partitioning(side).count).max())
    }

    /// The side that is likelier to fit in `limit` bytes, of those that every task could hold whole.
    pub(crate) fn broadcast_side(&self, inputs: &[Arc<PlanProperties>], limit: usize) -> Option<Side> {
        let [left, right] = self.exchanges(inputs);
        let is_one_shuffle =
            shuffle_identity(inputs[0].identity, &left) == shuffle_identity(inputs[1].identity, &right);
        if limit == 0 || is_one_shuffle || self.fixed_count(inputs).is_some() {
            return None;
        }
        let may_be = |side: &Side| {
            self.joiner.kind.may_divide(side.other()) && inputs[side.other() as usize].is_repeatable
        };
        [Side::Right, Side::Left]
            .into_iter()
            .filter(may_be)
            .min_by_key(|side| inputs[*side as usize].bytes.unwrap_or(limit as u64))
    }

    /// The shuffle of each side.
    pub(crate) fn exchanges(&self, inputs: &[Arc<PlanProperties>]) -> [Exchange; 2] {
        let by_size = || partitions_for(inputs.iter().filter_map(|input| input.bytes).max());
        let partitions = Some(self.fixed_count(inputs).unwrap_or_else(by_size));
        Side::BOTH.map(|side| {
            let by = Distribution::Hash(self.joiner.key_names(side));
            Exchange { partitions, ..Exchange::new(by, self.joiner.ordering(side), None) }
        })
    }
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
