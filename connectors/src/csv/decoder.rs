//! CSV files as a table: its schema, its splits, and the reader of each.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Options, Result, ScanRequest, async_trait, unknown_name};

use super::batches::Batches;
use super::columns::{Converter, converter};
use super::dialect::Dialect;
use super::reader::{Head, Reader};
use super::sample::{FileSample, Sample, Sampling};
use super::splits::row_start;
use crate::columns::convert::decoded_schema;
use crate::columns::names::{names_of, positions_in};
use crate::files::FILES_AT_ONCE;
use crate::files::rejects::Rejects;
use crate::sync::lock;
use crate::text::line::{name_line, name_line_after};
use crate::text::parse::Reading;
use crate::text::parts_of;
use crate::{FileDecoder, FilePart, StoredFile};

pub(super) struct CsvDecoder {
    table: Arc<Table>,
    warnings: Vec<String>,
    bytes_per_row: Option<f64>,
    /// The files that have several splits.
    opened: Mutex<HashMap<String, Arc<Opened>>>,
}

pub(super) struct Table {
    schema: SchemaRef,
    /// The same with no dictionaries or runs.
    pub(super) decoded: SchemaRef,
    sampling: Sampling,
    pub(super) is_inferred: bool,
    /// Whether each file is sampled before it is read, to see how it spells its numbers and dates.
    is_unusual: bool,
    /// For each column, whether any bytes in it are spelled in hex.
    is_hex: Vec<bool>,
    pub(super) rejects: Option<Rejects>,
}

/// How one file is read.
pub(super) struct Opened {
    head: Arc<Head>,
    /// For each of the table's columns, its position in the file and what converts it.
    pub(super) columns: Vec<Option<(usize, Converter)>>,
}

impl CsvDecoder {
    pub(super) async fn open(
        files: &[StoredFile],
        options: &Options,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let (mut dialect, is_inferred) = (Dialect::new(options)?, given.is_none());
        dialect.expected =
            given.iter().flat_map(|given| given.fields()).map(|field| field.name().clone()).collect();
        let rejects = options.get("rejects").map(|path| Rejects::new(path, files)).transpose()?;
        let (rows, dialect) = (dialect.text.sample_rows(files.len()), Arc::new(dialect));
        let sampling = Sampling {
            dialect: dialect.clone(),
            rows,
            skips_bad_rows: rejects.is_some(),
            is_type_given: !is_inferred,
        };
        let (sample, first_file) =
            (Sample::take(files, &sampling).await?, files.first().map_or("", StoredFile::name));
        let found = Vec::from_iter(sample.names());
        if found.is_empty() && is_inferred {
            return Err(Error::invalid_data("the file is empty")
                .at(first_file)
                .with_hint("give a schema to read it as a table with no rows"));
        }
        let schema = given.unwrap_or_else(|| Arc::new(sample.schema(&dialect)));
        dialect.text.check_text_columns(names_of(&schema.fields).into_iter())?;
        let positions = match dialect.has_header() {
            true => positions_in(&names_of(&schema.fields), &found),
            false => (0..schema.fields().len()).map(|at| (at < found.len()).then_some(at)).collect(),
        };
        let (decoded, usual) = (decoded_schema(&schema), Reading::usual(&dialect.text, is_inferred));
        let (mut warnings, mut is_unusual, mut is_hex) = (sample.warnings.clone(), false, Vec::new());
        for (field, at) in decoded.fields().iter().zip(positions) {
            let (name, data_type) = (field.name(), field.data_type());
            if at.is_none()
                && dialect.has_header()
                && !found.is_empty()
                && !sample.untrimmed_names.contains(name)
            {
                return Err(missing_column(name, &found).at(first_file));
            }
            drop(converter(field, &usual, false).map_err(|error| error.at(format_args!("column `{name}`")))?);
            let [has_hex, has_text] = at.map(|at| sample.spellings_of_bytes(at)).unwrap_or_default();
            is_hex.push(dialect.is_hex.unwrap_or(!has_text));
            if data_type.is_binary() && has_hex && !has_text && dialect.is_hex.is_none() {
                warnings.push(format!(
                    "{first_file}: column `{name}` is read as hex, as Overhand writes bytes; set the option bytes=hex or bytes=text"
                ));
            }
            let at = at.filter(|_| !dialect.text.is_text_column(name));
            is_unusual |= !data_type.is_string() && at.is_some_and(|at| sample.is_unusual(at));
            warnings.extend(at.and_then(|at| sample.warning(at, data_type, is_inferred)));
        }
        let (rows, bytes) = sample.size;
        Ok(Self {
            table: Arc::new(Table { schema, decoded, sampling, is_inferred, is_unusual, is_hex, rejects }),
            warnings,
            bytes_per_row: (rows > 0).then(|| bytes as f64 / rows as f64),
            opened: Mutex::default(),
        })
    }

    async fn opened(&self, file: &StoredFile) -> Result<Arc<Opened>> {
        let known = lock(&self.opened).get(file.name()).cloned();
        let opened = match known {
            Some(opened) => return Ok(opened),
            None => self.table.open(file).await?.0,
        };
        lock(&self.opened).insert(file.name().to_owned(), opened.clone());
        Ok(opened)
    }

