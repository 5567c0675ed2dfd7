//! Staging rows in local files, from which the commit copies them straight into the table.
//!
//! The server then writes each row once, and not twice. It serves the writers of the sink that will commit, where
//! the table takes the rows as they are, and as far as the temporary folder has room to spare.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::SinkExt;
use overhand_sdk::{CommitMessage, JobId, Result, SaveMode, SinkWriter, WriteJob, async_trait};
use serde::{Deserialize, Serialize};

use super::staging::{Staged, Staging};
use super::target::{Pair, Target};
use super::{binary, writer};
use crate::postgres::connection::{Connection, Server};
use crate::postgres::copy::{HEADER, TRAILER};
use crate::sync::lock;

/// A shuffle may need the rest.
const SHARE_OF_FREE_SPACE: u64 = 4;
const CHUNK_BYTES: u64 = 256 << 10;

/// The files of one job.
pub(super) struct Spool {
    room: AtomicU64,
    files: Mutex<HashMap<JobId, File>>,
}

/// What one attempt has staged, here and on the server: its commit message.
#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    pub(super) file: Option<JobId>,
    #[serde(flatten)]
    pub(super) on_server: Option<Staged>,
}

/// Whether `COPY` does for these columns all that the `INSERT` from a staging table does.
pub(super) async fn fits(
    connection: &Connection,
    job: &WriteJob,
    target: &Target,
    pairs: &[Pair<'_>],
) -> Result<bool> {
    let is_as_is = |Pair { job, target }: &Pair| target.declared == job.sql_type && target.sequence.is_none();
    let is_plain = "SELECT relkind IN ('r', 'p') AND NOT relhasrules AND NOT relrowsecurity FROM pg_class WHERE oid = $1";
    Ok(job.mode != SaveMode::Upsert
        && pairs.iter().all(is_as_is)
        && connection.value(is_plain, &[&target.oid]).await?)
}

impl Spool {
    pub(super) fn new() -> Self {
        let free = rustix::fs::statvfs(std::env::temp_dir())
            .map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        Self { room: AtomicU64::new(free / SHARE_OF_FREE_SPACE), files: Mutex::default() }
    }

    /// `None` if the temporary folder cannot be written to.
    pub(super) fn writer(self: Arc<Self>, server: &Server, staging: Staging) -> Option<Box<dyn SinkWriter>> {
        let file = tempfile::tempfile().ok()?;
        Some(Box::new(SpoolWriter { spool: self, file, server: server.clone(), staging, overflow: None }))
    }

    pub(super) fn take(&self, id: JobId) -> Option<File> {
        lock(&self.files).remove(&id)
    }
}

/// Copies the rows of `files` into `columns` of `table`, in the open transaction.
pub(super) async fn copy(
    connection: &Connection,
    table: &str,
    columns: &str,
    files: Vec<File>,
) -> Result<()> {
    let failed = |error| connection.server.failed(error);
    let copy =
        connection.client.copy_in(&format!("COPY {table} ({columns}) FROM STDIN (FORMAT binary)")).await;
    let mut copy = Box::pin(copy.map_err(failed)?);
    copy.send(Bytes::from(HEADER)).await.map_err(failed)?;
    for mut file in files {
        file.rewind()?;
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
            if (&mut file).take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
                break;
            }
            copy.send(chunk.into()).await.map_err(failed)?;
        }
    }
    copy.send(TRAILER.into()).await.map_err(failed)?;
    copy.as_mut().finish().await.map(drop).map_err(failed)
}

struct SpoolWriter {
    spool: Arc<Spool>,
    file: File,
    server: Server,
    staging: Staging,
    /// Takes the rows for which there was no room.
    overflow: Option<Box<dyn SinkWriter>>,
}

#[async_trait]
impl SinkWriter for SpoolWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if let Some(overflow) = &mut self.overflow {
            return overflow.write(batch).await;
        }
        let (rows, length) = (binary::rows(&batch, None)?, self.file.stream_position()?);
        let take = |room: u64| room.checked_sub(rows.len() as u64);
        if self.spool.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
            && self.file.write_all(&rows).is_ok()
        {
            return Ok(());
        }
        self.file.set_len(length)?;
        self.overflow
            .insert(writer::open(self.server.connect().await?, &self.staging).await?)
            .write(batch)
            .await
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        let on_server = match self.overflow {
            Some(overflow) => Some(overflow.finish().await?.content()?),
            None => None,
        };
        let id = JobId::random();
        lock(&self.spool.files).insert(id, self.file);
        CommitMessage::new(&Attempt { file: Some(id), on_server })
    }
}
