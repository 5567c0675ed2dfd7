//! Arrow's PyCapsule interface, by which rows pass to and from other libraries without a copy.

use std::ffi::CStr;

use overhand_connectors::schema_to_write;
use overhand_sdk::arrow::array::{RecordBatch, RecordBatchIterator};
use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::arrow::error::ArrowError;
use overhand_sdk::arrow::ffi::FFI_ArrowSchema;
use overhand_sdk::arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use overhand_sdk::{Error, Result};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::Raise;

const STREAM: &CStr = c"arrow_array_stream";
const SCHEMA: &CStr = c"arrow_schema";

/// Call it without the GIL to read it: its producer takes that when it needs it.
pub(crate) fn import_stream(producer: &Bound<'_, PyAny>) -> PyResult<ArrowArrayStreamReader> {
    let capsule = producer.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`. This moves it out, and leaves it marked as released.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    let opened = producer.py().detach(|| ArrowArrayStreamReader::try_new(stream));
    let cure = "give a table or a data frame, and not a single column";
    opened
        .map_err(|why| {
            Error::invalid_argument(format!("cannot read the Arrow stream: {why}")).with_hint(cure)
        })
        .raise()
}

pub(crate) fn import_schema(producer: &Bound<'_, PyAny>) -> PyResult<Schema> {
    let capsule = producer.call_method0("__arrow_c_schema__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(SCHEMA))?;
    // SAFETY: a capsule of this name holds an `ArrowSchema`, which it owns for as long as it lives.
    Schema::try_from(unsafe { pointer.cast::<FFI_ArrowSchema>().as_ref() }).raise()
}

pub(crate) fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(schema).raise()?, SCHEMA)
}

pub(crate) fn export_stream<'py>(
    py: Python<'py>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    // Arrow aborts the process on an error whose text holds a NUL, which data can put there.
    let for_c = |error: Error| ArrowError::ExternalError(error.to_string().replace('\0', "\\0").into());
    let reader =
        RecordBatchIterator::new(batches.map(move |batch| batch.map_err(for_c)), schema_to_write(&schema));
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
}
