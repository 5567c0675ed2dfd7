//! Keeps DataFusion from moving the access to a field below a projection that gives another struct the name of a
//! column. It goes by names alone, and would look in the wrong struct.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

#[derive(Debug)]
struct UnlessShadowed(Rule);

pub(crate) fn guard_field_pushdown(rules: &mut [Rule]) {
    for rule in rules
        .iter_mut()
        .filter(|rule| ["extract_leaf_expressions", "push_down_leaf_projections"].contains(&rule.name()))
    {
        *rule = Arc::new(UnlessShadowed(rule.clone()));
    }
}

fn shadows(node: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = node else { return false };
    projection.expr.iter().zip(projection.schema.fields()).any(|(expr, field)| {
        let is_itself = matches!(expr.clone().unalias_nested().data, Expr::Column(column) if column.name == *field.name());
        field.data_type().is_nested() && !is_itself && projection.input.schema().has_column_with_unqualified_name(field.name())
    })
}

impl OptimizerRule for UnlessShadowed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let search = |node: &LogicalPlan| {
            Ok(if shadows(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        let rewrite = |node| self.0.rewrite(node, config);
        match (plan.apply_with_subqueries(search)?, self.0.apply_order()) {
            (TreeNodeRecursion::Stop, _) => Ok(Transformed::no(plan)),
            (_, Some(ApplyOrder::TopDown)) => plan.transform_down_with_subqueries(rewrite),
            (_, Some(ApplyOrder::BottomUp)) => plan.transform_up_with_subqueries(rewrite),
            (_, None) => rewrite(plan),
        }
    }
}
