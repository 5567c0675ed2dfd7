//! The order of joins, and which side of each is built, by their estimated sizes.
//!
//! It stands in for DataFusion's `JoinSelection`, which keeps the order that a query was written in.

mod estimate;
mod graph;
mod order;
mod selectivity;
mod sides;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::{PhysicalOptimizer, PhysicalOptimizerContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use recursive::recursive;

use self::estimate::Estimate;
use self::graph::Graph;
use self::sides::with_sides_chosen;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct JoinOrderRule(JoinSelection);

impl JoinOrderRule {
    /// A caller who has taken DataFusion's rule out, or put in another, keeps that choice.
    pub(crate) fn install(optimizer: &mut PhysicalOptimizer) {
        for rule in &mut optimizer.rules {
            if (&**rule as &dyn std::any::Any).is::<JoinSelection>() {
                *rule = Arc::new(Self(JoinSelection::new()));
            }
        }
    }
}

/// Whether there is a join to plan, and a size for every table.
fn can_plan(plan: &Plan, config: &ConfigOptions) -> Result<bool> {
    let is_join = |node: &Plan| {
        Ok(node.is::<HashJoinExec>() || node.is::<NestedLoopJoinExec>() || node.is::<CrossJoinExec>())
    };
    let has_no_size = |node: &Plan| {
        Ok(node.children().is_empty()
            && (node.boundedness().is_unbounded() || Estimate::of_leaf(node)?.is_none()))
    };
    Ok(config.optimizer.join_reordering
        && !config.optimizer.use_statistics_registry
        && plan.exists(is_join)?
        && !plan.exists(has_no_size)?)
}

#[recursive]
fn planned(plan: &Plan, config: &ConfigOptions) -> Result<(Plan, Estimate)> {
    let all =
        |plans: Vec<&Plan>| plans.into_iter().map(|own| planned(own, config)).collect::<Result<Vec<_>>>();
    if let Some(graph) = Graph::of(plan) {
        return order::best_plan(&graph, all(graph.relations.iter().collect())?, &plan.schema(), config);
    }
    let (children, inputs): (Vec<_>, Vec<_>) = all(plan.children())?.into_iter().unzip();
    let plan = replace_children_if_necessary(plan.clone(), children)?;
    let estimate = Estimate::of(&plan, &inputs)?;
    Ok((with_sides_chosen(plan, &inputs, config)?, estimate))
}

impl PhysicalOptimizerRule for JoinOrderRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if can_plan(&plan, config)? { Ok(planned(&plan, config)?.0) } else { self.0.optimize(plan, config) }
    }

    fn optimize_with_context(&self, plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
        let config = context.config_options();
        if can_plan(&plan, config)? {
            Ok(planned(&plan, config)?.0)
        } else {
            self.0.optimize_with_context(plan, context)
        }
    }

    /// Other rules find their place by it.
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
