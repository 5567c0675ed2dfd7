//! Writing the bytes of one file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayloadMut};
use overhand_sdk::Result;

use super::background::{self, Started};
use super::compression::{Compression, Packer};
use super::place::Place;
use super::store_error::store_error;

/// The smallest part that cloud stores take. It doubles after each thousand, as they take only 10,000.
const FIRST_PART_BYTES: usize = 5 << 20;
const PARTS_OF_ONE_SIZE: usize = 1000;
const PARTS_IN_FLIGHT: usize = 3;

/// A file being written.
pub struct Upload {
    place: Place,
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
}

impl Upload {
    /// On a store the file appears whole or not at all. A local `place` must be a hidden one.
    pub(super) fn new(place: Place, compression: Option<Compression>) -> Result<Self> {
        let create = |path: &std::path::Path| {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            File::create(path)
        };
        let file = place.local().map(create).transpose().map_err(|error| place.failed_locally(error))?;
        let target = file.map_or_else(|| Target::Store(Parts::default()), Target::Local);
        Ok(Self { place, packer: compression.map(Compression::packer), target, size: 0 })
    }

    /// Appends `bytes`.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let bytes = match &mut self.packer {
            Some(packer) => packer.pack(Some(&bytes)).await?,
            None => bytes,
        };
        self.store(bytes).await
    }

    /// The bytes stored so far.
    pub(super) fn size(&self) -> u64 {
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
    pub(super) async fn finish_unless_failed(mut self, written: Result<()>) -> Result<()> {
        let outcome = match written {
            Ok(()) => self.complete().await,
            failed => failed,
        };
        let aborted = self.abort().await;
        outcome.and(aborted)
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
    pub(super) async fn abort(self) -> Result<()> {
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

impl Parts {
    async fn add(&mut self, mut bytes: Bytes, place: &Place) -> Result<()> {
        while !bytes.is_empty() {
            let room = (FIRST_PART_BYTES << (self.count / PARTS_OF_ONE_SIZE)) - self.waiting.content_length();
            if room == 0 {
                self.send(place).await?;
            } else {
                self.waiting.push(bytes.split_to(room.min(bytes.len())));
            }
        }
        Ok(())
    }

    async fn send(&mut self, place: &Place) -> Result<()> {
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

    async fn complete(&mut self, place: &Place) -> Result<()> {
        if self.upload.is_none() {
            let whole = std::mem::take(&mut self.waiting).freeze();
            return place.store.put(&place.path, whole).await.map(drop).map_err(store_error);
        }
        self.send(place).await?;
        self.wait_until(0).await?;
        if let Some(upload) = &mut self.upload {
            upload.complete().await.map_err(store_error)?;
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
