//! What a shuffle does to its rows, and the handle of a registered one.

use std::fmt;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Result, SortKey};

use crate::block::Format;
use crate::combine::Combiner;
use crate::keys::KeyEncoder;
use crate::normalize::normalized_schema;
use crate::sync::lock;
use crate::{Aggregation, MapId, Partitioner, Serializer, ShuffleCompression, ShuffleId};

/// Describes a shuffle. It is checked when it is registered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ShuffleDependency {
    /// The schema of the batches that writers take.
    pub schema: SchemaRef,
    /// Decides each row's partition.
    pub partitioner: Arc<dyn Partitioner>,
    /// How rows are stored.
    pub serializer: Serializer,
    /// The order in which each reader returns its rows. Empty for none.
    pub key_ordering: Vec<SortKey>,
    /// What each reader computes for the rows that share a key.
    pub aggregator: Option<Aggregation>,
    /// Whether writers combine rows too, so that fewer are stored.
    pub map_side_combine: bool,
}

impl ShuffleDependency {
    /// A shuffle that only repartitions.
    pub fn new(schema: SchemaRef, partitioner: impl Partitioner + 'static) -> Self {
        Self {
            schema: overhand_sdk::types::without_category_order(&schema),
            partitioner: Arc::new(partitioner),
            serializer: Serializer::default(),
            key_ordering: Vec::new(),
            aggregator: None,
            map_side_combine: false,
        }
    }

    /// Stores rows with `serializer`.
    #[must_use]
    pub fn with_serializer(self, serializer: Serializer) -> Self {
        Self { serializer, ..self }
    }

    /// Has readers sort by `keys`, which name columns of the result.
    #[must_use]
    pub fn with_key_ordering(self, keys: impl IntoIterator<Item = impl Into<SortKey>>) -> Self {
        Self { key_ordering: keys.into_iter().map(Into::into).collect(), ..self }
    }

    /// Has readers combine rows by key. The partitioner must keep each key in one partition.
    #[must_use]
    pub fn with_aggregator(self, aggregation: Aggregation) -> Self {
        Self { aggregator: Some(aggregation), ..self }
    }

    /// Has writers combine rows too. It needs an aggregator.
    #[must_use]
    pub fn with_map_side_combine(self, map_side_combine: bool) -> Self {
        Self { map_side_combine, ..self }
    }
}

/// Spark's three kinds of handle. Each stands for one writer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HandleKind {
    /// `BypassMergeSortShuffleWriter`, shown as `bypass`: appends to an output for each
    /// partition, then concatenates them.
    BypassMergeSort,
    /// `UnsafeShuffleWriter`, shown as `serialized`: holds rows encoded, radix-sorts them by
    /// partition, and merges its spills by copying bytes.
    Serialized,
    /// `SortShuffleWriter`, shown as `sort`: combines by key if asked, sorts, and merges its
    /// spills decoded.
    Base,
}

impl fmt::Display for HandleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BypassMergeSort => "bypass",
            Self::Serialized => "serialized",
            Self::Base => "sort",
        })
    }
}

/// Which writer a shuffle gets, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriterChoice {
    /// The writer.
    pub kind: HandleKind,
    /// Why, in words for the user.
    pub reason: String,
}

impl WriterChoice {
    /// The choice of `kind` because of `reason`.
    pub fn new(kind: HandleKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into() }
    }
}

/// A registered shuffle. Clones are cheap.
#[derive(Debug, Clone)]
pub struct ShuffleHandle(pub(crate) Arc<Registered>);

#[derive(Debug)]
pub(crate) struct Registered {
    id: ShuffleId,
    maps: Mutex<Maps>,
    dependency: ShuffleDependency,
    choice: WriterChoice,
    pub(crate) normalized_input: SchemaRef,
    pub(crate) combiner: Option<Arc<Combiner>>,
    /// What the blocks hold: states where writers combine, else input rows.
    pub(crate) stored: Format,
    output: SchemaRef,
    pub(crate) ordering: Option<Arc<KeyEncoder>>,
}

#[derive(Debug)]
struct Maps {
    count: u32,
    last_started: Option<MapId>,
}

impl ShuffleHandle {
    /// Stands for the number of maps while that is not known. Any map may then be written, and readers must
    /// name their maps until [`set_maps`](Self::set_maps) is called.
    pub const UNCOUNTED: u32 = u32::MAX;

    /// Checks `dependency`. A [`ShuffleManager`](crate::ShuffleManager) calls this to register it.
    pub fn new(
        id: ShuffleId,
        maps: u32,
        dependency: ShuffleDependency,
        choice: WriterChoice,
    ) -> Result<Self> {
        Self::with_compression(id, maps, dependency, choice, ShuffleCompression::Size)
    }

