//! `gate://FILE` has the numbers 1 to 7, but gives them only once that file exists. A write to it makes
//! `FILE.committing`, and waits for the same. If it is called `live`, it can neither repeat nor commit all at once.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::{
    BatchStream, CommitMessage, DataSource, Input, Output, Registry, Result, SaveMode, Sink, SinkWriter,
    Table, TableScan, TaskAttempt, WriteJob, async_trait, batch_stream,
};

pub(crate) fn registry() -> Registry {
    overhand_cli::registry().with(Gate(PathBuf::new())).with(crate::load::Load::default())
}

struct Gate(PathBuf);

#[async_trait]
impl DataSource for Gate {
    fn name(&self) -> &str {
        "gate"
    }

    fn schemes(&self) -> &[&str] {
        &["gate"]
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        Ok(Table::from_scan(Self(input.location.as_str().trim_start_matches("gate://").into())))
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(Self(output.location.as_str().trim_start_matches("gate://").into())))
    }
}

#[async_trait]
impl TableScan for Gate {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, false)]))
    }

    fn partitions(&self) -> usize {
        7
    }

    fn is_repeatable(&self) -> bool {
        !self.0.ends_with("live")
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        while partition == 6 && !self.0.exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(batch_stream([RecordBatch::try_new(
            self.schema(),
            vec![Arc::new(Int64Array::from(vec![partition as i64 + 1]))],
        )]))
    }
}

#[async_trait]
impl Sink for Gate {
    fn supports(&self, _: SaveMode) -> bool {
        true
    }

    fn is_idempotent(&self, _: &WriteJob) -> bool {
        true
    }

    fn is_atomic(&self) -> bool {
        !self.0.ends_with("live")
    }

    fn warnings(&self) -> Vec<String> {
        vec!["the gate creaks".into()]
    }

    async fn writer(&self, job: &WriteJob, _: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        if !self.is_atomic() {
            std::fs::write(self.0.with_extension("written"), "")?;
        }
        Ok(Box::new(Witness(format!("{} {:?} {} {}", job.mode, job.key, job.id, job.may_repeat))))
    }

    async fn commit(&self, _: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        std::fs::write(self.0.with_extension("committing"), messages[0].content::<String>()?)?;
        while !self.0.exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    async fn abort(&self, _: &WriteJob) -> Result<()> {
        Ok(())
    }
}

/// Tells the commit what its task knew of the job.
struct Witness(String);

#[async_trait]
impl SinkWriter for Witness {
    async fn write(&mut self, _: RecordBatch) -> Result<()> {
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        CommitMessage::new(&self.0)
    }
}
