//! The session that each row of a table is in.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    PartitionEvaluator, Signature, TypeSignature, Volatility, WindowUDF, WindowUDFImpl,
};
use overhand_streaming::internal::native_times;

use super::functions::{in_units, too_late, window_fields, windows_of};
use crate::error::to_engine;

static SIGNATURE: Signature = Signature {
    type_signature: TypeSignature::Any(2),
    volatility: Volatility::Immutable,
    parameter_names: None,
};

/// Over the rows of one key, in the order of their times. A row that comes just as a session ends belongs to it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Sessions;

impl Sessions {
    /// For another process, which gets only the name.
    pub fn named(name: &str) -> Option<Arc<WindowUDF>> {
        (name == Self.name()).then(|| Arc::new(Self.into()))
    }
}

impl WindowUDFImpl for Sessions {
    fn name(&self) -> &str {
        "session_window"
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Self))
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        let Some(time) = arguments.get_input_field(0) else { return internal_err!("a session needs a time") };
        Ok(Field::new(arguments.name(), DataType::Struct(window_fields(time.data_type())), true).into())
    }
}

impl PartitionEvaluator for Sessions {
    fn evaluate_all(&mut self, values: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let [time, gap] = values else { return internal_err!("a session needs a time and a gap") };
        let (times, mut starts, mut ends) = (native_times(time).map_err(to_engine)?, Vec::new(), Vec::new());
        let gap = if gap.is_empty() {
            0
        } else {
            in_units(&ScalarValue::try_from_array(gap, 0)?, time.data_type())?
        };
        // Nulls are sorted last.
        for session in
            times.values()[..times.len() - times.null_count()].chunk_by(|a, b| a.abs_diff(*b) <= gap as u64)
        {
            starts.extend(std::iter::repeat_n(session[0], session.len()));
            ends.resize(starts.len(), session[session.len() - 1].checked_add(gap).ok_or_else(too_late)?);
        }
        let [starts, ends] = [starts, ends].map(|mut own| {
            own.resize(times.len(), 0);
            Int64Array::new(own.into(), times.nulls().cloned())
        });
        windows_of(&starts, &ends, time.data_type())
    }
}
