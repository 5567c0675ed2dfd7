//! The node that notes the keys on their way into a join's build side.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
};
use overhand_sdk::RuntimeFilter;
use overhand_sdk::futures::{TryStreamExt, stream};

use super::keys::{Gathered, KeySet};
use crate::memory::limit_of;
use crate::scan::RuntimeSource;

/// A set of more keys would take long to make, and hardly fit a cache.
const MAX_KEYS: usize = 2 << 20;
/// Gathered keys are not reserved, so they may take only a small share of a limited pool.
const POOL_BYTES_PER_KEY: usize = 512;

/// One key column of one join.
#[derive(Debug)]
pub(super) struct JoinKeys {
    /// Its position in the build side.
    column: usize,
    data_type: DataType,
    nulls_match: bool,
    state: Mutex<State>,
}

#[derive(Debug)]
enum State {
    /// With the number of partitions that have ended.
    Gathering(Gathered, usize),
    Known(Arc<KeySet>),
    GivenUp,
}

impl JoinKeys {
    pub(super) fn new(column: usize, data_type: DataType, nulls_match: bool) -> Self {
        Self { column, data_type, nulls_match, state: Mutex::new(State::Gathering(Gathered::default(), 0)) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, batch: &RecordBatch, most: usize) -> Result<()> {
        let state = &mut *self.state();
        let State::Gathering(all, _) = state else { return Ok(()) };
        all.add(batch.column(self.column))?;
        if all.len() > most {
            *state = State::GivenUp;
        }
        Ok(())
    }

    fn end_one_of(&self, partitions: usize) {
        let state = &mut *self.state();
        let State::Gathering(all, ended) = state else { return };
        *ended += 1;
        if *ended == partitions {
            *state = State::Known(Arc::new(KeySet::new(mem::take(all), &self.data_type, self.nulls_match)));
        }
    }
}

impl RuntimeSource for JoinKeys {
    fn filter_on(&self, column: &str) -> Option<RuntimeFilter> {
        match &*self.state() {
            State::Known(keys) => Some(keys.clone().filter_on(column)),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct CollectKeysExec {
    input: Arc<dyn ExecutionPlan>,
    keys: Vec<Arc<JoinKeys>>,
    /// Which partitions have been started.
    started: Mutex<Vec<bool>>,
}

impl CollectKeysExec {
    pub(super) fn new(input: Arc<dyn ExecutionPlan>, keys: Vec<Arc<JoinKeys>>) -> Self {
        let started = Mutex::new(vec![false; input.output_partitioning().partition_count()]);
        Self { input, keys, started }
    }

    /// Another run, or another input, may have other keys.
    fn give_up(&self) {
        self.keys.iter().for_each(|keys| *keys.state() = State::GivenUp);
    }
}

impl DisplayAs for CollectKeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let names = Vec::from_iter(self.keys.iter().map(|own| schema.field(own.column).name().as_str()));
        write!(f, "{}: keys=[{}]", self.name(), names.join(", "))
    }
}

impl ExecutionPlan for CollectKeysExec {
    fn name(&self) -> &str {
        "OverhandCollectKeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.give_up();
        children.pop().ok_or_else(|| internal_datafusion_err!("keys need an input"))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let started = &mut *self.started.lock().unwrap_or_else(PoisonError::into_inner);
        if started.get_mut(partition).is_none_or(|own| mem::replace(own, true)) {
            self.give_up();
        }
        let most = limit_of(&**context.memory_pool())
            .map_or(MAX_KEYS, |limit| MAX_KEYS.min(limit / POOL_BYTES_PER_KEY));
        let (start, partitions) =
            ((self.input.execute(partition, context)?, self.keys.clone()), started.len());
        let next = move |(mut batches, keys): (SendableRecordBatchStream, Vec<Arc<JoinKeys>>)| async move {
            let Some(batch) = batches.try_next().await? else {
                keys.iter().for_each(|own| own.end_one_of(partitions));
                return Ok(None);
            };
            keys.iter().try_for_each(|own| own.add(&batch, most))?;
            Ok(Some((batch, (batches, keys))))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::try_unfold(start, next))))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }
}
