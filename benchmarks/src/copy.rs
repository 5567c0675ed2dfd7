//! The yardstick: the same Arrow bytes through a file and back, with no partitioning, checksum or
//! validation.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Instant;

use overhand_shuffle::arrow::array::ArrayData;
use overhand_shuffle::arrow::buffer::Buffer;
use overhand_shuffle::{Result, async_trait};

use crate::contender::{Consumer, Contender, Round};
use crate::shapes::Data;

pub(crate) struct PlainCopy;

pub(crate) fn buffers_of(data: &Data) -> Vec<Buffer> {
    let columns = data.maps.iter().flatten().flat_map(|batch| batch.columns());
    let (mut pending, mut buffers): (Vec<ArrayData>, _) =
        (columns.map(|column| column.to_data()).collect(), Vec::new());
    while let Some(array) = pending.pop() {
        buffers.extend(array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())).cloned());
        pending.extend(array.child_data().iter().cloned());
    }
    buffers
}

#[async_trait(?Send)]
impl Contender for PlainCopy {
    fn name(&self) -> String {
        "plain copy".into()
    }

    async fn shuffle(&self, data: &Data, folder: &Path, consume: Consumer<'_>) -> Result<Round> {
        let (buffers, path) = (buffers_of(data), folder.join("copy"));
        let started = Instant::now();
        let mut file = File::create(&path)?;
        buffers.iter().try_for_each(|buffer| file.write_all(buffer))?;
        let written = Instant::now();
        let mut file = File::open(&path)?;
        for buffer in &buffers {
            let mut copy = vec![0; buffer.len()];
            file.read_exact(&mut copy)?;
            std::hint::black_box(copy);
        }
        let round = Round::ending_now(started, written, file.metadata()?.len());
        // It builds no arrays, so it has nothing of its own to check.
        data.maps.iter().flatten().cloned().try_for_each(consume)?;
        Ok(round)
    }
}
