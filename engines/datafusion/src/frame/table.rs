//! A `DataFrame` as an Overhand source.
//!
//! A split may be read at any time, and again. Most plans deal rows to partitions by chance, so two
//! partitions from two runs could lose or double rows. Only a plan that is known not to has a split
//! for each partition. Any other is one split.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Column;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use datafusion::prelude::DataFrame;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{
    BatchStream, Error, Estimate, Expr, Filter, Result, ScanPlan, ScanPlanner, ScanRequest, Split, Support,
    async_trait,
};

use crate::ShuffleExec;
use crate::error::from_engine;
use crate::grace_hash::emits_build_rows_last;
use crate::scan::{ScanExec, to_engine_filter};
use crate::shuffle::is_volatile;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct FrameTable {
    frame: DataFrame,
    runs: Mutex<Vec<Run>>,
}

/// The partitions of one run share its shuffles. One that is asked for again starts the next run.
struct Run {
    plan: Plan,
    opened: HashSet<usize>,
}

impl Run {
    fn open(&mut self, partition: usize) -> datafusion::error::Result<Plan> {
        if self.opened.contains(&partition) {
            self.start_over()?;
        }
        self.opened.insert(partition);
        let plan = self.plan.clone();
        // The streams now hold all that this run needs, and free it as they end.
        if self.opened.len() == plan.output_partitioning().partition_count() {
            self.start_over()?;
        }
        Ok(plan)
    }

    fn start_over(&mut self) -> datafusion::error::Result<()> {
        (self.plan, self.opened) = (reset_plan_states(self.plan.clone())?, HashSet::new());
        Ok(())
    }
}

/// Whether each partition of the node has the same rows in every run, if those of its inputs have.
fn is_repeatable(node: &Plan) -> bool {
    let is_known = node.is::<ScanExec>()
        || node.is::<ShuffleExec>()
        || node.is::<FilterExec>()
        || node.is::<ProjectionExec>()
        || node.is::<CooperativeExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<UnionExec>()
        || node.is::<InterleaveExec>()
        || node
            .downcast_ref::<DataSourceExec>()
            .is_some_and(|own| own.data_source().is::<MemorySourceConfig>())
        || node
            .downcast_ref::<RepartitionExec>()
            .is_some_and(|own| matches!(own.partitioning(), Partitioning::Hash(..)))
        || node.downcast_ref::<AggregateExec>().is_some_and(|own| own.limit_options().is_none())
        || node.downcast_ref::<HashJoinExec>().is_some_and(|join| {
            *join.partition_mode() == PartitionMode::Partitioned || !emits_build_rows_last(*join.join_type())
        });
    is_known && node.fetch().is_none() && !is_volatile(&**node)
}

impl FrameTable {
    pub(super) fn new(frame: DataFrame) -> Self {
        Self { frame, runs: Mutex::default() }
    }

    fn runs(&self) -> MutexGuard<'_, Vec<Run>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn engine_filter(&self, filter: &Expr) -> Option<datafusion::logical_expr::Expr> {
        to_engine_filter(&Filter::from_expr(filter)?, self.frame.schema())
    }

    fn narrowed(&self, request: &ScanRequest) -> datafusion::error::Result<DataFrame> {
        let mut filters = request.filters.iter().filter_map(|filter| self.engine_filter(filter));
        let frame = filters.try_fold(self.frame.clone(), DataFrame::filter)?;
        let column = |at: &usize| {
            datafusion::logical_expr::Expr::Column(Column::from(self.frame.schema().qualified_field(*at)))
        };
        let frame = frame.select(request.columns.iter().map(column).collect::<Vec<_>>())?;
        if request.limit.is_some() { frame.limit(0, request.limit) } else { Ok(frame) }
    }

    async fn plan_without_chance(&self, request: &ScanRequest) -> datafusion::error::Result<Plan> {
        let (mut state, logical) = self.narrowed(request)?.into_parts();
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        (optimizer.enable_round_robin_repartition, optimizer.enable_join_dynamic_filter_pushdown) =
            (false, false);
        state.create_physical_plan(&logical).await
    }
}

#[async_trait]
impl ScanPlanner for FrameTable {
    fn schema(&self) -> SchemaRef {
        self.frame.schema().inner().clone()
    }

    fn support(&self, filter: &Expr) -> Support {
        self.engine_filter(filter).map_or(Support::Unsupported, |_| Support::Exact)
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let physical = self.plan_without_chance(request).await.map_err(from_engine)?;
        let statistics =
            StatisticsContext::new().compute(&*physical, &StatisticsArgs::new()).map_err(from_engine)?;
        let has_chance = physical.exists(|node| Ok(!is_repeatable(node))).map_err(from_engine)?;
        let is_live =
            |node: &Plan| Ok(node.downcast_ref::<ScanExec>().is_some_and(|own| !own.is_repeatable()));
        let reads_live_rows = physical.exists(is_live).map_err(from_engine)?;
        let splits = match has_chance || reads_live_rows || request.limit.is_some() {
            true => vec![Split::new(&None::<(usize, usize)>)?],
            false => {
                let (runs, partitions) =
                    (&mut *self.runs(), 0..physical.output_partitioning().partition_count());
                let run = runs.len();
                runs.push(Run { plan: physical, opened: HashSet::new() });
                partitions.map(|partition| Split::new(&Some((run, partition)))).collect::<Result<_>>()?
            }
        };
        let guess = |figure: Precision<usize>| {
            figure.get_value().map_or(Estimate::Unknown, |count| Estimate::Estimated(*count as u64))
        };
        let mut plan = ScanPlan::new(splits);
        plan.is_repeatable = !reads_live_rows;
        (plan.statistics.rows, plan.statistics.bytes) =
            (guess(statistics.num_rows), guess(statistics.total_byte_size));
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let batches = match split.content::<Option<(usize, usize)>>()? {
            None => self.narrowed(request).map_err(from_engine)?.execute_stream().await,
            Some((run, partition)) => {
                let plan = self.runs().get_mut(run).map(|run| run.open(partition));
                let plan = plan.ok_or_else(|| Error::invalid_argument("this split is another table's"))?;
                plan.and_then(|plan| plan.execute(partition, Arc::new(self.frame.task_ctx())))
            }
        };
        Ok(batches.map_err(from_engine)?.map_err(from_engine).boxed())
    }
}
