//! The window functions, and their arithmetic.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use overhand_sdk::type_name;
use overhand_streaming::internal::{Nanos, nanos_per_unit};

const NANOS_PER_DAY: Nanos = 86_400_000_000_000;
/// A day in minutes fits. Each row is copied for each of its windows.
const MAX_WINDOWS_PER_ROW: i64 = 2_000;

static SIGNATURE: Signature = Signature {
    type_signature: TypeSignature::UserDefined,
    volatility: Volatility::Immutable,
    parameter_names: None,
};

/// Each takes a time and then its intervals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum WindowFunction {
    /// One window.
    Tumble,
    /// Stands for each of [`Self::HopList`], which a rule puts in its place.
    Hop,
    /// A list of windows.
    HopList,
    /// Stands for [`Sessions`](super::Sessions), which a rule puts in its place.
    Session,
    /// The same on a stream, where the rule leaves it to an operator.
    StreamSession,
}

impl WindowFunction {
    /// Those that SQL can call.
    pub fn for_users() -> [Arc<ScalarUDF>; 3] {
        [Self::Tumble, Self::Hop, Self::Session].map(|own| Arc::new(own.into()))
    }

    /// For another process, which gets only the name.
    pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
        [Self::Tumble, Self::Hop, Self::HopList, Self::Session]
            .into_iter()
            .find(|own| own.name() == name)
            .map(|own| Arc::new(own.into()))
    }

    pub(crate) fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }

    /// The function that `expr` calls, under any alias, and its arguments.
    pub(crate) fn of(expr: &Expr) -> Option<(Self, &[Expr])> {
        match expr {
            Expr::Alias(alias) => Self::of(&alias.expr),
            Expr::ScalarFunction(call) => {
                Some((*(&**call.func.inner() as &dyn Any).downcast_ref::<Self>()?, &call.args))
            }
            _ => None,
        }
    }

    fn usage(self) -> &'static str {
        match self {
            Self::Tumble => "tumble(time, INTERVAL '1 minute')",
            Self::Hop | Self::HopList => {
                "hop(time, size, slide), as in hop(t, INTERVAL '1 hour', INTERVAL '5 minutes')"
            }
            Self::Session | Self::StreamSession => "session(time, INTERVAL '30 minutes')",
        }
    }
}

/// `None` for one with months, whose length varies. A day is 24 hours.
pub(crate) fn interval_nanos(interval: &ScalarValue) -> Option<Nanos> {
    match interval.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).ok()? {
        ScalarValue::IntervalMonthDayNano(Some(own)) if own.months == 0 => {
            Some(Nanos::from(own.days) * NANOS_PER_DAY + Nanos::from(own.nanoseconds))
        }
        _ => None,
    }
}

/// A window's size, slide or gap, in the unit of `time`.
pub(crate) fn in_units(interval: &ScalarValue, time: &DataType) -> Result<i64> {
    let unit = nanos_per_unit(time);
    match interval_nanos(interval).filter(|nanos| *nanos > 0) {
        Some(nanos) if nanos % unit != 0 => {
            plan_err!("a window's interval is finer than its time, which is {}", type_name(time))
        }
        Some(nanos) if let Ok(length) = i64::try_from(nanos / unit) => Ok(length),
        _ => {
            plan_err!("a window's interval is above 0, and in days or less: for months, group by date_trunc")
        }
    }
}

pub(super) fn window_fields(time: &DataType) -> Fields {
    ["start", "end"].into_iter().map(|name| Field::new(name, time.clone(), true)).collect()
}

/// The windows from `starts` to `ends`, which count units of `time`.
pub(crate) fn windows_of(starts: &Int64Array, ends: &Int64Array, time: &DataType) -> Result<ArrayRef> {
    let columns = vec![cast(starts, time)?, cast(ends, time)?];
    Ok(Arc::new(StructArray::try_new(window_fields(time), columns, ends.nulls().cloned())?))
}

pub(super) fn too_late() -> datafusion::error::DataFusionError {
    exec_datafusion_err!("a window lies outside the times that its type can hold")
}

fn windows_from(starts: &Int64Array, size: i64, time: &DataType) -> Result<ArrayRef> {
    windows_of(starts, &starts.try_unary(|start| start.checked_add(size).ok_or_else(too_late))?, time)
}

