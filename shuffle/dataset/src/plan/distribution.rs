//! What a shuffle of a dataset asks for, and when its input has that already.

use std::fmt;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Result, SortKey};
use overhand_shuffle_core::{
    Aggregation, HandleKind, HashPartitioner, Partitioner, RangeSample, RoundRobinPartitioner, Serializer,
    ShuffleDependency, ShuffleHandle, ShuffleId, WriterChoice,
};
use overhand_shuffle_storage::internal::{Digest, Partitioning};

use super::Token;

/// As in Spark.
pub(crate) const DEFAULT_PARTITIONS: u32 = 200;
/// With no count given, larger inputs get a partition for each so many bytes.
const PARTITION_BYTES: u64 = 32 << 20;
const MAX_DEFAULT_PARTITIONS: u64 = 1 << 16;

#[derive(Debug, Clone)]
pub(crate) struct Exchange {
    pub(crate) by: Distribution,
    /// `None` leaves the count to the size of the data.
    pub(crate) partitions: Option<u32>,
    /// False where `partitions` is only a default.
    pub(crate) has_given_count: bool,
    pub(crate) ordering: Vec<SortKey>,
    pub(crate) aggregation: Option<Aggregation>,
    /// Set where it runs a user's partitioner or aggregator, which cannot be compared with another.
    pub(crate) own_code: Option<Token>,
}

#[derive(Debug, Clone)]
pub(crate) enum Distribution {
    Hash(Vec<String>),
    /// By hash, but a skewed partition may be divided.
    Rebalance(Vec<String>),
    /// As `Rebalance`, for a sink: only a partition that is too large for one file is divided.
    Cluster(Vec<String>),
    /// By the exchange's ordering.
    Range,
    RoundRobin,
    Custom(Arc<dyn Partitioner>),
}

pub(crate) fn partitions_for(input_bytes: Option<u64>) -> u32 {
    let by_size = input_bytes.map_or(0, |bytes| bytes.div_ceil(PARTITION_BYTES).min(MAX_DEFAULT_PARTITIONS));
    DEFAULT_PARTITIONS.max(by_size as u32)
}

impl Exchange {
    pub(crate) fn new(by: Distribution, ordering: Vec<SortKey>, aggregation: Option<Aggregation>) -> Self {
        let has_own_aggregator =
            aggregation.iter().flat_map(Aggregation::aggregates).any(|one| one.built_in.is_none());
        let own_code = (has_own_aggregator || matches!(by, Distribution::Custom(_))).then(Token::new);
        Self { by, partitions: None, has_given_count: false, ordering, aggregation, own_code }
    }

    /// Equal for exchanges that give equal rows.
    pub(crate) fn identity(&self) -> Digest {
        let Self { by, partitions, ordering, aggregation, own_code, has_given_count: _ } = self;
        let by: (_, &[String]) = match by {
            Distribution::Hash(columns) => ("hash", columns),
            Distribution::Rebalance(columns) => ("rebalance", columns),
            Distribution::Cluster(columns) => ("cluster", columns),
            Distribution::Range => ("range", &[]),
            Distribution::RoundRobin => ("round robin", &[]),
            Distribution::Custom(_) => ("custom", &[]),
        };
        let aggregation = aggregation.as_ref().map(|aggregation| {
            let aggregates =
                aggregation.aggregates().iter().map(|one| (one.built_in, one.columns(), one.name()));
            (aggregation.keys(), Vec::from_iter(aggregates))
        });
        Digest::of((by, partitions, ordering, aggregation, own_code))
    }

    /// How many partitions the shuffle has. A sort has several for each part that was asked for,
    /// because small ones sort in cache and need no merge.
    fn shuffle_partitions(&self, input_bytes: Option<u64>) -> u32 {
        match (&self.by, self.partitions) {
            (Distribution::Hash(columns), _) if columns.is_empty() => 1,
            (Distribution::Range, Some(parts @ 1..)) => parts * (DEFAULT_PARTITIONS / parts).max(1),
            (_, Some(partitions)) => partitions,
            (_, None) => partitions_for(input_bytes),
        }
    }

