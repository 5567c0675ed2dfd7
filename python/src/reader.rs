//! Rows that arrive batch by batch, and can be read once.

use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchReader};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Error, batch_stream};
use overhand_shuffle::internal::lock;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::callback::{call, called_back};
use crate::capsule::{export_schema, export_stream, import_stream};
use crate::errors::Raise;
use crate::runtime::{Lent, Owned, run};
use crate::schema::Schema;
use crate::table::Table;

enum State {
    Unread(BatchStream),
    Begun(BatchStream),
    Ended,
    /// A read is under way, or one has failed or was interrupted. What is left must not pass for all of the rows.
    Taken,
    /// The call that it was made for has returned.
    Expired,
}

/// Rows that arrive batch by batch, and can be read once: by iterating, or by any library that takes an Arrow stream.
#[pyclass(frozen, module = "overhand")]
pub(crate) struct Reader {
    schema: SchemaRef,
    state: Arc<Owned<Mutex<State>>>,
}

fn used_up() -> Error {
    Error::invalid_argument("these rows can be read only once, and have been")
}

fn expired() -> Error {
    Error::invalid_argument("a batch's rows can be read only until the function that was given them returns")
        .with_hint("keep rows.collect() instead")
}

fn next(py: Python<'_>, state: &Owned<Mutex<State>>) -> PyResult<Option<RecordBatch>> {
    // Batches may come too fast for a wait to hear Ctrl-C.
    py.check_signals()?;
    let state = state.get()?;
    let taken = std::mem::replace(&mut *lock(state), State::Taken);
    let (batch, after) = match taken {
        State::Expired => return Err(expired()).raise(),
        State::Unread(mut batches) | State::Begun(mut batches) => {
            match run(py, None, async { Ok((batches.try_next().await?, batches)) })? {
                (None, _) => (None, State::Ended),
                (batch, rest) => (batch, State::Begun(rest)),
            }
        }
        State::Ended => (None, State::Ended),
        State::Taken => return Err(used_up()).raise(),
    };
    *lock(state) = after;
    Ok(batch)
}

impl Reader {
    pub(crate) fn of(py: Python<'_>, schema: SchemaRef, batches: BatchStream) -> PyResult<Self> {
        Ok(Self { schema, state: Arc::new(Owned::new(py, Mutex::new(State::Unread(batches)))?) })
    }

    /// Gives `batches` to `function`, and takes back what is left when that returns.
    pub(crate) fn lend<T>(
        py: Python<'_>,
        schema: SchemaRef,
        batches: BatchStream,
        function: impl FnOnce(Self) -> PyResult<T>,
    ) -> PyResult<T> {
        let reader = Self::of(py, schema, batches)?;
        let state = reader.state.clone();
        let outcome = function(reader);
        let _left = std::mem::replace(&mut *lock(state.get()?), State::Expired);
        outcome
    }
}

#[pymethods]
impl Reader {
    #[new]
    fn new(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let reader = import_stream(data)?;
        Self::of(data.py(), reader.schema(), batch_stream(reader))
    }

    /// Its columns.
    #[getter]
    fn schema(&self) -> Schema {
        Schema(self.schema.clone())
    }

    /// All rows that are left, in memory.
    fn collect(&self, py: Python<'_>) -> PyResult<Table> {
        let batches = std::iter::from_fn(|| next(py, &self.state).transpose());
        Ok(Table { schema: self.schema.clone(), batches: batches.collect::<PyResult<_>>()? })
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Table>> {
        Ok(next(py, &self.state)?.map(Table::of))
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, &self.schema)
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface leaves it to the consumer to cast.
        drop(requested_schema);
        let refusal = match *lock(self.state.get()?) {
            State::Unread(_) => None,
            State::Expired => Some(expired()),
            _ => Some(used_up()),
        };
        refusal.map_or(Ok(()), Err).raise()?;
        let lent = Lent(Some(self.state.clone()));
        let read = move || {
            let Lent(Some(state)) = &lent else { return None };
            // `next` gives up the GIL while it waits, since the job could need it.
            let read = || call(|py| next(py, state)).map_err(as_text);
            called_back(read).flatten().transpose()
        };
        export_stream(py, self.schema.clone(), std::iter::from_fn(read))
    }
}

/// Only text passes through a consumer. So Ctrl-C is signalled again, and is raised once that returns.
fn as_text(error: Error) -> Error {
    let _ = call(|py| match error.cause_as::<PyErr>() {
        Some(cause) if cause.is_instance_of::<PyKeyboardInterrupt>(py) => {
            py.import("_thread")?.call_method0("interrupt_main").map(drop)
        }
        _ => Ok(()),
    });
    Error::new(error.kind(), error.to_string())
}
