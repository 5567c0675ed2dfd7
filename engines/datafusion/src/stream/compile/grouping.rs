//! Aggregations and deduplication.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use overhand_streaming::OutputMode;
use overhand_streaming::internal::Nanos;

use super::{Compiler, Rows, Step, below_state, over, untimed};
use crate::stream::event_time::{EventTime, event_time};
use crate::stream::operators::{
    Aggregation, Deduplication, Expiry, Functions, GroupKeys, SessionAggregation,
};
use crate::stream::prepare::Marker;
use crate::stream::table::refusal;
use crate::windows::{in_units, session_among};

const NEEDS_WATERMARK: &str =
    "declare one, as in --watermark NAME.COLUMN=10s, or choose the output mode complete";

/// The key that the watermark passes first.
fn time_among(keys: &[Expr], input: &Step) -> Option<(usize, EventTime)> {
    let times = keys
        .iter()
        .enumerate()
        .filter_map(|(at, key)| Some((at, event_time(key, input.plan.schema(), &input.times)?)));
    times.min_by_key(|(_, time)| time.lag)
}

fn only(count: usize, time: Option<(usize, EventTime)>) -> Vec<Option<EventTime>> {
    (0..count).map(|at| time.filter(|(own, _)| *own == at).map(|(_, time)| time)).collect()
}

impl Compiler<'_> {
    pub(super) fn grouping(&mut self, grouping: Aggregate, mode: OutputMode) -> Result<Step> {
        let input = self.step(grouping.input.as_ref().clone(), below_state(mode))?;
        let (keys, schema, columns) =
            (&grouping.group_expr, input.plan.schema().clone(), grouping.schema.fields().len());
        if input.rows == Rows::Complete && session_among(keys).is_none() {
            return Ok(untimed(over(LogicalPlan::Aggregate(grouping), &[input])?, Rows::Complete));
        }
        if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(refusal(
                "GROUPING SETS, ROLLUP and CUBE do not run on a stream",
                "write a UNION ALL of the groupings",
            ));
        }
        let functions = Functions::new(self.state, &grouping.aggr_expr, &schema)?;
        if let Some((at, arguments)) = session_among(keys) {
            return self.sessions(&grouping, (at, arguments), functions, input, mode);
        }
        let time = time_among(keys, &input).filter(|_| mode != OutputMode::Complete);
        let (group_keys, times) = (GroupKeys::new(self.state, keys, &schema, time)?, only(columns, time));
        if grouping.aggr_expr.is_empty() && mode != OutputMode::Complete {
            let times = keys.iter().map(|key| event_time(key, &schema, &input.times)).collect();
            let plan = self.stateful(&grouping.schema, Deduplication::of_keys(group_keys), vec![input])?;
            return Ok(Step { plan, rows: Rows::Appended, times });
        }
        let rows = match mode {
            OutputMode::Complete => Rows::Complete,
            OutputMode::Update => Rows::Updated,
            _ if time.is_some() => Rows::Appended,
            _ => {
                return Err(refusal(
                    "an aggregation can append a group only once a watermark has passed it, and no key here is a window or time with one",
                    "group by tumble(t, INTERVAL '1 minute') and declare --watermark NAME.t=10s (of a session, only the end has one); \
                     or, if no other stateful step follows, choose the output mode update or complete",
                ));
            }
        };
        Ok(Step {
            plan: self.stateful(
                &grouping.schema,
                Aggregation::new(group_keys, functions, mode),
                vec![input],
            )?,
            rows,
            times,
        })
    }

    fn sessions(
        &mut self,
        grouping: &Aggregate,
        (at, arguments): (usize, &[Expr]),
        functions: Functions,
        input: Step,
        mode: OutputMode,
    ) -> Result<Step> {
        let (schema, mut keys) = (input.plan.schema().clone(), grouping.group_expr.clone());
        let (time_type, time) =
            (arguments[0].get_type(&schema)?, event_time(&arguments[0], &schema, &input.times));
        let (time, rows) = match mode {
            _ if input.rows != Rows::Appended => {
                return Err(refusal(
                    "sessions cannot follow a complete aggregation",
                    "choose the output mode append",
                ));
            }
            OutputMode::Complete => (None, Rows::Complete),
            OutputMode::Update => {
                return Err(refusal(
                    "sessions merge, so one that was written cannot be updated",
                    "choose the output mode append or complete",
                ));
            }
            _ => (
                Some(time.ok_or_else(|| {
                    refusal("a session ends only by a watermark, and its time has none", NEEDS_WATERMARK)
                })?),
                Rows::Appended,
            ),
        };
        let gap = arguments[1]
            .as_literal()
            .ok_or_else(|| refusal("a session's gap is a constant", "write it as INTERVAL '30 minutes'"))?;
        keys.remove(at);
        let operator = SessionAggregation {
            keys: GroupKeys::new(self.state, &keys, &schema, None)?,
            functions,
            position: at,
            time: self.state.create_physical_expr(arguments[0].clone(), &schema)?,
            gap: in_units(gap, &time_type)?,
            clock: time.map(|time| time.clock(&time_type)),
            time_type,
        };
        let times = only(grouping.schema.fields().len(), time.map(|time| (at, time)));
        Ok(Step { plan: self.stateful(&grouping.schema, operator, vec![input])?, rows, times })
    }

    pub(super) fn distinct_on(&mut self, marker: &Marker, mode: OutputMode) -> Result<Step> {
        let input = self.step(marker.input.clone(), below_state(mode))?;
        let (schema, times, in_key) =
            (input.plan.schema().clone(), input.times.clone(), time_among(&marker.distinct_on, &input));
        let keys = GroupKeys::new(self.state, &marker.distinct_on, &schema, in_key)?;
        let operator =
            Deduplication::of_rows(keys, self.expiry_of(&schema, &input).filter(|_| in_key.is_none()));
        Ok(Step { plan: self.stateful(&schema, operator, vec![input])?, rows: Rows::Appended, times })
    }

    /// A key with no time of its own is remembered for the watermark's delay after its first row.
    fn expiry_of(&self, schema: &DFSchema, input: &Step) -> Option<Expiry> {
        let (column, time) =
            time_among(&Vec::from_iter(schema.columns().into_iter().map(Expr::from)), input)?;
        let delay =
            self.streams.iter().filter_map(|stream| stream.watermark()).map(|(_, delay)| delay).max()?;
        let clock = time.clock(schema.field(column).data_type());
        Some(Expiry {
            column,
            clock,
            delay: (delay.as_nanos() as Nanos / clock.unit).try_into().unwrap_or(i64::MAX),
        })
    }
}
