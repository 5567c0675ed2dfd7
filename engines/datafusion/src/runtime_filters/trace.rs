//! Following a column from the join or the sort that tests it down to the scans that it comes from.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};
use recursive::recursive;

use super::collect::{CollectKeysExec, JoinKeys};
use super::keys::is_key_type;
use super::top_k::Threshold;
use crate::scan::{RuntimeSource, ScanExec};
use crate::shuffle::ShuffleExec;
use crate::types::index_of;

type Plan = Arc<dyn ExecutionPlan>;

/// A test that rows will meet further up.
#[derive(Clone)]
struct Wish {
    column: usize,
    source: Arc<dyn RuntimeSource>,
    /// A threshold moves, so rows with one value may fare differently. It must not reach what puts rows together.
    is_moving: bool,
}

/// It must run last, when the shuffles know how often they are used.
pub(crate) fn with_runtime_filters(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    rewrite(plan, Vec::new(), config)
}

#[recursive]
fn rewrite(plan: Plan, wishes: Vec<Wish>, config: &ConfigOptions) -> Result<Plan> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>().filter(|_| !wishes.is_empty()) {
        return Ok(Arc::new(
            scan.narrowed_by(wishes.into_iter().map(|wish| (wish.column, wish.source)).collect()),
        ));
    }
    // It runs one plan many times.
    if plan.is::<RecursiveQueryExec>() {
        return Ok(plan);
    }
    let (inputs, mut keys) = (plan.children(), Vec::new());
    let mut below = vec![Vec::new(); inputs.len()];
    for wish in wishes.into_iter().filter(|_| plan.fetch().is_none()) {
        let data_type = plan.schema().field(wish.column).data_type().clone();
        for (input, column) in origins(&plan, &wish) {
            if *inputs[input].schema().field(column).data_type() == data_type {
                below[input].push(Wish { column, ..wish.clone() });
            }
        }
    }
    if let Some(threshold) = plan.downcast_ref::<SortExec>().and_then(Threshold::of)
        && config.optimizer.enable_topk_dynamic_filter_pushdown
    {
        below[0].push(Wish { column: threshold.column, source: Arc::new(threshold), is_moving: true });
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| drops_unmatched_probes(join))
        && config.optimizer.enable_join_dynamic_filter_pushdown
    {
        for (build, probe) in key_columns(join) {
            let data_type = join.left().schema().field(build).data_type().clone();
            if is_key_type(&data_type) && *join.right().schema().field(probe).data_type() == data_type {
                let own = Arc::new(JoinKeys::new(
                    build,
                    data_type,
                    join.null_equality() == NullEquality::NullEqualsNull,
                ));
                below[1].push(Wish { column: probe, source: own.clone(), is_moving: false });
                keys.push(own);
            }
        }
    }
    let children =
        inputs.into_iter().zip(below).map(|(input, wishes)| rewrite(input.clone(), wishes, config));
    let mut children = children.collect::<Result<Vec<_>>>()?;
    // A scan holds on to the keys if they have reached it.
    keys.retain(|own| Arc::strong_count(own) > 1);
    if !keys.is_empty() {
        children[0] = collecting(children[0].clone(), keys)?;
    }
    with_children(plan, children)
}

fn with_children(plan: Plan, mut children: Vec<Plan>) -> Result<Plan> {
    match plan.downcast_ref::<ShuffleExec>() {
        Some(shuffle) if !Arc::ptr_eq(plan.children()[0], &children[0]) => {
            Ok(Arc::new(shuffle.over(children.swap_remove(0))?))
        }
        _ => replace_children_if_necessary(plan, children),
    }
}

/// Keys are noted before they are shuffled, so that all are known when any partition of the join starts to probe.
fn collecting(build: Plan, keys: Vec<Arc<JoinKeys>>) -> Result<Plan> {
    let only_moves_rows = is_own_shuffle(&build) || build.is::<CoalescePartitionsExec>();
    match only_moves_rows && build.fetch().is_none() {
        true => with_children(build.clone(), vec![collecting(build.children()[0].clone(), keys)?]),
        false => Ok(Arc::new(CollectKeysExec::new(build, keys))),
    }
}

/// Other parts of the plan need all rows of a shuffle that they share.
fn is_own_shuffle(plan: &Plan) -> bool {
    plan.downcast_ref::<ShuffleExec>().is_some_and(|shuffle| shuffle.uses() == 1)
}

fn key_columns(join: &HashJoinExec) -> impl Iterator<Item = (usize, usize)> {
    join.on().iter().filter_map(|(build, probe)| index_of(build).zip(index_of(probe)))
}

/// For `NOT IN`, a null counts, and so does whether there are any rows.
fn drops_unmatched_probes(join: &HashJoinExec) -> bool {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, RightSemi};
    matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi) && !join.null_aware
}

/// The inputs' columns in which a row that fails `wish` can only lead to rows that fail it too.
fn origins(plan: &Plan, wish: &Wish) -> Vec<(usize, usize)> {
    let keeps_columns = is_own_shuffle(plan)
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<SortExec>()
        || plan.is::<SortPreservingMergeExec>()
        || plan.is::<UnionExec>()
        || plan.is::<InterleaveExec>();
    if keeps_columns {
        return (0..plan.children().len()).map(|input| (input, wish.column)).collect();
    }
    match plan.downcast_ref::<HashJoinExec>() {
        Some(join) => origins_in_join(join, wish),
        None => Vec::from_iter(only_origin(plan, wish).map(|column| (0, column))),
    }
}

fn only_origin(plan: &Plan, &Wish { column, is_moving, .. }: &Wish) -> Option<usize> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return index_of(&projection.expr()[column].expr);
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        return Some(filter.projection().as_ref().map_or(column, |kept| kept[column]));
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let has_whole_groups =
            aggregate.group_expr().is_single() && aggregate.limit_options().is_none() && !is_moving;
        return index_of(&aggregate.group_expr().expr().get(column).filter(|_| has_whole_groups)?.0);
    }
    let windows = plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr);
    let windows =
        windows.or(plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr))?;
    let divides =
        |window: &Arc<dyn WindowExpr>| window.partition_by().iter().any(|key| index_of(key) == Some(column));
    (!is_moving && windows.iter().all(divides)).then_some(column)
}

fn origins_in_join(join: &HashJoinExec, wish: &Wish) -> Vec<(usize, usize)> {
    let (_, places) = build_join_schema(&join.left().schema(), &join.right().schema(), join.join_type());
    let place = &places[join.projection.as_ref().map_or(wish.column, |kept| kept[wish.column])];
    // A side that is filled up with nulls would gain such rows.
    let side = match (place.side, join.join_type()) {
        (JoinSide::None, _) | (_, JoinType::Full) => return Vec::new(),
        (JoinSide::Left, JoinType::Right) | (JoinSide::Right, JoinType::Left) => return Vec::new(),
        (side, _) => usize::from(side == JoinSide::Right),
    };
    let partners = key_columns(join).map(<[usize; 2]>::from).filter(|pair| pair[side] == place.index);
    let partners =
        partners.filter(|_| !wish.is_moving && !join.null_aware).map(|pair| (1 - side, pair[1 - side]));
    std::iter::once((side, place.index)).chain(partners).collect()
}