    pub(crate) fn with_compression(
        id: ShuffleId,
        maps: u32,
        dependency: ShuffleDependency,
        choice: WriterChoice,
        compression: ShuffleCompression,
    ) -> Result<Self> {
        let ShuffleDependency { schema, partitioner, serializer, key_ordering, .. } = &dependency;
        if partitioner.partitions() == 0 {
            return Err(Error::invalid_argument("a shuffle needs at least one partition"));
        }
        let normalized_input = normalized_schema(schema)?;
        partitioner.check(schema)?;
        let combiner = combiner_for(&dependency)?;
        let (output, normalized_output) =
            combiner.as_ref().map_or((schema, &normalized_input), |c| (&c.output, &c.normalized_output));
        let (stored, normalized) = match &combiner {
            Some(combiner) if dependency.map_side_combine => (&combiner.states, &combiner.states),
            _ => (schema, &normalized_input),
        };
        let ordering = match key_ordering.is_empty() {
            true => None,
            false => Some(Arc::new(KeyEncoder::new(normalized_output, key_ordering)?)),
        };
        let stored = Format {
            serializer: *serializer,
            compression,
            schema: stored.clone(),
            normalized: normalized.clone(),
        };
        if *serializer == Serializer::ArrowIpc {
            crate::block::check_ipc_schema(&stored.schema)?;
        }
        let output = output.clone();
        Ok(Self(Arc::new(Registered {
            id,
            maps: Mutex::new(Maps { count: maps, last_started: None }),
            dependency,
            choice,
            normalized_input,
            combiner,
            stored,
            output,
            ordering,
        })))
    }

    /// The shuffle's id.
    pub fn id(&self) -> ShuffleId {
        self.0.id
    }

    /// How many map tasks write it, or [`UNCOUNTED`](Self::UNCOUNTED).
    pub fn maps(&self) -> u32 {
        lock(&self.0.maps).count
    }

    /// Says that maps `0..count` write a shuffle that was registered as [`UNCOUNTED`](Self::UNCOUNTED).
    /// It refuses a count that would leave out a map that has been given a writer.
    pub fn set_maps(&self, count: u32) -> Result<()> {
        let mut maps = lock(&self.0.maps);
        let why = match maps.last_started.filter(|last| last.0 >= count) {
            _ if ![Self::UNCOUNTED, count].contains(&maps.count) => format!("it has {}", maps.count),
            Some(last) => format!("map {last} has been given a writer"),
            None => {
                maps.count = count;
                return Ok(());
            }
        };
        Err(Error::invalid_argument(format!("shuffle {} cannot have {count} maps: {why}", self.id())))
    }

    pub(crate) fn start_map(&self, map: MapId) -> Result<()> {
        let mut maps = lock(&self.0.maps);
        if map.0 >= maps.count {
            let message = format!("there is no map {map}: shuffle {} has {}", self.id(), maps.count);
            return Err(Error::invalid_argument(message));
        }
        maps.last_started = maps.last_started.max(Some(map));
        Ok(())
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> u32 {
        self.0.dependency.partitioner.partitions()
    }

    /// What it was registered with.
    pub fn dependency(&self) -> &ShuffleDependency {
        &self.0.dependency
    }

    /// Its writer, and why.
    pub fn choice(&self) -> &WriterChoice {
        &self.0.choice
    }

    /// The normalized form of the batches that writers take.
    #[doc(hidden)]
    pub fn normalized_input(&self) -> &SchemaRef {
        &self.0.normalized_input
    }

    /// The schema of the batches that readers return.
    pub fn output_schema(&self) -> SchemaRef {
        self.0.output.clone()
    }
}

fn combiner_for(dependency: &ShuffleDependency) -> Result<Option<Arc<Combiner>>> {
    let Some(aggregation) = &dependency.aggregator else {
        return match dependency.map_side_combine {
            true => Err(Error::invalid_argument("map-side combine needs an aggregator")),
            false => Ok(None),
        };
    };
    let combiner = Combiner::new(aggregation, &dependency.schema)?;
    let keys = Arc::new(combiner.output.project(&(0..combiner.key_count()).collect::<Vec<_>>())?);
    let partitioner = &dependency.partitioner;
    let reads_only_keys = match partitioner.key_columns(&dependency.schema) {
        Some(columns) => columns.iter().all(|column| combiner.key_columns.contains(column)),
        None => partitioner.check(&keys).is_ok(),
    };
    if partitioner.partitions() > 1
        && (keys.fields().is_empty() || !partitioner.is_repeatable() || !reads_only_keys)
    {
        return Err(Error::invalid_argument("the partitioner could spread a group over several partitions")
            .with_hint("partition by the aggregation's keys, or into one partition"));
    }
    Ok(Some(Arc::new(combiner)))
}
