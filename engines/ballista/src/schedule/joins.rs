//! Choosing between a broadcast and a shuffle for each join, once and early.
//!
//! Ballista's static planner chooses again after DataFusion has placed shuffles and dropped sorts. A
//! shuffle that it spares is then done all the same, and an order that a later step counts on is lost.

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use overhand_datafusion::internal::emits_build_rows_last;

use crate::plan::InnerStageExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Assumed for a value whose size varies.
const BYTES_PER_TEXT: usize = 32;
/// Assumed for a probe side of which nothing is known.
const UNKNOWN_BYTES: usize = 64 << 20;
/// How many bytes of a broadcast may be read to spare one byte a shuffle. A shuffled byte is also hashed,
/// packed and written, and the partitions that run in one task read a broadcast only once.
const READS_PER_SHUFFLED_BYTE: usize = 4;

/// `state` with these rules, unless its planner is the adaptive one, which has its own.
pub(crate) fn with_join_rules(state: SessionState) -> SessionStateBuilder {
    let config = state.config().clone();
    if config.ballista_adaptive_query_planner_enabled() {
        return state.into();
    }
    let mut rules = state.physical_optimizers().to_vec();
    let selection = rules.iter().position(|rule| rule.name() == JoinSelection::new().name());
    let choose = ChooseBroadcasts { most_bytes: config.ballista_broadcast_join_threshold_bytes() };
    rules.insert(selection.map_or(0, |at| at + 1), Arc::new(choose));
    rules.push(Arc::new(HoldChoices));
    // Only what `HoldChoices` has marked is under this.
    let config = config.with_ballista_broadcast_join_threshold_bytes(InnerStageExec::CLAIMED_BYTES + 1);
    SessionStateBuilder::from(state).with_config(config).with_physical_optimizer_rules(rules)
}

fn estimated_bytes(plan: &Plan) -> Result<Option<usize>> {
    let statistics = StatisticsContext::new().compute(&**plan, &StatisticsArgs::new())?;
    let width = |field: &FieldRef| field.data_type().primitive_width().unwrap_or(BYTES_PER_TEXT);
    let row_bytes: usize = plan.schema().fields().iter().map(width).sum();
    let by_rows = statistics.num_rows.get_value().map(|rows| rows.saturating_mul(row_bytes));
    Ok(statistics.total_byte_size.get_value().copied().filter(|bytes| *bytes > 0).or(by_rows))
}

#[derive(Debug)]
struct ChooseBroadcasts {
    most_bytes: usize,
}

impl ChooseBroadcasts {
    /// Every task reads all of a broadcast side, and builds a table of it.
    fn pays(&self, join: &HashJoinExec, tasks: usize) -> Result<bool> {
        let is_possible = !emits_build_rows_last(*join.join_type());
        let probe = estimated_bytes(join.right())?.unwrap_or(UNKNOWN_BYTES);
        let shuffling = |build: usize| build.saturating_add(probe).saturating_mul(READS_PER_SHUFFLED_BYTE);
        let is_cheaper = |build: usize| build.saturating_mul(tasks) <= shuffling(build);
        let build = estimated_bytes(join.left())?;
        Ok(is_possible && build.is_some_and(|build| build < self.most_bytes && is_cheaper(build)))
    }
}

impl PhysicalOptimizerRule for ChooseBroadcasts {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let choose = |node: Plan| {
            let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) else {
                return Ok(Transformed::no(node));
            };
            let mode = match self.pays(join, config.execution.target_partitions)? {
                true => PartitionMode::CollectLeft,
                false => PartitionMode::Partitioned,
            };
            join.builder().with_partition_mode(mode).build_exec().map(Transformed::yes)
        };
        Ok(plan.transform_up(choose)?.data)
    }

    fn name(&self) -> &str {
        "overhand_choose_broadcasts"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct HoldChoices;

fn with_broadcast_marked(node: Plan) -> Result<Plan> {
    let join = node.downcast_ref::<HashJoinExec>();
    let Some(join) = join.filter(|join| *join.partition_mode() == PartitionMode::CollectLeft) else {
        return Ok(node);
    };
    let (build, probe) = (join.left().clone(), join.right().clone());
    // Ballista removes a coalesce right below the join, and any limit that it holds.
    let marked = match build.downcast_ref::<CoalescePartitionsExec>().filter(|_| build.fetch().is_none()) {
        Some(coalesce) => {
            Arc::new(CoalescePartitionsExec::new(InnerStageExec::over(coalesce.input().clone())))
        }
        None => InnerStageExec::over(build),
    };
    replace_children_if_necessary(node, vec![marked, probe])
}

/// Only a task that sees every probe row can tell which build rows have no match.
fn with_unmatched_rows_once(node: Plan) -> Result<Plan> {
    let is_shared = |join: &&NestedLoopJoinExec| {
        emits_build_rows_last(*join.join_type()) && join.right().output_partitioning().partition_count() > 1
    };
    let Some(join) = node.downcast_ref().filter(is_shared) else { return Ok(node) };
    let children = vec![join.left().clone(), Arc::new(CoalescePartitionsExec::new(join.right().clone()))];
    replace_children_if_necessary(node, children)
}

/// A shuffle's reader promises no order, and Ballista swaps a join's sides once it knows their sizes.
/// Where the order still holds on the executor, the sort only passes its rows on.
fn with_order_assured(node: Plan) -> Plan {
    match node.output_ordering().filter(|_| node.is::<HashJoinExec>() || node.is::<RepartitionExec>()) {
        Some(order) => Arc::new(SortExec::new(order.clone(), node.clone()).with_preserve_partitioning(true)),
        None => node,
    }
}

impl PhysicalOptimizerRule for HoldChoices {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan
            .transform_up(|node| {
                Ok(Transformed::yes(with_order_assured(with_broadcast_marked(with_unmatched_rows_once(
                    node,
                )?)?)))
            })?
            .data)
    }

    fn name(&self) -> &str {
        "overhand_hold_choices"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
