//! JSON Lines, as an example of a file format. It only decodes and encodes: folders, globs, stores,
//! compression and commits come from [`FileSource`](overhand_connectors::FileSource).

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Float64Type, SchemaRef};
use arrow::json::reader::infer_json_schema_from_iterator;
use arrow::json::writer::LineDelimited;
use arrow::json::{ReaderBuilder, WriterBuilder};
use overhand_connectors::bytes::Bytes;
use overhand_connectors::{FileDecoder, FileEncoder, FileFormat, StoredFile, Upload};
use overhand_sdk::futures::stream::BoxStream;
use overhand_sdk::futures::{StreamExt, TryStreamExt, future};
use overhand_sdk::{BatchStream, Error, Options, Result, ScanRequest, async_trait};
use serde_json::Value;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;

const INFER_ROWS: usize = 20_000;
const LEAST_ROWS_OF_A_FILE: usize = 100;
const BATCH_ROWS: usize = 1024;
const LONGEST_LINE: usize = 16 << 20;

/// One JSON object on each line, in files named `.jsonl` or `.ndjson`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct JsonLines;

#[async_trait]
impl FileFormat for JsonLines {
    fn name(&self) -> &str {
        "jsonl"
    }

    fn extensions(&self) -> &[&str] {
        &["jsonl", "ndjson"]
    }

    fn read_options(&self) -> &[&'static str] {
        &["infer_rows"]
    }

    fn is_compressed_whole(&self) -> bool {
        true
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        options: &Options,
        given: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        if let Some(schema) = given {
            return Ok(Arc::new(Decoder { schema, is_inferred: false }));
        }
        let rows = options.parse("infer_rows")?.unwrap_or(INFER_ROWS) / files.len().max(1);
        let mut sample = Vec::new();
        for file in files {
            let first = async {
                objects(file).await?.take(rows.max(LEAST_ROWS_OF_A_FILE)).try_collect::<Vec<_>>().await
            };
            sample.extend(first.await.map_err(|error| error.at(file.name()))?);
        }
        let schema = infer_json_schema_from_iterator(sample.iter().map(|(_, object)| Ok(object)))?;
        Ok(Arc::new(Decoder { schema: Arc::new(schema), is_inferred: true }))
    }

    fn encoder(&self, _: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Encoder.encode(&RecordBatch::new_empty(schema.clone()))?;
        Ok(Box::new(Encoder))
    }

    async fn join(&self, parts: &[StoredFile], _: &Options, _: &SchemaRef, out: &mut Upload) -> Result<()> {
        for part in parts {
            let mut chunks = part.stream(0..part.size());
            while let Some(chunk) = chunks.try_next().await? {
                out.write(chunk).await?;
            }
        }
        Ok(())
    }
}

/// Each object of `file`, with its line.
async fn objects(file: &StoredFile) -> Result<BoxStream<'static, Result<(usize, Value)>>> {
    let bytes = StreamReader::new(file.unpacked().await?.map_err(std::io::Error::other));
    let parse = |(before, line): (usize, Result<String, LinesCodecError>)| {
        let invalid = |why: String| Error::invalid_data(why).at(format_args!("line {}", before + 1));
        let line = line.map_err(|error| match error {
            LinesCodecError::Io(error) => Error::from(error).at(format_args!("line {}", before + 1)),
            LinesCodecError::MaxLineLengthExceeded => invalid("it is longer than 16 MiB".into()),
        })?;
        match line.trim_start_matches('\u{FEFF}').trim() {
            "" => Ok(None),
            text => match serde_json::from_str(text) {
                Ok(object) => Ok(Some((before + 1, Value::Object(object)))),
                Err(why) => Err(invalid(format!("this is no JSON object: {why}"))
                    .with_hint("put each object on one line")),
            },
        }
    };
    let lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(LONGEST_LINE)).enumerate();
    Ok(lines.filter_map(move |line| future::ready(parse(line).transpose())).boxed())
}

