//! Putting a graph's relations together again: always the two parts next whose join is smallest.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::conjunction;
use datafusion::physical_expr::expressions::{Column, case, lit};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::joins::HashJoinExecBuilder;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;
use super::estimate::{Estimate, Spread};
use super::graph::{ColumnId, Condition, Graph, Relations, reindexed};
use super::selectivity::UNKNOWN_SHARE;
use super::sides::mode_for;

/// Estimates are rough, so the written order stays unless another seems to handle at most this share of its rows.
const WORTH_A_CHANGE: f64 = 0.8;

/// Some relations, joined.
#[derive(Clone)]
struct Part {
    relations: Relations,
    columns: Vec<ColumnId>,
    estimate: Estimate,
    /// For each class, those of its columns here that are not yet known to equal each other.
    keys: Vec<Vec<ColumnId>>,
    /// The rows of all joins so far.
    cost: f64,
    /// `None` for a single relation.
    sides: Option<Arc<(Part, Part)>>,
}

/// The joins of `graph` over `relations`, with the columns of `schema`.
pub(super) fn best_plan(
    graph: &Graph,
    relations: Vec<(Plan, Estimate)>,
    schema: &Schema,
    config: &ConfigOptions,
) -> Result<(Plan, Estimate)> {
    let (plans, estimates): (Vec<_>, Vec<_>) = relations.into_iter().unzip();
    let parts =
        Vec::from_iter(estimates.into_iter().enumerate().map(|(at, own)| Part::single(graph, at, own)));
    let mut written = graph.written.iter();
    let as_written = joined(graph, parts.clone(), |_| written.next().copied());
    let mut best = as_written.ok_or_else(|| internal_datafusion_err!("a join has lost a side"))?;
    // Without the counts of its keys, a join that multiplies the rows looks like any other.
    let is_counted = |part: &Part| part.keys.iter().flatten().all(|key| part.spread(*key).distinct.is_some());
    if parts.len() > 2
        && parts.iter().all(is_counted)
        && let Some(greedy) = joined(graph, parts, |parts| smallest_pair(graph, parts))
        && greedy.cost - greedy.estimate.rows < WORTH_A_CHANGE * (best.cost - best.estimate.rows)
    {
        best = greedy;
    }
    let (plan, kept) =
        (best.plan(graph, &plans, config)?, Vec::from_iter(graph.output.iter().map(|id| best.place_of(*id))));
    let named =
        kept.iter().zip(schema.fields()).map(|(at, field)| (column(&plan, *at), field.name().clone()));
    let named = ProjectionExec::try_new_with_schema_metadata(Vec::from_iter(named), plan, schema)?;
    Ok((Arc::new(named), best.estimate.projected(Some(&kept))))
}

fn joined(
    graph: &Graph,
    mut parts: Vec<Part>,
    mut next: impl FnMut(&[Part]) -> Option<(Relations, Relations)>,
) -> Option<Part> {
    while parts.len() > 1 {
        let (a, b) = next(&parts)?;
        let mut take =
            |wanted| parts.iter().position(|part| part.relations == wanted).map(|at| parts.remove(at));
        let part = Part::join(graph, take(a)?, take(b)?);
        parts.push(part);
    }
    parts.pop()
}

fn smallest_pair(graph: &Graph, parts: &[Part]) -> Option<(Relations, Relations)> {
    let pairs = parts.iter().enumerate().flat_map(|(at, a)| parts[at + 1..].iter().map(move |b| (a, b)));
    let sized = pairs.filter_map(|(a, b)| {
        let keys = Some(a.key_spreads(b)).filter(|keys| !keys.is_empty())?;
        Some((a.estimate.matches(&b.estimate, &keys) * a.share_passing(b, graph), (a.relations, b.relations)))
    });
    sized.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, pair)| pair)
}

fn column(plan: &Plan, at: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(plan.schema().field(at).name(), at))
}

impl Part {
    fn single(graph: &Graph, relation: usize, estimate: Estimate) -> Self {
        let is_own = |id: &ColumnId| graph.owners[*id] == relation;
        let keys = graph.classes.iter().map(|class| class.iter().copied().filter(is_own).collect()).collect();
        let columns = (0..graph.owners.len()).filter(is_own).collect();
        Self { relations: 1 << relation, columns, estimate, keys, cost: 0.0, sides: None }
    }

    fn place_of(&self, id: ColumnId) -> usize {
        self.columns.iter().take_while(|own| **own != id).count()
    }

    fn spread(&self, id: ColumnId) -> Spread {
        self.estimate.columns[self.place_of(id)]
    }

    /// The columns here and in `other` that a join of the two must compare.
    fn key_pairs(&self, other: &Self) -> Vec<(ColumnId, ColumnId)> {
        let mut pairs = Vec::new();
        for (own, others) in self.keys.iter().zip(&other.keys) {
            if let (Some(first), Some((other, rest))) = (own.first(), others.split_first()) {
                pairs.extend(
                    own.iter().map(|own| (*own, *other)).chain(rest.iter().map(|other| (*first, *other))),
                );
            }
        }
        pairs
    }

