//! Errors, both ways.

use datafusion::error::DataFusionError;
use overhand_sdk::{Error, ErrorKind};

use crate::wording::in_plain_words;

/// Keeps `error` whole, for `find_root` and [`from_engine`] to find.
pub fn to_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Gives one of ours back its kind, hint and outcome, however it was wrapped on its way through the plan.
pub fn from_engine(error: DataFusionError) -> Error {
    describe(&error)
}

/// As [`from_engine`], for an error that is still needed.
pub(crate) fn describe(error: &DataFusionError) -> Error {
    let first: &(dyn std::error::Error + 'static) = error;
    let mut causes = std::iter::successors(Some(first), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.duplicate();
    }
    let kind = match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => ErrorKind::ResourceExhausted,
        DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,
        DataFusionError::Plan(_) | DataFusionError::SchemaError(..) | DataFusionError::SQL(..) => {
            ErrorKind::InvalidArgument
        }
        _ => ErrorKind::External,
    };
    in_plain_words(kind, error)
}