#[derive(Clone)]
struct Decoder {
    schema: SchemaRef,
    is_inferred: bool,
}

impl Decoder {
    /// Arrow's reader would cut 1.5 to 1, round a long integer, and drop a key that it does not know.
    fn keeps(&self, value: &Value, data_type: &DataType) -> bool {
        match (value, data_type) {
            (Value::Object(object), DataType::Struct(fields)) => object.iter().all(|(key, value)| {
                fields.find(key).map_or(!self.is_inferred || value.is_null(), |(_, field)| {
                    self.keeps(value, field.data_type())
                })
            }),
            (Value::Array(items), DataType::List(item)) => {
                items.iter().all(|value| self.keeps(value, item.data_type()))
            }
            (Value::Number(number), _) if data_type.is_integer() => !number.is_f64(),
            (Value::Number(number), DataType::Float64) if self.is_inferred => {
                number.as_i128().is_none_or(|whole| whole as f64 as i128 == whole)
            }
            (Value::String(_), _) => !self.is_inferred || data_type.is_string(),
            _ => true,
        }
    }

    fn batch(&self, objects: &[(usize, Value)], wanted: &SchemaRef) -> Result<RecordBatch> {
        let row_type = DataType::Struct(self.schema.fields().clone());
        if let Some((line, _)) = objects.iter().find(|(_, object)| !self.keeps(object, &row_type)) {
            let error = Error::invalid_data(format!(
                "line {line}: it has a key or a value that the schema cannot hold"
            ));
            return Err(error.with_hint("raise the option infer_rows, or give a schema"));
        }
        let mut decoder = ReaderBuilder::new(wanted.clone())
            .with_coerce_primitive(true)
            .with_batch_size(objects.len())
            .build_decoder()?;
        decoder.serialize(&objects.iter().map(|(_, object)| object).collect::<Vec<_>>())?;
        let first_line = objects.first().map_or(0, |(line, _)| *line);
        let batch = decoder
            .flush()
            .map_err(|error| Error::from(error).at(format_args!("at or after line {first_line}")))?;
        Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(wanted.clone())))
    }
}

#[async_trait]
impl FileDecoder for Decoder {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    async fn read(&self, file: &StoredFile, _part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let (decoder, wanted, chunks) =
            (self.clone(), request.schema.clone(), objects(file).await?.try_chunks(BATCH_ROWS));
        if wanted.fields().is_empty() {
            let all = self.schema.clone();
            return Ok(chunks
                .map(move |objects| {
                    Ok(decoder.batch(&objects.map_err(|failed| failed.1)?, &all)?.project(&[])?)
                })
                .boxed());
        }
        Ok(chunks.map(move |objects| decoder.batch(&objects.map_err(|failed| failed.1)?, &wanted)).boxed())
    }
}

struct Encoder;

/// Arrow's writer would turn such a float into null.
fn has_nan_or_infinity(data: &ArrayData) -> bool {
    let floats = data
        .data_type()
        .is_floating()
        .then(|| arrow::compute::cast(&make_array(data.clone()), &DataType::Float64));
    let is_unspellable = |floats: arrow::array::ArrayRef| {
        floats.as_primitive::<Float64Type>().iter().flatten().any(|float| !float.is_finite())
    };
    floats.is_some_and(|floats| floats.is_ok_and(is_unspellable))
        || data.child_data().iter().any(has_nan_or_infinity)
}

impl FileEncoder for Encoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        if let Some(at) = batch.columns().iter().position(|column| has_nan_or_infinity(&column.to_data())) {
            let message = format!(
                "column `{}` holds NaN or infinity, which JSON cannot",
                batch.schema_ref().field(at).name()
            );
            return Err(
                Error::invalid_data(message).with_hint("filter those rows out, or write Parquet or CSV")
            );
        }
        let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        writer.write(batch)?;
        Ok(writer.into_inner().into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(Bytes::new())
    }
}
