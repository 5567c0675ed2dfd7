//! Sources, shuffles, stores and sinks that fail as a seed says.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{
    Begin, CommitMessage, Folder, FolderSource, FolderWriter, Location, Options, Sink, SinkWriter,
    TaskAttempt, WriteJob,
};
use overhand_shuffle::*;

use super::{files_named, flip};

#[derive(Debug)]
pub(super) struct Faults {
    random: Mutex<Rng>,
    /// One chance in so many becomes a fault.
    rarity: u32,
    /// Where files are spoiled.
    folder: PathBuf,
    pub(super) struck: Mutex<Vec<&'static str>>,
    pub(super) session: Mutex<Option<Session>>,
}

impl Faults {
    pub(super) fn new(mut random: Rng, folder: PathBuf) -> Arc<Self> {
        let rarity = [10, 30, 100, 300][random.usize(..4)];
        Arc::new(Self {
            random: random.into(),
            rarity,
            folder,
            struck: Mutex::default(),
            session: Mutex::default(),
        })
    }

    fn draw(&self, below: usize) -> usize {
        self.random.lock().unwrap().usize(..below)
    }

    fn happens(&self, fault: &'static str) -> bool {
        const MAX_FAULTS: usize = 8;
        let struck = &mut *self.struck.lock().unwrap();
        let happens = struck.len() < MAX_FAULTS && self.draw(self.rarity as usize) == 0;
        struck.extend(happens.then_some(fault));
        happens
    }

    /// A point at which anything may go wrong.
    pub(super) fn strike(&self) -> Result<()> {
        match self.draw(40) {
            0 if self.happens("cancellation") => {
                self.session.lock().unwrap().iter().for_each(Session::cancel)
            }
            1 if self.happens("full disk") => {
                return Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into());
            }
            2..14 if self.happens("failed call") => {
                return Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
            }
            14.. if self.happens("spoiled file") => self.spoil_a_file(),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn spoil_a_file(&self) {
        // Names are random, so a seed picks by size.
        let mut files = files_named(&self.folder, "");
        files.sort_by_cached_key(|file| file.metadata().map(|file| file.len()).ok());
        let Some(file) = files.get(self.draw(files.len().max(1))) else { return };
        let (place, open) = (self.draw(1000) as u64, || std::fs::File::options().write(true).open(file));
        // The job may have removed it meanwhile.
        let _ = match self.draw(3) {
            0 => flip(file, place),
            1 => open().and_then(|file| file.set_len(file.metadata()?.len() * place / 1000)),
            _ => std::fs::remove_file(file),
        };
    }

    pub(super) fn within(self: &Arc<Self>, batches: BatchStream) -> BatchStream {
        let faults = self.clone();
        batches.map(move |batch| faults.strike().and(batch)).boxed()
    }
}

/// `T`, with faults.
#[derive(Debug)]
pub(super) struct Faulty<T>(pub(super) T, pub(super) Arc<Faults>);

impl<T> Faulty<T> {
    fn around<U>(&self, inner: U) -> Faulty<U> {
        Faulty(inner, self.1.clone())
    }

    fn attempts(&self) -> u32 {
        1 + u32::from(self.1.happens("duplicate attempt"))
    }
}

#[async_trait]
impl ShuffleManager for Faulty<SortShuffleManager> {
    fn register_shuffle(
        &self,
        id: ShuffleId,
        maps: u32,
        dependency: ShuffleDependency,
    ) -> Result<ShuffleHandle> {
        self.0.register_shuffle(id, maps, dependency)
    }

    fn writer(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        task: &TaskContext,
    ) -> Result<Box<dyn ShuffleWriter>> {
        let attempts = (0..self.attempts()).map(|_| self.0.writer(shuffle, map, task));
        Ok(Box::new(self.around(attempts.collect::<Result<Vec<_>>>()?)))
    }

    fn reader(&self, shuffle: &ShuffleHandle, range: ReadRange, task: &TaskContext) -> Result<BatchStream> {
        Ok(self.1.within(self.0.reader(shuffle, range, task)?))
    }

    async fn unregister_shuffle(&self, id: ShuffleId) -> Result<bool> {
        self.0.unregister_shuffle(id).await
    }

    fn block_resolver(&self) -> Arc<dyn ShuffleBlockResolver> {
        self.0.block_resolver()
    }

    async fn stop(&self) -> Result<()> {
        self.0.stop().await
    }
}

#[async_trait]
impl ShuffleWriter for Faulty<Vec<Box<dyn ShuffleWriter>>> {
    async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for attempt in &mut self.0 {
            attempt.write(batch).await?;
        }
        self.1.strike()
    }

    async fn finish(self: Box<Self>) -> Result<MapStatus> {
        let mut status = None;
        for attempt in self.0 {
            self.1.strike()?;
            status = Some(attempt.finish().await?);
        }
        // The commit stands, though its task hears that it failed.
        self.1.strike().map(|()| status.unwrap())
    }
}

impl FolderSource for Faulty<overhand_connectors::Stores> {
    fn open(&self, location: &Location, options: &Options) -> Result<Arc<dyn Folder>> {
        Ok(Arc::new(self.around(self.0.open(location, options)?)))
    }
}

impl std::fmt::Display for Faulty<Arc<dyn Folder>> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[async_trait]
impl Folder for Faulty<Arc<dyn Folder>> {
    async fn create(&self, name: &str) -> Result<Box<dyn FolderWriter>> {
        Ok(Box::new(self.around(self.0.create(name).await?)))
    }

    async fn read(&self, name: &str, bytes: Option<Range<u64>>) -> Result<Bytes> {
        self.1.strike()?;
        self.0.read(name, bytes).await
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        self.0.list().await
    }

    async fn delete(&self, names: &[String]) -> Result<()> {
        self.0.delete(names).await
    }
}

#[async_trait]
impl FolderWriter for Faulty<Box<dyn FolderWriter>> {
    async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        if self.1.draw(4) == 0 && self.1.happens("short write") {
            bytes.truncate(bytes.len() / 2);
        }
        self.0.write(bytes).await?;
        self.1.strike()
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.0.finish().await
    }
}

#[async_trait]
impl Sink for Faulty<Arc<dyn Sink>> {
    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        self.0.begin(job).await
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let mut attempts = Vec::new();
        for twin in 0..self.attempts() {
            attempts
                .push(self.0.writer(job, TaskAttempt::new(task.partition, 2 * task.attempt + twin)).await?);
        }
        Ok(Box::new(self.around(attempts)))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        self.0.commit(job, messages).await
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.0.abort(job).await
    }
}

#[async_trait]
impl SinkWriter for Faulty<Vec<Box<dyn SinkWriter>>> {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        for attempt in &mut self.0 {
            attempt.write(batch.clone()).await?;
        }
        self.1.strike()
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        let mut message = None;
        for attempt in self.0 {
            message = Some(attempt.finish().await?);
        }
        self.1.strike().map(|()| message.unwrap())
    }
}
