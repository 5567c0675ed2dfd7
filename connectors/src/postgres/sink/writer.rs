//! Staging the rows of one attempt. A writer that is dropped leaves nothing.

use std::pin::Pin;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::SinkExt;
use overhand_sdk::{CommitMessage, Error, JobId, Result, SinkWriter, async_trait};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::CopyInSink;

use super::binary;
use super::encode::json_rows;
use super::staging::{Staged, StagedRows, Staging};
use super::target::may_create;
use crate::postgres::connection::Connection;
use crate::postgres::copy::{HEADER, TRAILER};

/// The server parses a chunk at once, and each adds a number to the commit message.
const CHUNK_BYTES: usize = 4 << 20;

pub(super) async fn open(connection: Connection, staging: &Staging) -> Result<Box<dyn SinkWriter>> {
    if staging.has_table(&connection).await? {
        let copy =
            connection.client.copy_in(&format!("COPY {} FROM STDIN (FORMAT binary)", staging.0.sql())).await;
        let copy = Box::pin(copy.map_err(|error| connection.server.failed(error))?);
        let mut writer = CopyWriter { attempt: JobId::random().0.cast_signed(), copy, connection };
        writer.send(HEADER.into()).await?;
        return Ok(Box::new(writer));
    }
    if may_create(&connection, &staging.0).await? {
        return Err(Staging::gone(&connection));
    }
    connection.batch("BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0").await?;
    let oid: u32 = connection.value("SELECT lo_create(0)", &[]).await?;
    connection
        .batch(&format!("COMMENT ON LARGE OBJECT {oid} IS {}", escape_literal(&staging.0.name)))
        .await?;
    Ok(Box::new(ObjectWriter { connection, oid, rows: 0, chunk: Vec::new(), chunks: Vec::new(), bytes: 0 }))
}

struct CopyWriter {
    attempt: i64,
    copy: Pin<Box<CopyInSink<Bytes>>>,
    connection: Connection,
}

impl CopyWriter {
    async fn send(&mut self, bytes: Bytes) -> Result<()> {
        self.copy.send(bytes).await.map_err(|error| self.connection.server.failed(error))
    }
}

#[async_trait]
impl SinkWriter for CopyWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.send(binary::rows(&batch, Some(self.attempt))?.into()).await
    }

    async fn finish(mut self: Box<Self>) -> Result<CommitMessage> {
        self.send(TRAILER.into()).await?;
        let rows = self.copy.as_mut().finish().await.map_err(|error| self.connection.server.failed(error))?;
        CommitMessage::new(&Staged { rows, place: StagedRows::Table { attempt: self.attempt } })
    }
}

struct ObjectWriter {
    connection: Connection,
    oid: u32,
    rows: u64,
    /// A JSON array that lacks its closing bracket, or nothing.
    chunk: Vec<u8>,
    chunks: Vec<u32>,
    bytes: i64,
}

impl ObjectWriter {
    async fn flush(&mut self) -> Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        self.chunk.push(b']');
        let length =
            u32::try_from(self.chunk.len()).map_err(|_| Error::invalid_data("a row is over 4 GB"))?;
        self.connection.rows("SELECT lo_put($1, $2, $3)", &[&self.oid, &self.bytes, &self.chunk]).await?;
        self.bytes += i64::from(length);
        self.chunks.push(length);
        self.chunk.clear();
        Ok(())
    }
}

#[async_trait]
impl SinkWriter for ObjectWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        for row in json_rows(&batch)? {
            self.chunk.push(if self.chunk.is_empty() { b'[' } else { b',' });
            self.chunk.extend(row);
            self.rows += 1;
            if self.chunk.len() >= CHUNK_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<CommitMessage> {
        self.flush().await?;
        self.connection.batch("COMMIT").await?;
        let place = StagedRows::LargeObject { oid: self.oid, chunks: self.chunks };
        CommitMessage::new(&Staged { rows: self.rows, place })
    }
}
