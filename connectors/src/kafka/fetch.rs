//! Fetching the committed records of one range.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use krafka::admin::OffsetSpec;
use krafka::consumer::Consumer;
use krafka::{ConsumerRecord, KrafkaError};
use overhand_sdk::futures::StreamExt;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::{Error, ErrorKind, Result};

use super::cluster::{Cluster, PATIENCE};
use super::offsets::OffsetRange;
use crate::files::background;
use crate::streams::{DataLoss, Warnings};
use crate::sync::lock;

const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Fetcher {
    pub(super) cluster: Arc<Cluster>,
    pub(super) on_data_loss: DataLoss,
    pub(super) warnings: Warnings,
    /// A consumer for each partition that has been read. They share the client's connections, and hold no records.
    idle: Mutex<HashMap<(String, i32), Consumer>>,
}

/// What is left of a range.
struct Cursor {
    fetcher: Arc<Fetcher>,
    range: OffsetRange,
    consumer: Option<Consumer>,
}

impl Fetcher {
    pub(super) fn new(cluster: Arc<Cluster>, on_data_loss: DataLoss) -> Arc<Self> {
        Arc::new(Self { cluster, on_data_loss, warnings: Warnings::default(), idle: Mutex::default() })
    }

    /// An error that says `what` is lost, or by option a warning.
    pub(super) fn lost(&self, what: String) -> Result<()> {
        let error = Error::invalid_data(what).at(&self.cluster.name);
        match self.on_data_loss {
            DataLoss::Fail => {
                return Err(error.with_hint(
                    "to go on with the records that are there, set the option on_data_loss=skip",
                ));
            }
            DataLoss::Skip => self.warnings.push(error.to_string()),
        }
        Ok(())
    }

    /// Its consumers know a topic by the id that it had.
    pub(super) fn forget(&self, topic: &str) {
        lock(&self.idle).retain(|(own, _), _| own != topic);
    }

    /// The records of `range`, a fetch at a time. Each is fetched while the one before is decoded.
    pub(super) fn records(
        self: &Arc<Self>,
        range: OffsetRange,
    ) -> BoxStream<'static, Result<Vec<ConsumerRecord>>> {
        let fetch = |cursor: Cursor| {
            (cursor.range.start < cursor.range.end).then(|| background::start(cursor.fetch()))
        };
        let first = fetch(Cursor { fetcher: self.clone(), range, consumer: None });
        stream::try_unfold(first, move |started| async move {
            let Some(started) = started else { return Ok(None) };
            let (records, cursor) = started.await?;
            Ok(Some((records, fetch(cursor))))
        })
        .boxed()
    }

    async fn consumer_of(
        &self,
        OffsetRange { topic, partition, .. }: &OffsetRange,
    ) -> Result<Consumer, KrafkaError> {
        let idle = lock(&self.idle).remove(&(topic.clone(), *partition));
        if let Some(consumer) = idle {
            return Ok(consumer);
        }
        let consumer = self.cluster.consumer().await?;
        consumer.assign(topic, vec![*partition]).await.map(|()| consumer)
    }
}

impl Cursor {
    /// Ends once the range has grown shorter. That may be with no records, as over a transaction's marker.
    async fn fetch(mut self) -> Result<(Vec<ConsumerRecord>, Self)> {
        let (cluster, started) = (self.fetcher.cluster.clone(), Instant::now());
        let consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => self.fetcher.consumer_of(&self.range).await.map_err(|error| cluster.failed(error))?,
        };
        let OffsetRange { topic, partition, start, end } = self.range.clone();
        let mut records = Vec::new();
        while self.range.start == start {
            consumer.seek(&topic, partition, start).await.map_err(|error| cluster.failed(error))?;
            match consumer.poll(Duration::ZERO).await {
                Ok(fetched) => {
                    self.range.start = consumer.position(&topic, partition).await.unwrap_or(start).max(start);
                    records = fetched;
                }
                Err(KrafkaError::NoOffset { .. }) => self.range.start = self.after_loss().await?,
                Err(error) => {
                    return Err(cluster.failed(error).at(format_args!("`{topic}`, partition {partition}")));
                }
            }
            if self.range.start == start && started.elapsed() > PATIENCE {
                return Err(Error::new(
                    ErrorKind::Io,
                    format!("`{topic}`, partition {partition}, gives nothing at offset {start}"),
                )
                .at(&cluster.name)
                .with_hint("check that its broker is up, and that this user may read the topic")
                .with_retryable(true));
            }
            if self.range.start == start {
                tokio::time::sleep(PAUSE).await;
            }
        }
        records.truncate(records.partition_point(|record| record.offset < end));
        match self.range.start < end {
            true => self.consumer = Some(consumer),
            false => drop(lock(&self.fetcher.idle).insert((topic, partition), consumer)),
        }
        Ok((records, self))
    }

    /// Where to go on, now that the range starts outside the partition.
    async fn after_loss(&self) -> Result<i64> {
        let (OffsetRange { topic, partition, start, end }, cluster) = (&self.range, &self.fetcher.cluster);
        let topics = cluster.describe(std::slice::from_ref(topic)).await?;
        let earliest = cluster.offsets(&topics, OffsetSpec::Earliest, false).await?;
        let earliest = earliest.get(topic).and_then(|own| own.get(*partition as usize));
        let next = earliest.filter(|earliest| *earliest > start).map_or(*end, |earliest| *earliest.min(end));
        let what = format!(
            "`{topic}`, partition {partition}: offsets {start} to {} were deleted before they were read",
            next - 1
        );
        self.fetcher.lost(what).map(|()| next)
    }
}
