//! The map side: three algorithms behind one writer.

mod bypass;
mod layout;
mod runs;
mod serialized;
mod sort;

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::schema::differing_columns;
use overhand_sdk::{Error, ErrorKind, Result, async_trait};

use crate::normalize::{normalize_batch, slices};
use crate::reader::check_same_rows;
use crate::resolver::{Committed, MapOutput};
use crate::scratch::Scratch;
use crate::spill::{SpillFile, SpilledRun};
use crate::{
    HandleKind, IndexShuffleBlockResolver, MapId, MapStatus, PartitionId, Reservation, RowPosition,
    ShuffleHandle, TaskContext,
};

/// Takes the rows of one map task. Dropping it unfinished leaves no files.
#[async_trait]
pub trait ShuffleWriter: Send {
    /// Takes the next rows. It may spill, and blocks its thread while it computes or writes.
    async fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Commits the output. If an earlier attempt has committed, that one stands and is described.
    async fn finish(self: Box<Self>) -> Result<MapStatus>;

    /// Writes the output to the engine's own destination, in place of committing it. `data` gets each
    /// partition's blocks in turn, as the status sizes them, and `index` gets Spark's index of them. Both are
    /// flushed. The manager keeps nothing, so give a reader your own
    /// [`ShuffleBlockResolver`](crate::ShuffleBlockResolver). Packed rows that were not combined on the map side can
    /// also be read with a [`PackedDecoder`](crate::PackedDecoder).
    async fn finish_to(
        self: Box<Self>,
        _data: &mut (dyn Write + Send),
        _index: &mut (dyn Write + Send),
    ) -> Result<MapStatus> {
        Err(Error::unsupported("this manager's writers take no destination").with_hint("call `finish`"))
    }
}

/// What sets the three writers apart.
trait Algorithm: Send {
    fn insert(
        &mut self,
        normalized: &RecordBatch,
        partitions: &[PartitionId],
        context: &mut WriterContext,
    ) -> Result<()>;

    fn finish(self: Box<Self>, context: &mut WriterContext, output: &mut MapOutput) -> Result<()>;
}

/// What an algorithm works with.
struct WriterContext {
    shuffle: ShuffleHandle,
    task: TaskContext,
    resolver: Arc<IndexShuffleBlockResolver>,
    reservation: Box<dyn Reservation>,
    spill_file: Option<SpillFile>,
}

impl WriterContext {
    fn scratch(&self) -> &Scratch {
        &self.resolver.scratch
    }

    fn may_hold(&mut self, bytes: usize) -> bool {
        crate::memory::may_hold(self.reservation.as_mut(), bytes)
    }

    /// Spills what `write` appends as one run, and gives back all memory.
    fn spill(&mut self, write: impl FnOnce(&mut SpillFile) -> Result<()>) -> Result<SpilledRun> {
        let file = SpillFile::in_slot(&mut self.spill_file, &self.resolver.scratch)?;
        write(file)?;
        let run = file.end_run()?;
        self.task.record(|metrics| metrics.write.spills.add(1, run.bytes()));
        self.reservation.try_resize(0);
        Ok(run)
    }
}

/// Checks, slices and partitions batches for whichever algorithm the handle names.
pub(crate) struct MapWriter {
    map: MapId,
    rows: u64,
    context: WriterContext,
    /// `None` after an error, when some rows may be missing.
    algorithm: Option<Box<dyn Algorithm>>,
    is_registered: Box<dyn Fn() -> Result<()> + Send + Sync>,
}

impl MapWriter {
    pub(crate) fn new(
        shuffle: &ShuffleHandle,
        map: MapId,
        task: &TaskContext,
        resolver: Arc<IndexShuffleBlockResolver>,
        is_registered: Box<dyn Fn() -> Result<()> + Send + Sync>,
    ) -> Result<Self> {
        let algorithm: Box<dyn Algorithm> = match shuffle.choice().kind {
            HandleKind::BypassMergeSort => Box::new(bypass::BypassMergeSortShuffleWriter::new(shuffle)?),
            HandleKind::Serialized => Box::new(serialized::UnsafeShuffleWriter::new(shuffle)?),
            HandleKind::Base => Box::new(sort::SortShuffleWriter::new(shuffle)?),
        };
        let context = WriterContext {
            shuffle: shuffle.clone(),
            task: task.clone(),
            resolver,
            reservation: task.reserve("shuffle writer"),
            spill_file: None,
        };
        Ok(Self { map, rows: 0, context, algorithm: Some(algorithm), is_registered })
    }

