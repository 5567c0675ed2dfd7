//! Grouping rows as a sink wants them. The sort is stable, so an order among them survives.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::{Result, SortKey};

use super::exchange::run_exchange;
use super::job::Job;
use super::plan::{Action, Distribution, Exchange, Plan};
use super::stages::Parts;
use crate::{PartitionId, Partitioner, RowPosition};

/// Parts that the user counted keep their rows. Otherwise each value gets as few parts as its size allows.
pub(super) async fn cluster(job: &Job, plan: &Plan, parts: Parts, columns: &[String]) -> Result<Parts> {
    let counted = plan.steps.iter().rev().find_map(|step| match &step.action {
        Action::Exchange(exchange) => Some(exchange.partitions),
        _ => None,
    });
    let partitions = counted.flatten();
    let by = match partitions {
        Some(partitions) => {
            Distribution::Custom(Arc::new(InPlace { numbers: parts.numbers.clone(), partitions }))
        }
        None => Distribution::Rebalance(columns.to_vec()),
    };
    let exchange =
        Exchange { by, partitions, ordering: columns.iter().map(SortKey::asc).collect(), aggregation: None };
    run_exchange(job, &exchange, plan.schema(), parts.clone(), parts).await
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
