//! Writing one task's rows as data files, each of one partition, and finding the figures that the log keeps.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, AsArray, RecordBatch};
use overhand_sdk::arrow::compute::{cast, partition};
use overhand_sdk::arrow::datatypes::{DataType, Fields, Float64Type, Schema, SchemaRef};
use overhand_sdk::arrow::row::{RowConverter, SortField};
use overhand_sdk::{CommitMessage, Error, Estimate, JobId, Result, SinkWriter, Value, async_trait};
use serde::{Deserialize, Serialize};

use super::columns::relabeled;
use super::{Groups, Layout, PartitionField, Staging, WriteSettings};
use crate::files::folder_of_value;
use crate::parquet::PlainReader;
use crate::{FileEncoder, FileFormat, Parquet, StoredFile, Upload};

/// What is known of one column of a file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bounds {
    /// They leave out NaN. Those of text may be cut short, and still hold.
    pub(crate) min: Option<Value>,
    pub(crate) max: Option<Value>,
    pub(crate) nulls: Option<u64>,
    pub(crate) nans: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WrittenFile {
    /// Within the layout's folder.
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) rows: u64,
    pub(crate) partition: Vec<Value>,
    /// For each of the table's columns.
    pub(crate) bounds: Vec<Bounds>,
}

/// What one attempt has written.
#[derive(Serialize, Deserialize)]
pub(crate) struct Staged {
    /// The digest of the layout that it followed.
    pub(crate) layout: JobId,
    pub(crate) files: Vec<WrittenFile>,
}

impl Staged {
    /// The files of all attempts, and the distinct layouts of those that have any.
    pub(crate) fn gather(messages: &[CommitMessage]) -> Result<(Vec<WrittenFile>, Vec<JobId>)> {
        let (mut files, mut layouts) = (Vec::new(), Vec::new());
        for message in messages {
            let staged: Self = message.content()?;
            if !staged.files.is_empty() && !layouts.contains(&staged.layout) {
                layouts.push(staged.layout);
            }
            files.extend(staged.files);
        }
        Ok((files, layouts))
    }
}

/// A partition's values, and the folders that they name.
#[derive(Clone, Default)]
struct Partition(Vec<Value>, String);

struct OpenFile {
    partition: usize,
    encoder: Box<dyn FileEncoder>,
    upload: Upload,
    written: WrittenFile,
}

pub(crate) struct LakeWriter {
    layout: Arc<Layout>,
    settings: WriteSettings,
    staging: Arc<Staging>,
    job: JobId,
    /// The positions of the columns that go into files, and their schema there.
    stored: (Vec<usize>, SchemaRef),
    partitions: Vec<Partition>,
    numbers: HashMap<Box<[u8]>, usize, foldhash::fast::RandomState>,
    /// Rows that did not come with the rest of their partition. One file is open at a time, so they wait.
    waiting: Groups,
    open: Option<OpenFile>,
    files: Vec<WrittenFile>,
}

impl LakeWriter {
    pub(crate) fn new(
        layout: Arc<Layout>,
        settings: WriteSettings,
        staging: Arc<Staging>,
        job: JobId,
    ) -> Self {
        let is_key = |at: &usize| layout.partition.iter().any(|field| field.column == *at);
        let all = &layout.columns.all;
        let is_void = |at: &usize| all[*at].field.data_type().is_null();
        let stored =
            (0..all.len()).filter(|at| (layout.stores_partition_columns || !is_key(at)) && !is_void(at));
        let stored = Vec::from_iter(stored);
        let schema =
            Arc::new(Schema::new(Fields::from_iter(stored.iter().map(|at| all[*at].stored.clone()))));
        let partitions = if layout.partition.is_empty() { vec![Partition::default()] } else { Vec::new() };
        let (numbers, open, files) = Default::default();
        let (stored, waiting) = (stored, Groups::new());
        Self {
            layout,
            settings,
            staging,
            job,
            stored: (stored, schema),
            partitions,
            numbers,
            waiting,
            open,
            files,
        }
    }

    /// Takes rows that have the table's columns.
    pub(crate) async fn write_conformed(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let runs = self.runs_of(&batch)?;
        // An engine groups rows by the columns that are partitions as they are, but knows nothing of transforms.
        let is_grouped = self.layout.partition.iter().all(|field| field.transform.is_none());
        let mut start = 0;
        for (at, &(partition, rows)) in runs.iter().enumerate() {
            let is_open = self.open.as_ref().is_none_or(|open| open.partition == partition);
            // Partitions are numbered as they first come, so a lower number has had its file already.
            let is_next = is_grouped && self.open.as_ref().is_some_and(|open| open.partition < partition);
            if !is_open && !is_next {
                let rest =
                    runs[at..].iter().flat_map(|(partition, rows)| std::iter::repeat_n(*partition, *rows));
                return self.waiting.push(batch.slice(start, batch.num_rows() - start), rest);
            }
            self.append(partition, &batch.slice(start, rows)).await?;
            start += rows;
        }
        Ok(())
    }

    /// The partition and the length of each run of neighbours that share one.
    fn runs_of(&mut self, batch: &RecordBatch) -> Result<Vec<(usize, usize)>> {
        let fields = &self.layout.partition;
        if fields.is_empty() {
            return Ok(vec![(0, batch.num_rows())]);
        }
        let key = |field: &PartitionField| match &field.transform {
            Some(transform) => transform(batch.column(field.column)),
            None => Ok(batch.column(field.column).clone()),
        };
        let keys: Vec<ArrayRef> = fields.iter().map(key).collect::<Result<_>>()?;
        let converter =
            RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let runs = partition(&keys)?.ranges();
        let heads = runs.last().map_or(0, |run| run.start + 1);
        let encoded =
            converter.convert_columns(&Vec::from_iter(keys.iter().map(|key| key.slice(0, heads))))?;
        let mut numbered = Vec::with_capacity(runs.len());
        for run in runs {
            let key = encoded.row(run.start).data();
            if !self.numbers.contains_key(key) {
                self.numbers.insert(key.into(), self.partitions.len());
                self.partitions.push(partition_at(fields, &keys, run.start)?);
            }
            numbered.push((self.numbers[key], run.len()));
        }
        Ok(numbered)
    }

