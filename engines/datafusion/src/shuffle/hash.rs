//! Partition ids from DataFusion's own hash. A partitioned join pushes down a filter that routes on it,
//! and would silently drop rows under any other.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::hash_utils::create_hashes;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use overhand_sdk::Result;
use overhand_shuffle::{PartitionId, Partitioner, RowPosition};

use crate::error::from_engine;

/// Sends each row where `RepartitionExec` would.
#[derive(Debug)]
pub struct EngineHash {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    partitions: u32,
    salt: Option<u64>,
}

impl EngineHash {
    /// By the hash of `keys`.
    pub fn new(keys: Vec<Arc<dyn PhysicalExpr>>, partitions: usize) -> Self {
        Self { keys, partitions: u32::try_from(partitions).unwrap_or(u32::MAX), salt: None }
    }

    /// Spreads rows that an unsalted hash, or another salt, has brought together.
    pub(crate) fn salted(self, salt: u64) -> Self {
        Self { salt: Some(salt), ..self }
    }
}

/// Makes each high bit depend on all of `hash` and `salt`.
fn remix(hash: u64, salt: u64) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let once = (hash ^ salt.wrapping_mul(ODD)).wrapping_mul(ODD);
    (once ^ (once >> 32)).wrapping_mul(ODD)
}

impl Partitioner for EngineHash {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    fn assign(&self, batch: &RecordBatch, _: RowPosition) -> Result<Vec<PartitionId>> {
        let keys = evaluate_expressions_to_arrays(&self.keys, batch).map_err(from_engine)?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&keys, REPARTITION_RANDOM_STATE.random_state(), &mut hashes).map_err(from_engine)?;
        let (hashes, count) = (hashes.iter(), u64::from(self.partitions.max(1)));
        Ok(match self.salt {
            Some(salt) => {
                hashes.map(|hash| PartitionId((((remix(*hash, salt) >> 32) * count) >> 32) as u32)).collect()
            }
            None if count.is_power_of_two() => {
                hashes.map(|hash| PartitionId((hash & (count - 1)) as u32)).collect()
            }
            None => hashes.map(|hash| PartitionId((hash % count) as u32)).collect(),
        })
    }
}
