//! Overhand, through its public API, with checksums on as always.

use std::path::Path;
use std::time::Instant;

use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::*;

use crate::contender::{Consumer, Contender, Round};
use crate::shapes::Data;

/// What Ballista gives a task by default.
const DEFAULT_BUDGET: usize = 256 << 20;

pub(crate) struct Overhand {
    pub(crate) partitions: u32,
    pub(crate) writer: Option<HandleKind>,
    /// How many times larger than the budget the data is.
    pub(crate) data_per_budget: Option<usize>,
    /// Whether to sum `l_quantity` by `l_suppkey`, with map-side combine if the writer can.
    pub(crate) groups: bool,
}

impl Overhand {
    pub(crate) fn new(partitions: u32) -> Self {
        Self { partitions, writer: None, data_per_budget: None, groups: false }
    }

    fn dependency(&self, data: &Data) -> ShuffleDependency {
        let by =
            |key| ShuffleDependency::new(data.schema.clone(), HashPartitioner::new([key], self.partitions));
        match self.groups {
            false => by(data.key),
            true => by("l_suppkey")
                .with_aggregator(Aggregation::new(["l_suppkey"], [sum("l_quantity")]))
                .with_map_side_combine(self.writer == Some(HandleKind::Base)),
        }
    }
}

#[async_trait(?Send)]
impl Contender for Overhand {
    fn name(&self) -> String {
        let writer = self.writer.map(|writer| format!(", {writer} writer"));
        let budget = self.data_per_budget.map(|share| format!(", budget 1/{share}"));
        format!(
            "Overhand, {} partitions{}{}",
            self.partitions,
            writer.unwrap_or_default(),
            budget.unwrap_or_default()
        )
    }

    fn changes_rows(&self) -> bool {
        self.groups
    }

    async fn shuffle(&self, data: &Data, folder: &Path, consume: Consumer<'_>) -> Result<Round> {
        let budget = self.data_per_budget.map_or(DEFAULT_BUDGET, |share| data.bytes() / share);
        let started = Instant::now();
        let mut config = ShuffleConfig::default().with_scratch([folder]);
        config.forced_writer = self.writer;
        let (manager, task) =
            (SortShuffleManager::new(config)?, TaskContext::new(MemoryBudget::new(budget)?));
        let shuffle =
            manager.register_shuffle(ShuffleId(0), data.maps.len() as u32, self.dependency(data))?;
        for (batches, map) in data.maps.iter().zip(0..) {
            let mut writer = manager.writer(&shuffle, MapId(map), &task)?;
            for batch in batches {
                writer.write(batch).await?;
            }
            writer.finish().await?;
        }
        let written = Instant::now();
        for partition in (0..self.partitions).map(PartitionId) {
            let mut batches = manager.reader(&shuffle, partition.into(), &task)?;
            while let Some(batch) = batches.try_next().await? {
                consume(batch)?;
            }
        }
        let metrics = task.metrics().write;
        Ok(Round { spills: Some(metrics.spills.count), ..Round::ending_now(started, written, metrics.bytes) })
    }
}
