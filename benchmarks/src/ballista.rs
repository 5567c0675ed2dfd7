//! Ballista's sort shuffle, called as its executors call it.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use ballista_core::config::BALLISTA_SHUFFLE_COMPRESSION_CODEC;
use ballista_core::execution_plans::sort_shuffle::{
    SortShuffleConfig, SortShuffleWriterExec, get_index_path, stream_sort_shuffle_partition,
};
use ballista_core::extension::SessionConfigExt;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::expressions::col;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion::prelude::SessionConfig;
use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::{Error, Result, async_trait};

use crate::contender::{Consumer, Contender, Round};
use crate::shapes::Data;

const JOB: &str = "job";
const BATCH_ROWS: usize = 8192;

pub(crate) struct Ballista {
    pub(crate) partitions: u32,
    /// `lz4` is its default.
    pub(crate) codec: &'static str,
}

impl Ballista {
    async fn write(
        &self,
        data: &Data,
        map: usize,
        folder: &Path,
        task: Arc<TaskContext>,
    ) -> datafusion::error::Result<()> {
        let input = MemorySourceConfig::try_new_exec(&data.maps[map..=map], data.schema.clone(), None)?;
        let partitioning = Partitioning::Hash(vec![col(data.key, &data.schema)?], self.partitions as usize);
        let (folder, config) = (folder.display().to_string(), SortShuffleConfig::new(true, BATCH_ROWS));
        let writer = SortShuffleWriterExec::try_new(JOB.into(), 0, input, folder, partitioning, config)?
            .with_task_id(map);
        // Its first output ends once the task's files are complete. The others only describe them.
        writer.execute(0, task)?.try_for_each(async |_| Ok(())).await
    }
}

#[async_trait(?Send)]
impl Contender for Ballista {
    fn name(&self) -> String {
        format!("Ballista, compression {}", self.codec)
    }

    async fn shuffle(&self, data: &Data, folder: &Path, consume: Consumer<'_>) -> Result<Round> {
        let config =
            SessionConfig::new_with_ballista().set_str(BALLISTA_SHUFFLE_COMPRESSION_CODEC, self.codec);
        let task = Arc::new(TaskContext::default().with_session_config(config));
        let files: Vec<_> =
            (0..data.maps.len()).map(|map| folder.join(format!("{JOB}/0/{map}/data.arrow"))).collect();
        let started = Instant::now();
        for map in 0..data.maps.len() {
            self.write(data, map, folder, task.clone()).await.map_err(Error::external)?;
        }
        let written = Instant::now();
        for partition in 0..self.partitions as usize {
            for file in &files {
                let batches = stream_sort_shuffle_partition(file, &get_index_path(file), partition);
                let mut batches = batches.map_err(Error::external)?;
                while let Some(batch) = batches.try_next().await.map_err(Error::external)? {
                    consume(batch)?;
                }
            }
        }
        let sizes = files.iter().map(|file| Ok(file.metadata()?.len()));
        Ok(Round::ending_now(started, written, sizes.sum::<Result<u64>>()?))
    }
}
