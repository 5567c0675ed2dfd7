//! A column of bytes in which each value is one object, as the records of a stream are.

use jiter::Jiter;
use overhand_sdk::arrow::array::{Array, AsArray, RecordBatch, make_array};
use overhand_sdk::arrow::compute::{cast, concat_batches};
use overhand_sdk::arrow::datatypes::{DataType, SchemaRef};
use overhand_sdk::{Error, MemoryQuota, Options, Result, type_name};

use super::fault::Outcome;
use super::quick::after_spaces;
use super::reader::{RowSink, push_row};
use super::rows::{Decoding, Rows};
use super::sample::Sample;
use super::settings::{RECORD_OPTIONS, Settings};
use crate::columns::convert::decoded_type;

const SOURCE: &str = "the records";

/// Turns a column of text or bytes into rows, by the rules for [JSON files](super::Json). A null gives a row of nulls.
///
/// ```
/// use overhand_connectors::JsonRecords;
/// use overhand_sdk::arrow::array::StringArray;
/// use overhand_sdk::{Options, parse_schema};
///
/// let decoder = JsonRecords::new(parse_schema("id BIGINT, price DECIMAL(10,2)")?, &Options::default())?;
/// let records = StringArray::from(vec![r#"{"id": 1, "price": 0.10}"#, r#"{"id": "x"}"#]);
///
/// let (rows, bad) = decoder.decode_good(&records)?;
/// assert_eq!((rows.num_rows(), bad[0].0), (1, 1));
/// assert!(decoder.decode(&records).unwrap_err().message().starts_with("record 1: key `id`"));
/// # overhand_sdk::Result::<()>::Ok(())
/// ```
#[derive(Debug, Clone)]
pub struct JsonRecords {
    decoding: Decoding,
    warnings: Vec<String>,
}

fn settings(options: &Options) -> Result<Settings> {
    options.allow_only(RECORD_OPTIONS).and_then(|()| Settings::new(options))
}

/// Calls `visit` with the position and the bytes of each record.
fn for_each(records: &dyn Array, mut visit: impl FnMut(usize, Option<&[u8]>) -> Result<()>) -> Result<()> {
    let own = decoded_type(records.data_type());
    if !own.is_string() && !own.is_binary() && !own.is_null() {
        return Err(Error::invalid_argument(format!(
            "JSON is read from TEXT or BINARY, not from {}",
            type_name(&own)
        )));
    }
    let bytes = cast(&cast(&make_array(records.to_data()), &own)?, &DataType::BinaryView)?;
    bytes.as_binary_view().iter().enumerate().try_for_each(|(at, record)| visit(at, record))
}

/// Gives `rows` the one object of `record`, or nothing.
fn push_record(rows: &mut impl RowSink, record: &[u8]) -> Outcome {
    let (before, mut json) = (rows.len(), Jiter::new(record).with_allow_inf_nan());
    match rows.push_usual(record) {
        Some(len) if after_spaces(&record[len..]).is_empty() => return Ok(()),
        Some(_) => rows.truncate(before),
        None => {}
    }
    push_row(rows, &mut json).and_then(|()| Ok(json.finish()?)).inspect_err(|_| rows.truncate(before))
}

impl JsonRecords {
    /// Reads the keys that `schema` names. Of the options for files it takes `date_format`, `epoch_unit` and `duplicate_keys`.
    pub fn new(schema: SchemaRef, options: &Options) -> Result<Self> {
        Self::of(&Sample::new(&settings(options)?, Some(&schema), false)?, Some(schema))
    }

    /// Finds the schema of `sample`, passing over the records that are no objects. It takes `text_columns` too.
    /// A later record with another key is a bad one.
    pub fn infer(sample: &dyn Array, options: &Options) -> Result<Self> {
        let mut seen = Sample::new(&settings(options)?, None, true)?;
        loop {
            seen.start_file(usize::MAX);
            for_each(sample, |_, record| {
                // A bad record says nothing of the types.
                let _ = record.map(|record| push_record(&mut seen, record));
                Ok(())
            })?;
            seen.end_file(SOURCE);
            if !seen.starts_over() {
                return Self::of(&seen, None);
            }
        }
    }

    fn of(sample: &Sample, given: Option<SchemaRef>) -> Result<Self> {
        let (decoding, warnings) = sample.finish(given, SOURCE)?;
        let decoder = Self { decoding, warnings };
        decoder.decode(&overhand_sdk::arrow::array::NullArray::new(0)).map(|_| decoder)
    }

    /// The columns that it gives.
    pub fn schema(&self) -> SchemaRef {
        self.decoding.schema.clone()
    }

    /// What may be amiss with an inferred schema.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A row for each record. The error names the first bad one, counting from 0.
    pub fn decode(&self, records: &dyn Array) -> Result<RecordBatch> {
        self.decode_with(records, |at, error| Err(error.at(format_args!("record {at}"))))
    }

    /// A row for each good record, and the position and the error of each other one.
    pub fn decode_good(&self, records: &dyn Array) -> Result<(RecordBatch, Vec<(usize, Error)>)> {
        let mut bad = Vec::new();
        let good = self.decode_with(records, |at, error| {
            bad.push((at, error));
            Ok(())
        })?;
        Ok((good, bad))
    }

    /// As [`decode_good`](Self::decode_good), for values that are in no array.
    #[cfg(feature = "kafka")]
    pub(crate) fn decode_values(&self, values: &[&[u8]]) -> Result<(RecordBatch, Vec<(usize, Error)>)> {
        let (mut rows, mut bad) = (self.empty_rows()?, Vec::new());
        for (at, value) in values.iter().enumerate() {
            match push_record(&mut rows, value) {
                Err(fault) if fault.is_fatal => return Err(fault.into_error()),
                pushed => bad.extend(pushed.err().map(|fault| (at, fault.into_error()))),
            }
        }
        Ok((self.batch_of(rows)?, bad))
    }

    /// Holds the schema to the first `values` of `source`, as to the first rows of a file, and gives the warnings.
    #[cfg(feature = "kafka")]
    pub(crate) fn check(&self, values: &[&[u8]], source: &str) -> Result<Vec<String>> {
        let settings = &self.decoding.settings;
        let mut seen = Sample::new(settings, Some(&self.decoding.schema), true)?;
        seen.start_file(usize::MAX);
        for value in values.iter().take(settings.text.infer_rows) {
            // Decoding reports a bad record.
            let _ = push_record(&mut seen, value);
        }
        seen.finish(Some(self.schema()), source).map(|(_, warnings)| warnings)
    }

    fn decode_with(
        &self,
        records: &dyn Array,
        mut on_bad: impl FnMut(usize, Error) -> Result<()>,
    ) -> Result<RecordBatch> {
        let mut rows = self.empty_rows()?;
        for_each(records, |at, record| {
            let before = rows.len();
            let pushed = match record {
                Some(record) => push_record(&mut rows, record),
                None => rows.push_empty().inspect_err(|_| rows.truncate(before)),
            };
            pushed.or_else(|fault| {
                if fault.is_fatal { Err(fault.into_error()) } else { on_bad(at, fault.into_error()) }
            })
        })?;
        self.batch_of(rows)
    }

    fn empty_rows(&self) -> Result<Rows> {
        let all = Vec::from_iter(0..self.decoding.schema.fields().len());
        self.decoding.rows(&all, self.schema(), &MemoryQuota::default())
    }

    fn batch_of(&self, mut rows: Rows) -> Result<RecordBatch> {
        match &rows.finish()?[..] {
            [only] => Ok(only.clone()),
            several => Ok(concat_batches(&self.schema(), several)?),
        }
    }
}
