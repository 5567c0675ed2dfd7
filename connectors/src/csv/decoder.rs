//! Finding the schema of CSV files, and reading them as batches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Result, ScanRequest, async_trait, column_index};

use super::columns::{Column, column_for};
use super::dialect::Dialect;
use super::infer::Kind;
use super::records::Records;
use crate::files::FILES_AT_ONCE;
use crate::{FileDecoder, StoredFile};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
/// Many files share the sample, but each gives at least this many rows.
const LEAST_SAMPLE_ROWS: usize = 100;
const MOST_COLUMNS: usize = 100_000;

pub(super) struct CsvDecoder {
    schema: SchemaRef,
    dialect: Dialect,
    is_inferred: bool,
}

impl CsvDecoder {
    pub(super) async fn open(
        files: &[StoredFile],
        dialect: Dialect,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let rows = if given.is_some() {
            0
        } else {
            (dialect.infer_rows / files.len().max(1)).max(LEAST_SAMPLE_ROWS)
        };
        let samples = stream::iter(0..files.len()).map(|at| {
            let (file, dialect) = (&files[at], &dialect);
            async move { sample(file, dialect, rows).await.map_err(|error| error.at(file.name())) }
        });
        let mut samples = samples.buffered(FILES_AT_ONCE);
        let (mut columns, mut positions) = (Vec::<(String, Kind)>::new(), HashMap::new());
        while let Some(sample) = samples.try_next().await? {
            for (name, kind) in sample {
                let at = *positions.entry(name.clone()).or_insert(columns.len());
                columns.extend((at == columns.len()).then_some((name, kind)));
                columns[at].1 = columns[at].1.or(kind);
            }
        }
        drop(samples);
        let found = Schema::new(
            columns
                .into_iter()
                .map(|(name, kind)| Field::new(name, kind.data_type(), true))
                .collect::<Vec<_>>(),
        );
        let first_file = files.first().map_or("", StoredFile::name);
        match &given {
            Some(given) => check_given(given, &found, &dialect).map_err(|error| error.at(first_file))?,
            None if found.fields().is_empty() => {
                return Err(Error::invalid_data("the file is empty")
                    .at(first_file)
                    .with_hint("give a schema to read it as a table with no rows"));
            }
            None => {}
        }
        Ok(Self { is_inferred: given.is_none(), schema: given.unwrap_or_else(|| Arc::new(found)), dialect })
    }
}

/// Each column's name, and the kind of its first `rows` values.
async fn sample(file: &StoredFile, dialect: &Dialect, rows: usize) -> Result<Vec<(String, Kind)>> {
    let mut records = Records::open(file, dialect).await?;
    if records.names.len() > MOST_COLUMNS {
        return Err(Error::unsupported(format!("it has over {MOST_COLUMNS} columns"))
            .with_hint("check its delimiter and line ends"));
    }
    let mut kinds = vec![Kind::Unknown; records.names.len()];
    for _ in 0..rows {
        let Some(row) = records.next().await? else { break };
        for (at, kind) in kinds.iter_mut().enumerate().filter(|(_, kind)| **kind != Kind::Text) {
            *kind = kind.or(row.field(at).map_or(Kind::Unknown, Kind::of));
        }
    }
    if dialect.header.is_none() && rows > 0 {
        check_header(&records.first_fields, &kinds)?;
    }
    Ok(records.names.into_iter().zip(kinds).collect())
}

/// Taking a row or a title for the header would silently lose that row, or every column's type.
fn check_header(first: &[String], kinds: &[Kind]) -> Result<()> {
    let is_typed = |kind: &Kind| !matches!(kind, Kind::Unknown | Kind::Text);
    let mut typed = first
        .iter()
        .map(|field| Kind::of(field))
        .zip(kinds)
        .filter(|(own, kind)| is_typed(kind) && *own != Kind::Unknown)
        .peekable();
    if typed.peek().is_some() && typed.all(|(own, kind)| is_typed(&own.or(*kind))) {
        return Err(Error::invalid_data("the first line looks like a row of values, not a header")
            .with_hint("set the option header=false, or header=true if it is one"));
    }
    if first.len() > 1 && first[1..].iter().all(String::is_empty) {
        return Err(Error::invalid_data("the first line looks like a title, not a header").with_hint(
            "set the option skip_lines to the number of lines above the header, or header=true if it is one",
        ));
    }
    Ok(())
}

