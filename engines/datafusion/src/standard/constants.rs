//! A column with one value gains nulls in an outer join or a grouping set. DataFusion still takes it for a constant,
//! and would leave out a sort by it, or end its groups early. So those are not told that it is one.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec, SymmetricHashJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr};

use super::ExactFunction;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct OuterConstantsRule;

fn join_type(node: &Plan) -> Option<JoinType> {
    (node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or(node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or(node.downcast_ref::<SymmetricHashJoinExec>().map(|join| *join.join_type()))
        .or(node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type))
        .or(node.downcast_ref::<PiecewiseMergeJoinExec>().map(PiecewiseMergeJoinExec::join_type))
}

fn with_constants_hidden(input: &Plan, config: &ConfigOptions) -> Result<Plan> {
    let schema = input.schema();
    let column = |at: usize| Arc::new(Column::new(schema.field(at).name(), at)) as Arc<dyn PhysicalExpr>;
    let is_constant = |at: usize| input.equivalence_properties().is_expr_constant(&column(at)).is_some();
    if !(0..schema.fields().len()).any(is_constant) {
        return Ok(input.clone());
    }
    let (function, config) = (Arc::new(ExactFunction::Opaque.into()), Arc::new(config.clone()));
    let opaque = |arguments, result: Field| -> Arc<dyn PhysicalExpr> {
        Arc::new(ScalarFunctionExpr::new(
            "opaque",
            Arc::clone(&function),
            arguments,
            result.into(),
            config.clone(),
        ))
    };
    // A function of constants counts as one too, but a function of nothing does not.
    let unknown = opaque(Vec::new(), Field::new("unknown", DataType::Null, true));
    let hidden = |at: usize| match is_constant(at) {
        true => opaque(vec![column(at), unknown.clone()], schema.field(at).clone()),
        false => column(at),
    };
    let columns = (0..schema.fields().len()).map(|at| (hidden(at), schema.field(at).name().clone()));
    Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(columns, input.clone(), &schema)?))
}

impl PhysicalOptimizerRule for OuterConstantsRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let hide = |node: Plan| {
            let has_sets =
                node.downcast_ref::<AggregateExec>().is_some_and(|own| !own.group_expr().is_single());
            let gains_nulls = match join_type(&node) {
                Some(JoinType::Left) => [false, true],
                Some(JoinType::Right) => [true, false],
                Some(JoinType::Full) => [true, true],
                None if has_sets => [true, false],
                _ => return Ok(Transformed::no(node)),
            };
            let sides = node.children().into_iter().zip(gains_nulls);
            let sides = sides.map(
                |(side, gains)| if gains { with_constants_hidden(side, config) } else { Ok(side.clone()) },
            );
            let sides = sides.collect::<Result<_>>()?;
            replace_children_if_necessary(node, sides).map(Transformed::yes)
        };
        Ok(plan.transform_up(hide)?.data)
    }

    fn name(&self) -> &str {
        "overhand_outer_constants"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
