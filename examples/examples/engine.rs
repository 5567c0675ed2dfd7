//! An engine builder's program: two map tasks write, and each partition is read back sorted.

use std::sync::Arc;

use overhand_shuffle_core::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use overhand_shuffle_core::futures::TryStreamExt;
use overhand_shuffle_core::*;

#[tokio::main]
async fn main() -> Result<()> {
    let users: ArrayRef = Arc::new(StringArray::from(vec!["ann", "bo", "cy", "bo", "ann"]));
    let cents: ArrayRef = Arc::new(Int64Array::from(vec![5, 7, 1, 2, 9]));
    let rows = RecordBatch::try_from_iter([("user", users), ("cents", cents)])?;
    let maps = [rows.slice(0, 3), rows.slice(3, 2)];

    let manager = SortShuffleManager::new(ShuffleConfig::default())?;
    let memory = MemoryBudget::new(256 << 20)?;

    let dependency = ShuffleDependency::new(rows.schema(), HashPartitioner::new(["user"], 2))
        .with_aggregator(Aggregation::new(["user"], [sum("cents").alias("total")]))
        .with_map_side_combine(true)
        .with_key_ordering(["user"]);
    let shuffle = manager.register_shuffle(ShuffleId(0), 2, dependency)?;
    println!("{}: {}", shuffle.choice().kind, shuffle.choice().reason);

    for (batch, map) in maps.iter().zip(0..) {
        let mut writer = manager.writer(&shuffle, MapId(map), &TaskContext::new(memory.clone()))?;
        writer.write(batch).await?;
        writer.finish().await?;
    }
    for partition in (0..2).map(PartitionId) {
        let reader = manager.reader(&shuffle, partition.into(), &TaskContext::new(memory.clone()))?;
        arrow::util::pretty::print_batches(&reader.try_collect::<Vec<_>>().await?)?;
    }
    manager.stop().await
}
