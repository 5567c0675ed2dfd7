//! Rows in memory.

use maud::html;
use overhand_cli::terminal::{cells, counted, lay_out};
use overhand_connectors::JsonRecords;
use overhand_sdk::arrow::array::{LargeStringArray, RecordBatch, RecordBatchReader};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::types::type_name_of;
use overhand_sdk::{Options, Result};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::capsule::{export_schema, export_stream, import_stream};
use crate::errors::Raise;
use crate::schema::Schema;
use crate::values;

const ROWS_SHOWN: usize = 10;
const DEFAULT_WIDTH: usize = 100;
const MAX_CELL_CHARACTERS: usize = 100;

/// Rows in memory. pyarrow, Polars, pandas and DuckDB take them without a copy.
#[pyclass(frozen, module = "overhand")]
pub(crate) struct Table {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: Vec<RecordBatch>,
}

impl Table {
    pub(crate) fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }

    fn first(&self, mut rows: usize) -> Vec<RecordBatch> {
        let slice = |batch: &RecordBatch| {
            let taken = batch.num_rows().min(rows);
            rows -= taken;
            batch.slice(0, taken)
        };
        self.batches.iter().map(slice).filter(|batch| batch.num_rows() > 0).collect()
    }

    fn size(&self) -> String {
        format!(
            "{}, {}",
            counted(self.__len__() as u64, "row"),
            counted(self.schema.fields().len() as u64, "column")
        )
    }
}

#[pymethods]
impl Table {
    #[new]
    pub(crate) fn new(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let reader = import_stream(data)?;
        Ok(Self {
            schema: reader.schema(),
            batches: data.py().detach(|| reader.collect::<Result<_, _>>()).raise()?,
        })
    }

    /// Plain Python rows come as JSON, whose reader knows every type and refuses what does not fit.
    #[staticmethod]
    fn _from_json(py: Python<'_>, rows: Vec<String>, schema: &Schema) -> PyResult<Self> {
        let decode =
            || JsonRecords::new(schema.0.clone(), &Options::default())?.decode(&LargeStringArray::from(rows));
        py.detach(decode).map(Self::of).raise()
    }

    /// Its columns.
    #[getter]
    fn schema(&self) -> Schema {
        Schema(self.schema.clone())
    }

    /// A dict for each row. A time with a zone is in UTC.
    fn to_pylist<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut all = Vec::new();
        for batch in &self.batches {
            py.check_signals()?;
            all.extend(values::rows(py, self.schema.fields(), batch.columns(), batch.num_rows())?);
        }
        Ok(all)
    }

    fn _text(&self, rows: usize) -> PyResult<String> {
        lay_out(
            &self.schema,
            &self.first(rows),
            Some(overhand_cli::terminal::width().unwrap_or(DEFAULT_WIDTH)),
        )
        .raise()
    }

    fn _html(&self, rows: usize, caption: &str) -> PyResult<String> {
        let (fields, mut lines) = (self.schema.fields(), Vec::new());
        for batch in self.first(rows) {
            let columns = fields.iter().zip(batch.columns()).map(|(field, column)| cells(field, column));
            let columns = columns.collect::<Result<Vec<_>>>().raise()?;
            let cut = |cell: &String| match cell.char_indices().nth(MAX_CELL_CHARACTERS) {
                Some((end, _)) => format!("{}…", &cell[..end]),
                None => cell.clone(),
            };
            lines.extend(
                (0..batch.num_rows())
                    .map(|row| Vec::from_iter(columns.iter().map(|column| cut(&column[row])))),
            );
        }
        let page = html! {
            table {
                thead { tr { @for field in fields { th { (field.name()) br; small { (type_name_of(field)) } } } } }
                tbody { @for line in lines { tr { @for cell in line { td { (cell) } } } } }
            }
            small { (caption) }
        };
        Ok(page.into_string())
    }

    fn _repr_html_(&self) -> PyResult<String> {
        self._html(ROWS_SHOWN, &self.size())
    }

    fn __repr__(&self) -> PyResult<String> {
        Ok(self._text(ROWS_SHOWN)? + &self.size())
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, &self.schema)
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface leaves it to the consumer to cast.
        drop(requested_schema);
        export_stream(py, self.schema.clone(), self.batches.clone().into_iter().map(Ok))
    }
}