    fn take_algorithm(&mut self) -> Result<Box<dyn Algorithm>> {
        self.context.task.check_cancelled()?;
        self.algorithm.take().ok_or_else(|| {
            Error::invalid_argument(format!("the writer of map {} has failed before", self.map))
                .with_hint("get a new writer, and write all of the map's rows again")
        })
    }

    fn recorded(&self, status: MapStatus, started: Instant) -> MapStatus {
        self.context.task.record(|metrics| {
            metrics.write.rows += status.rows();
            metrics.write.bytes += status.bytes();
            metrics.write.time += started.elapsed();
        });
        status
    }

    fn check_columns(&self, batch: &RecordBatch) -> Result<()> {
        let wanted = self.context.shuffle.dependency().schema.fields();
        match differing_columns(batch.schema_ref().fields(), wanted, PartialEq::eq) {
            None => Ok(()),
            Some([given, wanted]) => Err(Error::invalid_argument(format!(
                "the batch has columns ({given}), but the shuffle has ({wanted})"
            ))),
        }
    }

    fn partitions_of(&self, batch: &RecordBatch) -> Result<Vec<PartitionId>> {
        let partitioner = &self.context.shuffle.dependency().partitioner;
        let ids = partitioner.assign(batch, RowPosition::new(self.map, self.rows))?;
        let (largest, count) =
            (ids.iter().fold(0, |largest, id| id.0.max(largest)), partitioner.partitions());
        let problem = if ids.len() != batch.num_rows() {
            format!("{} ids for {} rows", ids.len(), batch.num_rows())
        } else if largest >= count {
            format!("partition {largest} of {count}")
        } else {
            return Ok(ids);
        };
        Err(Error::new(ErrorKind::External, format!("the partitioner returned {problem}")))
    }
}

#[async_trait]
impl ShuffleWriter for MapWriter {
    async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let started = Instant::now();
        let mut algorithm = self.take_algorithm()?;
        self.check_columns(batch)?;
        for slice in slices(batch) {
            self.context.task.check_cancelled()?;
            let slice = slice?;
            let normalized = normalize_batch(&slice, &self.context.shuffle.0.normalized_input)?;
            algorithm.insert(&normalized, &self.partitions_of(&slice)?, &mut self.context)?;
            self.rows += slice.num_rows() as u64;
        }
        self.algorithm = Some(algorithm);
        self.context.task.record(|metrics| {
            metrics.write.input_rows += batch.num_rows() as u64;
            metrics.write.time += started.elapsed();
        });
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<MapStatus> {
        let started = Instant::now();
        let algorithm = self.take_algorithm()?;
        let context = &mut self.context;
        (self.is_registered)()?;
        let (resolver, shuffle, task) =
            (context.resolver.clone(), context.shuffle.clone(), context.task.clone());
        let output = resolver.stage(&shuffle, self.map, &task, |output| algorithm.finish(context, output))?;
        let is_registered = &self.is_registered;
        let is_wanted = || task.check_cancelled().and_then(|()| is_registered());
        context.reservation.try_resize(0);
        let status = match resolver.commit(&shuffle, output, &is_wanted).await? {
            Committed::Ours(status) => status,
            Committed::Theirs { standing, own } => {
                Box::pin(check_same_rows(&shuffle, &task, &resolver, [&standing, &own])).await?;
                standing.status
            }
        };
        Ok(self.recorded(status, started))
    }

    async fn finish_to(
        mut self: Box<Self>,
        data: &mut (dyn Write + Send),
        index: &mut (dyn Write + Send),
    ) -> Result<MapStatus> {
        let started = Instant::now();
        let mut output = MapOutput::new(&self.context.shuffle, self.map, data, index);
        self.take_algorithm()?.finish(&mut self.context, &mut output)?;
        Ok(self.recorded(output.finish()?.0, started))
    }
}
