//! SQL's answer, where DataFusion would give another. Each module rewrites one kind of query, or refuses it.

mod accumulators;
mod aggregates;
mod arithmetic;
mod casts;
mod constants;
mod correlated;
mod floats;
mod frame;
mod functions;
mod literals;
mod namesakes;
mod null_safe;
mod rows;
mod scales;
mod sets;
mod shadowing;
mod subqueries;
mod times;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

pub use aggregates::ExactAggregate;
pub(crate) use floats::behind_key;
pub use functions::ExactFunction;
pub(crate) use times::HoursPlanner;

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Keeps DataFusion's logical `rules` from the steps that they get wrong.
pub(crate) fn guard_logical_rules(rules: &mut Vec<Arc<dyn OptimizerRule + Send + Sync>>) {
    shadowing::guard_field_pushdown(rules);
    let finds_keys = rules.iter().position(|rule| rule.name() == "extract_equijoin_predicate");
    rules.insert(finds_keys.map_or(0, |at| at + 1), Arc::new(null_safe::NullSafeRule));
}

/// Likewise its physical `rules`.
pub fn guard_physical_rules(rules: &mut Vec<PhysicalRule>) {
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(namesakes::UnlessNamesakes(rule.clone()));
    }
    // An earlier rule may turn an aggregate into a constant.
    let plans_joins = rules.iter().position(|rule| rule.name() == "join_selection");
    rules.insert(plans_joins.unwrap_or(0), Arc::new(constants::OuterConstantsRule));
}

/// It must run before type coercion, while a literal is still as the user wrote it. What it adds is then coerced too.
#[derive(Debug)]
pub(crate) struct LiteralRule;

impl AnalyzerRule for LiteralRule {
    fn name(&self) -> &str {
        "overhand_literals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |node| {
            rewrite_expressions(node, correlated::rewrite)?
                .transform_data(|node| rewrite_expressions(node, rows::rewrite))?
                .transform_data(|node| rewrite_expressions(node, literals::rewrite))
        };
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

/// It must run after type coercion, when both sides of an operator have one type. It changes no column's
/// name or type, and a second run adds nothing that could change a result.
#[derive(Debug)]
pub(crate) struct StandardRule;

impl AnalyzerRule for StandardRule {
    fn name(&self) -> &str {
        "overhand_standard"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let each = |expr, schema: &DFSchema| {
            scales::rewrite(expr, schema)
                .transform_data(|expr| arithmetic::rewrite(expr, schema))?
                .transform_data(|expr| times::rewrite(expr, schema))?
                .transform_data(|expr| casts::rewrite(expr, schema))?
                .transform_data(|expr| floats::rewrite(expr, schema))?
                .transform_data(|expr| aggregates::rewrite(expr, schema))
        };
        let rewrite = |node| {
            rewrite_expressions(node, each)?
                .transform_data(floats::rewrite_keys)?
                .transform_data(sets::rewrite)?
                .transform_data(subqueries::rewrite)
        };
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Applies `rewrite` to every expression of `node`, from the leaves up. Its columns keep their names.
fn rewrite_expressions(
    node: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let renamed = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        // Each key of a grouping set is a column.
        Expr::GroupingSet(_) => expr.map_children(renamed),
        _ => renamed(expr),
    })
}
