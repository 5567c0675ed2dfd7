//! Grouping rows as a sink wants them. The sort is stable, so an order among them survives.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::{Result, SortKey};

use super::distribution::{Distribution, Exchange};
use super::exchange::shuffle_parts;
use super::job::Job;
use super::parts::Parts;
use super::plan::Plan;
use crate::{PartitionId, Partitioner, RowPosition};

/// Parts that the user counted keep their rows. Otherwise each value gets as few parts as its size allows.
pub(super) async fn cluster(job: &Arc<Job>, plan: &Plan, parts: Parts, columns: &[String]) -> Result<Parts> {
    let facts = job.facts(plan).await?;
    let partitions = facts.shape.count;
    let by = match partitions {
        Some(partitions) => {
            Distribution::Custom(Arc::new(InPlace { numbers: parts.numbers.clone(), partitions }))
        }
        None => Distribution::Rebalance(columns.to_vec()),
    };
    let exchange =
        Exchange { partitions, ..Exchange::new(by, columns.iter().map(SortKey::asc).collect(), None) };
    shuffle_parts(job, parts, &plan.schema, &exchange, facts.bytes).await
}

/// Leaves each row in the part that it comes from.
#[derive(Debug)]
struct InPlace {
    numbers: Arc<[usize]>,
    partitions: u32,
}

impl Partitioner for InPlace {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    fn assign(&self, batch: &RecordBatch, position: RowPosition) -> Result<Vec<PartitionId>> {
        Ok(vec![PartitionId(self.numbers[position.map.0 as usize] as u32); batch.num_rows()])
    }
}
