//! CSV files as a table: its schema, its splits, and the reader of each.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Estimate, Options, Result, ScanRequest, async_trait, column_index};

use super::batches::Batches;
use super::columns::{Converter, converter};
use super::dialect::Dialect;
use super::line::{name_line, name_line_after};
use super::reader::{Head, Reader};
use super::rejects::Rejects;
use super::sample::Sample;
use super::splits::row_start;
use crate::files::FILES_AT_ONCE;
use crate::files::compression::Compression;
use crate::sync::lock;
use crate::{FileDecoder, FilePart, StoredFile};

/// Each split costs a search, so those of a very large file are larger.
const MOST_SPLITS: u64 = 4096;
/// About how many times smaller gzip and zstd make CSV.
const USUAL_COMPRESSION: u64 = 4;

pub(super) struct CsvDecoder {
    table: Arc<Table>,
    dialect: Arc<Dialect>,
    warnings: Vec<String>,
    bytes_per_row: Option<f64>,
    /// Of the files that have several splits.
    heads: Mutex<HashMap<String, Arc<Head>>>,
}

pub(super) struct Table {
    pub(super) schema: SchemaRef,
    pub(super) converters: Vec<Converter>,
    pub(super) is_inferred: bool,
    pub(super) rejects: Option<Rejects>,
}

impl CsvDecoder {
    pub(super) async fn open(
        files: &[StoredFile],
        options: &Options,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let (dialect, is_inferred) = (Arc::new(Dialect::new(options)?), given.is_none());
        let rejects = options.get("rejects").map(|path| Rejects::new(path, files)).transpose()?;
        let sample = Sample::take(files, &dialect, rejects.is_some(), !is_inferred).await?;
        let (found, first_file) = (sample.schema(), files.first().map_or("", StoredFile::name));
        match &given {
            Some(given) => check_given(given, &found, &dialect).map_err(|error| error.at(first_file))?,
            None if found.fields().is_empty() => {
                return Err(Error::invalid_data("the file is empty")
                    .at(first_file)
                    .with_hint("give a schema to read it as a table with no rows"));
            }
            None => {}
        }
        let schema = given.unwrap_or_else(|| Arc::new(found));
        let converters = schema.fields().iter().zip(1..).map(|(field, number)| {
            let name = if dialect.has_header() { field.name().clone() } else { format!("column_{number}") };
            converter(field.data_type(), &sample.reading(&name, is_inferred))
                .map_err(|error| error.at(format_args!("column `{}`", field.name())))
        });
        let converters = converters.collect::<Result<_>>()?;
        let (rows, bytes) = sample.size;
        Ok(Self {
            warnings: sample
                .warnings
                .iter()
                .cloned()
                .chain(sample.doubts().filter(|_| is_inferred))
                .collect(),
            bytes_per_row: (rows > 0).then(|| bytes as f64 / rows as f64),
            table: Arc::new(Table { schema, converters, is_inferred, rejects }),
            dialect,
            heads: Mutex::default(),
        })
    }

    async fn head_of(&self, file: &StoredFile) -> Result<Arc<Head>> {
        let heads = || lock(&self.heads);
        let known = heads().get(file.name()).cloned();
        match known {
            Some(head) => Ok(head),
            None => {
                let head = Reader::open(file, &self.dialect).await.map_err(|error| name_line(error, 0))?.head;
                heads().insert(file.name().to_owned(), head.clone());
                Ok(head)
            }
        }
    }

    /// Where each split starts, unless the file can be read only from its start.
    async fn row_starts(&self, file: &StoredFile) -> Result<Option<Vec<u64>>> {
        let count = file.size().div_ceil(self.dialect.split_bytes).min(MOST_SPLITS);
        // Rejects need their lines, and the search knows no escapes.
        if count < 2
            || self.table.rejects.is_some()
            || self.dialect.escape.is_some()
            || file.is_compressed().await?
        {
            return Ok(None);
        }
        lock(&self.heads).remove(file.name());
        let head = self.head_of(file).await?;
        let Some(first) = head.rows_start.filter(|first| *first < file.size()) else { return Ok(None) };
        let (shape, step) = (head.shape(&self.dialect), (file.size() - first).div_ceil(count));
        let reach = step.max(2 * self.dialect.max_row_bytes as u64);
        let offsets = (1..count).map(|number| first + number * step);
        let search = |offset: u64| row_start(file, offset..file.size().min(offset + reach), shape);
        let found: Vec<_> = stream::iter(offsets).map(search).buffered(FILES_AT_ONCE).try_collect().await?;
        let mut starts: Vec<u64> = found.into_iter().flatten().chain([first, file.size()]).collect();
        starts.sort_unstable();
        starts.dedup();
        Ok(Some(starts))
    }
}

