//! A table whose rows come from Python code: a connector, a generator, or another library's stream.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Expr, ExpressionScan, Filter, Result, Support, Value, async_trait, column_index,
};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::callback::{call, unless_exiting};
use crate::capsule::import_stream;
use crate::errors::Raise;
use crate::runtime::{TICK, run};
use crate::schema::{Schema, conform};
use crate::table::Table;
use crate::values;

/// It wraps the adapter of `overhand/_connector.py`, which knows the tiers.
#[pyclass(frozen, skip_from_py_object, module = "overhand._native")]
#[derive(Clone)]
pub(crate) struct Source {
    adapter: Arc<Py<PyAny>>,
    schema: SchemaRef,
    partitions: usize,
    version: Option<String>,
    is_repeatable: bool,
}

#[pymethods]
impl Source {
    #[new]
    fn new(
        adapter: Py<PyAny>,
        schema: &Schema,
        partitions: usize,
        version: Option<String>,
        is_repeatable: bool,
    ) -> Self {
        Self { adapter: Arc::new(adapter), schema: schema.0.clone(), partitions, version, is_repeatable }
    }

    /// Runs the conformance kit. It plans with this table, and reads with `again`.
    fn check(
        &self,
        py: Python<'_>,
        again: &Self,
        expected: Option<&Table>,
        seed: u64,
        cases: usize,
    ) -> PyResult<()> {
        let mut kit = Conformance::new().seed(seed).cases(cases);
        if let Some(expected) = expected {
            let rows = expected.batches.iter().map(|batch| conform(batch, &self.schema, &self.schema));
            kit = kit.expect_rows(rows.collect::<Result<Vec<_>>>().raise()?);
        }
        let tables = std::sync::Mutex::new(vec![again.table(), self.table()]);
        run(py, None, async move {
            let open = move || {
                std::future::ready(
                    overhand_shuffle::internal::lock(&tables)
                        .pop()
                        .ok_or_else(|| Error::external("opened three times")),
                )
            };
            kit.check_source(open).await
        })
    }
}

impl Source {
    pub(crate) fn table(&self) -> overhand_sdk::Table {
        overhand_sdk::Table::from_expression_scan(self.clone())
    }

    /// Its text, and `(column, operator, value)` if it is so simple and Python can hold the value exactly.
    fn describe<'py>(&self, py: Python<'py>, expr: &Expr) -> PyResult<(String, Option<Bound<'py, PyAny>>)> {
        let exact = |column: &str, value: &Value| {
            values::exact(py, value, self.schema.field(column_index(&self.schema, column).raise()?))
        };
        let simple = match Filter::from_expr(expr) {
            Some(Filter::Compare(column, op, value)) => {
                exact(&column, &value)?.map(|value| (column, op.to_string(), value))
            }
            Some(Filter::In(column, list)) => {
                let list =
                    list.iter().map(|value| exact(&column, value)).collect::<PyResult<Option<Vec<_>>>>()?;
                list.map(|list| list.into_bound_py_any(py))
                    .transpose()?
                    .map(|list| (column, "in".to_owned(), list))
            }
            Some(Filter::IsNull(column)) => Some((column, "is null".to_owned(), py.None().into_bound(py))),
            Some(Filter::IsNotNull(column)) => {
                Some((column, "is not null".to_owned(), py.None().into_bound(py)))
            }
            _ => None,
        };
        Ok((expr.to_string(), simple.map(|simple| simple.into_bound_py_any(py)).transpose()?))
    }

    /// Ends early once nobody listens.
    fn produce(
        &self,
        py: Python<'_>,
        partition: usize,
        wanted: &SchemaRef,
        filters: &[Expr],
        out: &mpsc::Sender<Result<RecordBatch>>,
    ) -> PyResult<()> {
        let names = Vec::from_iter(wanted.fields().iter().map(|field| field.name()));
        let filters = filters.iter().map(|filter| self.describe(py, filter)).collect::<PyResult<Vec<_>>>()?;
        for chunk in self.adapter.bind(py).call_method1("scan", (partition, names, filters))?.try_iter()? {
            let mut batches = import_stream(&chunk?)?;
            let send = |batch: Result<RecordBatch, _>| {
                let batch =
                    batch.map_err(Error::from).and_then(|batch| conform(&batch, wanted, &self.schema));
                let is_good = batch.is_ok();
                hand_over(batch, out) && is_good
            };
            if !py.detach(move || batches.all(send)) || out.is_closed() {
                break;
            }
        }
        // A scan that was cut short must not pass for a whole one.
        unless_exiting().raise()
    }
}

/// Waits for room, as long as somebody listens and Python goes on.
fn hand_over(batch: Result<RecordBatch>, out: &mpsc::Sender<Result<RecordBatch>>) -> bool {
    Handle::current().block_on(async {
        while unless_exiting().is_ok() {
            if let Ok(room) = tokio::time::timeout(TICK, out.reserve()).await {
                return room.map(|room| room.send(batch)).is_ok();
            }
        }
        false
    })
}

#[async_trait]
impl ExpressionScan for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn version(&self) -> Option<String> {
        self.version.clone()
    }

    fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    fn support(&self, filter: &Expr) -> Support {
        let ask = |py: Python<'_>| {
            let answer = self
                .describe(py, filter)
                .and_then(|own| self.adapter.bind(py).call_method1("support", own)?.extract::<String>());
            // There is no way to fail here, and a filter that is not pushed down is still applied.
            Ok(answer.map_err(|error| error.write_unraisable(py, None)).ok())
        };
        match call(ask).ok().flatten().as_deref() {
            Some("exact") => Support::Exact,
            Some("inexact") => Support::Inexact,
            _ => Support::Unsupported,
        }
    }

    /// One thread runs a whole scan, since an object such as SQLite's connection serves only the thread that made it.
    async fn scan(&self, partition: usize, columns: &[usize], filters: &[Expr]) -> Result<BatchStream> {
        let (source, wanted, filters) =
            (self.clone(), Arc::new(self.schema.project(columns)?), filters.to_vec());
        let (out, mut batches) = mpsc::channel(1);
        let producer = tokio::task::spawn_blocking(move || {
            call(|py| source.produce(py, partition, &wanted, &filters, &out))
        });
        // A producer that has panicked must not look like one that has ended.
        let ending = async { producer.await.map_err(Error::external).flatten().err().map(Err) };
        Ok(stream::poll_fn(move |context| batches.poll_recv(context))
            .chain(stream::once(ending).filter_map(std::future::ready))
            .boxed())
    }
}
