//! A dataset's steps and actions.

use overhand_cli::steps::{SelectList, parse_aggregates};
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::concat_batches;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::{
    CommitOutcome, Error, ErrorKind, JobId, Output, Result, SortKey, column_index, unknown_name,
};
use overhand_shuffle::{JobReport, JoinKind, Place, StorageLevel};
use pyo3::prelude::*;
use tokio::sync::oneshot;

use crate::callback::call;
use crate::errors::{Raise, outcome_name};
use crate::reader::Reader;
use crate::runtime::{Owned, Running, run};
use crate::schema::{Schema, conform};
use crate::session::Pairs;
use crate::table::Table;

type Inner = overhand_shuffle::Dataset;
type Tick<'py> = Bound<'py, PyAny>;

const JOINS: [(&str, JoinKind); 6] = [
    ("inner", JoinKind::Inner),
    ("left", JoinKind::Left),
    ("right", JoinKind::Right),
    ("full", JoinKind::Full),
    ("semi", JoinKind::Semi),
    ("anti", JoinKind::Anti),
];
const LEVELS: [(&str, StorageLevel); 5] = [
    ("memory_only", StorageLevel::MEMORY_ONLY),
    ("memory_only_packed", StorageLevel::MEMORY_ONLY_PACKED),
    ("memory_and_disk", StorageLevel::MEMORY_AND_DISK),
    ("memory_and_disk_packed", StorageLevel::MEMORY_AND_DISK_PACKED),
    ("disk_only", StorageLevel::DISK_ONLY),
];

fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(own, _)| *own == name).map(|(_, choice)| *choice);
    found.ok_or_else(|| unknown_name(what, name, choices.iter().map(|(own, _)| *own)))
}

pub(crate) fn sort_keys(keys: &[String]) -> Result<Vec<SortKey>> {
    keys.iter().map(|key| key.parse()).collect()
}

pub(crate) fn place(location: String, options: Pairs) -> Place {
    options.into_iter().fold(Place::new(location), |place, (key, value)| place.option(key, value))
}

/// As `overhand/_output.py` describes it.
#[derive(FromPyObject)]
pub(crate) struct Destination {
    location: String,
    format: Option<String>,
    mode: String,
    partition_by: Vec<String>,
    key: Vec<String>,
    write_id: Option<String>,
    options: Pairs,
}

impl Destination {
    pub(crate) fn into_output(self) -> Result<Output> {
        if self.write_id.as_deref() == Some("") {
            return Err(
                Error::invalid_argument("the write_id is empty").with_hint("name the write, as by its date")
            );
        }
        let mut output = Output::new(self.location).mode(self.mode.parse()?).partition_by(self.partition_by);
        (output.format, output.key, output.options) =
            (self.format, self.key, self.options.into_iter().collect());
        output.id = self.write_id.as_deref().map(JobId::named);
        Ok(output)
    }
}

/// The fields of Python's `Report`.
#[derive(IntoPyObject)]
struct Report {
    rows_read: u64,
    rows_written: u64,
    rows_rejected: u64,
    bytes_read: u64,
    seconds: f64,
    skipped: bool,
    warnings: Vec<String>,
}

impl From<JobReport> for Report {
    fn from(report: JobReport) -> Self {
        let JobReport {
            rows_read, rows_written, rows_rejected, bytes_read, skipped, warnings, elapsed, ..
        } = report;
        Self {
            rows_read,
            rows_written,
            rows_rejected,
            bytes_read,
            skipped,
            warnings,
            seconds: elapsed.as_secs_f64(),
        }
    }
}

#[pyclass(frozen, module = "overhand._native")]
pub(crate) struct Dataset(Owned<Inner>);

impl Dataset {
    pub(crate) fn of(py: Python<'_>, dataset: Inner) -> PyResult<Self> {
        Owned::new(py, dataset).map(Self)
    }

    pub(crate) fn inner(&self) -> PyResult<Inner> {
        self.0.get().cloned()
    }

    fn then(&self, py: Python<'_>, step: impl FnOnce(Inner) -> Result<Inner>) -> PyResult<Self> {
        Self::of(py, step(self.inner()?).raise()?)
    }

