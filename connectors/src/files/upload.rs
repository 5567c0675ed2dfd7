//! Writing the bytes of one file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayloadMut};
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::size::slices;
use overhand_sdk::{MemoryQuota, Result};

use super::background::{self, Started};
use super::compression::{Compression, Packer};
use super::store_error::store_error;
use super::store_path::StorePath;
use super::{FileEncoder, local};

/// The smallest part that cloud stores take.
const MIN_PART_BYTES: usize = 5 << 20;
/// R2 takes only parts of one size, and no store more than 10,000. So they grow only when little else is left.
const PARTS_OF_ONE_SIZE: usize = 9000;
const PARTS_BETWEEN_DOUBLINGS: usize = 100;
/// No store takes a larger file, so a larger size is only a way to say "no limit".
const MAX_FILE_BYTES: u64 = 5 << 40;
const PARTS_IN_FLIGHT: usize = 3;

/// A file being written.
pub struct Upload {
    place: StorePath,
    packer: Option<Packer>,
    target: Target,
    size: u64,
}

enum Target {
    Local(File),
    Store(Parts),
}

#[derive(Default)]
struct Parts {
    waiting: PutPayloadMut,
    /// `None` for as long as one request would do, and again once it is complete or aborted.
    upload: Option<Box<dyn MultipartUpload>>,
    sending: VecDeque<Started<()>>,
    count: usize,
    /// About how large the file will be, or 0.
    expected: u64,
    /// The tag that the store gave the complete file.
    e_tag: Option<String>,
}

impl Upload {
    /// On a store the file appears whole or not at all. A local `place` must be a hidden one.
    pub(crate) fn new(place: StorePath, compression: Option<Compression>) -> Result<Self> {
        let create = |path: &std::path::Path| local::in_folder_of(path, || File::create(path));
        let file = place.local().map(create).transpose().map_err(|error| place.failed_locally(error))?;
        let target = file.map_or_else(|| Target::Store(Parts::default()), Target::Local);
        Ok(Self { place, packer: compression.map(Compression::packer), target, size: 0 })
    }

    /// Chooses the size of its parts for a file of about `bytes`.
    pub(crate) fn expecting(mut self, bytes: u64) -> Self {
        if let Target::Store(parts) = &mut self.target {
            parts.expected = if bytes > MAX_FILE_BYTES { 0 } else { bytes };
        }
        self
    }

    /// Appends `bytes`.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let bytes = match &mut self.packer {
            Some(packer) => packer.pack(Some(&bytes)).await?,
            None => bytes,
        };
        self.store(bytes).await
    }

    pub(crate) fn memory(&self) -> &MemoryQuota {
        &self.place.memory
    }

    /// Appends what `encoder` makes of `batch`, a bounded slice at a time.
    pub(crate) async fn encode(&mut self, encoder: &mut dyn FileEncoder, batch: &RecordBatch) -> Result<()> {
        for slice in slices(batch) {
            self.write(encoder.encode(&slice?)?).await?;
            self.drain(encoder, false).await?;
        }
        Ok(())
    }

    pub(crate) async fn encode_end(&mut self, mut encoder: Box<dyn FileEncoder>) -> Result<()> {
        self.drain(&mut *encoder, true).await?;
        self.write(encoder.finish()?).await
    }

    async fn drain(&mut self, encoder: &mut dyn FileEncoder, is_at_end: bool) -> Result<()> {
        while let Some(bytes) = encoder.drain(is_at_end)? {
            self.write(bytes).await?;
        }
        Ok(())
    }

    /// The bytes stored so far.
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    async fn store(&mut self, bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        let stored = match &mut self.target {
            Target::Local(file) => file.write_all(&bytes).map_err(Into::into),
            Target::Store(parts) => parts.add(bytes, &self.place).await,
        };
        stored.map_err(|error| error.at(&self.place.name))
    }

    /// Completes the file. If that fails, or `written` holds an error, it is aborted.
    pub(crate) async fn finish_unless_failed(self, written: Result<()>) -> Result<()> {
        self.finish(written).await.map(drop)
    }

    /// As [`finish_unless_failed`](Self::finish_unless_failed), and gives the file's size and any tag.
    pub(crate) async fn finish(mut self, written: Result<()>) -> Result<(u64, Option<String>)> {
        let outcome = match written {
            Ok(()) => self.complete().await,
            failed => failed,
        };
        let (size, e_tag) = match &mut self.target {
            Target::Store(parts) => (self.size, parts.e_tag.take()),
            Target::Local(_) => (self.size, None),
        };
        outcome.and(self.abort().await).map(|()| (size, e_tag))
    }

    async fn complete(&mut self) -> Result<()> {
        if let Some(mut packer) = self.packer.take() {
            self.store(packer.pack(None).await?).await?;
        }
        match &mut self.target {
            Target::Local(_) => Ok(()),
            Target::Store(parts) => {
                parts.complete(&self.place).await.map_err(|error| error.at(&self.place.name))
            }
        }
    }

    /// Removes the parts that a store holds, which no listing shows.
    pub(crate) async fn abort(self) -> Result<()> {
        let Target::Store(mut parts) = self.target else { return Ok(()) };
        // A part that arrived after the abort would stay.
        while let Some(sending) = parts.sending.pop_front() {
            let _ = sending.await;
        }
        match parts.upload.take() {
            Some(mut upload) => upload.abort().await.map_err(|error| self.place.failed(error)),
            None => Ok(()),
        }
    }
}

