//! The compacted topic that remembers each query's last batch. Its record is in that batch's transaction.
//!
//! A consumer group's offsets could do the same, but those expire after a week.

use std::sync::Arc;
use std::time::{Duration, Instant};

use krafka::admin::{NewTopic, OffsetSpec};
use krafka::error::ErrorCode;
use krafka::{KrafkaError, Record};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Epoch, Error, ErrorKind, JobId, Result};

use crate::kafka::cluster::{Cluster, OWN_PREFIX, PATIENCE};
use crate::kafka::fetch::Fetcher;
use crate::kafka::offsets::OffsetRange;
use crate::streams::DataLoss;

const FORMAT: &str = "v1 ";
/// The record is usually among the last, so they are read first.
const FIRST_STRETCH: i64 = 256;
/// Only a full segment is compacted.
const SEGMENT_BYTES: usize = 4 << 20;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Ledger(pub(super) String);

/// Creates `topic` unless it is there, and waits until it shows.
pub(super) async fn create(
    cluster: &Cluster,
    topic: Result<NewTopic, KrafkaError>,
    name: &String,
) -> Result<()> {
    let (names, started) = (std::slice::from_ref(name), Instant::now());
    if !cluster.describe(names).await?.is_empty() {
        return Ok(());
    }
    let outcomes =
        async { cluster.admin.create_topics([topic?], Default::default()).await?.into_values().collect() };
    match outcomes.await {
        Ok(()) | Err(KrafkaError::Broker { code: ErrorCode::TopicAlreadyExists, .. }) => {}
        Err(error) => return Err(cluster.failed(error).at(format_args!("cannot create the topic `{name}`"))),
    }
    while cluster.describe(names).await?.is_empty() && started.elapsed() < PATIENCE {
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

impl Ledger {
    /// One for each topic, so that only those who write there wait for each other's transactions.
    pub(super) fn of(topic: &str) -> Self {
        Self(format!("{OWN_PREFIX}-writes-{}", &topic[..topic.len().min(200)]))
    }

    pub(super) fn record(&self, epoch: Epoch) -> Record {
        Record::new(&self.0, format!("{FORMAT}{}", epoch.batch)).key(epoch.query.to_string()).partition(0)
    }

    pub(super) async fn create(&self, cluster: &Cluster) -> Result<()> {
        let topic = NewTopic::new(&self.0, 1, -1).map(|topic| {
            topic
                .with_config("cleanup.policy", "compact")
                .with_config("segment.bytes", SEGMENT_BYTES.to_string())
        });
        let cure =
            "have it created with cleanup.policy=compact, or name such a topic in the option ledger_topic";
        create(cluster, topic, &self.0).await.map_err(|error| error.with_hint(cure))
    }

    /// The query's earlier producers must have been fenced.
    pub(super) async fn last_batch(&self, cluster: &Arc<Cluster>, query: JobId) -> Result<u64> {
        let topics = cluster.describe(std::slice::from_ref(&self.0)).await?;
        let offset = async |spec, is_stable| {
            Ok::<_, Error>(
                cluster
                    .offsets(&topics, spec, is_stable)
                    .await?
                    .values()
                    .flatten()
                    .next()
                    .copied()
                    .unwrap_or(0),
            )
        };
        let (first, mut end, started) = (
            offset(OffsetSpec::Earliest, false).await?,
            offset(OffsetSpec::Latest, false).await?,
            Instant::now(),
        );
        // Another query's open transaction hides all that was committed after it began.
        while offset(OffsetSpec::Latest, true).await? < end {
            if started.elapsed() > PATIENCE {
                let message = format!("another query has a transaction open in `{}`", self.0);
                return Err(Error::new(ErrorKind::Io, message).at(&cluster.name).with_retryable(true));
            }
            tokio::time::sleep(PAUSE).await;
        }
        let (fetcher, key, mut stretch) =
            (Fetcher::new(cluster.clone(), DataLoss::Fail), query.to_string(), FIRST_STRETCH);
        while end > first {
            let start = first.max(end - stretch);
            let mut fetches =
                fetcher.records(OffsetRange { topic: self.0.clone(), partition: 0, start, end });
            let mut last = None;
            while let Some(records) = fetches.try_next().await? {
                last = records
                    .into_iter()
                    .rfind(|record| record.key.as_deref() == Some(key.as_bytes()))
                    .or(last);
            }
            if let Some(record) = last {
                let text = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
                return text.strip_prefix(FORMAT).and_then(|batch| batch.parse().ok()).ok_or_else(|| {
                    Error::unsupported(format!(
                        "`{}`, offset {}, is not of this release's format",
                        self.0, record.offset
                    ))
                    .with_hint("use a newer release of Overhand")
                });
            }
            (end, stretch) = (start, stretch.saturating_mul(8));
        }
        Ok(0)
    }
}