    /// The dependency, with a range partitioner that has no bounds yet.
    pub(crate) fn dependency(
        &self,
        schema: &SchemaRef,
        serializer: Serializer,
        input_bytes: Option<u64>,
    ) -> Result<ShuffleDependency> {
        let partitions = self.shuffle_partitions(input_bytes);
        let partitioner: Arc<dyn Partitioner> = match &self.by {
            Distribution::Hash(columns)
            | Distribution::Rebalance(columns)
            | Distribution::Cluster(columns) => Arc::new(HashPartitioner::new(columns, partitions)),
            Distribution::Range => {
                Arc::new(RangeSample::new(schema, self.ordering.clone(), partitions)?.into_partitioner())
            }
            Distribution::RoundRobin => Arc::new(RoundRobinPartitioner::new(partitions)),
            Distribution::Custom(partitioner) => partitioner.clone(),
        };
        let mut dependency = ShuffleDependency::new(schema.clone(), RoundRobinPartitioner::new(1));
        (dependency.schema, dependency.partitioner) = (schema.clone(), partitioner);
        dependency.aggregator = self.aggregation.clone();
        Ok(dependency
            .with_serializer(serializer)
            .with_key_ordering(self.ordering.clone())
            .with_map_side_combine(self.aggregation.is_some()))
    }

    /// A checked handle that no manager knows, whose readers take rows as they are.
    pub(crate) fn unregistered(&self, schema: &SchemaRef, serializer: Serializer) -> Result<ShuffleHandle> {
        let dependency = self.dependency(schema, serializer, None)?.with_map_side_combine(false);
        ShuffleHandle::new(ShuffleId(0), 0, dependency, WriterChoice::new(HandleKind::Base, ""))
    }

    /// Whether rows of this partitioning are in the right partitions already.
    pub(crate) fn is_met_by(&self, input: &Partitioning) -> bool {
        let has_count = self.partitions.is_none_or(|count| input.count == Some(count));
        has_count
            && match &self.by {
                Distribution::Hash(_) if input.keys.is_empty() => false,
                Distribution::Hash(columns) if self.aggregation.is_some() && self.partitions.is_none() => {
                    input.keys.iter().all(|key| columns.contains(key))
                }
                Distribution::Hash(columns) => input.keys == *columns,
                Distribution::Range => input.is_sorted && self.has_order_in(input),
                _ => false,
            }
    }

    /// Whether, once it is met, nothing is left to do within each partition.
    pub(crate) fn has_order_in(&self, input: &Partitioning) -> bool {
        self.aggregation.is_none() && input.ordering.starts_with(&self.ordering)
    }

    pub(crate) fn partitioning_after(&self, input: &Partitioning) -> Partitioning {
        let (ordering, count) = (self.ordering.clone(), self.partitions);
        match &self.by {
            _ if self.is_met_by(input) && self.has_order_in(input) => input.clone(),
            _ if self.is_met_by(input) => Partitioning { ordering, is_sorted: false, ..input.clone() },
            Distribution::Hash(keys) => {
                Partitioning { keys: keys.clone(), count, ordering, is_sorted: false }
            }
            Distribution::Rebalance(keys) if count.is_some() => {
                Partitioning { keys: keys.clone(), count, ordering, is_sorted: false }
            }
            by => Partitioning {
                keys: Vec::new(),
                count,
                ordering,
                is_sorted: matches!(by, Distribution::Range),
            },
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hash(columns) if columns.is_empty() => f.write_str("Shuffle into one partition"),
            Self::Hash(columns) => write!(f, "Shuffle by hash of {}", columns.join(", ")),
            Self::Rebalance(columns) | Self::Cluster(columns) => {
                write!(f, "Shuffle by hash of {}, dividing skewed partitions", columns.join(", "))
            }
            Self::Range => f.write_str("Shuffle by range, from a sample of the keys"),
            Self::RoundRobin => f.write_str("Shuffle round robin"),
            Self::Custom(partitioner) => write!(f, "Shuffle by {partitioner:?}"),
        }
    }
}

pub(crate) fn shuffle_identity(input: Digest, exchange: &Exchange) -> Digest {
    Digest::of((input, exchange.identity()))
}