    /// Where each split starts, unless the file can be read only from its start.
    async fn row_starts(&self, file: &StoredFile) -> Result<Option<Vec<u64>>> {
        let dialect = &self.table.sampling.dialect;
        let count = dialect.text.splits_for(file.size());
        // Rejects need their lines, and the search knows no escapes.
        if count < 2
            || self.table.rejects.is_some()
            || dialect.escape.is_some()
            || file.is_compressed().await?
        {
            return Ok(None);
        }
        lock(&self.opened).remove(file.name());
        let head = self.opened(file).await?.head.clone();
        let Some(first) = head.rows_start.filter(|first| *first < file.size()) else { return Ok(None) };
        let (row_format, step) = (head.row_format(dialect), (file.size() - first).div_ceil(count));
        let reach = step.max(2 * dialect.text.max_row_bytes as u64);
        let offsets = (1..count).map(|number| first + number * step);
        let search = |offset: u64| row_start(file, offset..file.size().min(offset + reach), row_format);
        let found: Vec<_> = stream::iter(offsets).map(search).buffered(FILES_AT_ONCE).try_collect().await?;
        let mut starts: Vec<u64> = found.into_iter().flatten().chain([first, file.size()]).collect();
        starts.sort_unstable();
        starts.dedup();
        Ok(Some(starts))
    }
}

fn missing_column(name: &str, found: &[&str]) -> Error {
    let error = unknown_name("column", name, found.iter().copied());
    let hint = format!(
        "{}; if the file has no header, set the option header=false",
        error.hint().unwrap_or_default()
    );
    error.with_hint(hint)
}

impl Table {
    /// How to read `file`, and a reader that stands at its first row.
    async fn open(&self, file: &StoredFile) -> Result<(Arc<Opened>, Reader)> {
        let open = || Reader::open(file, &self.sampling.dialect);
        let opened = async {
            let sample = if self.is_unusual { Some(self.sampling.file(open().await?).await?) } else { None };
            let reader = open().await?;
            let columns = self.columns(&reader.head, sample.as_ref())?;
            Ok((Arc::new(Opened { head: reader.head.clone(), columns }), reader))
        };
        opened.await.map_err(|error| name_line(error, 0))
    }

    fn columns(&self, head: &Head, sample: Option<&FileSample>) -> Result<Vec<Option<(usize, Converter)>>> {
        let dialect = &self.sampling.dialect;
        let usual = Reading::usual(&dialect.text, self.is_inferred);
        let column = |(at, source): (usize, Option<usize>)| {
            let Some(source) = source else { return Ok(None) };
            let own = sample.map(|sample| sample.reading(source, dialect, &usual));
            Ok(Some((
                source,
                converter(self.decoded.field(at), own.as_ref().unwrap_or(&usual), self.is_hex[at])?,
            )))
        };
        sources(&self.schema, self.is_inferred, head, dialect)?.into_iter().enumerate().map(column).collect()
    }
}

/// For each column, its position in a file that starts with `head`.
fn sources(schema: &Schema, is_inferred: bool, head: &Head, dialect: &Dialect) -> Result<Vec<Option<usize>>> {
    let (found, expected) = (head.names.len(), schema.fields().len());
    if !is_inferred && !dialect.has_header() {
        if found != expected && found > 0 {
            return Err(Error::invalid_data(format!(
                "its rows have {found} fields, but the schema has {expected} columns"
            )));
        }
        return Ok((0..expected).map(|at| (found > 0).then_some(at)).collect());
    }
    let names = Vec::from_iter(head.names.iter().map(String::as_str));
    let mut sources = positions_in(&names_of(&schema.fields), &names);
    if !is_inferred {
        // A given name may have the spaces that the header has.
        for (source, field) in sources.iter_mut().zip(schema.fields()).filter(|(source, _)| source.is_none())
        {
            *source = head.first_fields[..found].iter().position(|name| name == field.name());
        }
    } else if sources.iter().flatten().count() < found {
        let unknown = (0..found).find(|at| !sources.contains(&Some(*at))).unwrap_or(0);
        return Err(crate::files::unsampled_column(names[unknown]));
    }
    Ok(sources)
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
        Ok(parts_of(file, self.row_starts(file).await?, self.bytes_per_row))
    }

    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let (table, file, request, start) = (self.table.clone(), file.clone(), request.clone(), part.start);
        let mut stretch = None;
        if part != (0..file.size()) {
            let opened = self.opened(&file).await?;
            stretch = Some((
                opened.clone(),
                Reader::of_stretch(&file, part, &table.sampling.dialect, opened.head.clone()),
            ));
        }
        let batches = async move {
            let (opened, reader) = match stretch {
                Some(stretch) => stretch,
                None => table.open(&file).await?,
            };
            let batches = Batches::new(table, opened, reader, file.name().to_owned(), request);
            Ok(stream::try_unfold((batches, file), move |(mut batches, file)| async move {
                match batches.next().await {
                    Ok(batch) => Ok(batch.map(|batch| (batch, (batches, file)))),
                    Err(error) => {
                        Err(name_line_after(error, &file, start, batches.reader.head.line_end).await?)
                    }
                }
            }))
        };
        Ok(batches.try_flatten_stream().boxed())
    }
}
