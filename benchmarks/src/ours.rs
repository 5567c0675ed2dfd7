//! Overhand, through its public API, with checksums on as always.

use std::path::Path;

use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::*;

use crate::contender::{Consumer, Contender, Shuffle, Written};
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

    fn prepare<'a>(&self, data: &'a Data, folder: &Path) -> Result<Box<dyn Shuffle + 'a>> {
        let mut config = ShuffleConfig::default().with_scratch([folder]);
        config.forced_writer = self.writer;
        let manager = SortShuffleManager::new(config)?;
        let shuffle =
            manager.register_shuffle(ShuffleId(0), data.maps.len() as u32, self.dependency(data))?;
        let budget = self.data_per_budget.map_or(DEFAULT_BUDGET, |share| data.bytes() / share);
        Ok(Box::new(Registered { data, manager, shuffle, budget }))
    }
}

struct Registered<'a> {
    data: &'a Data,
    manager: SortShuffleManager,
    shuffle: ShuffleHandle,
    /// Of each task.
    budget: usize,
}

#[async_trait(?Send)]
impl Shuffle for Registered<'_> {
    fn partitions(&self) -> u32 {
        self.shuffle.partitions()
    }

    async fn write(&self, map: u32) -> Result<Written> {
        let task = TaskContext::new(MemoryBudget::new(self.budget)?);
        let mut writer = self.manager.writer(&self.shuffle, MapId(map), &task)?;
        for batch in &self.data.maps[map as usize] {
            writer.write(batch).await?;
        }
        let bytes = writer.finish().await?.bytes();
        Ok(Written { bytes, spills: Some(task.metrics().write.spills.count) })
    }

    async fn read(&self, partition: u32, consume: Consumer<'_>) -> Result<()> {
        let task = TaskContext::new(MemoryBudget::new(self.budget)?);
        let batches = self.manager.reader(&self.shuffle, PartitionId(partition).into(), &task)?;
        batches.try_for_each(async |batch| consume(batch)).await
    }
}
