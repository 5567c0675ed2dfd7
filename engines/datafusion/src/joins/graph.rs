//! A tree of inner joins, taken apart into its relations and the conditions between them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

use super::Plan;
use crate::shuffle::is_volatile;
use crate::types::index_of;

/// A column's position among those of all relations, one after another.
pub(super) type ColumnId = usize;
/// A bit for each relation.
pub(super) type Relations = u64;

/// Deeper joins make a graph of their own.
const MAX_RELATIONS: usize = 32;

pub(super) struct Graph {
    pub(super) relations: Vec<Plan>,
    /// The relation of each column.
    pub(super) owners: Vec<usize>,
    /// Sets of columns that must all be equal.
    pub(super) classes: Vec<Vec<ColumnId>>,
    pub(super) conditions: Vec<Condition>,
    /// The two sides of each join, in the order that they were written in.
    pub(super) written: Vec<(Relations, Relations)>,
    pub(super) output: Vec<ColumnId>,
    pub(super) mode: PartitionMode,
}

/// What a join asks beside equal keys.
pub(super) struct Condition {
    /// Its columns' indexes are [`ColumnId`]s.
    pub(super) test: Arc<dyn PhysicalExpr>,
    pub(super) columns: Vec<ColumnId>,
    /// What must have been joined before it is tested.
    pub(super) needs: Relations,
    /// Such a test must see no row that it would not have seen in the written order.
    pub(super) may_fail: bool,
}

fn as_inner_join(plan: &Plan) -> Option<&HashJoinExec> {
    plan.downcast_ref::<HashJoinExec>().filter(|join| {
        *join.join_type() == JoinType::Inner
            && join.null_equality() == NullEquality::NullEqualsNothing
            && join.fetch().is_none()
            && join.on().iter().all(|(left, right)| index_of(left).and(index_of(right)).is_some())
            && !is_volatile(*join)
    })
}

/// The join below a projection that only picks columns, and which it picks.
fn below_projection(plan: &Plan) -> Option<(&Plan, Vec<usize>)> {
    let projection = plan.downcast_ref::<ProjectionExec>()?;
    as_inner_join(projection.input())?;
    Some((
        projection.input(),
        projection.expr().iter().map(|own| index_of(&own.expr)).collect::<Option<_>>()?,
    ))
}

fn may_fail(test: &Arc<dyn PhysicalExpr>) -> bool {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let is_safe = |node: &Arc<dyn PhysicalExpr>| {
        node.downcast_ref::<BinaryExpr>()
            .is_some_and(|own| matches!(own.op(), And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq))
            || node.is::<Column>()
            || node.is::<Literal>()
            || node.is::<InListExpr>()
            || node.is::<IsNullExpr>()
            || node.is::<IsNotNullExpr>()
            || node.is::<NotExpr>()
    };
    test.exists(|node| Ok(!is_safe(node))).unwrap_or(true)
}

/// `test` with each column's index changed.
pub(super) fn reindexed(
    test: &Arc<dyn PhysicalExpr>,
    index: impl Fn(usize) -> usize,
) -> Result<Arc<dyn PhysicalExpr>> {
    let change = |node: Arc<dyn PhysicalExpr>| {
        Ok(match node.downcast_ref::<Column>() {
            Some(column) => {
                Transformed::yes(Arc::new(Column::new(column.name(), index(column.index()))) as _)
            }
            None => Transformed::no(node),
        })
    };
    Ok(test.clone().transform_up(change)?.data)
}

impl Graph {
    /// `None` unless `plan` ends in an inner join.
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        let mode = *as_inner_join(below_projection(plan).map_or(plan, |(join, _)| join))?.partition_mode();
        let (relations, owners, classes, conditions, written, output) = Default::default();
        let mut graph = Self { relations, owners, classes, conditions, written, output, mode };
        graph.output = graph.add(plan, &mut (MAX_RELATIONS - 1)).ok()?.1;
        Some(graph)
    }

    fn add(&mut self, plan: &Plan, joins_left: &mut usize) -> Result<(Relations, Vec<ColumnId>)> {
        let picked = |all: Vec<ColumnId>, kept: &[usize]| kept.iter().map(|at| all[*at]).collect();
        if let Some((join, kept)) = below_projection(plan).filter(|_| *joins_left > 0) {
            return self.add(join, joins_left).map(|(relations, all)| (relations, picked(all, &kept)));
        }
        let Some(join) = as_inner_join(plan).filter(|_| *joins_left > 0) else {
            let (relation, first) = (self.relations.len(), self.owners.len());
            self.owners.extend(plan.schema().fields().iter().map(|_| relation));
            self.relations.push(plan.clone());
            return Ok((1 << relation, (first..self.owners.len()).collect()));
        };
        *joins_left -= 1;
        let ((a, left), (b, right)) =
            (self.add(join.left(), joins_left)?, self.add(join.right(), joins_left)?);
        for (own, other) in join.on().iter().filter_map(|(own, other)| index_of(own).zip(index_of(other))) {
            self.equate([left[own], right[other]]);
        }
        if let Some(filter) = join.filter() {
            let id = |at: usize| {
                let column = &filter.column_indices()[at];
                if column.side == JoinSide::Left { left[column.index] } else { right[column.index] }
            };
            let test = reindexed(filter.expression(), id)?;
            let (columns, may_fail) =
                (Vec::from_iter(collect_columns(&test).iter().map(Column::index)), may_fail(&test));
            let needs = if may_fail { a | b } else { self.owners_of(&columns) };
            self.conditions.push(Condition { test, columns, needs, may_fail });
        }
        self.written.push((a, b));
        let all = [left, right].concat();
        Ok((a | b, join.projection.as_deref().map_or_else(|| all.clone(), |kept| picked(all.clone(), kept))))
    }

    fn equate(&mut self, columns: [ColumnId; 2]) {
        let touched =
            self.classes.extract_if(.., |class| columns.iter().any(|column| class.contains(column)));
        let mut class = Vec::from_iter(touched.flatten().chain(columns));
        class.sort_unstable();
        class.dedup();
        self.classes.push(class);
    }

    pub(super) fn owners_of(&self, columns: &[ColumnId]) -> Relations {
        columns.iter().fold(0, |all, column| all | 1 << self.owners[*column])
    }
}
