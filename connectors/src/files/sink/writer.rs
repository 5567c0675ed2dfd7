//! Staging one task's rows. One file is open at a time, so memory and descriptors do not follow the
//! number of folders. Rows that come grouped by folder give one file for each.

use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use overhand_sdk::arrow::compute::{SortColumn, lexsort_to_indices, partition};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{CommitMessage, JobId, Result, SinkWriter, TaskAttempt, async_trait};
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::files::compression::Compression;
use crate::files::hive::{folder_name, folder_of_value};
use crate::files::store_path::StorePath;
use crate::files::{FileEncoder, Upload};

/// What one attempt has written.
#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    pub(super) partition: usize,
    /// Drawn at random, since two runs of one job count their attempts alike.
    attempt: JobId,
    /// For each file in turn, the folder that it belongs in, which is empty or ends in `/`, and its size.
    pub(super) files: Vec<(String, u64)>,
}

impl Staged {
    pub(super) fn name_of(&self, number: usize) -> String {
        format!("{}.{}.{number}", self.partition, self.attempt)
    }
}

pub(super) struct PartWriter {
    settings: Arc<Settings>,
    keys: Vec<usize>,
    stored: SchemaRef,
    staging: StorePath,
    compression: Option<Compression>,
    staged: Staged,
    open: Option<(Box<dyn FileEncoder>, Upload)>,
}

impl PartWriter {
    pub(super) fn new(
        settings: Arc<Settings>,
        schema: &SchemaRef,
        staging: StorePath,
        task: TaskAttempt,
    ) -> Result<Self> {
        let (keys, stored) = settings.divide(schema)?;
        let staged = Staged { partition: task.partition, attempt: JobId::random(), files: Vec::new() };
        // The parts of one file are compressed as they are joined.
        let compression = settings.compression.filter(|_| !settings.is_one_file);
        Ok(Self { settings, keys, stored, staging, compression, staged, open: None })
    }

    /// Its folders name nulls, so that the table has those columns too.
    pub(super) async fn stage_empty_file(mut self) -> Result<Staged> {
        let names = self.settings.partition_by.iter().map(|column| Ok(folder_name(column, None)? + "/"));
        self.open_file(names.collect::<Result<_>>()?)?;
        self.close_file().await?;
        Ok(self.staged)
    }

    fn open_file(&mut self, folder: String) -> Result<()> {
        let place = self.staging.child(&self.staged.name_of(self.staged.files.len()))?;
        let mut encoder = self.settings.format.encoder(&self.settings.options, &self.stored)?;
        encoder.draw_on(&place.memory);
        self.open =
            Some((encoder, Upload::new(place, self.compression)?.expecting(self.settings.file_bytes)));
        self.staged.files.push((folder, 0));
        Ok(())
    }

    async fn close_file(&mut self) -> Result<()> {
        let Some((encoder, mut upload)) = self.open.take() else { return Ok(()) };
        let written = upload.encode_end(encoder).await;
        let (size, _) = upload.finish(written).await?;
        self.staged.files.last_mut().into_iter().for_each(|file| file.1 = size);
        Ok(())
    }

    async fn append(&mut self, folder: String, rows: &RecordBatch) -> Result<()> {
        let has_room = self.open.as_ref().is_some_and(|(_, upload)| upload.size() < self.settings.file_bytes);
        if !has_room || self.staged.files.last().is_none_or(|(last, _)| *last != folder) {
            self.close_file().await?;
            self.open_file(folder)?;
        }
        match &mut self.open {
            Some((encoder, upload)) => upload.encode(&mut **encoder, rows).await,
            None => Ok(()),
        }
    }

    fn keys_of(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.keys.iter().map(|key| batch.column(*key).clone()).collect()
    }

    /// The rows of `batch` for each folder, in their order.
    fn by_folder(&self, batch: &RecordBatch) -> Result<Vec<(String, RecordBatch)>> {
        let (mut batch, mut groups) = (batch.clone(), partition(&self.keys_of(batch))?);
        if groups.len() != 1 {
            let position = Arc::new(UInt32Array::from_iter_values(0..batch.num_rows() as u32));
            let order = self.keys_of(&batch).into_iter().chain([position as ArrayRef]);
            let order: Vec<_> = order.map(|values| SortColumn { values, options: None }).collect();
            let rows = lexsort_to_indices(&order, None)?;
            let columns = batch.columns().iter().map(|column| overhand_sdk::select::take(column, &rows));
            batch = RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?;
            groups = partition(&self.keys_of(&batch))?;
        }
        let stored: Vec<usize> = (0..batch.num_columns()).filter(|at| !self.keys.contains(at)).collect();
        let (keys, stored) = (self.keys_of(&batch), batch.project(&stored)?);
        let folder_of = |row| -> Result<String> {
            let name = |(key, column): (&ArrayRef, &String)| Ok(folder_of_value(column, key, row)? + "/");
            keys.iter().zip(&self.settings.partition_by).map(name).collect()
        };
        let groups = groups.ranges().into_iter();
        groups.map(|rows| Ok((folder_of(rows.start)?, stored.slice(rows.start, rows.len())))).collect()
    }
}

#[async_trait]
impl SinkWriter for PartWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if self.keys.is_empty() {
            return self.append(String::new(), &batch).await;
        }
        for (folder, rows) in self.by_folder(&batch)? {
            self.append(folder, &rows).await?;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<CommitMessage> {
        self.close_file().await?;
        CommitMessage::new(&self.staged)
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        match self.open {
            Some((_, upload)) => upload.abort().await,
            None => Ok(()),
        }
    }
}
