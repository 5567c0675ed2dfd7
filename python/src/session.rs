//! Where datasets and streams start.

use std::collections::BTreeSet;
use std::path::PathBuf;

use overhand_datafusion::datafusion::common::TableReference;
use overhand_datafusion::datafusion::prelude::DataFrame;
use overhand_datafusion::internal::{context_for, from_engine, query_in};
use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::{Error, Input, Result};
use pyo3::prelude::*;

use crate::dataset::Dataset;
use crate::errors::Raise;
use crate::runtime::{Owned, run};
use crate::schema::Schema;
use crate::slack::note_budget;
use crate::source::Source;
use crate::stream::{Stream, Streaming, duration};
use crate::table::Table;

/// A larger batch in memory is sliced, so that tasks can share it.
const MAX_BATCH_ROWS: usize = 1 << 16;

pub(crate) type Pairs = Vec<(String, String)>;

/// As Python describes it: the locations, the format, the schema and the options.
#[derive(FromPyObject)]
pub(crate) struct Described(Vec<String>, Option<String>, Option<Py<Schema>>, Pairs);

impl Described {
    fn into_input(self) -> Result<Input> {
        let Self(locations, format, schema, options) = self;
        let mut locations = locations.into_iter();
        let first = Input::new(locations.next().ok_or_else(|| Error::invalid_argument("there is no input"))?);
        let mut input = locations.fold(first, Input::and);
        (input.format, input.schema) = (format, schema.map(|schema| schema.get().0.clone()));
        input.options = options.into_iter().collect();
        Ok(input)
    }
}

pub(crate) fn bytes(size: &str) -> Result<usize> {
    let unreadable =
        |_| Error::invalid_argument(format!("`{size}` is no size")).with_hint("write it as 512MiB or 4GiB");
    Ok(size.parse::<bytesize::ByteSize>().map_err(unreadable)?.as_u64().try_into().unwrap_or(usize::MAX))
}

#[pyclass(frozen, module = "overhand._native")]
pub(crate) struct Session(Owned<overhand_shuffle::Session>);

impl Session {
    /// With the warnings of the files that it names.
    fn plan(
        &self,
        py: Python<'_>,
        query: String,
        tables: Vec<(String, Py<Dataset>)>,
        streams: Vec<(String, Py<Stream>)>,
    ) -> PyResult<(DataFrame, Vec<String>)> {
        let session = self.0.get()?.clone();
        let tables = tables
            .into_iter()
            .map(|(name, own)| Ok((name, own.get().inner()?)))
            .collect::<PyResult<Vec<_>>>()?;
        let streams = streams
            .into_iter()
            .map(|(name, own)| Ok((name, own.get().inner()?)))
            .collect::<PyResult<Vec<_>>>()?;
        run(py, None, async move {
            let (context, mut warnings) = (context_for(&session)?, Vec::new());
            for (name, dataset) in tables {
                // SQL folds a name to lower case, unless it is in quotes.
                for name in BTreeSet::from([name.to_lowercase(), name]) {
                    let table = dataset.clone().into_nearest_table();
                    context.register_source(TableReference::bare(name), table).map_err(from_engine)?;
                }
            }
            streams.into_iter().try_for_each(|(name, stream)| stream.register(&context, &name))?;
            Ok((query_in(&context, &query, |warning| warnings.push(warning)).await?, warnings))
        })
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        memory: &str,
        threads: Option<usize>,
        scratch: Vec<PathBuf>,
        history: Option<PathBuf>,
    ) -> PyResult<Self> {
        let memory = bytes(memory).raise()?;
        note_budget(memory);
        let mut builder = overhand_shuffle::Session::builder(overhand_cli::registry()).memory(memory);
        if !scratch.is_empty() {
            builder = builder.scratch(scratch);
        }
        builder = threads.into_iter().fold(builder, |builder, threads| builder.threads(threads));
        builder = history.into_iter().fold(builder, |builder, folder| builder.history(folder));
        Owned::new(py, run(py, None, async { builder.build() })?).map(Self)
    }

    fn read(&self, py: Python<'_>, input: Described) -> PyResult<(Dataset, Vec<String>)> {
        let session = self.0.get()?.clone();
        let dataset = run(py, None, async move { session.read(input.into_input()?).await })?;
        Ok((Dataset::of(py, dataset.clone())?, dataset.warnings()))
    }

    fn of_table(&self, py: Python<'_>, table: &Table) -> PyResult<Dataset> {
        let session = self.0.get()?;
        let slices = |batch: &RecordBatch| {
            let starts = (0..batch.num_rows()).step_by(MAX_BATCH_ROWS);
            Vec::from_iter(
                starts.map(|start| batch.slice(start, MAX_BATCH_ROWS.min(batch.num_rows() - start))),
            )
        };
        let (batches, (_, threads, ..)) =
            (Vec::from_iter(table.batches.iter().flat_map(slices)), session.resources());
        let partitions = batches.chunks(batches.len().div_ceil(threads).max(1)).map(<[_]>::to_vec).collect();
        Dataset::of(py, session.table(overhand_sdk::Table::from_batches(table.schema.clone(), partitions)))
    }

    fn of_source(&self, py: Python<'_>, source: &Source) -> PyResult<Dataset> {
        Dataset::of(py, self.0.get()?.table(source.table()))
    }

    fn read_stream(
        &self,
        py: Python<'_>,
        input: Described,
        watermark: Option<(String, String)>,
    ) -> PyResult<Stream> {
        let session = self.0.get()?.clone();
        let open = async move {
            let stream =
                context_for(&session)?.open_stream(input.into_input()?).await.map_err(from_engine)?;
            watermark
                .iter()
                .try_fold(stream, |stream, (column, delay)| stream.with_watermark(column, duration(delay)?))
        };
        Stream::of(py, Streaming::Source(run(py, None, open)?))
    }

    fn sql(
        &self,
        py: Python<'_>,
        query: String,
        tables: Vec<(String, Py<Dataset>)>,
    ) -> PyResult<(Dataset, Vec<String>)> {
        let (frame, warnings) = self.plan(py, query, tables, Vec::new())?;
        Ok((Dataset::of(py, self.0.get()?.table(frame.into_source()))?, warnings))
    }

    fn stream_sql(
        &self,
        py: Python<'_>,
        query: String,
        tables: Vec<(String, Py<Dataset>)>,
        streams: Vec<(String, Py<Stream>)>,
    ) -> PyResult<(Stream, Vec<String>)> {
        let (frame, warnings) = self.plan(py, query, tables, streams)?;
        Ok((Stream::of(py, Streaming::Query(Box::new(frame)))?, warnings))
    }

    fn progress(&self) -> PyResult<Option<(&'static str, usize, usize, u64)>> {
        Ok(self.0.get()?.progress().map(|now| (now.stage, now.tasks_done, now.tasks, now.rows)))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let session = self.0.get()?.clone();
        run(py, None, async move { session.close().await })
    }
}
