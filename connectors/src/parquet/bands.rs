//! Very wide tables, a band of columns at a time.
//!
//! A decoder or an encoder holds a page and a dictionary for each of its columns. Where those of all columns do not
//! fit, rows wait in a temporary file, from which any band of them can be read back.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::ipc::reader::StreamDecoder;
use overhand_sdk::arrow::ipc::writer::StreamWriter;
use overhand_sdk::{Error, Result};
use tempfile::SpooledTempFile;

/// A spool that stays smaller touches no disk.
const MAX_BYTES_IN_MEMORY: usize = 4 << 20;

/// Bytes that are appended, and read back from anywhere.
pub(crate) struct Spool {
    file: SpooledTempFile,
    len: u64,
}

impl Spool {
    pub(crate) fn new() -> Self {
        Self { file: SpooledTempFile::new(MAX_BYTES_IN_MEMORY), len: 0 }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> std::io::Result<Range<u64>> {
        self.file.seek(SeekFrom::Start(self.len))?;
        self.file.write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(self.len - bytes.len() as u64..self.len)
    }

    pub(super) fn read(&mut self, range: Range<u64>) -> std::io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.seek(SeekFrom::Start(range.start))?;
        self.file.read_exact(&mut bytes).map(|()| bytes)
    }

    pub(crate) fn push_batch(&mut self, batch: &RecordBatch) -> Result<Range<u64>> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        self.append(&writer.into_inner()?).map_err(in_spool)
    }

    pub(crate) fn batch(&mut self, range: Range<u64>) -> Result<RecordBatch> {
        let batch = StreamDecoder::new().decode(&mut self.read(range).map_err(in_spool)?.into())?;
        batch.ok_or_else(|| Error::invalid_data("a temporary file has changed"))
    }
}

pub(super) fn in_spool(error: std::io::Error) -> Error {
    Error::from(error).at(format_args!("a temporary file in {}", std::env::temp_dir().display()))
}

/// Divides columns into neighbours whose `sizes` add up to at most `most`, or that are alone.
pub(super) fn bands(sizes: impl IntoIterator<Item = u64>, most: u64) -> Vec<Range<usize>> {
    let (mut bands, mut held) = (Vec::<Range<usize>>::new(), 0);
    for (at, size) in sizes.into_iter().enumerate() {
        match bands.last_mut().filter(|_| held + size <= most) {
            Some(band) => (band.end, held) = (at + 1, held + size),
            None => {
                bands.push(at..at + 1);
                held = size;
            }
        }
    }
    bands
}