/// The size of the part that follows `count` others, in a file of about `expected` bytes.
fn part_bytes(expected: u64, count: usize) -> usize {
    // A file ends only after it has passed its size, so an eighth is left to spare.
    let even = MIN_PART_BYTES.max((expected / (PARTS_OF_ONE_SIZE as u64 * 7 / 8)) as usize);
    even << (count + 1).saturating_sub(PARTS_OF_ONE_SIZE).div_ceil(PARTS_BETWEEN_DOUBLINGS).min(10)
}

impl Parts {
    async fn add(&mut self, mut bytes: Bytes, place: &StorePath) -> Result<()> {
        while !bytes.is_empty() {
            let room = part_bytes(self.expected, self.count) - self.waiting.content_length();
            if room == 0 {
                self.send(place).await?;
            } else {
                self.waiting.push(bytes.split_to(room.min(bytes.len())));
            }
        }
        Ok(())
    }

    async fn send(&mut self, place: &StorePath) -> Result<()> {
        self.wait_until(PARTS_IN_FLIGHT - 1).await?;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(place.store.put_multipart(&place.path).await.map_err(store_error)?),
        };
        let part = upload.put_part(std::mem::take(&mut self.waiting).freeze());
        self.sending.push_back(background::start(async { part.await.map_err(store_error) }));
        self.count += 1;
        Ok(())
    }

    async fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.sending.len() > in_flight
            && let Some(sending) = self.sending.pop_front()
        {
            sending.await?;
        }
        Ok(())
    }

    async fn complete(&mut self, place: &StorePath) -> Result<()> {
        if self.upload.is_none() {
            let whole = std::mem::take(&mut self.waiting).freeze();
            self.e_tag = place.store.put(&place.path, whole).await.map_err(store_error)?.e_tag;
            return Ok(());
        }
        self.send(place).await?;
        self.wait_until(0).await?;
        if let Some(upload) = &mut self.upload {
            self.e_tag = upload.complete().await.map_err(store_error)?.e_tag;
        }
        self.upload = None;
        Ok(())
    }
}

/// For a task that is dropped, and so cannot wait.
impl Drop for Parts {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take()
            && let Ok(runtime) = background::runtime()
        {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_file_of_the_expected_size_are_equal_and_one_that_was_not_expected_still_fits() {
        for expected in [1 << 30, 6 << 30, 100 << 30, MAX_FILE_BYTES] {
            let first = part_bytes(expected, 0);
            let count = (expected + (64 << 20)).div_ceil(first as u64) as usize;
            assert!(count <= 10_000 && (0..count).all(|before| part_bytes(expected, before) == first));
        }
        assert!((0..10_000).map(|before| part_bytes(0, before)).sum::<usize>() > 1 << 40);
    }
}
