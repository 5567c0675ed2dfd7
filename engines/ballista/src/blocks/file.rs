//! One map's file: an index, and then its blocks. It lives only as long as its job.
//!
//! The index has an entry for each block, after one for where the first begins. An entry is 16 bytes, little-endian:
//! the block's end, the low half of the count of rows up to there, and a CRC-32 of those, the file's id and its place.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use overhand_sdk::{Error, Result};
use overhand_shuffle::{MapStatus, ShuffleWriter};

use super::Block;

const ENTRY_LEN: u64 = 16;

/// The id comes from another process, and must not lead out of `work_dir`.
pub(crate) fn folder_of_job(work_dir: &Path, job: &str) -> Result<PathBuf> {
    match job.is_empty() || job.contains('/') || job.starts_with('.') {
        true => Err(Error::invalid_argument("that is no job's id")),
        false => Ok(work_dir.join(job)),
    }
}

fn entry(file: u64, at: u32, end: u64, rows: u32) -> [u8; ENTRY_LEN as usize] {
    let mut entry = [0; ENTRY_LEN as usize];
    entry[..8].copy_from_slice(&end.to_le_bytes());
    entry[8..12].copy_from_slice(&rows.to_le_bytes());
    entry[12..].copy_from_slice(&at.to_le_bytes());
    let mut sum = crc32fast::Hasher::new_with_initial((file ^ file >> 32) as u32);
    sum.update(&entry);
    entry[12..].copy_from_slice(&sum.finalize().to_le_bytes());
    entry
}

/// Where the two entries around `block` lie.
pub(super) fn entries_of(block: Block) -> Range<u64> {
    let first = u64::from(block.number) * ENTRY_LEN;
    first..first + 2 * ENTRY_LEN
}

/// The bytes of `block` and the low half of its count of rows, from those entries.
pub(super) fn locate(block: Block, entries: &[u8]) -> Result<(Range<u64>, u32)> {
    let verified = |stored: &[u8; ENTRY_LEN as usize], at: u32| {
        let (end, rows) =
            (u64::from_le_bytes(*stored.first_chunk()?), u32::from_le_bytes(*stored[8..].first_chunk()?));
        (entry(block.file, at, end, rows) == *stored).then_some((end, rows))
    };
    let bounds = match entries.as_chunks() {
        ([before, own], []) => {
            verified(before, block.number).zip(verified(own, block.number.wrapping_add(1)))
        }
        _ => None,
    };
    let found = bounds.map(|((start, before), (end, rows))| (start..end, rows.wrapping_sub(before)));
    found.ok_or_else(|| Error::invalid_data("its index is damaged"))
}

pub(crate) struct MapFile {
    pub(crate) path: PathBuf,
    id: u64,
}

impl MapFile {
    /// Ballista's own server looks for it there too.
    pub(crate) fn new(job_folder: &Path, stage: u64, id: u64) -> Self {
        Self { path: job_folder.join(format!("{stage}/{id}/data.arrow")), id }
    }

    /// No reader learns of the file unless its task succeeds.
    pub(crate) async fn write(&self, writer: Box<dyn ShuffleWriter>, blocks: u32) -> Result<MapStatus> {
        let write = async {
            self.path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = File::create_new(&self.path)?;
            let (mut end, mut rows) =
                (file.seek(SeekFrom::Start((u64::from(blocks) + 1) * ENTRY_LEN))?, 0_u32);
            let status = writer.finish_to(&mut file, &mut std::io::sink()).await?;
            let (mut index, mut sizes) = (vec![entry(self.id, 0, end, rows)], status.partitions().peekable());
            for block in 0..blocks {
                if let Some(size) = sizes.next_if(|size| size.partition.0 == block) {
                    (end, rows) = (end + size.bytes, rows.wrapping_add(size.rows as u32));
                }
                index.push(entry(self.id, block + 1, end, rows));
            }
            drop(sizes);
            file.write_all_at(index.as_flattened(), 0)?;
            Ok(status)
        };
        write.await.map_err(|error: Error| {
            // A full disk gets its room back now. What stays goes with the job's folder.
            _ = fs::remove_file(&self.path);
            error.at(self.path.display())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_is_damaged_or_of_another_place_is_refused() {
        let (block, entries) =
            (Block { file: 7, number: 3 }, [entry(7, 3, 100, u32::MAX), entry(7, 4, 160, 4)].concat());
        assert_eq!(locate(block, &entries).unwrap(), (100..160, 5));
        for bit in 0..entries.len() * 8 {
            let mut flipped = entries.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(locate(block, &flipped).is_err());
        }
        assert!(locate(Block { file: 8, ..block }, &entries).is_err());
        assert!(locate(Block { number: 2, ..block }, &entries).is_err());
        assert!(locate(block, &entries[..31]).is_err());
    }
}
