//! DataFusion's text encoders write something else for a value that they cannot spell: an error's text for a date,
//! `null` for NaN, and a decimal's first digits.

use datafusion::arrow::array::{Array, AsArray, Int64Array, RecordBatch, make_array};
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::types::check_digits;
use overhand_sdk::{Error, Result, type_name};

use super::Encoding;

/// Refuses the values that `encoding` would change.
pub(super) fn check(batch: &RecordBatch, encoding: &Encoding) -> Result<()> {
    let has_nan = !matches!(encoding, Encoding::Json(_));
    let is_text = matches!(encoding, Encoding::Csv(_) | Encoding::Json(_));
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let checked =
            check_digits(column).and_then(|()| if is_text { check_text(column, has_nan) } else { Ok(()) });
        checked.map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
    }
    Ok(())
}

fn check_text(values: &dyn Array, has_nan: bool) -> Result<()> {
    let refuse =
        |what: String| Err(Error::invalid_data(what).with_hint("filter those rows out, or write Parquet"));
    match values.data_type() {
        float if float.is_floating() && !has_nan => {
            let numbers = cast(values, &DataType::Float64)?;
            match numbers.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite) {
                true => Ok(()),
                false => refuse("it holds NaN or infinity, which JSON cannot".into()),
            }
        }
        time @ (DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)) => {
            let counts = cast(values, &DataType::Int64)?;
            let counts = counts.as_primitive::<Int64Type>();
            let ends = cast(&Int64Array::from(vec![min(counts), max(counts)]), time)?;
            let spelling =
                ArrayFormatter::try_new(&ends, &const { FormatOptions::new().with_display_error(false) })?;
            match (0..ends.len()).all(|end| spelling.value(end).try_to_string().is_ok()) {
                true => Ok(()),
                false => refuse(format!("a value is beyond the range that {} has as text", type_name(time))),
            }
        }
        _ => values
            .to_data()
            .child_data()
            .iter()
            .try_for_each(|child| check_text(&make_array(child.clone()), has_nan)),
    }
}
