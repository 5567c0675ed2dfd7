//! A checkpoint and an output in memory, whose user can be killed at any call.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use datafusion::arrow::array::RecordBatch;
use overhand_datafusion::streaming::StreamOutput;
use overhand_sdk::bytes::Bytes;
use overhand_sdk::{
    Begin, CommitMessage, Error, ErrorKind, Folder, FolderSource, FolderWriter, JobId, Location, Options,
    Registry, Result, SaveMode, Sink, SinkWriter, TaskAttempt, WriteJob, async_trait,
};

use crate::support::lines;

#[derive(Clone, Default)]
pub(super) struct World(Arc<Mutex<Things>>);

#[derive(Default)]
pub(super) struct Things {
    pub(super) files: BTreeMap<String, Bytes>,
    /// The sorted rows of each committed batch.
    pub(super) written: BTreeMap<u64, Vec<String>>,
    /// Each call has two steps: before its effect, and after.
    pub(super) steps_left: Option<usize>,
    /// Whether the end of those steps is a failure that passes, and no kill.
    pub(super) passes: bool,
}

impl World {
    pub(super) fn things(&self) -> MutexGuard<'_, Things> {
        self.0.lock().unwrap()
    }

    pub(super) fn registry(&self) -> Registry {
        overhand_cli::registry().with_folders(self.clone())
    }

    pub(super) fn output(&self) -> StreamOutput {
        StreamOutput::sink(Arc::new(self.clone()), [""; 0])
    }

    /// `batch: row` for each row.
    pub(super) fn rows(&self) -> Vec<String> {
        self.things()
            .written
            .iter()
            .flat_map(|(batch, rows)| rows.iter().map(move |row| format!("{batch}: {row}")))
            .collect()
    }

    fn call<T>(&self, effect: impl FnOnce(&mut Things) -> T) -> Result<T> {
        let step = |things: &mut Things| match things.steps_left {
            Some(0) => {
                things.steps_left.take_if(|_| things.passes);
                Err(Error::new(ErrorKind::Io, "killed").with_retryable(things.passes))
            }
            left => {
                things.steps_left = left.map(|left| left - 1);
                Ok(())
            }
        };
        let things = &mut *self.things();
        step(things)?;
        let outcome = effect(things);
        step(things).map(|()| outcome)
    }
}

struct Place(World, String, Vec<u8>);

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl FolderSource for World {
    fn open(&self, location: &Location, _: &Options) -> Result<Arc<dyn Folder>> {
        let within = location.as_str().trim_start_matches("world://checkpoint");
        Ok(Arc::new(Place(self.clone(), format!("{within}/").trim_start_matches('/').to_owned(), Vec::new())))
    }
}

#[async_trait]
impl Folder for Place {
    async fn create(&self, name: &str) -> Result<Box<dyn FolderWriter>> {
        Ok(Box::new(Self(self.0.clone(), format!("{}{name}", self.1), Vec::new())))
    }

    async fn create_if_absent(&self, name: &str, content: Bytes) -> Result<bool> {
        let name = format!("{}{name}", self.1);
        self.0
            .call(|things| !things.files.contains_key(&name) && things.files.insert(name, content).is_none())
    }

    async fn read(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let found = self.0.things().files.get(&format!("{}{name}", self.1)).cloned();
        let (bytes, range) = (
            found.ok_or_else(|| Error::new(ErrorKind::NotFound, "no such file"))?,
            range.unwrap_or(0..u64::MAX),
        );
        Ok(bytes.slice(bytes.len().min(range.start as usize)..bytes.len().min(range.end as usize)))
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        let within = |(name, bytes): (&String, &Bytes)| {
            Some((name.strip_prefix(&self.1)?.to_owned(), bytes.len() as u64))
        };
        Ok(self.0.things().files.iter().filter_map(within).collect())
    }

    async fn delete(&self, names: &[String]) -> Result<()> {
        self.0.call(|things| {
            names.iter().for_each(|name| drop(things.files.remove(&format!("{}{name}", self.1))))
        })
    }
}

#[async_trait]
impl FolderWriter for Place {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.2.extend(bytes);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.0.call(|things| drop(things.files.insert(self.1.clone(), self.2.clone().into())))
    }
}

struct Staged(World, Vec<String>);

#[async_trait]
impl Sink for World {
    fn supports(&self, mode: SaveMode) -> bool {
        mode == SaveMode::Append
    }

    fn is_idempotent(&self, _: &WriteJob) -> bool {
        true
    }

    async fn last_batch(&self, _: JobId) -> Result<Option<u64>> {
        Ok(Some(self.things().written.keys().last().copied().unwrap_or(0)))
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        Ok(if self.things().written.contains_key(&job.epoch.unwrap().batch) {
            Begin::AlreadyCommitted
        } else {
            Begin::Write
        })
    }

    async fn writer(&self, _: &WriteJob, _: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Staged(self.clone(), Vec::new())))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let rows = crate::sorted(
            messages.iter().flat_map(|message| message.content::<Vec<String>>().unwrap()).collect(),
        );
        self.call(|things| assert!(things.written.insert(job.epoch.unwrap().batch, rows).is_none()))
    }

    async fn abort(&self, _: &WriteJob) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl SinkWriter for Staged {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.1.extend(lines(&[batch]));
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        self.0.call(|_| CommitMessage::new(&self.1))?
    }
}
