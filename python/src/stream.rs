//! Streams, and the queries that run on them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use overhand_datafusion::datafusion::prelude::{DataFrame, SessionContext};
use overhand_datafusion::internal::from_engine;
use overhand_datafusion::streaming::{self, StopHandle, StreamEvent, StreamOptions, StreamOutput, Trigger};
use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Epoch, Error, Result};
use overhand_shuffle::internal::lock;
use pyo3::prelude::*;

use crate::callback::call;
use crate::dataset::{Destination, place};
use crate::errors::Raise;
use crate::reader::Reader;
use crate::runtime::{Owned, run};
use crate::schema::Schema;
use crate::session::Pairs;

pub(crate) fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).map_err(|_| {
        Error::invalid_argument(format!("`{text}` is no length of time"))
            .with_hint("write it as 500ms, 10s or 5min. A trigger may be available-now too")
    })
}

#[derive(Clone)]
pub(crate) enum Streaming {
    Source(streaming::Stream),
    Query(Box<DataFrame>),
}

impl Streaming {
    pub(crate) fn register(self, context: &SessionContext, name: &str) -> Result<()> {
        match self {
            Self::Source(stream) => context.register_stream(name, stream),
            Self::Query(frame) => context.register_table(name, frame.into_view()).map(drop),
        }
        .map_err(from_engine)
    }
}

#[pyclass(frozen, module = "overhand._native")]
pub(crate) struct Stream(Owned<Streaming>);

impl Stream {
    pub(crate) fn of(py: Python<'_>, stream: Streaming) -> PyResult<Self> {
        Owned::new(py, stream).map(Self)
    }

    pub(crate) fn inner(&self) -> PyResult<Streaming> {
        self.0.get().cloned()
    }
}

/// Where a query's rows go.
#[derive(FromPyObject)]
enum Target {
    Output(Destination),
    Function(Py<PyAny>),
}

fn for_each_batch(function: Py<PyAny>, schema: SchemaRef) -> StreamOutput {
    let function = Arc::new(function);
    StreamOutput::for_each_batch(move |epoch: Epoch, rows| {
        let (function, schema) = (function.clone(), schema.clone());
        let take = move || {
            call(|py| {
                Reader::lend(py, schema, rows, |rows| function.call1(py, (rows, epoch.batch)).map(drop))
            })
        };
        async { tokio::task::spawn_blocking(take).await.map_err(Error::external)? }
    })
}

#[pymethods]
impl Stream {
    #[getter]
    fn schema(&self) -> PyResult<Schema> {
        Ok(Schema(match self.0.get()? {
            Streaming::Source(stream) => stream.schema(),
            Streaming::Query(frame) => frame.schema().inner().clone(),
        }))
    }

    #[getter]
    fn is_query(&self) -> PyResult<bool> {
        Ok(matches!(self.0.get()?, Streaming::Query(_)))
    }

    fn prepare(
        &self,
        py: Python<'_>,
        target: Target,
        checkpoint: Option<(String, Pairs)>,
        trigger: Option<&str>,
        mode: &str,
    ) -> PyResult<Run> {
        let Streaming::Query(frame) = self.inner()? else {
            return Err(Error::invalid_argument("this is no query")).raise();
        };
        let output = match target {
            Target::Output(destination) => destination.into_output().raise()?.into(),
            Target::Function(function) => for_each_batch(function, frame.schema().inner().clone()),
        };
        let options = checkpoint.map_or_else(StreamOptions::temporary, |(location, options)| {
            StreamOptions::new(place(location, options))
        });
        let options = match trigger {
            None => options,
            Some("available-now") => options.trigger(Trigger::AvailableNow),
            Some(interval) => options.trigger(Trigger::Every(duration(interval).raise()?)),
        };
        let events = Arc::<Mutex<Vec<_>>>::default();
        let heard = events.clone();
        let options = options.output_mode(mode.parse().raise()?).on_event(move |event| {
            lock(&heard).extend(match event {
                StreamEvent::Batch(batch) => {
                    serde_json::to_string(batch).ok().map(|figures| ("batch", figures))
                }
                StreamEvent::Warning(warning) => Some(("warning", warning.clone())),
                _ => None,
            });
        });
        let stop = options.stop_handle();
        let query = async move {
            let report = frame.write_stream(output, options).await.map_err(from_engine)?;
            Ok((report.batches, report.input_rows, report.output_rows, report.late_rows))
        };
        Ok(Run { query: Owned::new(py, Mutex::new(Some(query.boxed())))?, stop, events })
    }
}

type Totals = (u64, u64, u64, u64);

/// One run of a query.
#[pyclass(frozen, module = "overhand._native")]
pub(crate) struct Run {
    query: Owned<Mutex<Option<BoxFuture<'static, Result<Totals>>>>>,
    stop: StopHandle,
    events: Arc<Mutex<Vec<(&'static str, String)>>>,
}

#[pymethods]
impl Run {
    /// Runs it. An exception drops the query, which is as safe as a kill.
    fn wait(&self, py: Python<'_>, tick: &Bound<'_, PyAny>) -> PyResult<Totals> {
        let query = lock(self.query.get()?).take();
        run(
            py,
            Some(tick),
            query.ok_or_else(|| Error::invalid_argument("the query has run already")).raise()?,
        )
    }

    fn stop(&self) {
        self.stop.stop();
    }

    /// Those since the last call.
    fn events(&self) -> Vec<(&'static str, String)> {
        std::mem::take(&mut lock(&self.events))
    }
}
