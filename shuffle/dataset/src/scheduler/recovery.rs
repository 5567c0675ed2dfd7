//! Running the map stages that a stage depends on: at first, and again for the maps whose output is lost.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_shuffle_core::ShuffleDependency;
use overhand_shuffle_storage::internal::Digest;

use super::{Job, Task};
use crate::partitions::{Dependency, Parts, Shuffled, Written};

impl Job {
    /// Runs every map of a new shuffle. `bounds` is of any that were sampled for its partitioner.
    pub(crate) async fn write_shuffle(
        self: &Arc<Self>,
        input: Parts,
        dependency: ShuffleDependency,
        bounds: Digest,
    ) -> Result<Written> {
        let shuffled = Shuffled::register(&self.session, input, dependency, bounds)?;
        self.run_missing_maps(&shuffled, "shuffling").await?;
        let sizes = shuffled.sizes();
        self.add_shuffle(&shuffled, &sizes);
        Ok((shuffled, sizes))
    }

    /// Computes whatever is missing of what `parts` depend on.
    pub(crate) fn make_ready<'a>(self: &'a Arc<Self>, parts: &'a Parts) -> BoxFuture<'a, Result<()>> {
        async move {
            parts.check_current()?;
            for dependency in &parts.dependencies {
                match dependency {
                    Dependency::Scan(scan) => self.count_reads_of(scan),
                    Dependency::Shuffle(shuffled) => self.repair(shuffled).await?,
                    Dependency::Broadcast(broadcast) => self.restore_broadcast(broadcast).await?,
                    Dependency::Cache(cached) => {
                        if let Some(input) = cached.input_to_compute().await {
                            self.make_ready(input).await?;
                        }
                    }
                }
            }
            Ok(())
        }
        .boxed()
    }

    async fn repair(self: &Arc<Self>, shuffled: &Arc<Shuffled>) -> Result<()> {
        let _writing = shuffled.writing.lock().await;
        if shuffled.missing().is_empty() {
            return Ok(());
        }
        let _repair = shuffled.start_repair().await;
        self.report(|report| report.maps_rerun += shuffled.missing().len() as u64);
        self.run_missing_maps(shuffled, "recovering").await
    }

    async fn run_missing_maps(self: &Arc<Self>, shuffled: &Arc<Shuffled>, stage: &'static str) -> Result<()> {
        let shared = shuffled.clone();
        let write = move |task: Task| {
            let shuffled = shared.clone();
            async move { shuffled.write_map(task.index, &task.context, task.batches()).await }
        };
        self.run_stage(stage, &shuffled.input, shuffled.missing(), write).await.map(drop)
    }
}
