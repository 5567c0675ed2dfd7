//! Columns, and holding the batches that Python code gives to them.

use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::{self, DataType, Field, SchemaRef};
use overhand_sdk::types::{describe_columns, type_name_of};
use overhand_sdk::{Error, Result, column_index, parse_schema, type_name};
use overhand_shuffle::internal::batch_of;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::capsule::{export_schema, import_schema};
use crate::errors::Raise;

/// Names and types of columns: from SQL's text, or from any Arrow schema.
#[pyclass(frozen, eq, module = "overhand")]
#[derive(PartialEq)]
pub(crate) struct Schema(pub(crate) SchemaRef);

#[pymethods]
impl Schema {
    #[new]
    fn new(columns: &Bound<'_, PyAny>) -> PyResult<Self> {
        match columns.extract::<String>() {
            Ok(text) => parse_schema(&text).map(Self).raise(),
            Err(_) if columns.hasattr("__arrow_c_schema__")? => Ok(Self(Arc::new(import_schema(columns)?))),
            Err(_) => Err(Error::invalid_argument("this is no schema")
                .with_hint("give text such as \"id BIGINT, name TEXT\", or a pyarrow schema"))
            .raise(),
        }
    }

    /// The columns' names.
    #[getter]
    fn names(&self) -> Vec<String> {
        self.0.fields().iter().map(|field| field.name().clone()).collect()
    }

    /// The columns' types, as SQL spells them.
    #[getter]
    fn types(&self) -> Vec<String> {
        self.0.fields().iter().map(|field| type_name_of(field)).collect()
    }

    /// These columns, in this order.
    fn select(&self, names: Vec<String>) -> PyResult<Self> {
        let positions =
            names.iter().map(|name| column_index(&self.0, name)).collect::<Result<Vec<_>>>().raise()?;
        Ok(Self(Arc::new(self.0.project(&positions).raise()?)))
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, &self.0)
    }

    fn __repr__(&self) -> String {
        format!("Schema({})", describe_columns(self.0.fields()))
    }
}

/// The columns `wanted` of `batch`, found by name. One that is not even in `whole` is refused, since it would be lost.
pub(crate) fn conform(
    batch: &RecordBatch,
    wanted: &SchemaRef,
    whole: &datatypes::Schema,
) -> Result<RecordBatch> {
    let given = batch.schema_ref();
    if given == wanted {
        return Ok(batch.clone());
    }
    if let Some(extra) = given.fields().iter().find(|field| whole.fields().find(field.name()).is_none()) {
        return Err(Error::invalid_data(format!(
            "a batch has a column `{}`, which the schema has not",
            extra.name()
        ))
        .with_hint("give a schema with all of the columns"));
    }
    let column = |field: &Arc<Field>| {
        let at = column_index(given, field.name()).map_err(|error| error.at("a batch lacks a column"))?;
        converted(batch.column(at), field.data_type()).ok_or_else(|| {
            let (own, promised) = (type_name_of(given.field(at)), type_name_of(field));
            Error::invalid_data(format!(
                "a batch has the column `{}` as {own}, and its values do not fit {promised}",
                field.name()
            ))
            .with_hint("give every batch the same types, or a schema that holds them all")
        })
    };
    batch_of(wanted, wanted.fields().iter().map(column).collect::<Result<_>>()?, batch.num_rows())
}

/// `None` if any value would change, or come to mean something else.
fn converted(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let (from, strict) = (values.data_type(), CastOptions { safe: false, ..CastOptions::default() });
    let kind =
        |own: &DataType| if own.is_numeric() { String::new() } else { type_name(own).replace("(9)", "") };
    if from == to {
        return Some(values.clone());
    }
    if from.is_null() || (from.is_string() && to.is_string()) {
        return cast_with_options(values, to, &strict).ok();
    }
    let cast = cast_with_options(values, to, &strict).ok().filter(|_| kind(from) == kind(to))?;
    (*cast_with_options(&cast, from, &strict).ok()? == **values).then_some(cast)
}
