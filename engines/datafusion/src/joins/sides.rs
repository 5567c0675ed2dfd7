//! Which side of a join is held in memory, and whether all partitions share it.

use std::sync::Arc;

use datafusion::config::{ConfigOptions, OptimizerOptions};
use datafusion::error::Result;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};

use super::Plan;
use super::estimate::Estimate;

/// `plan` with its smaller input on the left, if it is a join. Its columns keep their order.
pub(super) fn with_sides_chosen(plan: Plan, inputs: &[Estimate], config: &ConfigOptions) -> Result<Plan> {
    let [left, right] = inputs else { return Ok(plan) };
    let is_left_larger = left.rows > right.rows;
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let swaps = is_left_larger && join.join_type().supports_swap() && !join.null_aware;
        let (build, probe) = if swaps { (right, left) } else { (left, right) };
        let mode = match *join.partition_mode() {
            _ if join.null_aware => PartitionMode::CollectLeft,
            asked => mode_for(asked, build, probe, config),
        };
        return if swaps {
            join.swap_inputs(mode)
        } else {
            Ok(Arc::new(join.builder().with_partition_mode(mode).build()?))
        };
    }
    match (plan.downcast_ref::<CrossJoinExec>(), plan.downcast_ref::<NestedLoopJoinExec>()) {
        (Some(join), _) if is_left_larger => join.swap_inputs(),
        (_, Some(join)) if is_left_larger && join.join_type().supports_swap() => join.swap_inputs(),
        _ => Ok(plan),
    }
}

/// One thread builds a shared table while the others wait. That pays while it is less work than to shuffle both sides.
pub(super) fn mode_for(
    asked: PartitionMode,
    build: &Estimate,
    probe: &Estimate,
    config: &ConfigOptions,
) -> PartitionMode {
    const BYTES_PER_VALUE: f64 = 8.0;
    let limits = |own: &OptimizerOptions| {
        (own.hash_join_single_partition_threshold_rows, own.hash_join_single_partition_threshold)
    };
    let (rows, bytes) = limits(&config.optimizer);
    let is_small =
        build.rows < rows as f64 && build.rows * build.columns.len() as f64 * BYTES_PER_VALUE < bytes as f64;
    let is_ours_to_choose = (rows, bytes) == limits(&OptimizerOptions::default());
    match asked {
        PartitionMode::Auto if is_small => PartitionMode::CollectLeft,
        PartitionMode::Auto
            if is_ours_to_choose && build.rows * config.execution.target_partitions as f64 <= probe.rows =>
        {
            PartitionMode::CollectLeft
        }
        PartitionMode::Auto => PartitionMode::Partitioned,
        given => given,
    }
}