    async fn append(&mut self, partition: usize, batch: &RecordBatch) -> Result<()> {
        let fits =
            |open: &OpenFile| open.partition == partition && open.upload.size() < self.settings.file_bytes;
        if !self.open.as_ref().is_some_and(fits) {
            self.close_file().await?;
            self.open = Some(self.open_file(partition)?);
        }
        let (Some(open), (positions, schema)) = (&mut self.open, &self.stored) else { return Ok(()) };
        let mut columns = Vec::new();
        for (at, field) in positions.iter().zip(schema.fields()) {
            if field.data_type().is_floating() {
                widen(&mut open.written.bounds[*at], batch.column(*at))?;
            }
            columns.push(relabeled(batch.column(*at), field.data_type())?);
        }
        open.written.rows += batch.num_rows() as u64;
        open.upload.encode(&mut *open.encoder, &RecordBatch::try_new(schema.clone(), columns)?).await
    }

    fn open_file(&self, partition: usize) -> Result<OpenFile> {
        let Partition(values, folders) = self.partitions[partition].clone();
        // Two runs of one job count their attempts alike, so only chance keeps names apart.
        let path = format!("{folders}part-{}-{}.parquet", self.job, JobId::random());
        let place = self.layout.folder.child(&path)?;
        let mut encoder = Parquet.encoder(&self.settings.options, &self.stored.1)?;
        encoder.draw_on(&place.memory);
        self.staging.add(self.job, &self.layout.folder, path.clone());
        let bounds = vec![Bounds::default(); self.layout.columns.all.len()];
        let written = WrittenFile { path, size: 0, rows: 0, partition: values, bounds };
        let upload = Upload::new(place, None)?.expecting(self.settings.file_bytes);
        Ok(OpenFile { partition, encoder, upload, written })
    }

    async fn close_file(&mut self) -> Result<()> {
        let Some(OpenFile { encoder, mut upload, mut written, .. }) = self.open.take() else { return Ok(()) };
        let ended = upload.encode_end(encoder).await;
        (written.size, _) = upload.finish(ended).await?;
        let place = self.layout.folder.child(&written.path)?;
        if self.settings.syncs {
            place.sync().and(place.parent().sync())?;
        }
        // The footer has the figures, and reading it shows that the store has the whole file.
        let reader = PlainReader::new(&Default::default(), &place.memory)?;
        let file = reader.open(StoredFile::unchanging(place.clone(), written.size), false).await;
        let file = file.map_err(|error| error.at(&place.name))?;
        for (at, field) in self.stored.0.iter().zip(self.stored.1.fields()) {
            let (bounds, figures) = (&mut written.bounds[*at], file.statistics(field));
            if let Estimate::Exact(nulls) = figures.nulls {
                bounds.nulls = Some(nulls);
            }
            if !field.data_type().is_floating() {
                (bounds.min, bounds.max) = (figures.min.value().cloned(), figures.max.value().cloned());
            }
        }
        self.files.push(written);
        Ok(())
    }

    pub(crate) async fn close(mut self) -> Result<Staged> {
        let first = self.open.as_ref().map(|open| open.partition);
        for partition in first.into_iter().chain(0..self.partitions.len()) {
            while let Some(batch) = self.waiting.pop(partition)? {
                self.append(partition, &batch).await?;
            }
        }
        self.close_file().await?;
        Ok(Staged { layout: self.layout.digest, files: self.files })
    }
}

fn partition_at(fields: &[PartitionField], keys: &[ArrayRef], row: usize) -> Result<Partition> {
    let mut partition = Partition::default();
    for (field, key) in fields.iter().zip(keys) {
        let unfit =
            || Error::unsupported(format!("cannot partition by `{}`: its values are nested", field.name));
        partition.0.push(Value::from_array(key, row).ok_or_else(unfit)?);
        // The log has the value, so one that cannot name a folder needs none.
        if let Ok(folder) = folder_of_value(&field.name, key, row) {
            partition.1 += &(folder + "/");
        }
    }
    Ok(partition)
}

/// A footer does not say whether there is a NaN, without which the largest float is of no use.
fn widen(bounds: &mut Bounds, floats: &ArrayRef) -> Result<()> {
    let known =
        |bound: &Option<Value>| if let Some(Value::Float(known)) = bound { Some(*known) } else { None };
    let (mut min, mut max) = (known(&bounds.min), known(&bounds.max));
    for value in cast(floats, &DataType::Float64)?.as_primitive::<Float64Type>().iter().flatten() {
        if value.is_nan() {
            bounds.nans += 1;
            continue;
        }
        // Zero's sign counts, as Iceberg asks.
        min = min.filter(|min| min.total_cmp(&value).is_le()).or(Some(value));
        max = max.filter(|max| max.total_cmp(&value).is_ge()).or(Some(value));
    }
    (bounds.min, bounds.max) = (min.map(Value::Float), max.map(Value::Float));
    Ok(())
}

#[async_trait]
impl SinkWriter for LakeWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = self.layout.conform(&batch)?;
        self.write_conformed(batch).await
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        CommitMessage::new(&self.close().await?)
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        match self.open {
            Some(open) => open.upload.abort().await,
            None => Ok(()),
        }
    }
}
