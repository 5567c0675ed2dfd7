//! Arrow's values as Python's.

use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{DataType, Field, Fields, Int64Type, TimeUnit};
use overhand_sdk::types::is_uuid;
use overhand_sdk::{Error, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};

use crate::errors::Raise;

type Object<'py> = Bound<'py, PyAny>;

/// `value`, as one of the column `field`. `None` if Python has no such value, as for nanoseconds or the year 10000.
pub(crate) fn exact<'py>(py: Python<'py>, value: &Value, field: &Field) -> PyResult<Option<Object<'py>>> {
    let make = |name: &str, number: Object<'py>| {
        Ok(Some(py.import("overhand._values")?.call_method1(name, (number,))?).filter(|made| !made.is_none()))
    };
    let own = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    match (value, own) {
        (Value::Null, _) => Ok(Some(py.None().into_bound(py))),
        (Value::Boolean(truth), _) => truth.into_bound_py_any(py).map(Some),
        (Value::Int(number), _) => number.into_bound_py_any(py).map(Some),
        (Value::Decimal { unscaled, scale: 0 }, DataType::UInt64) => unscaled.into_bound_py_any(py).map(Some),
        (Value::Decimal { unscaled, scale }, _) => {
            make("decimal", format!("{unscaled}E-{scale}").into_bound_py_any(py)?)
        }
        (Value::Float(number), _) => number.into_bound_py_any(py).map(Some),
        (Value::Text(text), _) => text.into_bound_py_any(py).map(Some),
        (Value::Binary(bytes), _) if is_uuid(field) => make("uuid", PyBytes::new(py, bytes).into_any()),
        (Value::Binary(bytes), _) => Ok(Some(PyBytes::new(py, bytes).into_any())),
        (Value::Date(days), DataType::Date32) => make("date", days.into_bound_py_any(py)?),
        (Value::Timestamp(nanos), DataType::Timestamp(_, Some(_))) => {
            make("instant", nanos.into_bound_py_any(py)?)
        }
        (Value::Timestamp(nanos), DataType::Timestamp(..) | DataType::Date64) => {
            make("timestamp", nanos.into_bound_py_any(py)?)
        }
        (Value::Time(nanos), _) => make("time", nanos.into_bound_py_any(py)?),
        _ => Ok(None),
    }
}

/// A dict for each of `rows` rows.
pub(crate) fn rows<'py>(
    py: Python<'py>,
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
) -> PyResult<Vec<Object<'py>>> {
    let dicts = Vec::from_iter((0..rows).map(|_| PyDict::new(py)));
    for (field, values) in fields.iter().zip(columns) {
        let name = field.name().into_bound_py_any(py)?;
        dicts
            .iter()
            .zip(column(py, field, values)?)
            .try_for_each(|(dict, value)| dict.set_item(&name, value))?;
    }
    Ok(dicts.into_iter().map(Bound::into_any).collect())
}

fn column<'py>(py: Python<'py>, field: &Field, values: &ArrayRef) -> PyResult<Vec<Object<'py>>> {
    let each = |make: &dyn Fn(usize) -> PyResult<Object<'py>>| {
        (0..values.len())
            .map(|row| if values.is_null(row) { Ok(py.None().into_bound(py)) } else { make(row) })
            .collect()
    };
    let decoded =
        |to: &DataType| column(py, &field.clone().with_data_type(to.clone()), &cast(values, to).raise()?);
    match values.data_type() {
        DataType::Dictionary(_, own) => decoded(own),
        DataType::RunEndEncoded(_, own) => decoded(own.data_type()),
        DataType::List(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => decoded(&DataType::LargeList(item.clone())),
        DataType::LargeList(item) => each(&|row| {
            Ok(PyList::new(py, column(py, item, &values.as_list::<i64>().value(row))?)?.into_any())
        }),
        DataType::Struct(fields) => {
            let all = rows(py, fields, values.as_struct().columns(), values.len())?;
            each(&|row| Ok(all[row].clone()))
        }
        DataType::Map(..) => each(&|row| {
            let (entries, dict) = (values.as_map().value(row), PyDict::new(py));
            let [keys, items] = [0, 1].map(|at| column(py, &entries.fields()[at], entries.column(at)));
            keys?.into_iter().zip(items?).try_for_each(|(key, item)| dict.set_item(key, item))?;
            Ok(dict.into_any())
        }),
        DataType::Duration(unit) => {
            let (counts, make) = (cast(values, &DataType::Int64).raise()?, py.import("overhand._values")?);
            let nanos = |row| i128::from(counts.as_primitive::<Int64Type>().value(row)) * nanos_per(*unit);
            each(&|row| {
                let made = make.call_method1("duration", (nanos(row),))?;
                Some(made).filter(|made| !made.is_none()).ok_or_else(|| inexact(field)).raise()
            })
        }
        _ => each(&|row| {
            let found =
                Value::from_array(values, row).map(|value| exact(py, &value, field)).transpose()?.flatten();
            found.ok_or_else(|| inexact(field)).raise()
        }),
    }
}

fn nanos_per(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn inexact(field: &Field) -> Error {
    let (name, own) = (field.name(), overhand_sdk::type_name(field.data_type()));
    Error::unsupported(format!("column `{name}` has a {own} that Python cannot hold exactly"))
        .with_hint("cast the column, as to TIMESTAMP or TEXT, or use to_arrow")
}
