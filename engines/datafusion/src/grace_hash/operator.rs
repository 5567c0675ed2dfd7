//! The operators that can work on some of their keys at a time, and copies of them over other inputs.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::udaf::AggregateFunctionExpr;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode, PhysicalExpr};
use overhand_sdk::futures::stream;

use crate::shuffle::is_volatile;

type Plan = Arc<dyn ExecutionPlan>;

const TABLE_ENTRY_BYTES: usize = 40;

/// A sum is a number in a vector. A distinct count, say, is an object and a set for each group.
fn state_bytes(aggregate: &AggregateFunctionExpr) -> usize {
    if aggregate.groups_accumulator_supported() && !aggregate.is_distinct() { 32 } else { 512 }
}

#[derive(Debug, Clone)]
pub(super) struct Operator {
    pub(super) plan: Plan,
    /// Of each input.
    pub(super) keys: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    bytes_per_row: usize,
}

/// Whether some rows of such a join are known only once every partition of the probe side has ended.
pub fn emits_build_rows_last(join: JoinType) -> bool {
    !matches!(
        join,
        JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark
    )
}

impl Operator {
    /// Buckets keep no order, and each key is computed twice.
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        let is_ordered =
            plan.output_ordering().is_some() || plan.required_input_ordering().iter().any(Option::is_some);
        if is_ordered || plan.boundedness().is_unbounded() {
            return None;
        }
        let keys = match (plan.downcast_ref::<HashJoinExec>(), plan.downcast_ref::<AggregateExec>()) {
            // One null on the probe side of `NOT IN` decides for all keys.
            (Some(join), _) if !join.null_aware => <[_; 2]>::from(join.on().iter().cloned().unzip()).into(),
            (_, Some(aggregate)) if has_separate_groups(aggregate) => {
                vec![aggregate.group_expr().input_exprs()]
            }
            _ => return None,
        };
        let aggregates = plan.downcast_ref::<AggregateExec>().map_or(&[][..], AggregateExec::aggr_expr);
        let bytes_per_row = TABLE_ENTRY_BYTES + aggregates.iter().map(|one| state_bytes(one)).sum::<usize>();
        (!is_volatile(&**plan)).then(|| Self { plan: plan.clone(), keys, bytes_per_row })
    }

    /// What it takes to hold rows: they are copied once, and at worst each is a key of its own.
    pub(super) fn memory_for(&self, bytes: usize, rows: usize) -> usize {
        2 * bytes + self.bytes_per_row * rows
    }

    pub(super) fn join(&self) -> Option<&HashJoinExec> {
        self.plan.downcast_ref()
    }

    pub(super) fn may_swap(&self) -> bool {
        self.join().is_some_and(|join| join.join_type().supports_swap())
    }

    /// A copy that reads `inputs`, each of which is some partitions. If `swapped`, a join holds its second input.
    pub(super) fn over(&self, inputs: Vec<Vec<SendableRecordBatchStream>>, swapped: bool) -> Result<Plan> {
        let mode = if inputs.iter().all(|input| input.len() == 1) {
            PartitionMode::Partitioned
        } else {
            PartitionMode::CollectLeft
        };
        let feed = |(child, streams): (&Plan, Vec<_>)| -> Result<Plan> {
            let feed =
                |stream| Arc::new(Feed { schema: child.schema(), stream: Mutex::new(Some(stream)) }) as _;
            let partitions = streams.into_iter().map(feed).collect();
            Ok(Arc::new(StreamingTableExec::try_new(child.schema(), partitions, None, [], false, None)?))
        };
        let children = self.plan.children().into_iter().zip(inputs).map(feed).collect::<Result<_>>()?;
        let Some(join) = self.join() else {
            return replace_children_if_necessary(self.plan.clone(), children);
        };
        let copy =
            join.builder().reset_state().with_partition_mode(mode).with_new_children(children)?.build()?;
        if swapped { copy.swap_inputs(mode) } else { Ok(Arc::new(copy)) }
    }
}

/// These modes follow a partial aggregation or a shuffle, so a large input means many groups.
fn has_separate_groups(aggregate: &AggregateExec) -> bool {
    matches!(aggregate.mode(), AggregateMode::FinalPartitioned | AggregateMode::SinglePartitioned)
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && aggregate.limit_options().is_none()
        && aggregate.group_expr().is_single()
        && !aggregate.group_expr().is_empty()
}

/// A stream that has been opened already.
struct Feed {
    schema: SchemaRef,
    stream: Mutex<Option<SendableRecordBatchStream>>,
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_else(|| {
            let failure = stream::iter([Err(internal_datafusion_err!("an input was read twice"))]);
            Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), failure))
        })
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Feed")
    }
}
