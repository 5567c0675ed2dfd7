//! From records to rows: Spark's columns, or the fields of each value.

use std::fs::File;
use std::sync::Arc;

use krafka::ConsumerRecord;
use overhand_sdk::arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, RecordBatch, RecordBatchOptions, StringArray,
    StructArray, TimestampMillisecondArray, UInt32Array,
};
use overhand_sdk::arrow::buffer::OffsetBuffer;
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options, take};
use overhand_sdk::arrow::datatypes::{Field, FieldRef, Fields, Schema, SchemaRef};
use overhand_sdk::{Error, Options, Result, ScanRequest, column_index, unknown_name};

use super::address::Address;
use super::avro::AvroRecords;
use crate::JsonRecords;
use crate::columns::convert::adapt;
use crate::csv::records::CsvRecords;
use crate::files::rejects::{Rejected, Rejects};

/// Spark's columns. Beside decoded values, each is had by giving the schema its name after a `_`.
const RECORD_COLUMNS: [&str; 7] = ["key", "value", "topic", "partition", "offset", "timestamp", "headers"];

enum ValueFormat {
    Raw,
    Json(Options),
    Csv(Arc<CsvRecords>),
    Avro(Arc<AvroRecords>),
}

/// How the records of one table or stream become rows.
pub(super) struct RowFormat {
    pub(super) schema: SchemaRef,
    values: ValueFormat,
    rejects: Option<(String, File)>,
}

type DecodeValues = Box<dyn Fn(&[&[u8]]) -> Result<(RecordBatch, Vec<(usize, Error)>)> + Send + Sync>;

/// Makes the columns that one scan asks for.
pub(super) struct RowDecoder {
    format: Arc<RowFormat>,
    request: ScanRequest,
    values: Option<DecodeValues>,
}

fn record_column(name: &str, records: &[&ConsumerRecord]) -> Result<ArrayRef> {
    let each = || records.iter();
    Ok(match name {
        "key" => Arc::new(BinaryArray::from_iter(each().map(|record| record.key.as_deref()))),
        "value" => Arc::new(BinaryArray::from_iter(each().map(|record| record.value.as_deref()))),
        "topic" => Arc::new(StringArray::from_iter_values(each().map(|record| &*record.topic))),
        "partition" => Arc::new(Int32Array::from_iter_values(each().map(|record| record.partition))),
        "offset" => Arc::new(Int64Array::from_iter_values(each().map(|record| record.offset))),
        "timestamp" => {
            let times = each().map(|record| (record.timestamp >= 0).then_some(record.timestamp));
            Arc::new(TimestampMillisecondArray::from_iter(times).with_timezone("UTC"))
        }
        "headers" => {
            let headers = Vec::from_iter(each().flat_map(|record| &record.headers));
            let keys = StringArray::from_iter_values(headers.iter().map(|(key, _)| key));
            let values = BinaryArray::from_iter(headers.iter().map(|(_, value)| value.as_deref()));
            let columns = [("key", Arc::new(keys) as ArrayRef, true), ("value", Arc::new(values), true)];
            let pairs: ArrayRef =
                Arc::new(StructArray::from(RecordBatch::try_from_iter_with_nullable(columns)?));
            let offsets = OffsetBuffer::from_lengths(each().map(|record| record.headers.len()));
            Arc::new(ListArray::try_new(
                Field::new_list_field(pairs.data_type().clone(), true).into(),
                offsets,
                pairs,
                None,
            )?)
        }
        other => return Err(unknown_name("column", other, RECORD_COLUMNS)),
    })
}

fn record_schema() -> Result<SchemaRef> {
    let field = |name| Ok(Field::new(name, record_column(name, &[])?.data_type().clone(), true));
    Ok(Arc::new(Schema::new(RECORD_COLUMNS.into_iter().map(field).collect::<Result<Fields>>()?)))
}

fn metadata_name(field: &Field) -> Option<&str> {
    field.name().strip_prefix('_').filter(|name| RECORD_COLUMNS.contains(name))
}

/// The fields that come from the value.
fn in_value(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(Fields::from_iter(
        schema.fields().iter().filter(|field| metadata_name(field).is_none()).cloned(),
    )))
}

