//! From rows to records.

use bytes::Bytes;
use krafka::Record;
use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::{
    DataType, Field, Int32Type, SchemaRef, TimeUnit, TimestampMillisecondType,
};
use overhand_sdk::{Error, Options, Result, column_index, type_name};

use crate::columns::convert::decoded_type;
use crate::kafka::address::Address;
use crate::{Csv, FileEncoder, FileFormat, Json};

/// Spark's columns. `offset` is the broker's to choose, and is passed over.
const RECORD_COLUMNS: [&str; 7] = ["key", "value", "topic", "partition", "offset", "timestamp", "headers"];

#[derive(Clone)]
pub(super) struct RecordFormat {
    topic: String,
    values: Values,
    key: Option<String>,
}

#[derive(Clone)]
enum Values {
    /// The rows have Spark's columns.
    Raw,
    Json,
    Csv(Options),
}

fn typed(batch: &RecordBatch, name: &str, to: &DataType) -> Result<Option<ArrayRef>> {
    let Some(column) = batch.column_by_name(name) else { return Ok(None) };
    let (strict, own) =
        (CastOptions { safe: false, ..CastOptions::default() }, decoded_type(column.data_type()));
    // Arrow would give a number's own bytes.
    let via = if to.is_binary() && !own.is_binary() { &DataType::Utf8 } else { &own };
    let cast =
        cast_with_options(column, via, &strict).and_then(|column| cast_with_options(&column, to, &strict));
    cast.map(Some).map_err(|why| {
        Error::invalid_data(format!(
            "column `{name}`, of type {}, does not fit a record: {why}",
            type_name(&own)
        ))
    })
}

/// The values of a binary column, which share one buffer.
fn bytes_of(column: &ArrayRef) -> impl Fn(usize) -> Option<Bytes> + use<> {
    let values = column.as_binary::<i32>().clone();
    let all = Bytes::copy_from_slice(values.values());
    move |row| {
        values.is_valid(row).then(|| {
            all.slice(values.value_offsets()[row] as usize..values.value_offsets()[row + 1] as usize)
        })
    }
}

impl RecordFormat {
    pub(super) fn new(address: &Address, topic: &str, schema: &SchemaRef) -> Result<Self> {
        let is_bytes = |field: &Field| {
            [DataType::is_string, DataType::is_binary].iter().any(|is| is(&decoded_type(field.data_type())))
        };
        let are_records = schema.fields().iter().all(|field| RECORD_COLUMNS.contains(&field.name().as_str()))
            && schema.field_with_name("value").is_ok_and(is_bytes);
        let values = match address.options.get("value_format") {
            None | Some("text") if are_records => Values::Raw,
            None | Some("json" | "jsonl") => Values::Json,
            Some("csv") => {
                let mut options = address.options_among(&["delimiter", "quote", "null"]);
                options.set("header", false);
                Values::Csv(options)
            }
            Some("text") => {
                return Err(Error::invalid_argument("text needs a column `value` of type TEXT")
                    .with_hint("beside it there may be key, topic, partition, timestamp and headers"));
            }
            Some(other) => {
                return Err(Error::unsupported(format!("values cannot be written as `{other}`"))
                    .with_hint("choose json, csv or text"));
            }
        };
        let key = address.options.get("key_column").map(str::to_owned);
        key.iter().try_for_each(|name| {
            column_index(schema, name).map(drop).map_err(|error| error.at("option `key_column`"))
        })?;
        let format = Self {
            topic: topic.to_owned(),
            key: key.or(matches!(values, Values::Raw).then(|| "key".into())),
            values,
        };
        format.records(&RecordBatch::new_empty(schema.clone())).map(|_| format)
    }

    pub(super) fn records(&self, batch: &RecordBatch) -> Result<Vec<Record>> {
        let mut records = match &self.values {
            Values::Raw => self.raw(batch)?,
            Values::Json => {
                self.lines(Json::lines().encoder(&Options::default(), batch.schema_ref())?, batch)?
            }
            Values::Csv(options) => {
                self.lines(Csv::default().encoder(options, batch.schema_ref())?, batch)?
            }
        };
        if let Some(keys) =
            self.key.as_ref().map(|name| typed(batch, name, &DataType::Binary)).transpose()?.flatten()
        {
            let key = bytes_of(&keys);
            records.iter_mut().enumerate().for_each(|(row, record)| record.key = key(row));
        }
        Ok(records)
    }

    fn lines(&self, mut encoder: Box<dyn FileEncoder>, batch: &RecordBatch) -> Result<Vec<Record>> {
        let text = encoder.encode(batch)?;
        let ends = Vec::from_iter(memchr::memchr_iter(b'\n', &text));
        let record = |text: &Bytes, start, end| Record::new(&self.topic, text.slice(start..end));
        if ends.len() == batch.num_rows() {
            let starts = [0].into_iter().chain(ends.iter().map(|end| end + 1));
            return Ok(starts.zip(&ends).map(|(start, end)| record(&text, start, *end)).collect());
        }
        // A field has a line break of its own.
        let alone = |row| encoder.encode(&batch.slice(row, 1)).map(|text| record(&text, 0, text.len() - 1));
        (0..batch.num_rows()).map(alone).collect()
    }

    fn raw(&self, batch: &RecordBatch) -> Result<Vec<Record>> {
        let header = DataType::Struct(
            vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)].into(),
        );
        let values = typed(batch, "value", &DataType::Binary)?.as_ref().map(bytes_of);
        // As in Spark, the URL's topic overrules a column's, and so its partitions too.
        let partitions =
            typed(batch, "partition", &DataType::Int32)?.filter(|_| batch.column_by_name("topic").is_none());
        let times =
            typed(batch, "timestamp", &DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())))?;
        let headers = typed(batch, "headers", &DataType::new_list(header, true))?;
        let record = |row: usize| {
            let at = |column: &'_ Option<ArrayRef>| column.clone().filter(|column| column.is_valid(row));
            let mut record = Record::new(&self.topic, Bytes::new());
            record.value = values.as_ref().and_then(|value| value(row));
            record.partition = at(&partitions).map(|column| column.as_primitive::<Int32Type>().value(row));
            record.timestamp =
                at(&times).map(|column| column.as_primitive::<TimestampMillisecondType>().value(row));
            if let Some(pairs) = at(&headers).map(|column| column.as_list::<i32>().value(row)) {
                let (keys, value) =
                    (pairs.as_struct().column(0).as_string::<i32>(), bytes_of(pairs.as_struct().column(1)));
                record.headers.extend(
                    keys.iter().enumerate().map(|(at, key)| (key.unwrap_or_default().to_owned(), value(at))),
                );
            }
            record
        };
        Ok((0..batch.num_rows()).map(record).collect())
    }
}
