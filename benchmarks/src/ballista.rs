//! Ballista's sort shuffle, called as its executors call it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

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

use crate::contender::{Consumer, Contender, Shuffle, Written};
use crate::shapes::Data;

const JOB: &str = "job";
const BATCH_ROWS: usize = 8192;

pub(crate) struct Ballista {
    pub(crate) partitions: u32,
    /// `lz4` is its default.
    pub(crate) codec: &'static str,
}

impl Contender for Ballista {
    fn name(&self) -> String {
        format!("Ballista, compression {}", self.codec)
    }

    fn prepare<'a>(&self, data: &'a Data, folder: &Path) -> Result<Box<dyn Shuffle + 'a>> {
        let config =
            SessionConfig::new_with_ballista().set_str(BALLISTA_SHUFFLE_COMPRESSION_CODEC, self.codec);
        Ok(Box::new(Stage {
            data,
            partitions: self.partitions,
            folder: folder.display().to_string(),
            files: (0..data.maps.len()).map(|map| folder.join(format!("{JOB}/0/{map}/data.arrow"))).collect(),
            task: Arc::new(TaskContext::default().with_session_config(config)),
        }))
    }
}

struct Stage<'a> {
    data: &'a Data,
    partitions: u32,
    folder: String,
    files: Vec<PathBuf>,
    task: Arc<TaskContext>,
}

impl Stage<'_> {
    async fn run_writer(&self, map: usize) -> datafusion::error::Result<()> {
        let Self { data, folder, .. } = self;
        let input = MemorySourceConfig::try_new_exec(&data.maps[map..=map], data.schema.clone(), None)?;
        let partitioning = Partitioning::Hash(vec![col(data.key, &data.schema)?], self.partitions as usize);
        let config = SortShuffleConfig::new(true, BATCH_ROWS);
        let writer =
            SortShuffleWriterExec::try_new(JOB.into(), 0, input, folder.clone(), partitioning, config)?
                .with_task_id(map);
        // Its first output ends once the task's files are complete. The others only describe them.
        writer.execute(0, self.task.clone())?.try_for_each(async |_| Ok(())).await
    }
}

#[async_trait(?Send)]
impl Shuffle for Stage<'_> {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    async fn write(&self, map: u32) -> Result<Written> {
        self.run_writer(map as usize).await.map_err(Error::external)?;
        Ok(Written { bytes: self.files[map as usize].metadata()?.len(), spills: None })
    }

    async fn read(&self, partition: u32, consume: Consumer<'_>) -> Result<()> {
        for file in &self.files {
            let batches = stream_sort_shuffle_partition(file, &get_index_path(file), partition as usize);
            let mut batches = batches.map_err(Error::external)?;
            while let Some(batch) = batches.try_next().await.map_err(Error::external)? {
                consume(batch)?;
            }
        }
        Ok(())
    }
}
