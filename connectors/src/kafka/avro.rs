//! Values in Avro, written with a schema that the user gives.

use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::concat_batches;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Options, Result};

/// A zero byte and a schema's id, as Confluent's serializers put before each value.
const PREFIX_BYTES: usize = 5;

pub(super) struct AvroRecords {
    writer_schema: String,
    /// Set where values start with it.
    id: Option<u32>,
}

impl AvroRecords {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let writer_schema = match (options.get("avro_schema"), options.get("avro_schema_file")) {
            (Some(text), None) => text.to_owned(),
            (None, Some(path)) => {
                std::fs::read_to_string(path).map_err(|error| Error::from(error).at(path))?
            }
            _ => {
                return Err(Error::invalid_argument("Avro needs the schema that it was written with")
                    .with_hint("set one of the options avro_schema_file and avro_schema"));
            }
        };
        Ok(Self { writer_schema, id: options.parse("avro_schema_id")? })
    }

    fn decoder(&self, rows: usize) -> Result<Decoder> {
        let (mut store, id) =
            (SchemaStore::new_with_type(FingerprintAlgorithm::Id), Fingerprint::Id(self.id.unwrap_or(0)));
        let built = store.set(id, AvroSchema::new(self.writer_schema.clone())).and_then(|_| {
            ReaderBuilder::new()
                .with_batch_size(rows)
                .with_writer_schema_store(store)
                .with_active_fingerprint(id)
                .build_decoder()
        });
        built.map_err(|why| Error::invalid_argument(format!("the Avro schema cannot be used: {why}")))
    }

    pub(super) fn schema(&self) -> Result<SchemaRef> {
        Ok(self.decoder(1)?.schema())
    }

    /// A row for each good value, and the position and the error of each other one.
    pub(super) fn decode(&self, values: &[&[u8]]) -> Result<(RecordBatch, Vec<(usize, Error)>)> {
        let (mut batches, mut bad, mut waiting) = (Vec::new(), Vec::new(), Vec::from([(0, values.len())]));
        // A failure leaves half a row in the decoder, so the values around it are decoded again, in halves.
        while let Some((start, end)) = waiting.pop() {
            match self.decode_all(&mut self.decoder(end - start + 1)?, &values[start..end]) {
                Ok(batch) => batches.extend(batch),
                Err(error) if end - start == 1 => bad.push((start, error)),
                Err(_) => waiting.extend([(start.midpoint(end), end), (start, start.midpoint(end))]),
            }
        }
        Ok((concat_batches(&self.schema()?, &batches)?, bad))
    }

    fn decode_all(&self, decoder: &mut Decoder, values: &[&[u8]]) -> Result<Option<RecordBatch>> {
        let misfit = |why: String| {
            Error::invalid_data(format!("the value is not Avro of this schema: {why}"))
                .with_hint("give the writer's schema; if a schema registry's id is before each value, set the option avro_schema_id")
        };
        let mut prefixed = vec![0; PREFIX_BYTES];
        for value in values {
            prefixed.truncate(PREFIX_BYTES);
            prefixed.extend_from_slice(value);
            let (message, room) = (if self.id.is_some() { value } else { &prefixed[..] }, decoder.capacity());
            let used = decoder.decode(message).map_err(|why| misfit(why.to_string()))?;
            if used != message.len() || decoder.capacity() + 1 != room {
                return Err(misfit("it is shorter or longer than one record".into()));
            }
        }
        decoder.flush().map_err(|why| misfit(why.to_string()))
    }
}
