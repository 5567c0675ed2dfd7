//! Opening a batch's scans. A stream that the query names twice is fetched and decoded once.

use std::collections::BTreeSet;

use datafusion::arrow::array::RecordBatch;
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{BatchStream, Error, Result};
use overhand_streaming::internal::{Batch, Scanned};
use tokio::sync::mpsc;

/// How far one reader of a shared scan may run ahead of another.
const WAITING_BATCHES: usize = 2;

/// One place where the query reads a stream.
pub(super) struct Reader {
    pub(super) stream: usize,
    pub(super) columns: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Scans {
    pub(super) readers: Vec<Reader>,
    /// A join with a table may leave a stream unread, and readers that shared its scan would wait forever.
    pub(super) may_stall: bool,
}

impl Scans {
    /// Up to `count` partitions for each reader.
    pub(super) async fn open(&self, batch: &Batch, count: usize) -> Result<Vec<Vec<BatchStream>>> {
        let mut opened = Vec::from_iter(self.readers.iter().map(|_| Vec::new()));
        for (stream, input) in batch.inputs.iter().enumerate() {
            let (places, columns): (Vec<_>, Vec<_>) = (opened.iter_mut().zip(&self.readers))
                .filter(|(_, reader)| reader.stream == stream)
                .map(|(place, reader)| (place, &reader.columns[..]))
                .unzip();
            if places.len() > 1 && !self.may_stall {
                share(input, &columns, count, places).await?;
            } else {
                for (place, columns) in places.into_iter().zip(columns) {
                    *place = input.partitions(columns, count).await?;
                }
            }
        }
        Ok(opened)
    }
}

/// Scans all of `wanted`, and adds to each of `readers` the partitions with its own columns.
async fn share(
    input: &Scanned,
    wanted: &[&[usize]],
    count: usize,
    mut readers: Vec<&mut Vec<BatchStream>>,
) -> Result<()> {
    let all = Vec::from_iter(BTreeSet::from_iter(wanted.concat()));
    for batches in input.partitions(&all, count).await? {
        let mut senders = Vec::new();
        for (reader, columns) in readers.iter_mut().zip(wanted) {
            let own =
                Vec::from_iter(columns.iter().map(|column| all.partition_point(|other| other < column)));
            let (sender, receiver) = mpsc::channel(WAITING_BATCHES);
            senders.push(sender);
            reader.push(received(receiver).map(move |batch| Ok(batch?.project(&own)?)).boxed());
        }
        tokio::spawn(broadcast(batches, senders));
    }
    Ok(())
}

/// `None` is the end. A channel that closes before it, as at a panic, has lost rows.
type Message = Option<Result<RecordBatch>>;

fn received(receiver: mpsc::Receiver<Message>) -> BatchStream {
    let next = |mut receiver: mpsc::Receiver<Message>| async move {
        let message =
            receiver.recv().await.ok_or_else(|| Error::external("a stream's scan was cut short"))?;
        Ok(message.transpose()?.map(|batch| (batch, receiver)))
    };
    stream::try_unfold(receiver, next).boxed()
}

/// It ends with the rows, or with the last reader.
async fn broadcast(mut batches: BatchStream, senders: Vec<mpsc::Sender<Message>>) {
    while senders.iter().any(|sender| !sender.is_closed()) {
        let next = batches.next().await;
        for sender in &senders {
            let copy = next.as_ref().map(|batch| batch.as_ref().cloned().map_err(Error::duplicate));
            // The others may still want it.
            let _ = sender.send(copy).await;
        }
        if !matches!(next, Some(Ok(_))) {
            break;
        }
    }
}
