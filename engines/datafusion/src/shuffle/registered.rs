//! A shuffle that lasts as long as someone holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use overhand_sdk::BatchStream;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_shuffle::{
    HandleKind, MapId, MapStatus, Partitioner, ReadRange, ShuffleDependency, ShuffleHandle, ShuffleId,
    ShuffleManager, ShuffleWriter, TaskContext,
};

use crate::background::clean_up;
use crate::error::to_engine;

/// Sessions may share a manager.
static NEXT_ID: AtomicU32 = AtomicU32::new(0);

/// A manager, as plans use it.
#[derive(Debug, Clone)]
pub struct Shuffles(Arc<dyn ShuffleManager>);

impl Shuffles {
    /// Shuffles through `manager`.
    pub fn new(manager: Arc<dyn ShuffleManager>) -> Self {
        Self(manager)
    }

    /// The writer that such a shuffle would get, or why there can be none.
    pub(crate) fn writer_for(&self, schema: SchemaRef, by: impl Partitioner + 'static) -> Result<HandleKind> {
        Ok(self.register(schema, 0, by)?.handle.choice().kind)
    }

    /// A new shuffle of `maps` maps.
    pub fn register(
        &self,
        schema: SchemaRef,
        maps: usize,
        by: impl Partitioner + 'static,
    ) -> Result<Arc<Registered>> {
        self.register_dependency(maps, ShuffleDependency::new(schema, by))
    }

    pub(super) fn register_dependency(
        &self,
        maps: usize,
        dependency: ShuffleDependency,
    ) -> Result<Arc<Registered>> {
        let id = ShuffleId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let handle = self.0.register_shuffle(id, maps as u32, dependency).map_err(to_engine)?;
        Ok(Arc::new(Registered { manager: self.0.clone(), handle }))
    }
}

/// Dropping it removes the shuffle's files.
#[derive(Debug)]
pub struct Registered {
    manager: Arc<dyn ShuffleManager>,
    handle: ShuffleHandle,
}

impl Registered {
    /// The shuffle.
    pub fn handle(&self) -> &ShuffleHandle {
        &self.handle
    }

    /// Writes `batches` as one map, and shows each to `inspect`. Their errors pass unchanged.
    pub async fn write(
        &self,
        map: MapId,
        task: &TaskContext,
        batches: SendableRecordBatchStream,
        inspect: impl FnMut(&RecordBatch),
    ) -> Result<MapStatus> {
        self.fill(map, task, batches, inspect).await?.finish().await.map_err(to_engine)
    }

    /// As [`write`](Self::write), but leaves the writer to be finished.
    pub async fn fill(
        &self,
        map: MapId,
        task: &TaskContext,
        mut batches: SendableRecordBatchStream,
        mut inspect: impl FnMut(&RecordBatch),
    ) -> Result<Box<dyn ShuffleWriter>> {
        // A writer that waited for earlier stages would keep a share of a fair pool from them.
        let mut next = batches.try_next().await?;
        let mut writer = self.manager.writer(&self.handle, map, task).map_err(to_engine)?;
        while let Some(batch) = next {
            inspect(&batch);
            writer.write(&self.named(batch)?).await.map_err(to_engine)?;
            next = batches.try_next().await?;
        }
        Ok(writer)
    }

    /// DataFusion knows columns by position, and a union's batches may keep their own branch's names.
    fn named(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let schema = &self.handle.dependency().schema;
        if batch.schema_ref() == schema {
            return Ok(batch);
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &rows)?)
    }

    /// The rows of `range`. The stream keeps the shuffle until it ends.
    pub(crate) fn read(
        self: Arc<Self>,
        range: ReadRange,
        task: &TaskContext,
    ) -> overhand_sdk::Result<BatchStream> {
        let batches = self.manager.reader(&self.handle, range, task)?;
        let next = async |(mut batches, shuffle): (BatchStream, Arc<Self>)| {
            Some((batches.next().await?, (batches, shuffle)))
        };
        Ok(overhand_sdk::futures::stream::unfold((batches, self), next).fuse().boxed())
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        let (manager, id) = (self.manager.clone(), self.handle.id());
        // What cannot be removed now goes with the manager's folder.
        clean_up(async move { _ = manager.unregister_shuffle(id).await });
    }
}