impl RowFormat {
    pub(super) fn new(address: &Address, given: Option<SchemaRef>) -> Result<Arc<Self>> {
        let is_of_records = |schema: &Schema| {
            schema.fields().iter().all(|field| RECORD_COLUMNS.contains(&field.name().as_str()))
        };
        let (schema, values) = match (address.options.get("value_format"), given) {
            (None, None) => (record_schema()?, ValueFormat::Raw),
            (Some("text"), None) => {
                let as_text = |field: &FieldRef| match field.data_type().is_binary() {
                    true => Field::new(field.name(), overhand_sdk::arrow::datatypes::DataType::Utf8, true),
                    false => field.as_ref().clone(),
                };
                (
                    Arc::new(Schema::new(Fields::from_iter(record_schema()?.fields().iter().map(as_text)))),
                    ValueFormat::Raw,
                )
            }
            (None | Some("text"), Some(schema)) if is_of_records(&schema) => (schema, ValueFormat::Raw),
            (None | Some("json" | "jsonl"), Some(schema)) => {
                let options =
                    address.options_among(&["date_format", "epoch_unit", "duplicate_keys", "missing_keys"]);
                JsonRecords::new(in_value(&schema), &options)?;
                (schema, ValueFormat::Json(options))
            }
            (Some("csv"), Some(schema)) => {
                let options = address.options_among(&["date_format", "delimiter", "quote", "null"]);
                (schema.clone(), ValueFormat::Csv(Arc::new(CsvRecords::new(in_value(&schema), &options)?)))
            }
            (Some("avro"), given) => {
                let records = AvroRecords::new(&address.options)?;
                let written = records.schema()?;
                let loosened =
                    written.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
                let schema = given.unwrap_or_else(|| Arc::new(Schema::new(Fields::from_iter(loosened))));
                in_value(&schema)
                    .fields()
                    .iter()
                    .try_for_each(|field| column_index(&written, field.name()).map(drop))?;
                (schema, ValueFormat::Avro(Arc::new(records)))
            }
            (Some(format @ ("json" | "jsonl" | "csv")), None) => {
                return Err(Error::invalid_argument(format!("values in {format} need a schema"))
                    .at(&address.name)
                    .with_hint("give their columns, as in --schema NAME='id BIGINT, at TIMESTAMP'"));
            }
            (Some("text"), Some(_)) => {
                return Err(Error::invalid_argument(format!(
                    "text has only the columns {}",
                    RECORD_COLUMNS.join(", ")
                ))
                .at(&address.name));
            }
            (Some(other), _) => {
                return Err(unknown_name("value format", other, ["json", "csv", "avro", "text"]));
            }
        };
        // Held open, so that each scan adds to the file and none empties it.
        let rejects = address
            .options
            .get("rejects")
            .map(|path| Ok::<_, Error>((path.to_owned(), Rejects::keep(path)?)));
        Ok(Arc::new(Self { schema, values, rejects: rejects.transpose()? }))
    }

    /// Whether a schema that does not fit its values could go unnoticed, without [`check`](Self::check).
    pub(super) fn needs_check(&self) -> bool {
        matches!(self.values, ValueFormat::Json(_))
    }

    /// What is amiss with the schema, going by the first `records` of `source`.
    pub(super) fn check(&self, records: &[ConsumerRecord], source: &str) -> Result<Vec<String>> {
        let ValueFormat::Json(options) = &self.values else { return Ok(Vec::new()) };
        let values = Vec::from_iter(records.iter().filter_map(|record| record.value.as_deref()));
        let with_own_column = |warning: String| match RECORD_COLUMNS
            .iter()
            .find(|name| warning.contains(&format!("`{name}` is in none")))
        {
            Some(name) => format!("{warning}; the record's own {name} is `_{name}`"),
            None => warning,
        };
        let warnings = JsonRecords::new(in_value(&self.schema), options)?.check(&values, source)?;
        Ok(warnings.into_iter().map(with_own_column).collect())
    }

    pub(super) fn decoder(self: &Arc<Self>, request: &ScanRequest) -> Result<RowDecoder> {
        // Which records are set aside must not depend on which columns are asked for.
        let fields = in_value(if self.rejects.is_some() { &self.schema } else { &request.schema });
        let values: Option<DecodeValues> = match &self.values {
            ValueFormat::Raw => None,
            ValueFormat::Json(options) => {
                let records = JsonRecords::new(fields, options)?;
                Some(Box::new(move |values| records.decode_values(values)))
            }
            ValueFormat::Csv(records) => {
                let records = records.clone();
                Some(Box::new(move |values| records.decode(values)))
            }
            ValueFormat::Avro(records) => {
                let records = records.clone();
                Some(Box::new(move |values| records.decode(values)))
            }
        };
        Ok(RowDecoder { format: self.clone(), request: request.clone(), values })
    }
}

