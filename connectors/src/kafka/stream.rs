//! Topics as a stream: where each batch ends, and whether records went before they were read.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use krafka::admin::{OffsetSpec, TopicPartition};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{
    Error, Folder, LatestOffset, Offset, ReadLimit, Result, Split, StreamSource, Table, async_trait,
};
use serde::{Deserialize, Serialize};

use super::address::{Address, Subscription};
use super::cluster::{ByPartition, Cluster, Topics};
use super::fetch::Fetcher;
use super::offsets::{Bound, OffsetRange, Positions, TopicPositions};
use super::table::Reader;
use crate::streams::DataLoss;
use crate::sync::lock;

/// Asking for every topic's name is slow on a large cluster.
const PATTERN_INTERVAL: Duration = Duration::from_secs(1);

/// What a checkpoint stores.
#[derive(PartialEq, Serialize, Deserialize)]
struct KafkaOffset {
    topics: Positions,
    /// Where the batch that ends here began, for the partitions that the offset before it does not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restarted: Option<Positions>,
}

pub(super) struct KafkaStream {
    reader: Reader,
    subscription: Subscription,
    start: Bound,
    max_records: u64,
    group: Option<String>,
    identity: String,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    /// The end of each partition, at the latest look.
    ends: Positions,
    /// The end of the latest batch.
    planned: Positions,
    /// Where a query that works off what is there stops.
    frozen: Option<Positions>,
    matched: Option<(Instant, Vec<String>)>,
}

impl KafkaStream {
    pub(super) async fn open(address: Address, schema: Option<SchemaRef>) -> Result<Self> {
        if address.options.get("end").is_some() {
            return Err(Error::invalid_argument("a stream takes no option `end`")
                .with_hint("read the topic as a table"));
        }
        let start = Bound::of(&address.options, "start", Bound::Earliest)?;
        let max_records = address.options.parse("max_records_per_batch")?.map_or(u64::MAX, NonZeroU64::get);
        // A topic's id tells one cluster from another, so brokers may move.
        let identity = match &address.subscription {
            Subscription::Topics(names) => format!("Kafka's topics {}", names.join(",")),
            Subscription::Pattern(pattern) => format!("Kafka's topics that match {pattern}"),
        };
        let (reader, group) =
            (Reader::open(&address, schema).await?, address.options.get("group_id").map(str::to_owned));
        Ok(Self {
            reader,
            subscription: address.subscription,
            start,
            max_records,
            group,
            identity,
            seen: Arc::default(),
        })
    }

    fn cluster(&self) -> &Arc<Cluster> {
        &self.reader.fetcher.cluster
    }

    /// The topics as they are now, and the ends of their committed records.
    async fn look(&self) -> Result<(Topics, Positions)> {
        let (subscription, seen) = (self.subscription.clone(), self.seen.clone());
        let work = self.cluster().run(|cluster| async move {
            let matched = lock(&seen).matched.clone().filter(|(at, _)| at.elapsed() < PATTERN_INTERVAL);
            let topics = match matched {
                Some((_, names)) => cluster.describe(&names).await?,
                None => {
                    let topics = cluster.topics(&subscription).await?;
                    let is_pattern = matches!(subscription, Subscription::Pattern(_));
                    lock(&seen).matched =
                        is_pattern.then(|| (Instant::now(), topics.keys().cloned().collect()));
                    topics
                }
            };
            let ends = Positions::of(&topics, cluster.offsets(&topics, OffsetSpec::Latest, true).await?);
            lock(&seen).ends = ends.clone();
            Ok((topics, ends))
        });
        work.await
    }
}

/// Reports the topics of `known` that are gone or made anew, and gives the others.
fn surviving(fetcher: &Fetcher, known: &Positions, topics: &Topics) -> Result<Positions> {
    let mut kept = Positions::default();
    for (name, own) in &known.0 {
        match topics.get(name) {
            Some(topic) if topic.id == own.id => drop(kept.0.insert(name.clone(), own.clone())),
            found => {
                let how =
                    if found.is_some() { "was made anew, or is of another cluster" } else { "was deleted" };
                fetcher.lost(format!(
                    "the topic `{name}` {how}, and the checkpoint stands at offsets {:?}",
                    own.next
                ))?;
                fetcher.forget(name);
            }
        }
    }
    Ok(kept)
}

/// Where to read each partition from, given where the query stands.
async fn starts(
    fetcher: Arc<Fetcher>,
    known: Positions,
    topics: Topics,
    ends: Positions,
) -> Result<Positions> {
    let (known, cluster) = (surviving(&fetcher, &known, &topics)?, &fetcher.cluster);
    let is_usual = |(name, own): (&String, &TopicPositions)| {
        own.next
            .iter()
            .enumerate()
            .all(|(at, end)| known.get(name, &own.id, at).is_some_and(|next| next <= *end))
    };
    if ends.0.iter().all(is_usual) && fetcher.on_data_loss == DataLoss::Fail {
        return Ok(known);
    }
    let mut starts: ByPartition = cluster.offsets(&topics, OffsetSpec::Earliest, false).await?;
    let written = cluster.offsets(&topics, OffsetSpec::Latest, false).await?;
    for (((name, starts), written), topic) in starts.iter_mut().zip(written.values()).zip(topics.values()) {
        for (partition, (start, written)) in starts.iter_mut().zip(written).enumerate() {
            let place = format!("`{name}`, partition {partition}");
            match known.get(name, &topic.id, partition) {
                Some(next) if next > *written => {
                    fetcher.lost(format!(
                        "{place}, ends at offset {written}, but the checkpoint stands at {next}"
                    ))?;
                    *start = *written;
                }
                Some(next) if next < *start => {
                    fetcher.lost(format!(
                        "{place}: offsets {next} to {} were deleted before they were read",
                        *start - 1
                    ))?;
                }
                next => *start = next.unwrap_or(*start),
            }
        }
    }
    Ok(Positions::of(&topics, starts))
}

