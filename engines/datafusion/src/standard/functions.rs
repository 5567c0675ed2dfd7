//! The scalar functions that the rewritten plans call.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{ScalarValue, internal_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use datafusion::physical_expr_common::datum;
use overhand_sdk::types::{check_digits, written_days};
use overhand_sdk::{Error, type_name};

use super::floats::canonical;
use super::times::{whole_days, within_nanos};
use crate::error::to_engine;

static SIGNATURE: Signature = Signature {
    type_signature: TypeSignature::VariadicAny,
    volatility: Volatility::Immutable,
    parameter_names: None,
};

/// Each gives the type of its first argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ExactFunction {
    /// `+` on integers, which fails where DataFusion's would wrap around.
    Add,
    /// Likewise `-`.
    Subtract,
    /// Likewise `*`.
    Multiply,
    /// Its argument, unless that is a decimal with more digits than its type has.
    WithinPrecision,
    /// Its argument, with one NaN and one zero.
    FloatKey,
    /// Its first argument, or null, which the optimizer cannot see through it.
    Opaque,
    /// Its argument, unless that is an interval with a part of a day.
    WholeDays,
    /// Its argument, unless that is a time which nanoseconds cannot count.
    WithinNanos,
    /// Its text, without the time after a date.
    WrittenDay,
}

impl ExactFunction {
    const ALL: [Self; 9] = [
        Self::Add,
        Self::Subtract,
        Self::Multiply,
        Self::WithinPrecision,
        Self::FloatKey,
        Self::Opaque,
        Self::WholeDays,
        Self::WithinNanos,
        Self::WrittenDay,
    ];

    /// Each of them.
    pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
        Self::ALL.into_iter().map(|own| Arc::new(own.into()))
    }

    /// For another process, which gets only the name.
    pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
        Self::all().find(|own| own.name() == name)
    }

    pub(super) fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }
}

impl ScalarUDFImpl for ExactFunction {
    fn name(&self) -> &str {
        match self {
            Self::Add => "checked_add",
            Self::Subtract => "checked_subtract",
            Self::Multiply => "checked_multiply",
            Self::WithinPrecision => "within_precision",
            Self::FloatKey => "float_key",
            Self::Opaque => "opaque",
            Self::WholeDays => "whole_days",
            Self::WithinNanos => "within_nanos",
            Self::WrittenDay => "written_day",
        }
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        types.first().cloned().ok_or_else(|| internal_datafusion_err!("{} has no argument", self.name()))
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let [first, ..] = arguments.arg_fields else {
            return internal_err!("{} has no argument", self.name());
        };
        let is_nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        let field = first.as_ref().clone().with_name(self.name()).with_nullable(is_nullable);
        Ok(Arc::new(if *self == Self::FloatKey { field } else { field.with_metadata(Default::default()) }))
    }

    fn is_strict(&self) -> bool {
        true
    }

    /// Without a type here, DataFusion cannot tell that an order by this function is the one that it asked for.
    fn evaluate_bounds(&self, arguments: &[&Interval]) -> Result<Interval> {
        Interval::make_unbounded(&arguments.first().map_or(DataType::Null, |first| first.data_type()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;
        let checked = |kernel: Kernel, left, right| {
            datum::apply(left, right, kernel).map_err(|error| match error.find_root() {
                DataFusionError::ArrowError(cause, _) => match &**cause {
                    ArrowError::ArithmeticOverflow(text) => {
                        overflow(text.rsplit(": ").next().unwrap_or(text), call.return_type())
                    }
                    _ => error,
                },
                _ => error,
            })
        };
        match (self, &call.args[..]) {
            (Self::Add, [left, right]) => checked(numeric::add, left, right),
            (Self::Subtract, [left, right]) => checked(numeric::sub, left, right),
            (Self::Multiply, [left, right]) => checked(numeric::mul, left, right),
            (Self::WithinPrecision, [value]) => each(value, |values| within_precision(values, "a result")),
            (Self::FloatKey, [value]) => each(value, canonical),
            (Self::WholeDays, [value]) => each(value, whole_days),
            (Self::WithinNanos, [value]) => each(value, within_nanos),
            (Self::WrittenDay, [value]) => each(value, |texts| written_days(texts).map_err(to_engine)),
            (Self::Opaque, values) => Ok(values.first().cloned().unwrap_or(ScalarValue::Null.into())),
            _ => internal_err!("{} has the wrong number of arguments", self.name()),
        }
    }
}

fn each(value: &ColumnarValue, change: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<ColumnarValue> {
    Ok(match value {
        ColumnarValue::Array(values) => change(values)?.into(),
        ColumnarValue::Scalar(value) => ScalarValue::try_from_array(&change(&value.to_array()?)?, 0)?.into(),
    })
}

pub(super) fn overflow(what: &str, data_type: &DataType) -> DataFusionError {
    let wider = match data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 => "BIGINT",
        unsigned if unsigned.is_unsigned_integer() => {
            "BIGINT if the result can be negative, or DECIMAL(38,0)"
        }
        DataType::Int64 => "DECIMAL(38,0), or DOUBLE",
        DataType::Decimal256(..) | DataType::Duration(_) => "DOUBLE",
        _ => "a DECIMAL of up to 76 digits, or DOUBLE",
    };
    let error = Error::invalid_data(format!("{what} overflows {}", type_name(data_type)));
    to_engine(error.with_hint(format!("first CAST the values to {wider}")))
}

pub(super) fn within_precision(values: &ArrayRef, what: &str) -> Result<ArrayRef> {
    check_digits(values).map(|()| values.clone()).map_err(|_| overflow(what, values.data_type()))
}