fn check_given(given: &Schema, found: &Schema, dialect: &Dialect) -> Result<()> {
    for field in given.fields().iter().filter(|_| dialect.has_header() && !found.fields().is_empty()) {
        column_index(found, field.name()).map_err(|error| {
            let nearest = error.hint().unwrap_or_default();
            let hint = format!("{nearest}; if the file has no header, set the option header=false");
            error.with_hint(hint)
        })?;
    }
    Ok(())
}

impl Table {
    /// For each column, its position in a file that starts with `head`.
    fn sources(&self, head: &Head, dialect: &Dialect) -> Result<Vec<Option<usize>>> {
        let (found, expected) = (head.names.len(), self.schema.fields().len());
        if !self.is_inferred && !dialect.has_header() {
            if found != expected && found > 0 {
                return Err(Error::invalid_data(format!(
                    "its rows have {found} fields, but the schema has {expected} columns"
                )));
            }
            return Ok((0..expected).map(Some).collect());
        }
        let mut by_name: HashMap<&String, usize> = head.names.iter().zip(0..).collect();
        let sources = self.schema.fields().iter().map(|field| by_name.remove(field.name())).collect();
        match by_name.keys().min().filter(|_| self.is_inferred) {
            Some(unknown) => Err(crate::files::unsampled_column(unknown)),
            None => Ok(sources),
        }
    }
}

#[async_trait]
impl FileDecoder for CsvDecoder {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    async fn parts(&self, file: &StoredFile, _request: &ScanRequest) -> Result<Vec<FilePart>> {
        let starts = self.row_starts(file).await?;
        let is_plain = starts.is_some() || Compression::of_name(file.name()).is_none();
        let part = |ends: &[u64]| {
            let (mut part, bytes) = (FilePart::new(ends[0]..ends[1]), ends[1] - ends[0]);
            part.statistics.bytes =
                Estimate::Estimated(if is_plain { bytes } else { bytes.saturating_mul(USUAL_COMPRESSION) });
            let rows =
                self.bytes_per_row.filter(|_| is_plain).map(|each| (bytes as f64 / each).round() as u64);
            part.statistics.rows = rows.map_or(Estimate::Unknown, Estimate::Estimated);
            part
        };
        Ok(starts.unwrap_or(vec![0, file.size()]).windows(2).map(part).collect())
    }

    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let (file, start, dialect) = (file.clone(), part.start, self.dialect.clone());
        let reader = match part == (0..file.size()) {
            true => {
                let file = file.clone();
                async move { Reader::open(&file, &dialect).await.map_err(|error| name_line(error, 0)) }
                    .boxed()
            }
            false => {
                std::future::ready(Ok(Reader::of_stretch(&file, part, &dialect, self.head_of(&file).await?)))
                    .boxed()
            }
        };
        let (table, request) = (self.table.clone(), request.clone());
        let batches = move |reader: Reader| async move {
            let sources = table.sources(&reader.head, &reader.dialect)?;
            let batches = Batches {
                table,
                reader,
                file: file.name().to_owned(),
                request,
                sources,
                ready: VecDeque::new(),
            };
            Ok(stream::try_unfold((batches, file), move |(mut batches, file)| async move {
                match batches.next().await {
                    Ok(batch) => Ok(batch.map(|batch| (batch, (batches, file)))),
                    Err(error) => {
                        Err(name_line_after(error, &file, start, &batches.reader.head.clone()).await?)
                    }
                }
            }))
        };
        Ok(reader.and_then(batches).try_flatten_stream().boxed())
    }
}
