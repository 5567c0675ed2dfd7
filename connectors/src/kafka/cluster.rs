//! The calls that ask brokers about topics and offsets, and what their errors mean.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use krafka::KrafkaError;
use krafka::admin::{AdminClient, ListOffsetsOptions, OffsetSpec, TopicPartition};
use krafka::consumer::{AutoOffsetReset, Consumer, IsolationLevel};
use krafka::error::ErrorCode;
use overhand_sdk::{Error, ErrorKind, Result};

use super::address::{Address, Subscription};
use crate::files::background::{self, Started};

/// How long a call is tried, or a fetch makes no headway, before it is a retryable error.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// Our own topics start so. A pattern never takes them.
pub(super) const OWN_PREFIX: &str = "_overhand";

pub(super) struct Cluster {
    pub(super) client: krafka::Kafka,
    pub(super) admin: AdminClient,
    pub(super) name: String,
}

#[derive(Clone)]
pub(super) struct Topic {
    /// Another for a topic that is made anew.
    pub(super) id: String,
    pub(super) partitions: usize,
}

pub(super) type Topics = BTreeMap<String, Topic>;
/// For each topic, a number for each partition.
pub(super) type ByPartition = BTreeMap<String, Vec<i64>>;

fn explain(error: KrafkaError, name: &str) -> Error {
    use KrafkaError::{Auth, DeliveryTimeout, Fenced, Network, Timeout, TransactionAbortable};
    let is_retryable =
        error.is_retriable() || matches!(error, DeliveryTimeout { .. } | TransactionAbortable { .. });
    let failed = Error::new(ErrorKind::Io, error.to_string()).at(name).with_retryable(is_retryable);
    match error {
        Auth { .. } => failed.with_hint("check the options sasl, user and password, and for TLS tls_ca"),
        Network(_) | Timeout { .. } => {
            failed.with_hint("check the address, and whether the broker needs the options tls or sasl")
        }
        Fenced { .. } => failed.with_hint("another process runs this query: stop one of them"),
        _ => failed,
    }
}

impl Cluster {
    pub(super) async fn connect(address: &Address) -> Result<Arc<Self>> {
        let builder =
            krafka::Kafka::builder(&address.brokers).client_id("overhand").security(address.security()?);
        let name = address.name.clone();
        background::start(async move {
            let client = builder.connect().await.map_err(|error| explain(error, &name))?;
            Ok(Arc::new(Self { admin: client.admin().default_api_timeout(PATIENCE), client, name }))
        })
        .await
    }

    pub(super) fn failed(&self, error: KrafkaError) -> Error {
        explain(error, &self.name)
    }

    /// Starts `work` on the network's threads, which the client needs.
    pub(super) fn run<T: Send + 'static, F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> Started<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        background::start(work(self.clone()))
    }

    /// Those of `names` that exist.
    pub(super) async fn describe(&self, names: &[String]) -> Result<Topics> {
        let found = self
            .admin
            .describe_topics(names, Default::default())
            .await
            .map_err(|error| self.failed(error))?;
        let mut topics = Topics::new();
        for (name, description) in found {
            match description {
                Ok(own) => {
                    let id = format!("{:032x}", u128::from_be_bytes(own.topic_id));
                    topics.insert(name, Topic { id, partitions: own.partitions.len() });
                }
                Err(
                    KrafkaError::Broker { code: ErrorCode::UnknownTopicOrPartition, .. }
                    | KrafkaError::UnknownTopic { .. },
                ) => {}
                Err(error) => return Err(self.failed(error)),
            }
        }
        Ok(topics)
    }

    /// The topics that `subscription` names now.
    pub(super) async fn topics(&self, subscription: &Subscription) -> Result<Topics> {
        match subscription {
            Subscription::Topics(names) => self.describe(names).await,
            Subscription::Pattern(pattern) => {
                let mut names =
                    self.admin.list_topics(Default::default()).await.map_err(|error| self.failed(error))?;
                names.retain(|name| pattern.is_match(name) && !name.starts_with(OWN_PREFIX));
                self.describe(&names).await
            }
        }
    }

    /// As [`topics`](Self::topics), but one that is named must exist.
    pub(super) async fn existing(&self, subscription: &Subscription) -> Result<Topics> {
        let topics = self.topics(subscription).await?;
        match subscription {
            Subscription::Topics(names)
                if let Some(name) = names.iter().find(|name| !topics.contains_key(*name)) =>
            {
                Err(Error::new(ErrorKind::NotFound, format!("there is no topic `{name}`"))
                    .at(&self.name)
                    .with_hint("create it first"))
            }
            _ => Ok(topics),
        }
    }

    /// The offset of each partition at `spec`. With `is_stable`, the end is before any open transaction.
    pub(super) async fn offsets(
        &self,
        topics: &Topics,
        spec: OffsetSpec,
        is_stable: bool,
    ) -> Result<ByPartition> {
        let partitions = |(name, topic): (&String, &Topic)| {
            Vec::from_iter((0..topic.partitions).map(|partition| TopicPartition::new(name, partition as i32)))
        };
        let specs = Vec::from_iter(topics.iter().flat_map(partitions).map(|partition| (partition, spec)));
        let listed =
            self.admin.list_offsets(specs, ListOffsetsOptions::default().read_committed(is_stable)).await;
        let (mut listed, mut offsets) = (listed.map_err(|error| self.failed(error))?, ByPartition::new());
        for partition in topics.iter().flat_map(partitions) {
            let found = listed.remove(&partition).ok_or_else(|| self.unanswered())?;
            offsets
                .entry(partition.topic)
                .or_default()
                .push(found.map_err(|error| self.failed(error))?.offset);
        }
        Ok(offsets)
    }

    /// The offset of each partition's first record at or after `millis`, or -1. The admin client would take that
    /// -1 for a failure, and try again until its time is up.
    pub(super) async fn offsets_at(&self, topics: &Topics, millis: i64) -> Result<ByPartition> {
        let (failed, mut offsets) = (|error| self.failed(error), ByPartition::new());
        let consumer = self.consumer().await.map_err(failed)?;
        for (name, topic) in topics {
            let mut found = consumer.offsets_for_times_for_topic(name, millis).await.map_err(failed)?;
            let offset =
                |partition| found.remove(&partition).ok_or_else(|| self.unanswered())?.map_err(failed);
            offsets.insert(name.clone(), (0..topic.partitions as i32).map(offset).collect::<Result<_>>()?);
        }
        Ok(offsets)
    }

    fn unanswered(&self) -> Error {
        Error::new(ErrorKind::Io, "a partition gave no offset").at(&self.name).with_retryable(true)
    }

    /// One that reads committed records, and only from where it is told.
    pub(super) async fn consumer(&self) -> Result<Consumer, KrafkaError> {
        let builder = self.client.consumer_without_group().enable_auto_commit(false).metrics_push(false);
        let builder =
            builder.isolation_level(IsolationLevel::ReadCommitted).auto_offset_reset(AutoOffsetReset::None);
        builder.max_poll_records(-1).build().await
    }
}
