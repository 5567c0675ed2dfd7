//! Joins of a stream with a table, and with another stream.

use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator, binary_expr};
use overhand_streaming::OutputMode;

use super::{Compiler, Rows, Step, below_state, over, untimed};
use crate::stream::event_time::{EventTime, EventTimes, event_time};
use crate::stream::operators::{JoinSide, StreamJoin, Timed};
use crate::stream::table::{refusal, streams_in};

const BOUND_IT: &str = "declare a watermark on both, and join on their windows or add, as in \
                        AND b.t BETWEEN a.t AND a.t + INTERVAL '1 hour'";

/// A part of the join's condition: `own >= other`. The other side's future rows have `other` at or after the
/// watermark, so a row of this side whose `own` is before that has found all of its matches.
struct Bound<'a> {
    own: &'a Expr,
    other: &'a Expr,
    time: EventTime,
}

fn bound_of<'a>(join: &'a Join, own: &Step, other: &Step) -> Option<Bound<'a>> {
    let compared = join.filter.iter().flat_map(split_conjunction).flat_map(|term| match term {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq, right }) => {
            vec![(&**left, &**right)]
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => {
            vec![(&**right, &**left)]
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            vec![(&**left, &**right), (&**right, &**left)]
        }
        Expr::Between(range) if !range.negated => {
            vec![(&*range.expr, &*range.low), (&*range.high, &*range.expr)]
        }
        _ => Vec::new(),
    });
    let keys = join.on.iter().filter(|_| join.null_equality == NullEquality::NullEqualsNothing);
    let pairs = keys.flat_map(|(left, right)| [(left, right), (right, left)]).chain(compared);
    let is_own = |expr: &Expr| {
        expr.any_column_refs() && expr.column_refs().iter().all(|column| own.plan.schema().has_column(column))
    };
    let bounds = pairs.filter(|(larger, _)| is_own(larger) && !larger.is_volatile());
    bounds
        .filter_map(|(own, theirs)| {
            Some(Bound { own, other: theirs, time: event_time(theirs, other.plan.schema(), &other.times)? })
        })
        .next()
}

/// A row is held until its bound has passed, so its times fall behind the watermark by that much more.
fn times_after(side: &Step, bound: Option<&Bound>, may_be_null: bool) -> EventTimes {
    let held = |at: usize| {
        let (time, bound) = (side.times[at].filter(|_| !may_be_null)?, bound?);
        let alone = Vec::from_iter((0..side.times.len()).map(|own| (own == at).then_some(time)));
        let lead = event_time(bound.own, side.plan.schema(), &alone)?.lead;
        Some(EventTime { lag: time.lag.max(bound.time.lag + lead), ..time })
    };
    (0..side.times.len()).map(held).collect()
}

fn with_table(join: Join, inputs: [Step; 2]) -> Result<Step> {
    let is_left = inputs[1].rows == Rows::Table;
    let (stream, kind) =
        (&inputs[usize::from(!is_left)], if is_left { join.join_type } else { join.join_type.swap() });
    if !matches!(
        kind,
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
    ) {
        return Err(refusal(
            "this join gives a table's rows by whether a stream matches them, and a match may always still come",
            "use an inner join, or one that keeps the stream's rows",
        ));
    }
    let (own, rows) = (stream.plan.schema(), stream.rows);
    let times =
        join.schema.columns().iter().map(|column| stream.times[own.maybe_index_of_column(column)?]).collect();
    Ok(Step { plan: over(LogicalPlan::Join(join), &inputs)?, rows, times })
}

impl Compiler<'_> {
    pub(super) fn join(&mut self, join: Join, mode: OutputMode) -> Result<Step> {
        let has_table = streams_in(&join.left)?.is_empty() || streams_in(&join.right)?.is_empty();
        let mode = if has_table { mode } else { below_state(mode) };
        let inputs =
            [self.step(join.left.as_ref().clone(), mode)?, self.step(join.right.as_ref().clone(), mode)?];
        match [inputs[0].rows, inputs[1].rows] {
            [Rows::Table | Rows::Complete, Rows::Table | Rows::Complete] => {
                Ok(untimed(over(LogicalPlan::Join(join), &inputs)?, Rows::Complete))
            }
            [Rows::Table, _] | [_, Rows::Table] => {
                self.scans.may_stall = true;
                with_table(join, inputs)
            }
            [Rows::Appended, Rows::Appended] => self.of_streams(&join, inputs),
            _ => Err(refusal(
                "a stream cannot be joined with an aggregation that keeps changing",
                "aggregate by windows, in the output mode append",
            )),
        }
    }

    fn of_streams(&mut self, join: &Join, inputs: [Step; 2]) -> Result<Step> {
        let is_outer = match join.join_type {
            JoinType::Inner => [false, false],
            JoinType::Left => [true, false],
            JoinType::Right => [false, true],
            JoinType::Full => [true, true],
            _ => {
                return Err(refusal(
                    "IN, EXISTS, INTERSECT and EXCEPT do not run between two streams",
                    "write an inner or a left join",
                ));
            }
        };
        if join.on.is_empty() {
            return Err(refusal(
                "a join of two streams needs an equality, or each row would meet all others",
                "join on a key, or on a window",
            ));
        }
        let bounds = [bound_of(join, &inputs[0], &inputs[1]), bound_of(join, &inputs[1], &inputs[0])];
        if (0..2).any(|side| is_outer[side] && bounds[side].is_none()) {
            return Err(refusal(
                "an outer join of two streams must be bounded in time, or no row would ever be known to have no match",
                BOUND_IT,
            ));
        }
        if bounds.iter().any(Option::is_none) {
            self.warnings.push(format!(
                "a join of two streams is not bounded in time, so its state keeps growing; {BOUND_IT}"
            ));
        }
        let side = |side: usize| {
            let (schema, physical) = (inputs[side].plan.schema(), |expr: &Expr| {
                self.state.create_physical_expr(expr.clone(), inputs[side].plan.schema())
            });
            let timed = |expr: &Expr, time: EventTime| {
                Ok(Timed { expr: physical(expr)?, clock: time.clock(&expr.get_type(schema)?) })
            };
            Ok(JoinSide {
                schema: schema.inner().clone(),
                keys: join
                    .on
                    .iter()
                    .map(|(left, right)| physical([left, right][side]))
                    .collect::<Result<_>>()?,
                expiry: bounds[side]
                    .as_ref()
                    .map(|bound| -> Result<_> { timed(bound.own, bound.time) })
                    .transpose()?,
                lateness: bounds[1 - side]
                    .as_ref()
                    .map(|bound| timed(bound.other, bound.time))
                    .transpose()?,
                is_outer: is_outer[side],
            })
        };
        let sides: [Result<_>; 2] = [0, 1].map(side);
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let equality = if nulls_match { Operator::IsNotDistinctFrom } else { Operator::Eq };
        let terms = join
            .on
            .iter()
            .map(|(left, right)| binary_expr(left.clone(), equality, right.clone()))
            .chain(join.filter.clone());
        let both = inputs[0].plan.schema().join(inputs[1].plan.schema())?;
        let condition = self.state.create_physical_expr(conjunction(terms).unwrap_or_default(), &both)?;
        let times = (0..2)
            .flat_map(|side| times_after(&inputs[side], bounds[side].as_ref(), is_outer[1 - side]))
            .collect();
        let [left, right] = sides;
        let operator =
            StreamJoin { sides: [left?, right?], condition, pair_schema: both.inner().clone(), nulls_match };
        Ok(Step { plan: self.stateful(&join.schema, operator, inputs.into())?, rows: Rows::Appended, times })
    }
}
