//! One attempt's output, written in partition order.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use overhand_sdk::{Error, Result};

use super::index_file::{IndexWriter, PageDigest};
use super::spool::Spool;
use crate::block::{Block, END_OF_STREAM, damaged, stream_start};
use crate::spill::WRITE_BUFFER;
use crate::status::StatusBuilder;
use crate::{MapId, MapStatus, PartitionId, PartitionSize, Serializer, ShuffleHandle};

/// From this size on, a copy into the buffer costs more than a system call.
const WRITTEN_DIRECTLY: usize = 64 << 10;

pub(crate) type Destination<'a> = &'a mut (dyn Write + Send);

/// Writes a data file and its index.
pub(crate) struct MapOutput<'a> {
    shuffle: ShuffleHandle,
    map: MapId,
    data: BufWriter<Destination<'a>>,
    index: IndexWriter<BufWriter<Destination<'a>>>,
    len: u64,
    open: Option<PartitionSize>,
    status: StatusBuilder,
}

/// Dropping it before the commit removes its files.
pub(crate) struct FinishedOutput {
    pub(super) data: Spool,
    pub(super) index: Spool,
    pub(super) digests: Arc<[PageDigest]>,
    pub(super) status: MapStatus,
}

impl<'a> MapOutput<'a> {
    pub(crate) fn new(
        shuffle: &ShuffleHandle,
        map: MapId,
        data: Destination<'a>,
        index: Destination<'a>,
    ) -> Self {
        Self {
            shuffle: shuffle.clone(),
            map,
            data: BufWriter::with_capacity(WRITE_BUFFER, data),
            index: IndexWriter::new(BufWriter::with_capacity(WRITE_BUFFER / 4, index)),
            len: 0,
            open: None,
            status: StatusBuilder::default(),
        }
    }

    /// Appends encoded rows. Partitions must come in ascending order.
    pub(crate) fn append(&mut self, block: Block<'_>) -> Result<()> {
        if self.open.is_none_or(|open| open.partition != block.partition) {
            self.start_partition(block.partition)?;
        }
        self.write(block.bytes, block.rows)
    }

    fn start_partition(&mut self, partition: PartitionId) -> Result<()> {
        if self.open.is_some_and(|open| open.partition > partition)
            || partition.0 >= self.shuffle.partitions()
        {
            return Err(damaged("a spilled block is out of order"));
        }
        self.end_partition()?;
        self.index.start(partition.0, self.len).map_err(|error| self.failed(error))?;
        self.open = Some(PartitionSize::new(partition, 0, 0));
        let stored = &self.shuffle.0.stored;
        if stored.serializer == Serializer::ArrowIpc {
            self.write(&stream_start(&stored.schema, partition)?, 0)?;
        }
        Ok(())
    }

    fn end_partition(&mut self) -> Result<()> {
        if self.open.is_some() && self.shuffle.0.stored.serializer == Serializer::ArrowIpc {
            self.write(&END_OF_STREAM, 0)?;
        }
        self.open.take().into_iter().for_each(|size| self.status.push(size));
        Ok(())
    }

    fn write(&mut self, bytes: &[u8], rows: usize) -> Result<()> {
        self.len += bytes.len() as u64;
        if let Some(open) = &mut self.open {
            open.rows += rows as u64;
            open.bytes += bytes.len() as u64;
        }
        let written = match bytes.len() < WRITTEN_DIRECTLY {
            true => self.data.write_all(bytes),
            false => self.data.flush().and_then(|()| self.data.get_mut().write_all(bytes)),
        };
        written.map_err(|error| self.failed(error))
    }

    fn failed(&self, error: std::io::Error) -> Error {
        Error::from(error).at(format_args!("writing shuffle {}, map {}", self.shuffle.id(), self.map))
    }

    pub(crate) fn finish(mut self) -> Result<(MapStatus, Arc<[PageDigest]>)> {
        self.end_partition()?;
        let ended = self.index.start(self.shuffle.partitions(), self.len);
        let flushed = ended.and_then(|()| self.index.out.flush()).and_then(|()| self.data.flush());
        flushed.map_err(|error| self.failed(error))?;
        Ok((self.status.finish(self.map), self.index.digests.into()))
    }
}
