//! The optimizer rule. It runs last, when every repartition has its place.

mod clustered;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use self::clustered::without_needless_repartitions;
use crate::grace_hash::GraceHashExec;
use crate::runtime_filters::with_runtime_filters;
use crate::shuffle::{ShuffleExec, ShuffleSortExec, Shuffles, give_equal_rows, is_volatile};
use crate::write::StageExec;

#[derive(Debug)]
pub(crate) struct ShuffleRule {
    pub(crate) shuffles: Shuffles,
    /// What each exchange may hand over in memory.
    pub(crate) exchange_bytes: usize,
}

impl ShuffleRule {
    /// A shuffle waits for the end of its input and keeps no order. Rows that it cannot store stay with DataFusion.
    fn replacement(&self, node: &Arc<dyn ExecutionPlan>) -> Option<ShuffleExec> {
        let stock = node.downcast_ref::<RepartitionExec>()?;
        let Partitioning::Hash(keys, partitions) = stock.partitioning() else { return None };
        if node.boundedness().is_unbounded() || node.output_ordering().is_some() || stock.preserve_order() {
            return None;
        }
        ShuffleExec::through(
            &self.shuffles,
            stock.input().clone(),
            keys.clone(),
            *partitions,
            self.exchange_bytes,
        )
        .ok()
    }
}

impl PhysicalOptimizerRule for ShuffleRule {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut earlier: Vec<Arc<ShuffleExec>> = Vec::new();
        let replace = |node: Arc<dyn ExecutionPlan>| {
            if node.is::<StageExec>() {
                return ShuffleSortExec::under(node, &self.shuffles).map(Transformed::yes);
            }
            let Some(mut shuffle) = self.replacement(&node) else {
                return Ok(GraceHashExec::around(node, &self.shuffles));
            };
            let is_equal = |other: &&Arc<ShuffleExec>| {
                other.properties().partitioning == shuffle.properties().partitioning
                    && give_equal_rows(other.children()[0], shuffle.children()[0])
            };
            if let Some(equal) = earlier.iter().find(is_equal).filter(|_| !is_volatile(&shuffle)) {
                shuffle.exchange = equal.exchange.clone();
            }
            let shuffle = Arc::new(shuffle);
            earlier.push(shuffle.clone());
            Ok(Transformed::yes(shuffle as _))
        };
        let plan = without_needless_repartitions(plan)?.transform_up(replace)?.data;
        // Of equal shuffles, only one runs what lies below it.
        plan.apply(|node| match node.downcast_ref::<ShuffleExec>() {
            Some(shuffle) if shuffle.exchange.uses.fetch_add(1, Ordering::Relaxed) > 0 => {
                Ok(TreeNodeRecursion::Jump)
            }
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        with_runtime_filters(plan, config)
    }

    fn name(&self) -> &str {
        "overhand_shuffle"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