    /// As `then`, for a step that takes only a part of SQL.
    fn then_computing(&self, py: Python<'_>, step: impl FnOnce(Inner) -> Result<Inner>) -> PyResult<Self> {
        let further = |error: Error| match error.hint() {
            Some(hint) if error.kind() == ErrorKind::Unsupported => {
                let hint = format!("{hint}. For more, use .sql(\"SELECT … FROM this\")");
                error.with_hint(hint)
            }
            _ => error,
        };
        self.then(py, |rows| step(rows).map_err(further))
    }
}

#[pymethods]
impl Dataset {
    #[getter]
    fn schema(&self) -> PyResult<Schema> {
        Ok(Schema(self.0.get()?.schema()))
    }

    fn select(&self, py: Python<'_>, items: Vec<String>) -> PyResult<Self> {
        self.then_computing(py, |rows| SelectList::parse(&items, &rows.schema())?.apply(rows, []))
    }

    fn drop(&self, py: Python<'_>, columns: Vec<String>) -> PyResult<Self> {
        self.then(py, |rows| rows.drop(columns))
    }

    fn rename(&self, py: Python<'_>, old: &str, new: &str) -> PyResult<Self> {
        self.then(py, |rows| rows.rename(old, new))
    }

    fn with_column(&self, py: Python<'_>, name: &str, values: &str) -> PyResult<Self> {
        self.then_computing(py, |rows| rows.with_column(name, values.parse()?))
    }

    /// `to` has one column, whose type counts.
    fn cast(&self, py: Python<'_>, column: &str, to: &Schema) -> PyResult<Self> {
        self.then(py, |rows| {
            let own = rows.schema().field(column_index(&rows.schema(), column)?).clone();
            match &to.0.fields()[..] {
                // Only the mark tells a UUID from 16 bytes, and a cast sets none.
                [to] if to.metadata().is_empty()
                    || (to.metadata(), to.data_type()) == (own.metadata(), own.data_type()) =>
                {
                    rows.cast(column, to.data_type().clone())
                }
                _ => Err(Error::invalid_argument(format!("cannot cast `{column}` to that type")).with_hint(
                    "give one type, such as BIGINT. For UUID and JSON, read the input with a schema",
                )),
            }
        })
    }

    fn filter(&self, py: Python<'_>, predicate: &str) -> PyResult<Self> {
        self.then_computing(py, |rows| rows.filter_sql(predicate))
    }

    fn limit(&self, py: Python<'_>, count: usize) -> PyResult<Self> {
        self.then(py, |rows| Ok(rows.limit(count)))
    }

    fn limit_by(
        &self,
        py: Python<'_>,
        count: usize,
        keys: Vec<String>,
        order: Vec<String>,
    ) -> PyResult<Self> {
        self.then(py, |rows| rows.limit_by(count, keys, sort_keys(&order)?))
    }

    fn repartition(&self, py: Python<'_>, partitions: u32) -> PyResult<Self> {
        self.then(py, |rows| rows.repartition(partitions))
    }

    fn repartition_by(&self, py: Python<'_>, columns: Vec<String>) -> PyResult<Self> {
        self.then(py, |rows| rows.repartition_by(columns))
    }

    fn partitions(&self, py: Python<'_>, partitions: u32) -> PyResult<Self> {
        self.then(py, |rows| rows.partitions(partitions))
    }

    fn sort(&self, py: Python<'_>, keys: Vec<String>) -> PyResult<Self> {
        self.then(py, |rows| rows.sort(sort_keys(&keys)?))
    }

    fn sort_within_partitions(&self, py: Python<'_>, keys: Vec<String>) -> PyResult<Self> {
        self.then(py, |rows| rows.sort_within_partitions(sort_keys(&keys)?))
    }

    fn group_by(&self, py: Python<'_>, keys: Vec<String>, aggregates: Vec<String>) -> PyResult<Self> {
        self.then(py, |rows| {
            rows.group_by(
                keys,
                aggregates.iter().map(|text| parse_aggregates(text)).collect::<Result<Vec<_>>>()?.concat(),
            )
        })
    }

    fn distinct(&self, py: Python<'_>) -> PyResult<Self> {
        self.then(py, Inner::distinct)
    }

    fn union(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        let other = other.inner()?;
        self.then(py, |rows| rows.union(other))
    }

