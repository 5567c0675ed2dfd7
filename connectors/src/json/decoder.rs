//! JSON files as a table: its schema, its splits, and the reader of each.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, MemoryQuota, Options, Result, ScanRequest, async_trait};

use super::layout::Layout;
use super::reader::Reader;
use super::rows::{Decoding, Rows};
use super::sample::Sample;
use super::settings::Settings;
use super::splits::{line_start, object_starts};
use crate::files::FILES_AT_ONCE;
use crate::files::rejects::{Rejected, Rejects};
use crate::sync::lock;
use crate::text::line::{name_line, name_line_after};
use crate::text::parts_of;
use crate::{FileDecoder, FilePart, StoredFile};

pub(super) struct JsonDecoder {
    table: Arc<Table>,
    warnings: Vec<String>,
    bytes_per_row: Option<f64>,
    /// Of the files that have several splits.
    heads: Mutex<HashMap<String, Head>>,
}

struct Table {
    decoding: Arc<Decoding>,
    sample_rows: usize,
    rejects: Option<Rejects>,
}

/// What the start of a file says.
#[derive(Clone)]
struct Head {
    layout: Layout,
    /// Where its text starts, if it is stored as UTF-8.
    start: Option<u64>,
    decoding: Arc<Decoding>,
}

impl JsonDecoder {
    pub(super) async fn open(
        files: &[StoredFile],
        options: &Options,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let settings = &Settings::new(options)?;
        let rejects = options.get("rejects").map(|path| Rejects::new(path, files)).transpose()?;
        let (mut sample, sample_rows) = (
            Sample::new(settings, given.as_deref(), rejects.is_some())?,
            settings.text.sample_rows(files.len()),
        );
        let failed = |at: usize, error| name_line(error, 0).at(files[at].name());
        loop {
            let open = |at: usize| async move {
                Ok::<_, Error>((
                    at,
                    Reader::open(&files[at], settings).await.map_err(|error| failed(at, error))?,
                ))
            };
            let mut readers = stream::iter(0..files.len()).map(open).buffered(FILES_AT_ONCE);
            while let Some((at, reader)) = readers.try_next().await? {
                sample.add(files[at].name(), reader, sample_rows).await.map_err(|error| failed(at, error))?;
            }
            if !sample.starts_over() {
                break;
            }
        }
        let (decoding, warnings) = sample.finish(given, files.first().map_or("", StoredFile::name))?;
        // This refuses a type that JSON cannot be read as.
        decoding.rows(
            &Vec::from_iter(0..decoding.schema.fields().len()),
            decoding.schema.clone(),
            &MemoryQuota::default(),
        )?;
        let (rows, bytes) = sample.size;
        Ok(Self {
            table: Arc::new(Table { decoding: Arc::new(decoding), sample_rows, rejects }),
            warnings,
            bytes_per_row: (rows > 0).then(|| bytes as f64 / rows as f64),
            heads: Mutex::default(),
        })
    }

    async fn head_of(&self, file: &StoredFile) -> Result<Head> {
        let known = lock(&self.heads).get(file.name()).cloned();
        let (reader, decoding) = match known {
            Some(head) => return Ok(head),
            None => self.table.open(file).await?,
        };
        let head = Head { layout: reader.layout, start: reader.start, decoding };
        lock(&self.heads).insert(file.name().to_owned(), head.clone());
        Ok(head)
    }

    /// Where each split starts, unless the file is read from its start.
    async fn row_starts(&self, file: &StoredFile, request: &ScanRequest) -> Result<Option<Vec<u64>>> {
        let count = self.table.decoding.settings.text.splits_for(file.size());
        // Rejects need their lines.
        if count < 2 || self.table.rejects.is_some() || file.is_compressed().await? {
            return Ok(None);
        }
        lock(&self.heads).remove(file.name());
        let (Head { layout, start: Some(first), .. }, step) =
            (self.head_of(file).await?, file.size().div_ceil(count))
        else {
            return Ok(None);
        };
        let mut starts = match layout {
            Layout::Lines => {
                let search =
                    |number: u64| line_start(file, number * step..file.size().min((number + 1) * step));
                let found: Vec<_> =
                    stream::iter(1..count).map(search).buffered(FILES_AT_ONCE).try_collect().await?;
                found.into_iter().flatten().collect()
            }
            // Counting brackets reads the whole file once more.
            _ if !file.is_local() || request.limit.is_some() => return Ok(None),
            _ => object_starts(file, (layout == Layout::Array).into(), step).await?,
        };
        starts.extend([first, file.size()]);
        starts.sort_unstable();
        starts.dedup();
        Ok(Some(starts))
    }
}

