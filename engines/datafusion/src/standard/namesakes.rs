//! Keeps DataFusion from pushing a filter into an input in which it would find the wrong column. It goes by names
//! alone, and the columns of a join may differ only in their tables.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use recursive::recursive;

use super::PhysicalRule;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs DataFusion's rule on each largest part of a plan in which names are enough.
#[derive(Debug)]
pub(super) struct UnlessNamesakes(pub(super) PhysicalRule);

fn names_of(plan: &Plan) -> Vec<String> {
    plan.schema().fields().iter().map(|field| field.name().clone()).collect()
}

fn has_namesakes(node: &Plan) -> bool {
    let inputs = Vec::from_iter(node.children().into_iter().map(names_of));
    // A filter on the key of a semi join is sent to the other side too.
    let misses_key = |own: &Arc<dyn PhysicalExpr>, other: &Arc<dyn PhysicalExpr>, names: &[String]| {
        let [own, other] = [own, other].map(|key| key.downcast_ref::<Column>().map(Column::name));
        own != other && names.iter().any(|name| Some(name.as_str()) == own)
    };
    let is_misled = |join: &HashJoinExec| match join.join_type() {
        JoinType::LeftSemi => join.on().iter().any(|(left, right)| misses_key(left, right, &inputs[1])),
        JoinType::RightSemi => join.on().iter().any(|(left, right)| misses_key(right, left, &inputs[0])),
        _ => false,
    };
    inputs.iter().any(|names| HashSet::<&String>::from_iter(names).len() < names.len())
        || node.downcast_ref::<HashJoinExec>().is_some_and(is_misled)
        || (node.is::<UnionExec>() && inputs.iter().any(|names| *names != inputs[0]))
}

impl UnlessNamesakes {
    /// `None` if the rule may be run on all of `plan`.
    #[recursive]
    fn in_parts(&self, plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
        let parts = plan
            .children()
            .into_iter()
            .map(|child| self.in_parts(child, config))
            .collect::<Result<Vec<_>>>()?;
        if parts.iter().all(Option::is_none) && !has_namesakes(plan) {
            return Ok(None);
        }
        let finished = |(part, child): (Option<Plan>, &Plan)| {
            part.map_or_else(|| self.0.optimize(child.clone(), config), Ok)
        };
        let children = parts.into_iter().zip(plan.children()).map(finished).collect::<Result<_>>()?;
        replace_children_if_necessary(plan.clone(), children).map(Some)
    }
}

impl PhysicalOptimizerRule for UnlessNamesakes {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.in_parts(&plan, config)?.map_or_else(|| self.0.optimize(plan, config), Ok)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
