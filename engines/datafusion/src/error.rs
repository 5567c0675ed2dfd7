//! Errors, both ways.

use datafusion::error::DataFusionError;
use overhand_sdk::{Error, ErrorKind};

/// Keeps `error` whole, for `find_root` and [`from_engine`] to find.
pub fn to_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Gives one of ours back its kind and hint, however it was wrapped on its way through the plan.
pub fn from_engine(error: DataFusionError) -> Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(first), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        let copy = Error::new(ours.kind(), ours.message()).with_retryable(ours.is_retryable());
        return ours.hint().into_iter().fold(copy, Error::with_hint);
    }
    let kind = match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => ErrorKind::ResourceExhausted,
        DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,
        DataFusionError::Plan(_) | DataFusionError::SchemaError(..) | DataFusionError::SQL(..) => {
            ErrorKind::InvalidArgument
        }
        _ => ErrorKind::External,
    };
    Error::new(kind, error.strip_backtrace())
}
