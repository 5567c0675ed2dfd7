//! Refusing a query that would treat a [numeric read as text](overhand_sdk::numeric_text) as text.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, Operator};
use datafusion::optimizer::AnalyzerRule;
use overhand_sdk::numeric_text;

use crate::error::to_engine;

/// It must run before type coercion, while every cast is one that the user wrote.
#[derive(Debug)]
pub(crate) struct NumericTextRule;

impl AnalyzerRule for NumericTextRule {
    fn name(&self) -> &str {
        "overhand_numeric_text"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(check_node)?;
        Ok(plan)
    }
}

fn check_node(node: &LogicalPlan) -> Result<TreeNodeRecursion> {
    let inputs = node.inputs();
    match node {
        LogicalPlan::Distinct(Distinct::All(input)) => refuse_any(input.schema())?,
        // A union with plain text would lose the mark.
        LogicalPlan::Union(_) => {
            for input in &inputs {
                let fields = input.schema().fields().iter().zip(node.schema().fields());
                let mut unmarked = fields.filter(|(_, output)| numeric_text::refuse(output).is_ok());
                unmarked.try_for_each(|(field, _)| numeric_text::refuse(field)).map_err(to_engine)?;
            }
        }
        _ => {}
    }
    let only_passes = matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Repartition(_));
    node.apply_expressions(|expr| check(expr, only_passes, &inputs))
}

/// `is_allowed` says whether `expr` itself may be such a column.
fn check(expr: &Expr, is_allowed: bool, inputs: &[&LogicalPlan]) -> Result<TreeNodeRecursion> {
    match expr {
        Expr::Column(column) if !is_allowed => {
            let mut fields = inputs.iter().filter_map(|input| input.schema().field_from_column(column).ok());
            fields.try_for_each(|field| numeric_text::refuse(field)).map_err(to_engine)?;
        }
        Expr::OuterReferenceColumn(field, _) if !is_allowed => {
            numeric_text::refuse(field).map_err(to_engine)?
        }
        Expr::ScalarSubquery(subquery)
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => refuse_any(subquery.subquery.schema())?,
        _ => {}
    }
    let allows_children = match expr {
        Expr::Alias(_) => is_allowed,
        Expr::Cast(_) | Expr::TryCast(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Like(_) => true,
        Expr::BinaryExpr(BinaryExpr { op: Operator::StringConcat, .. }) => true,
        Expr::AggregateFunction(call) => {
            call.func.name() == "count" && !call.params.distinct && call.params.order_by.is_empty()
        }
        _ => false,
    };
    expr.apply_children(|child| check(child, allows_children, inputs))
}

fn refuse_any(schema: &DFSchema) -> Result<()> {
    schema.fields().iter().try_for_each(|field| numeric_text::refuse(field)).map_err(to_engine)
}