fn check_given(given: &Schema, found: &Schema, dialect: &Dialect) -> Result<()> {
    for field in given.fields() {
        column_for(field.data_type(), false)
            .map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        if dialect.has_header() && !found.fields().is_empty() {
            column_index(found, field.name()).map_err(|error| {
                let hint = format!(
                    "{}; if the file has no header, set the option header=false",
                    error.hint().unwrap_or_default()
                );
                error.with_hint(hint)
            })?;
        }
    }
    Ok(())
}

#[async_trait]
impl FileDecoder for CsvDecoder {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    async fn read(&self, file: &StoredFile, _part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let records = Records::open(file, &self.dialect).await?;
        let (found, expected) = (records.names.len(), self.schema.fields().len());
        let is_by_position = !self.is_inferred && !self.dialect.has_header();
        if is_by_position && found != expected && found > 0 {
            return Err(Error::invalid_data(format!(
                "its rows have {found} fields, but the schema has {expected} columns"
            )));
        }
        let by_name: HashMap<&String, usize> = records.names.iter().zip(0..).collect();
        let source = |(field, position): (&Arc<Field>, &usize)| {
            let at = if is_by_position { Some(*position) } else { by_name.get(field.name()).copied() };
            Ok((at, column_for(field.data_type(), self.is_inferred)?))
        };
        let columns =
            request.schema.fields().iter().zip(&request.columns).map(source).collect::<Result<_>>()?;
        let batches = Batches {
            records,
            columns,
            schema: request.schema.clone(),
            is_inferred: self.is_inferred,
            rows_left: request.limit.unwrap_or(usize::MAX),
        };
        let next = |mut batches: Batches| async { Ok(batches.next().await?.map(|batch| (batch, batches))) };
        Ok(stream::try_unfold(batches, next).boxed())
    }
}

struct Batches {
    records: Records,
    /// Each column's position in the file, if it is there, and its builder.
    columns: Vec<(Option<usize>, Box<dyn Column>)>,
    schema: SchemaRef,
    is_inferred: bool,
    rows_left: usize,
}

impl Batches {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS.min(self.rows_left) && bytes < BATCH_BYTES {
            let Some(row) = self.records.next().await? else { break };
            for ((at, column), field) in self.columns.iter_mut().zip(self.schema.fields()) {
                let text = at.and_then(|at| row.field(at));
                if !column.push(text) || (text.is_none() && !field.is_nullable()) {
                    return Err(misfit(text, field, self.is_inferred).at(format_args!(
                        "line {}, column `{}`",
                        row.line(),
                        field.name()
                    )));
                }
            }
            (rows, bytes) = (rows + 1, bytes + row.size() + size_of::<u64>() * self.columns.len());
        }
        self.rows_left -= rows;
        let columns = self.columns.iter_mut().map(|(_, column)| column.finish()).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok((rows > 0)
            .then(|| RecordBatch::try_new_with_options(self.schema.clone(), columns, &options))
            .transpose()?)
    }
}

fn misfit(text: Option<&str>, field: &Field, is_inferred: bool) -> Error {
    const SHOWN: usize = 40;
    let Some(text) = text else {
        return Error::invalid_data("the value is missing").with_hint("take NOT NULL out of the schema");
    };
    let shown: String = text.chars().take(SHOWN).flat_map(char::escape_debug).collect();
    let error = Error::invalid_data(format!("`{shown}` is not a value of type {}", field.data_type()));
    error.with_hint(match field.data_type() {
        _ if is_inferred => {
            "the type comes from the first rows: set the option infer_rows=all, or give a schema"
        }
        DataType::Date32 | DataType::Timestamp(..) => {
            "write it as 2024-01-31 or 2024-01-31 12:00:00, or read the column as TEXT"
        }
        _ => "give the column a wider type or TEXT, or set the option null if this stands for null",
    })
}