impl Table {
    /// A reader that stands at the first row of `file`, and how that file is read.
    async fn open(&self, file: &StoredFile) -> Result<(Reader, Arc<Decoding>)> {
        let Decoding { settings, schema, is_inferred, hints } = &*self.decoding;
        let opened = async {
            let mut decoding = self.decoding.clone();
            // Where some file spells its dates in its own way, each must show how it does.
            if !hints.date_formats.is_empty() {
                let mut sample =
                    Sample::new(settings, (!is_inferred).then_some(schema), self.rejects.is_some())?;
                loop {
                    sample.add(file.name(), Reader::open(file, settings).await?, self.sample_rows).await?;
                    if !sample.starts_over() {
                        break;
                    }
                }
                Arc::make_mut(&mut decoding).hints.date_formats = sample.date_formats;
            }
            Ok((Reader::open(file, settings).await?, decoding))
        };
        opened.await.map_err(|error| name_line(error, 0))
    }
}

struct Batches {
    table: Arc<Table>,
    file: StoredFile,
    request: ScanRequest,
    /// `None` after the last row.
    reader: Option<Reader>,
    rows: Rows,
}

impl Batches {
    async fn next(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let (name, metrics, rejects) = (self.file.name(), &self.request.metrics, self.table.rejects.as_ref());
        let mut set_aside = |row: Rejected| {
            metrics.add_rows_rejected(1);
            rejects.map_or(Ok(()), |rejects| rejects.note(name, &[row]))
        };
        rejects.map_or(Ok(()), |rejects| rejects.note(name, &[]))?;
        if !reader.fill(&mut self.rows, rejects.is_some().then_some(&mut set_aside)).await? {
            self.reader = None;
        }
        self.rows.finish().map(Some)
    }
}

#[async_trait]
impl FileDecoder for JsonDecoder {
    fn schema(&self) -> SchemaRef {
        self.table.decoding.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    async fn parts(&self, file: &StoredFile, request: &ScanRequest) -> Result<Vec<FilePart>> {
        Ok(parts_of(file, self.row_starts(file, request).await?, self.bytes_per_row))
    }

    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let (table, file, request, start) = (self.table.clone(), file.clone(), request.clone(), part.start);
        let mut stretch = None;
        if part != (0..file.size()) {
            let Head { layout, start: first, decoding } = self.head_of(&file).await?;
            stretch = Some((
                Reader::of_stretch(&file, part, first == Some(start), layout, &decoding.settings),
                decoding,
            ));
        }
        let batches = async move {
            let (reader, decoding) = match stretch {
                Some(stretch) => stretch,
                None => table.open(&file).await?,
            };
            // Which rows are set aside must not depend on which columns are asked for.
            let all = table.rejects.as_ref().map(|_| Vec::from_iter(0..decoding.schema.fields().len()));
            let rows = decoding.rows(
                all.as_ref().unwrap_or(&request.columns),
                request.schema.clone(),
                file.memory(),
            )?;
            let batches = Batches { table, file, request, reader: Some(reader), rows };
            let batches = stream::try_unfold(batches, move |mut batches| async move {
                match batches.next().await {
                    Ok(next) => Ok(next.map(|next| (stream::iter(next).map(Ok), batches))),
                    Err(error) => Err(name_line_after(error, &batches.file, start, b'\n').await?),
                }
            });
            Ok(batches.try_flatten())
        };
        Ok(batches.try_flatten_stream().boxed())
    }
}