    fn key_spreads(&self, other: &Self) -> Vec<(Spread, Spread)> {
        self.key_pairs(other).into_iter().map(|(a, b)| (self.spread(a), other.spread(b))).collect()
    }

    fn has_tested(&self, condition: &Condition) -> bool {
        self.sides.is_some() && condition.needs & !self.relations == 0
    }

    /// Those that a join with `other` tests.
    fn conditions<'a>(&self, other: &Self, graph: &'a Graph) -> Vec<&'a Condition> {
        let is_due = |own: &&Condition| {
            own.needs & !(self.relations | other.relations) == 0
                && !self.has_tested(own)
                && !other.has_tested(own)
        };
        graph.conditions.iter().filter(is_due).collect()
    }

    fn share_passing(&self, other: &Self, graph: &Graph) -> f64 {
        UNKNOWN_SHARE.powi(self.conditions(other, graph).len() as i32)
    }

    /// The smaller part becomes the left side, which is built.
    fn join(graph: &Graph, a: Self, b: Self) -> Self {
        let (left, right) = if a.estimate.rows <= b.estimate.rows { (a, b) } else { (b, a) };
        let (pairs, relations) = (left.key_pairs(&right), left.relations | right.relations);
        let share = left.share_passing(&right, graph);
        let mut estimate =
            left.estimate.joined(&right.estimate, &left.key_spreads(&right), share, JoinType::Inner);
        for (a, b) in &pairs {
            let fewest =
                left.spread(*a).distinct.into_iter().chain(right.spread(*b).distinct).reduce(f64::min);
            for at in [left.place_of(*a), left.columns.len() + right.place_of(*b)] {
                estimate.columns[at].distinct = fewest.map(|count| count.min(estimate.rows));
            }
        }
        // Of equal columns, the probe side's is cheaper to hand on.
        let merged = |(own, others): (&Vec<_>, &Vec<_>)| match (own.is_empty(), others.first()) {
            (false, Some(other)) => vec![*other],
            _ => [&own[..], others].concat(),
        };
        let keys: Vec<Vec<_>> = left.keys.iter().zip(&right.keys).map(merged).collect();
        let is_needed = |id: &ColumnId| {
            let is_open_key = |(own, class): (&Vec<_>, &Vec<_>)| {
                own.contains(id) && graph.owners_of(class) & !relations != 0
            };
            graph.output.contains(id)
                || keys.iter().zip(&graph.classes).any(is_open_key)
                || graph.conditions.iter().any(|own| own.needs & !relations != 0 && own.columns.contains(id))
        };
        let all = left.columns.iter().chain(&right.columns).copied().enumerate();
        let (kept, columns): (Vec<_>, Vec<_>) = all.filter(|(_, id)| is_needed(id)).unzip();
        let cost = left.cost + right.cost + estimate.rows;
        Self {
            relations,
            columns,
            estimate: estimate.projected(Some(&kept)),
            keys,
            cost,
            sides: Some(Arc::new((left, right))),
        }
    }

    fn plan(&self, graph: &Graph, relations: &[Plan], config: &ConfigOptions) -> Result<Plan> {
        let Some((left, right)) = self.sides.as_deref() else {
            return Ok(relations[self.relations.trailing_zeros() as usize].clone());
        };
        let (build, probe) = (left.plan(graph, relations, config)?, right.plan(graph, relations, config)?);
        let on = left.key_pairs(right).into_iter();
        let on =
            on.map(|(a, b)| (column(&build, left.place_of(a)), column(&probe, right.place_of(b)))).collect();
        let filter = join_filter(&left.conditions(right, graph), [(left, &build), (right, &probe)])?;
        let join = HashJoinExecBuilder::new(build, probe, on, JoinType::Inner)
            .with_filter(filter)
            .with_partition_mode(mode_for(graph.mode, &left.estimate, &right.estimate, config))
            .build_exec()?;
        let all = left.columns.iter().chain(&right.columns).enumerate();
        let kept = all.filter(|(_, id)| self.columns.contains(id));
        let kept =
            Vec::from_iter(kept.map(|(at, _)| (column(&join, at), join.schema().field(at).name().clone())));
        Ok(Arc::new(ProjectionExec::try_new(kept, join)?))
    }
}

fn join_filter(conditions: &[&Condition], sides: [(&Part, &Plan); 2]) -> Result<Option<JoinFilter>> {
    let Some((first, others)) = conditions.split_first() else { return Ok(None) };
    let mut test = first.test.clone();
    for next in others {
        test = match next.may_fail {
            true => case(None, vec![(test, next.test.clone())], Some(lit(false)))?,
            false => conjunction([test, next.test.clone()]),
        };
    }
    let (mut ids, mut places, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for ((part, plan), side) in sides.into_iter().zip([JoinSide::Left, JoinSide::Right]) {
        for (index, id) in part.columns.iter().enumerate() {
            if conditions.iter().any(|own| own.columns.contains(id)) {
                ids.push(*id);
                places.push(ColumnIndex { index, side });
                fields.push(plan.schema().field(index).clone());
            }
        }
    }
    let test = reindexed(&test, |id| ids.iter().take_while(|own| **own != id).count())?;
    Ok(Some(JoinFilter::new(test, places, Arc::new(Schema::new(fields)))))
}