/// A call's intervals, in the unit of `time`.
fn lengths_of(intervals: &[&ScalarValue], time: &DataType) -> Result<Vec<i64>> {
    let lengths = intervals.iter().map(|interval| in_units(interval, time)).collect::<Result<Vec<_>>>()?;
    match lengths[..] {
        [size, slide] if slide > size || size / slide > MAX_WINDOWS_PER_ROW => {
            plan_err!(
                "in hop(time, size, slide), the size is from 1 to {MAX_WINDOWS_PER_ROW} times the slide"
            )
        }
        _ => Ok(lengths),
    }
}

fn hop_list(times: &Int64Array, size: i64, slide: i64, time: &DataType) -> Result<ArrayRef> {
    let (mut starts, mut counts) = (Vec::new(), Vec::new());
    for own in times {
        let before = starts.len();
        if let Some(own) = own {
            let after = own.checked_sub(size).ok_or_else(too_late)?;
            starts.extend((after + (slide - after.rem_euclid(slide))..=own).step_by(slide as usize));
        }
        counts.push(starts.len() - before);
    }
    let windows = windows_from(&starts.into(), size, time)?;
    let item = Field::new_list_field(windows.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(
        item.into(),
        OffsetBuffer::from_lengths(counts),
        windows,
        times.nulls().cloned(),
    )?))
}

impl ScalarUDFImpl for WindowFunction {
    fn name(&self) -> &str {
        match self {
            Self::Tumble => "tumble",
            Self::Hop => "hop",
            Self::HopList => "hop_list",
            Self::Session | Self::StreamSession => "session",
        }
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let intervals = if matches!(self, Self::Hop | Self::HopList) { 2 } else { 1 };
        let is_interval = |own: &DataType| matches!(own, DataType::Interval(_)) || own.is_string();
        let time = match types {
            [_, rest @ ..] if rest.len() != intervals || !rest.iter().all(is_interval) => None,
            [time @ DataType::Timestamp(..), ..] => Some(time.clone()),
            [DataType::Date32 | DataType::Date64 | DataType::Null, ..] => {
                Some(DataType::Timestamp(TimeUnit::Microsecond, None))
            }
            _ => None,
        };
        let Some(time) = time else {
            return plan_err!("write it as {}, where the time is a TIMESTAMP", self.usage());
        };
        Ok([time]
            .into_iter()
            .chain(vec![DataType::Interval(IntervalUnit::MonthDayNano); intervals])
            .collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let window = DataType::Struct(window_fields(&self.coerce_types(types)?[0]));
        Ok(if *self == Self::HopList { DataType::new_list(window, true) } else { window })
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types = Vec::from_iter(call.arg_fields.iter().map(|field| field.data_type().clone()));
        // A stream must not wait for its first row to refuse them.
        if let Some(intervals) = call.scalar_arguments.iter().skip(1).copied().collect::<Option<Vec<_>>>() {
            lengths_of(&intervals, &self.coerce_types(&types)?[0])?;
        }
        Ok(Field::new(self.name(), self.return_type(&types)?, true).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [time, intervals @ ..] = &call.args[..] else { return exec_err!("write it as {}", self.usage()) };
        let (time_type, times) =
            (time.data_type(), cast(&time.to_array(call.number_rows)?, &DataType::Int64)?);
        let constants = intervals.iter().map(|interval| match interval {
            ColumnarValue::Scalar(interval) => Ok(interval),
            ColumnarValue::Array(_) => exec_err!("a window's interval is a constant"),
        });
        let lengths = lengths_of(&constants.collect::<Result<Vec<_>>>()?, &time_type)?;
        let times = times.as_primitive::<Int64Type>();
        let windows = match (self, &lengths[..]) {
            (Self::Tumble, [size]) => {
                let starts =
                    times.try_unary(|own| own.checked_sub(own.rem_euclid(*size)).ok_or_else(too_late))?;
                windows_from(&starts, *size, &time_type)
            }
            (Self::HopList, [size, slide]) => hop_list(times, *size, *slide, &time_type),
            _ => exec_err!("{} stands only as a key of GROUP BY", self.name()),
        };
        windows.map(ColumnarValue::Array)
    }
}
