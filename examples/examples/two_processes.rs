//! A shuffle between two processes, with no engine: a child writes the maps, and its parent reads them.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use overhand_shuffle::arrow::array::{Int64Array, RecordBatch};
use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::*;

const MAPS: u32 = 2;

/// Both sides register the same shuffle, over the same folder.
fn join_shuffle(folder: &Path) -> Result<(SortShuffleManager, ShuffleHandle, TaskContext)> {
    let manager = SortShuffleManager::new(
        ShuffleConfig::default().with_storage(ShuffleStorage::SharedFolder(folder.into())),
    )?;
    let by_user =
        ShuffleDependency::new(sdk::parse_schema("user BIGINT")?, HashPartitioner::new(["user"], 3));
    let shuffle = manager.register_shuffle(ShuffleId(0), MAPS, by_user)?;
    Ok((manager, shuffle, TaskContext::new(MemoryBudget::new(64 << 20)?)))
}

async fn write_maps(folder: &Path) -> Result<()> {
    let (manager, shuffle, task) = join_shuffle(folder)?;
    for map in (0..MAPS).map(MapId) {
        let users = Arc::new(Int64Array::from_iter_values(0..500));
        let mut writer = manager.writer(&shuffle, map, &task)?;
        writer.write(&RecordBatch::try_new(shuffle.output_schema(), vec![users])?).await?;
        writer.finish().await?;
    }
    // In a shared folder, output stays until it is unregistered.
    manager.stop().await
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(folder) = std::env::args_os().nth(1) {
        return write_maps(folder.as_ref()).await;
    }
    let folder = tempfile::tempdir()?;
    let (manager, shuffle, task) = join_shuffle(folder.path())?;
    if !Command::new(std::env::current_exe()?).arg(folder.path()).status()?.success() {
        return Err(Error::external("the writing process failed"));
    }
    for partition in (0..shuffle.partitions()).map(PartitionId) {
        let batches: Vec<_> = manager.reader(&shuffle, partition.into(), &task)?.try_collect().await?;
        println!("partition {partition}: {} rows", batches.iter().map(RecordBatch::num_rows).sum::<usize>());
    }
    manager.unregister_shuffle(shuffle.id()).await?;
    manager.stop().await
}
