//! Errors, both ways.

use overhand_sdk::{CommitOutcome, Error, ErrorKind, Result};
use pyo3::prelude::*;

const MODULE: &str = "overhand._errors";

/// The names of the classes in [`MODULE`].
const CLASSES: [(ErrorKind, &str); 10] = [
    (ErrorKind::InvalidArgument, "InvalidArgumentError"),
    (ErrorKind::InvalidData, "InvalidDataError"),
    (ErrorKind::NotFound, "NotFoundError"),
    (ErrorKind::AlreadyExists, "AlreadyExistsError"),
    (ErrorKind::Unsupported, "UnsupportedError"),
    (ErrorKind::Overflow, "NumericOverflowError"),
    (ErrorKind::ResourceExhausted, "ResourceExhaustedError"),
    (ErrorKind::Cancelled, "CancelledError"),
    (ErrorKind::FetchFailed, "FetchFailedError"),
    (ErrorKind::Io, "StorageError"),
];

pub(crate) fn outcome_name(outcome: CommitOutcome) -> &'static str {
    match outcome {
        CommitOutcome::NotCommitted => "not committed",
        CommitOutcome::Committed => "committed",
        CommitOutcome::Partial => "partial",
        _ => "unknown",
    }
}

fn to_python(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let class =
        CLASSES.iter().find(|(kind, _)| *kind == error.kind()).map_or("ExternalError", |(_, name)| name);
    let arguments =
        (error.message(), error.hint(), error.commit_outcome().map(outcome_name), error.is_retryable());
    let exception = PyErr::from_value(py.import(MODULE)?.call_method1(class, arguments)?);
    if let Some(cause) = error.cause_as::<PyErr>() {
        exception.set_cause(py, Some(cause.clone_ref(py)));
    }
    Ok(exception)
}

/// One of ours keeps its kind and its hint. Any other becomes the cause of an `ExternalError`.
pub(crate) fn from_python(py: Python<'_>, exception: PyErr) -> Error {
    let ours = || -> PyResult<Option<Error>> {
        let (module, value) = (py.import(MODULE)?, exception.value(py));
        for (kind, class) in CLASSES {
            if value.is_instance(&module.getattr(class)?)? {
                let error = Error::new(kind, value.getattr("message")?.extract::<String>()?)
                    .with_retryable(value.getattr("retryable")?.extract()?);
                return Ok(Some(
                    value
                        .getattr("hint")?
                        .extract::<Option<String>>()?
                        .into_iter()
                        .fold(error, Error::with_hint),
                ));
            }
        }
        Ok(None)
    };
    ours().ok().flatten().unwrap_or_else(|| Error::external(exception))
}

/// Turns our error into its exception.
pub(crate) trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> Raise<T> for Result<T, E> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| {
            Python::attach(|py| to_python(py, &error.into()).unwrap_or_else(|failure| failure))
        })
    }
}
