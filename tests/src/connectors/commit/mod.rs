//! Writes beside other writers, readers, faults and other systems.

mod foreign;
mod modes;
mod rivals;
mod simulation;
mod stored;

use std::path::Path;
use std::sync::Arc;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::*;

use crate::support::{batch, lines, read, sorted};

/// A row `n|k` for each pair.
fn rows(pairs: &[(i64, i64)]) -> [RecordBatch; 1] {
    let column = |pick: fn(&(i64, i64)) -> i64| Int64Array::from_iter_values(pairs.iter().map(pick));
    [batch!("n" => column(|pair| pair.0), "k" => column(|pair| pair.1))]
}

fn by_k(path: &Path, mode: SaveMode) -> Output {
    Output::new(path).partition_by(["k"]).mode(mode)
}

async fn rows_at(input: impl Into<Input>) -> String {
    sorted(lines(&read(input).await.unwrap())).join(" ")
}

/// A write that has staged its rows, and waits for the test to commit it.
pub(super) struct Waiting {
    pub(super) sink: Arc<dyn Sink>,
    pub(super) job: WriteJob,
    messages: Vec<CommitMessage>,
}

impl Waiting {
    pub(super) async fn with([rows]: [RecordBatch; 1], output: Output) -> Self {
        let sink = overhand_connectors::registry().sink(&output).await.unwrap();
        let job = WriteJob::to(&output, rows.schema());
        assert_eq!(sink.begin(&job).await.unwrap(), Begin::Write);
        let mut writer = sink.writer(&job, TaskAttempt::default()).await.unwrap();
        writer.write(rows).await.unwrap();
        Self { messages: vec![writer.finish().await.unwrap()], sink, job }
    }

    pub(super) async fn commit(&self) -> Result<()> {
        let committed = self.sink.commit(&self.job, self.messages.clone()).await;
        if let Err(error) = &committed {
            assert_eq!(error.commit_outcome(), Some(CommitOutcome::NotCommitted), "{error}");
            self.sink.abort(&self.job).await.unwrap();
        }
        committed
    }
}
