//! A place in each partition, and the ranges between two such.

use std::collections::BTreeMap;

use krafka::admin::OffsetSpec;
use overhand_sdk::arrow::compute::kernels::cast_utils::string_to_datetime;
use overhand_sdk::{Error, Options, Result};
use serde::{Deserialize, Serialize};

use super::cluster::{ByPartition, Cluster, Topics};

/// By topic.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Positions(pub(super) BTreeMap<String, TopicPositions>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TopicPositions {
    pub(super) id: String,
    /// The next offset of each partition.
    pub(super) next: Vec<i64>,
}

/// The records of one partition from `start` up to `end`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct OffsetRange {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) start: i64,
    pub(super) end: i64,
}

impl Positions {
    pub(super) fn of(topics: &Topics, offsets: ByPartition) -> Self {
        let with_id = |(name, next): (String, _)| {
            Some((name.clone(), TopicPositions { id: topics.get(&name)?.id.clone(), next }))
        };
        Self(offsets.into_iter().filter_map(with_id).collect())
    }

    /// `None` for a partition that is new since, or of a topic that was made anew.
    pub(super) fn get(&self, topic: &str, id: &str, partition: usize) -> Option<i64> {
        self.0.get(topic).filter(|own| own.id == id)?.next.get(partition).copied()
    }

    /// What lies between this and `end`, in ranges of at most `records`.
    pub(super) fn ranges_to(&self, end: &Self, records: usize) -> Vec<OffsetRange> {
        let mut ranges = Vec::new();
        for (topic, own) in &end.0 {
            for (partition, last) in own.next.iter().enumerate() {
                let first = self.get(topic, &own.id, partition).unwrap_or(*last);
                ranges.extend((first..*last).step_by(records).map(|start| OffsetRange {
                    topic: topic.clone(),
                    partition: partition as i32,
                    start,
                    end: start.saturating_add_unsigned(records as u64).min(*last),
                }));
            }
        }
        ranges
    }
}

/// The option `start` or `end`.
#[derive(Clone)]
pub(super) enum Bound {
    Earliest,
    Latest,
    /// Milliseconds since 1970.
    Time(i64),
    /// By topic and partition. As in Spark, -2 is the earliest and -1 the latest.
    Offsets(BTreeMap<String, BTreeMap<usize, i64>>),
}

impl Bound {
    pub(super) fn of(options: &Options, key: &str, default: Self) -> Result<Self> {
        let parsed = match options.get(key) {
            None => Some(default),
            Some("earliest") => Some(Self::Earliest),
            Some("latest") => Some(Self::Latest),
            Some(json) if json.starts_with('{') => serde_json::from_str(json).ok().map(Self::Offsets),
            Some(time) => string_to_datetime(&chrono::Utc, time)
                .ok()
                .map(|time| Self::Time(time.timestamp_millis().max(0))),
        };
        parsed.ok_or_else(|| {
            Error::invalid_argument(format!("option `{key}` is not understood"))
                .with_hint(r#"give earliest, latest, a time such as 2026-01-31T12:00:00Z, or offsets such as {"topic":{"0":17}}"#)
        })
    }

    /// Where it is now. A partition for which no offset is given gets `unnamed`, which is -2 or -1.
    pub(super) async fn find(&self, cluster: &Cluster, topics: &Topics, unnamed: i64) -> Result<Positions> {
        let (earliest, latest) = (
            cluster.offsets(topics, OffsetSpec::Earliest, false).await?,
            cluster.offsets(topics, OffsetSpec::Latest, true).await?,
        );
        let wanted = match self {
            Self::Earliest => return Ok(Positions::of(topics, earliest)),
            Self::Latest => return Ok(Positions::of(topics, latest)),
            Self::Time(millis) => cluster.offsets_at(topics, *millis).await?,
            Self::Offsets(given) => {
                let mut wanted = ByPartition::from_iter(
                    topics.iter().map(|(name, own)| (name.clone(), vec![unnamed; own.partitions])),
                );
                for (topic, (partition, offset)) in
                    given.iter().flat_map(|(topic, own)| own.iter().map(move |one| (topic, one)))
                {
                    let unknown = || {
                        Error::invalid_argument(format!(
                            "an offset is given for `{topic}`, partition {partition}, which is not read"
                        ))
                    };
                    *wanted.get_mut(topic).and_then(|own| own.get_mut(*partition)).ok_or_else(unknown)? =
                        *offset;
                }
                wanted
            }
        };
        let mut found = ByPartition::new();
        for (((topic, wanted), earliest), latest) in
            wanted.into_iter().zip(earliest.values()).zip(latest.values())
        {
            let resolve = |(partition, offset): (usize, i64)| match offset {
                -2 => Ok(earliest[partition]),
                -1 => Ok(latest[partition]),
                _ if (0..=latest[partition]).contains(&offset) => Ok(offset),
                _ => Err(Error::invalid_argument(format!(
                    "`{topic}`, partition {partition}, has no offset {offset}: it ends at {}",
                    latest[partition]
                ))),
            };
            found.insert(topic.clone(), wanted.into_iter().enumerate().map(resolve).collect::<Result<_>>()?);
        }
        Ok(Positions::of(topics, found))
    }
}
