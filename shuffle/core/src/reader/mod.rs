//! The reduce side: fetch, verify, decode, and then combine and sort as the dependency asks.

mod combining;
mod compare;
mod fetch;
mod merge;
mod sorter;
mod top;

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{StreamExt, TryFutureExt};
use overhand_sdk::{BatchStream, Error, Result, batch_stream};

pub(crate) use compare::check_same_rows;

use crate::normalize::restore_all;
use crate::scratch::Scratch;
use crate::{
    IndexShuffleBlockResolver, MapId, PartitionId, ShuffleBlockResolver, ShuffleHandle, TaskContext,
};
use sorter::Sorter;
pub use sorter::write_run;
pub use top::top_candidates;

const DEFAULT_BYTES_IN_FLIGHT: usize = 8 << 20;

/// Which blocks to read: adjacent partitions, from all maps or from some.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadRange {
    /// The partitions.
    pub partitions: Range<PartitionId>,
    /// The maps, or `None` for all.
    pub maps: Option<Range<MapId>>,
}

impl ReadRange {
    /// These partitions of every map.
    pub fn partitions(partitions: Range<u32>) -> Self {
        Self { partitions: PartitionId(partitions.start)..PartitionId(partitions.end), maps: None }
    }

    /// Only what these maps wrote. A reader combines and sorts only the rows that it reads.
    #[must_use]
    pub fn of_maps(self, maps: Range<u32>) -> Self {
        Self { maps: Some(MapId(maps.start)..MapId(maps.end)), ..self }
    }
}

impl From<PartitionId> for ReadRange {
    fn from(partition: PartitionId) -> Self {
        Self::partitions(partition.0..partition.0.saturating_add(1))
    }
}

/// Reads a range of a shuffle, from local files or through an engine's own transport.
///
/// [`ShuffleManager::reader`](crate::ShuffleManager::reader) is the short way to use it.
#[derive(Debug)]
pub struct BlockStoreShuffleReader {
    shuffle: ShuffleHandle,
    partitions: Range<PartitionId>,
    maps: Range<u32>,
    task: TaskContext,
    blocks: Arc<dyn ShuffleBlockResolver>,
    local: Arc<IndexShuffleBlockResolver>,
    bytes_in_flight: usize,
}

/// What a reader needs in order to spill.
#[derive(Clone)]
pub struct Spiller {
    /// Whose memory it draws on.
    pub task: TaskContext,
    /// Where it spills.
    pub scratch: Arc<Scratch>,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

impl BlockStoreShuffleReader {
    /// A reader of the files of `local`, which is also where it spills.
    pub fn new(
        shuffle: &ShuffleHandle,
        range: ReadRange,
        task: &TaskContext,
        local: Arc<IndexShuffleBlockResolver>,
    ) -> Result<Self> {
        if range.maps.is_none() && shuffle.maps() == ShuffleHandle::UNCOUNTED {
            return Err(Error::invalid_argument(format!(
                "the maps of shuffle {} are not counted yet",
                shuffle.id()
            ))
            .with_hint("call `set_maps` on its handle, or choose maps with `ReadRange::of_maps`"));
        }
        let maps = range.maps.map_or(0..shuffle.maps(), |maps| maps.start.0..maps.end.0);
        let partitions = range.partitions;
        for (what, Range { start, end }, count) in [
            ("partitions", partitions.start.0..partitions.end.0, shuffle.partitions()),
            ("maps", maps.clone(), shuffle.maps()),
        ] {
            if start > end && count == ShuffleHandle::UNCOUNTED {
                let message = format!("cannot read {what} {start}..{end}, which ends before it starts");
                return Err(Error::invalid_argument(message));
            }
            if start > end || end > count {
                let message =
                    format!("cannot read {what} {start}..{end}: shuffle {} has {count}", shuffle.id());
                return Err(Error::invalid_argument(message));
            }
        }
        let (shuffle, task) = (shuffle.clone(), task.clone());
        // Local reads block, so a second one in flight would only wait in memory.
        let bytes_in_flight = if local.is_remote() { DEFAULT_BYTES_IN_FLIGHT } else { 0 };
        Ok(Self { shuffle, partitions, maps, task, blocks: local.clone(), local, bytes_in_flight })
    }

    /// Fetches through `blocks` instead, with up to 8 MiB in flight.
    #[must_use]
    pub fn with_resolver(self, blocks: Arc<dyn ShuffleBlockResolver>) -> Self {
        Self { blocks, bytes_in_flight: DEFAULT_BYTES_IN_FLIGHT, ..self }
    }

    /// Bounds the bytes that are asked for but not yet decoded. One range is always in flight.
    #[must_use]
    pub fn with_bytes_in_flight(self, bytes_in_flight: usize) -> Self {
        Self { bytes_in_flight, ..self }
    }

    /// The rows, with the handle's [`output_schema`](ShuffleHandle::output_schema). Without an
    /// ordering or aggregator they come map by map, each map's in the order written.
    pub fn read(self) -> BatchStream {
        let shuffle = self.shuffle.clone();
        let spiller = Spiller { task: self.task.clone(), scratch: self.local.scratch.clone() };
        // While maps are uncounted, any range from the first may be all of them.
        let may_reach_the_end = [self.maps.end, ShuffleHandle::UNCOUNTED].contains(&shuffle.maps());
        let reads_all_maps = !self.partitions.is_empty() && self.maps.start == 0 && may_reach_the_end;
        combine_and_sort(fetch::decoded(self), &shuffle, reads_all_maps, spiller)
    }
}

/// Turns normalized rows, as `shuffle` stores them, into its output.
pub fn combine_and_sort(
    mut normalized: BatchStream,
    shuffle: &ShuffleHandle,
    reads_all_maps: bool,
    spiller: Spiller,
) -> BatchStream {
    let mut normalized_schema = &shuffle.0.stored.normalized;
    if let Some(combiner) = &shuffle.0.combiner {
        let takes_states = shuffle.dependency().map_side_combine;
        normalized = once_ready(combining::combine(
            normalized,
            combiner.clone(),
            takes_states,
            reads_all_maps,
            spiller.clone(),
        ));
        normalized_schema = &combiner.normalized_output;
    }
    if let Some(ordering) = &shuffle.0.ordering {
        normalized = once_ready(Sorter::new(normalized_schema, ordering.clone(), spiller).sort(normalized));
    }
    restore_all(normalized, shuffle.output_schema())
}

fn once_ready(batches: impl Future<Output = Result<Batches>> + Send + 'static) -> BatchStream {
    batches.map_ok(batch_stream).try_flatten_stream().boxed()
}
