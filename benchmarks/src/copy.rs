//! The yardstick: the same Arrow bytes through a file and back, with no partitioning, checksum or
//! validation.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use overhand_shuffle::arrow::array::{ArrayData, RecordBatch};
use overhand_shuffle::arrow::buffer::Buffer;
use overhand_shuffle::{Result, async_trait};

use crate::contender::{Consumer, Contender, Shuffle, Written};
use crate::shapes::Data;

pub(crate) struct PlainCopy;

pub(crate) fn buffers_of(batches: &[RecordBatch]) -> Vec<Buffer> {
    let columns = batches.iter().flat_map(|batch| batch.columns());
    let (mut pending, mut buffers): (Vec<ArrayData>, _) =
        (columns.map(|column| column.to_data()).collect(), Vec::new());
    while let Some(array) = pending.pop() {
        buffers.extend(array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())).cloned());
        pending.extend(array.child_data().iter().cloned());
    }
    buffers
}

impl Contender for PlainCopy {
    fn name(&self) -> String {
        "plain copy".into()
    }

    fn prepare<'a>(&self, data: &'a Data, folder: &Path) -> Result<Box<dyn Shuffle + 'a>> {
        let file = |(map, batches): (usize, &Vec<_>)| (folder.join(map.to_string()), buffers_of(batches));
        Ok(Box::new(Copies { data, files: data.maps.iter().enumerate().map(file).collect() }))
    }
}

/// Each map has a file, which is read back as one partition.
struct Copies<'a> {
    data: &'a Data,
    files: Vec<(PathBuf, Vec<Buffer>)>,
}

#[async_trait(?Send)]
impl Shuffle for Copies<'_> {
    fn partitions(&self) -> u32 {
        self.files.len() as u32
    }

    async fn write(&self, map: u32) -> Result<Written> {
        let (path, buffers) = &self.files[map as usize];
        let mut file = File::create(path)?;
        buffers.iter().try_for_each(|buffer| file.write_all(buffer))?;
        Ok(Written { bytes: file.metadata()?.len(), spills: None })
    }

    async fn read(&self, map: u32, consume: Consumer<'_>) -> Result<()> {
        let (path, buffers) = &self.files[map as usize];
        let mut file = File::open(path)?;
        for buffer in buffers {
            let mut copy = vec![0; buffer.len()];
            file.read_exact(&mut copy)?;
            std::hint::black_box(copy);
        }
        // It builds no arrays, so it has nothing of its own to check.
        self.data.maps[map as usize].iter().cloned().try_for_each(consume)
    }
}