    fn join(&self, py: Python<'_>, right: &Self, keys: Pairs, how: &str) -> PyResult<Self> {
        let (right, keys) =
            (right.inner()?, keys.iter().map(|(left, right)| (left.as_str(), right.as_str())));
        self.then(py, |rows| rows.join(right, keys, choose("join", how, &JOINS)?))
    }

    /// `function` takes a `Table`, and gives a list of objects with Arrow streams.
    fn map_batches(
        &self,
        py: Python<'_>,
        function: Py<PyAny>,
        schema: &Schema,
        version: Option<&str>,
        is_deterministic: bool,
    ) -> PyResult<Self> {
        let wanted = schema.0.clone();
        let map = move |batch: RecordBatch| {
            let tables = call(|py| {
                let chunks = function.bind(py).call1((Table::of(batch),))?;
                chunks.try_iter()?.map(|chunk| Table::new(&chunk?)).collect::<PyResult<Vec<_>>>()
            })?;
            let batches =
                tables.iter().flat_map(|table| &table.batches).map(|batch| conform(batch, &wanted, &wanted));
            Ok(concat_batches(&wanted, &batches.collect::<Result<Vec<_>>>()?)?)
        };
        self.then(py, |rows| {
            let mapped =
                version.into_iter().try_fold(rows.map_batches(schema.0.clone(), map), Inner::versioned)?;
            if is_deterministic { Ok(mapped) } else { mapped.non_deterministic() }
        })
    }

    fn persist(&self, py: Python<'_>, level: &str) -> PyResult<Self> {
        self.then(py, |rows| rows.persist(choose("level", level, &LEVELS)?))
    }

    fn unpersist(&self, py: Python<'_>) -> PyResult<()> {
        let rows = self.inner()?;
        run(py, None, async move { rows.unpersist().await })
    }

    fn lazy_checkpoint(&self, py: Python<'_>, location: String, options: Pairs) -> PyResult<Self> {
        self.then(py, |rows| Ok(rows.lazy_checkpoint(place(location, options))))
    }

    fn checkpoint(
        &self,
        py: Python<'_>,
        location: String,
        options: Pairs,
        tick: &Tick<'_>,
    ) -> PyResult<Self> {
        let rows = self.inner()?;
        Self::of(py, run(py, Some(tick), async move { rows.checkpoint(place(location, options)).await })?)
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        let rows = self.inner()?;
        run(py, None, async move { rows.explain().await })
    }

    fn count(&self, py: Python<'_>, tick: &Tick<'_>) -> PyResult<u64> {
        let rows = self.inner()?;
        run(py, Some(tick), async move { rows.count().await })
    }

    fn collect(&self, py: Python<'_>, tick: &Tick<'_>) -> PyResult<Table> {
        let rows = self.inner()?;
        run(
            py,
            Some(tick),
            async move { Ok(Table { schema: rows.schema(), batches: rows.collect().await? }) },
        )
    }

    fn reader(&self, py: Python<'_>) -> PyResult<Reader> {
        let rows = self.0.get()?;
        Reader::of(py, rows.schema(), rows.stream())
    }

    /// After Ctrl-C it waits for the job to stop, so that the exception can say what became of the rows.
    fn write(&self, py: Python<'_>, destination: Destination, tick: &Tick<'_>) -> PyResult<Report> {
        let (rows, (stop, stopped)) = (self.inner()?, oneshot::channel::<()>());
        let job = Running::start(py, async move {
            rows.write_unless(destination.into_output()?, stopped.map(|_| ())).await
        })?;
        let interrupt = match job.wait(py, Some(tick)) {
            Ok(outcome) => return outcome.map(Report::from).raise(),
            Err(interrupt) => interrupt,
        };
        drop(stop);
        let outcome = match job.wait(py, None) {
            Ok(Ok(_)) => CommitOutcome::Committed,
            Ok(Err(error)) => error.commit_outcome().unwrap_or(CommitOutcome::NotCommitted),
            Err(_) => CommitOutcome::Unknown,
        };
        let exception = interrupt.value(py);
        exception.setattr("commit_outcome", outcome_name(outcome))?;
        if exception.getattr("args")?.is_empty()? {
            exception.setattr("args", (outcome.to_string(),))?;
        }
        Err(interrupt)
    }
}