fn place_of(record: &ConsumerRecord) -> String {
    format!("`{}`, partition {}", record.topic, record.partition)
}

impl RowDecoder {
    pub(super) fn decode(&self, records: &[ConsumerRecord]) -> Result<RecordBatch> {
        let bytes = |record: &ConsumerRecord| {
            [&record.key, &record.value].into_iter().flatten().map(|own| own.len() as u64).sum::<u64>()
        };
        self.request.metrics.add_bytes_read(records.iter().map(bytes).sum());
        let (mut good, mut decoded) = (Vec::from_iter(records), None);
        if let Some(decode) = &self.values {
            let (rows, bad) =
                decode(&Vec::from_iter(records.iter().filter_map(|record| record.value.as_deref())))?;
            let with_values =
                Vec::from_iter(records.iter().filter(|record| !bad.is_empty() && record.value.is_some()));
            let bad = Vec::from_iter(bad.into_iter().map(|(at, error)| (with_values[at], error)));
            good.retain(|record| bad.binary_search_by_key(&record.offset, |(own, _)| own.offset).is_err());
            self.set_aside(bad)?;
            decoded = Some(rows);
        }
        self.assemble(&good, decoded.as_ref())
            .or_else(|error| self.without_misfits(&good, decoded.as_ref(), error))
    }

    /// `decoded` has a row for each record that has a value. A tombstone gives nulls.
    fn assemble(&self, records: &[&ConsumerRecord], decoded: Option<&RecordBatch>) -> Result<RecordBatch> {
        let tombstones = decoded.filter(|rows| rows.num_rows() < records.len()).map(|_| {
            let mut rows = 0..;
            UInt32Array::from_iter(
                records.iter().map(|record| record.value.as_ref().and_then(|_| rows.next())),
            )
        });
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for field in self.request.schema.fields() {
            let column = match decoded.filter(|_| metadata_name(field).is_none()) {
                Some(rows) => {
                    let column = rows.column(column_index(rows.schema_ref(), field.name())?);
                    tombstones.as_ref().map_or(Ok(column.clone()), |rows| take(column, rows, None))?
                }
                None => {
                    let column = record_column(metadata_name(field).unwrap_or(field.name()), records)?;
                    let strict = CastOptions { safe: false, ..CastOptions::default() };
                    let cast = cast_with_options(&column, field.data_type(), &strict);
                    cast.map_err(|error| Error::from(error).at(format_args!("column `{}`", field.name())))?
                }
            };
            fields.push(Field::new(field.name(), column.data_type().clone(), true));
            columns.push(column);
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(records.len()));
        adapt(
            &RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &rows)?,
            &self.request.schema,
        )
    }

    /// Finds the records that caused `error`, such as a key that is no text, by trying each alone.
    fn without_misfits(
        &self,
        records: &[&ConsumerRecord],
        decoded: Option<&RecordBatch>,
        error: Error,
    ) -> Result<RecordBatch> {
        let (mut good, mut bad, mut row) = (Vec::new(), Vec::new(), 0);
        for record in records {
            let count = usize::from(record.value.is_some());
            match self.assemble(&[record], decoded.map(|rows| rows.slice(row, count)).as_ref()) {
                Ok(batch) => good.push(batch),
                Err(error) => bad.push((*record, error)),
            }
            row += count;
        }
        if bad.is_empty() {
            return Err(error);
        }
        self.set_aside(bad)?;
        Ok(overhand_sdk::arrow::compute::concat_batches(&self.request.schema, &good)?)
    }

    fn set_aside(&self, bad: Vec<(&ConsumerRecord, Error)>) -> Result<()> {
        let Some(place) = bad.first().map(|(record, _)| place_of(record)) else { return Ok(()) };
        let Some((path, _)) = &self.format.rejects else {
            return bad.into_iter().try_for_each(|(record, error)| {
                let own = error.hint().map(|hint| hint.split("; rejects").next().unwrap_or(hint));
                let hint = format!(
                    "{}; the option rejects=FILE sets bad records aside",
                    own.unwrap_or("check the schema")
                );
                Err(error.at(format_args!("{place}, offset {}", record.offset)).with_hint(hint))
            });
        };
        let rejected = bad.iter().map(|(record, error)| Rejected {
            line: record.offset as u64,
            offset: record.offset as u64,
            reason: error.message().to_owned(),
            row: record.value.as_deref().unwrap_or_default(),
        });
        self.request.metrics.add_rows_rejected(bad.len() as u64);
        Rejects::new(path, &[])?.note(&place.replace('`', ""), &Vec::from_iter(rejected))
    }
}