/// Takes up to `limit` records after `starts`, from each partition by its share. Gives the end, and what is left.
fn advance(starts: &Positions, ends: &Positions, limit: u64) -> (Positions, u64) {
    let waiting = |name: &str, own: &TopicPositions, at: usize| {
        ends.get(name, &own.id, at).map_or(0, |end| (end - own.next[at]).max(0) as u128)
    };
    let partitions =
        || starts.0.iter().flat_map(|(name, own)| (0..own.next.len()).map(move |at| waiting(name, own, at)));
    let (total, mut end) = (partitions().sum::<u128>(), starts.clone());
    let (limit, mut left) = (u128::from(limit).min(total), total);
    for (next, waiting) in end.0.values_mut().flat_map(|own| &mut own.next).zip(partitions()) {
        // Each that has any gives one, or the watermark would wait for it.
        let taken = (waiting * limit / total.max(1)).max(waiting.min(1));
        (*next, left) = (*next + taken as i64, left - taken);
    }
    (end, left as u64)
}

#[async_trait]
impl StreamSource for KafkaStream {
    fn schema(&self) -> SchemaRef {
        self.reader.format.schema.clone()
    }

    fn identity(&self) -> Option<String> {
        Some(self.identity.clone())
    }

    fn warnings(&self) -> Vec<String> {
        self.reader.fetcher.warnings.take()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        let (subscription, start) = (self.subscription.clone(), self.start.clone());
        let find = self.cluster().run(|cluster| async move {
            start.find(&cluster, &cluster.existing(&subscription).await?, -2).await
        });
        Offset::new(&KafkaOffset { topics: find.await?, restarted: None })
    }

    async fn recover(&self, _: Arc<dyn Folder>, _: Option<&Offset>) -> Result<()> {
        lock(&self.seen).frozen = None;
        Ok(())
    }

    async fn freeze(&self) -> Result<()> {
        let (_, ends) = self.look().await?;
        lock(&self.seen).frozen = Some(ends);
        Ok(())
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        let (known, (topics, ends)) = (start.content::<KafkaOffset>()?.topics, self.look().await?);
        let (fetcher, frozen) = (self.reader.fetcher.clone(), lock(&self.seen).frozen.clone());
        let starts = self.cluster().run(|_| starts(fetcher, known.clone(), topics, ends.clone())).await?;
        let ends = frozen.unwrap_or(ends);
        let (end, backlog) = advance(&starts, &ends, limit.rows.min(self.max_records));
        let seen = &mut *lock(&self.seen);
        (seen.ends, seen.planned) = (ends, end.clone());
        let offset = match end == known && starts == known {
            true => start.clone(),
            false => {
                Offset::new(&KafkaOffset { topics: end, restarted: (starts != known).then_some(starts) })?
            }
        };
        Ok(LatestOffset::new(offset, backlog))
    }

    fn has_portable_splits(&self) -> bool {
        true
    }

    /// Each split names its own range.
    async fn table_of_splits(&self, _: &Offset, _: &Offset, _: &[Split]) -> Result<Table> {
        self.reader.table(&Positions::default(), &Positions::default()).await
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        let (is_empty, start, KafkaOffset { topics: mut end, restarted }) =
            (start == end, start.content::<KafkaOffset>()?, end.content()?);
        // The range of an earlier run may be of a topic that has been made anew since.
        if lock(&self.seen).planned != end {
            end = surviving(&self.reader.fetcher, &end, &self.look().await?.0)?;
            lock(&self.seen).planned = end.clone();
        }
        let table = self.reader.table(&restarted.filter(|_| !is_empty).unwrap_or(start.topics), &end).await?;
        table.warnings().into_iter().for_each(|warning| self.reader.fetcher.warnings.push(warning));
        Ok(table)
    }

    fn has_backlog_after(&self, split: &Split) -> bool {
        let Ok(OffsetRange { topic, partition, end, .. }) = split.content() else { return false };
        let seen = lock(&self.seen);
        let at = |positions: &Positions| positions.0.get(&topic)?.next.get(partition as usize).copied();
        at(&seen.planned) == Some(end) && at(&seen.ends) > Some(end)
    }

    async fn commit(&self, end: &Offset) -> Result<()> {
        let Some(group) = self.group.clone() else { return Ok(()) };
        let mut offsets = Vec::new();
        for (name, own) in end.content::<KafkaOffset>()?.topics.0 {
            offsets.extend(
                (0..).zip(own.next).map(|(partition, next)| (TopicPartition::new(&name, partition), next)),
            );
        }
        let mirror = self.cluster().run(|cluster| async move {
            let outcomes =
                cluster.admin.alter_consumer_group_offsets(group, offsets, Default::default()).await;
            outcomes
                .and_then(|outcomes| outcomes.into_values().collect())
                .map_err(|error| cluster.failed(error))
        });
        mirror.await.map_err(|error: Error| error.at("the offsets were not mirrored to the consumer group"))
    }
}
