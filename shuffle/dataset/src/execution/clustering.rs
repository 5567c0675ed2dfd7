//! Grouping rows as a sink wants them, in the order that they have.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::{Result, SortKey};
use overhand_shuffle_core::{PartitionId, Partitioner, RowPosition};

use super::exchange::shuffle_parts;
use super::prepare;
use crate::partitions::Parts;
use crate::plan::{Distribution, Exchange, Plan, Step};
use crate::scheduler::Job;

/// Parts that the user counted keep their rows. Otherwise each value gets as few parts as its size allows.
pub(crate) async fn cluster(job: &Arc<Job>, plan: &Plan, columns: &[String]) -> Result<Parts> {
    let properties = job.properties(plan).await?;
    let partitions = properties.partitioning.count.filter(|_| has_given_count(plan));
    let parts = prepare(job, plan).await?;
    let by = match partitions {
        Some(partitions) => {
            Distribution::Custom(Arc::new(InPlace { numbers: parts.numbers.clone(), partitions }))
        }
        None => Distribution::Cluster(columns.to_vec()),
    };
    // The sort is stable, so an order needs its keys only where parts that each have it are merged.
    let mut ordering: Vec<_> = columns.iter().map(SortKey::asc).collect();
    if partitions.is_none() && !properties.partitioning.is_sorted {
        ordering.extend(
            properties.partitioning.ordering.iter().filter(|key| !columns.contains(&key.column)).cloned(),
        );
    }
    let exchange = Exchange { partitions, ..Exchange::new(by, ordering, None) };
    shuffle_parts(job, parts, &plan.schema, &exchange, properties.bytes).await
}

/// Whether the user chose the number of partitions, which a shuffle or a source may also fix by itself.
fn has_given_count(plan: &Plan) -> bool {
    let mut plan = plan.clone();
    loop {
        plan = match (&plan.step, &plan.inputs[..]) {
            (Step::Exchange(exchange), _) => return exchange.has_given_count,
            (Step::Join(join), _) => return join.partitions.is_some(),
            (Step::Checkpoint(checkpoint), _) => checkpoint.plan(),
            (_, [input]) => input.clone(),
            _ => return false,
        };
    }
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
