//! One record for each map of a shuffle, as Spark keeps.
//!
//! Ballista has a record for each block. So a map tells it of one block only, in partition 0, which is enough for it to
//! recover from a loss. Before a stage reads the shuffle, those records are moved here. Its reader is left with one
//! stand-in for each partition, which tells a task which partitions it has.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::scheduler::{PartitionId, PartitionLocation};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use overhand_datafusion::internal::to_engine;
use overhand_sdk::Error;
use prost::Message;

use crate::blocks::{Block, Share};
use crate::protocol::Holder;

/// Every task gets this, so it is small: eight bytes for each map.
#[derive(Clone, Message)]
pub(crate) struct Maps {
    #[prost(message, repeated, tag = 1)]
    all: Vec<HeldMaps>,
}

#[derive(Clone, Message)]
struct HeldMaps {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(string, tag = 2)]
    host: String,
    #[prost(uint32, tag = 3)]
    port: u32,
    #[prost(fixed64, repeated, tag = 4)]
    files: Vec<u64>,
}

impl Maps {
    pub(crate) fn count(&self) -> usize {
        self.all.iter().map(|held| held.files.len()).sum()
    }

    /// The blocks of the partition that `stand_in` names.
    pub(crate) fn shares_of(&self, stand_in: &PartitionId) -> Vec<Share> {
        let share = |held: &HeldMaps| Share {
            holder: Holder { id: held.id.clone(), host: held.host.clone(), port: held.port as u16 },
            job: stand_in.job_id.to_string(),
            stage: stand_in.stage_id,
            blocks: held
                .files
                .iter()
                .map(|file| Block { file: *file, number: stand_in.partition_id as u32 })
                .collect(),
        };
        self.all.iter().map(share).collect()
    }
}

/// Stands above Ballista's reader of a shuffle. An executor puts a reader of ours in the place of both.
#[derive(Debug)]
pub(crate) struct MapsExec {
    pub(crate) maps: Arc<Maps>,
    pub(crate) reader: Arc<dyn ExecutionPlan>,
}

impl MapsExec {
    /// `None` if no map had rows.
    pub(crate) fn over(stock: &ShuffleReaderExec) -> Result<Option<Self>> {
        let Some(first) = stock.partition.iter().flatten().next() else { return Ok(None) };
        let mut files = BTreeMap::<Holder, Vec<u64>>::new();
        for map in stock.partition.iter().flatten() {
            files.entry((&map.executor_meta).into()).or_default().extend(map.file_id);
        }
        let held = |(Holder { id, host, port }, files)| HeldMaps { id, host, port: port.into(), files };
        let stand_in = |partition_id| {
            vec![PartitionLocation {
                partition_id: PartitionId { partition_id, ..first.partition_id.clone() },
                ..first.clone()
            }]
        };
        let stand_ins = (0..stock.partition.len()).map(stand_in).collect();
        let reader = ShuffleReaderExec::try_new(
            stock.stage_id,
            stand_ins,
            stock.schema(),
            stock.properties().partitioning.clone(),
        )?;
        Ok(Some(Self {
            maps: Arc::new(Maps { all: files.into_iter().map(held).collect() }),
            reader: Arc::new(reader),
        }))
    }

    pub(super) fn decode(bytes: &[u8], reader: Arc<dyn ExecutionPlan>) -> Result<Self> {
        Ok(Self {
            maps: Maps::decode(bytes).map_err(|error| to_engine(Error::external(error)))?.into(),
            reader,
        })
    }
}

impl DisplayAs for MapsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: maps={}", self.name(), self.maps.count())
    }
}

impl ExecutionPlan for MapsExec {
    fn name(&self) -> &str {
        "OverhandMapsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.reader.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.reader]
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
        let reader = children.pop().ok_or_else(|| internal_datafusion_err!("maps need a reader"))?;
        Ok(Arc::new(Self { maps: self.maps.clone(), reader }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("this executor was not set up by `configure_executor`")
    }
}
