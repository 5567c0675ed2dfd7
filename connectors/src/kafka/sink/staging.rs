//! Where an attempt's rows wait for the commit. A transaction cannot drop one attempt and keep another.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Seek};
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::ipc::reader::StreamReader;
use overhand_sdk::arrow::ipc::writer::StreamWriter;
use overhand_sdk::{CommitMessage, Error, JobId, Result, SinkWriter, WriteJob, async_trait, random_id};
use tempfile::SpooledTempFile;

use crate::columns::convert::{adapt, decoded_schema};
use crate::sync::lock;

/// An attempt with more goes to a file with no name, which no kill can leave behind.
const MAX_BYTES_IN_MEMORY: usize = 4 << 20;

type Attempts = Arc<Mutex<BTreeMap<u64, SpooledTempFile>>>;

/// The finished attempts of each job that has begun in this process.
static JOBS: Mutex<BTreeMap<u64, Attempts>> = Mutex::new(BTreeMap::new());

pub(super) fn begin(job: JobId) {
    lock(&JOBS).entry(job.0).or_default();
}

pub(super) fn end(job: JobId) {
    lock(&JOBS).remove(&job.0);
}

fn attempts_of(job: JobId) -> Result<Attempts> {
    lock(&JOBS).get(&job.0).cloned().ok_or_else(|| {
        Error::unsupported(
            "a write to Kafka is one transaction, so its tasks must run in the process that began it",
        )
        .with_hint("run it without a cluster, or write to files first")
    })
}

/// The rows of the attempt that gave `message`.
pub(super) fn rows(job: JobId, message: &CommitMessage) -> Result<StreamReader<BufReader<SpooledTempFile>>> {
    let attempts = attempts_of(job)?;
    let file = lock(&attempts).remove(&message.content()?);
    let mut file =
        file.ok_or_else(|| Error::invalid_argument("this attempt has been committed or dropped"))?;
    file.rewind()?;
    Ok(StreamReader::try_new_buffered(file, None)?)
}

pub(super) struct Writer {
    attempts: Attempts,
    schema: SchemaRef,
    rows: StreamWriter<BufWriter<SpooledTempFile>>,
}

impl Writer {
    pub(super) fn new(job: &WriteJob) -> Result<Self> {
        let (attempts, schema) = (attempts_of(job.id)?, decoded_schema(&job.schema));
        let rows = StreamWriter::try_new_buffered(SpooledTempFile::new(MAX_BYTES_IN_MEMORY), &schema)?;
        Ok(Self { attempts, schema, rows })
    }
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        Ok(self.rows.write(&adapt(&batch, &self.schema)?)?)
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        let (id, file) = (random_id(), self.rows.into_inner()?.into_inner().map_err(std::io::Error::from)?);
        lock(&self.attempts).insert(id, file);
        CommitMessage::new(&id)
    }
}
