//! Staging the rows of one attempt, by `LOAD DATA LOCAL`, or by long `INSERT`s where the server forbids that.

use std::io::Write;

use mysql_async::prelude::Queryable;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{StreamExt, future, stream};
use overhand_sdk::{CommitMessage, ErrorKind, JobId, Result, SinkWriter, async_trait};

use super::encode;
use super::staging::{Staged, Staging};
use crate::database::BATCH_BYTES;
use crate::database::cells::{Cell, Cells, in_column};
use crate::mysql::connection::{Connection, quoted};

/// The server takes a file in packets, each of which must be below its `max_allowed_packet`.
const PACKET_BYTES: usize = 1 << 16;

pub(super) struct Writer {
    connection: Connection,
    table: String,
    loads_files: bool,
    chunk_bytes: usize,
    staged: Staged,
    chunk: Vec<u8>,
    chunk_rows: u64,
}

impl Writer {
    pub(super) async fn open(mut connection: Connection, staging: &Staging) -> Result<Self> {
        let settings =
            connection.first::<(bool, usize)>("SELECT @@local_infile, @@max_allowed_packet", ()).await?;
        let (loads_files, max_packet) = settings.unwrap_or((false, BATCH_BYTES));
        // It is random, since two runs of one id count their attempts alike. 0 marks a commit.
        let staged = Staged { attempt: JobId::random().0 | 1, rows: 0 };
        let (table, chunk_bytes) = (quoted(&staging.name), BATCH_BYTES.min(max_packet / 2));
        Ok(Self { connection, table, loads_files, chunk_bytes, staged, chunk: Vec::new(), chunk_rows: 0 })
    }

    fn push(&mut self, columns: &[Cells], row: usize) -> Result<()> {
        let (out, Staged { attempt, rows }) = (&mut self.chunk, &self.staged);
        match self.loads_files {
            true => write!(out, "{attempt}\t{rows}")?,
            false => write!(out, "{}({attempt},{rows}", if out.is_empty() { "" } else { "," })?,
        }
        for column in columns {
            let cell = column.get(row);
            let [before, after]: [&[u8]; 2] = match (&cell, self.loads_files) {
                (Cell::Null, true) => [b"\t\\N", b""],
                (Cell::Null, false) => [b",NULL", b""],
                (_, true) => [b"\t", b""],
                (Cell::Bytes(_), false) => [b",_binary'", b"'"],
                (_, false) => [b",'", b"'"],
            };
            out.extend_from_slice(before);
            if !matches!(cell, Cell::Null) {
                encode::value(column, cell, out).map_err(|error| in_column(&column.field, error))?;
            }
            out.extend_from_slice(after);
        }
        out.push(if self.loads_files { b'\n' } else { b')' });
        (self.staged.rows, self.chunk_rows) = (rows + 1, self.chunk_rows + 1);
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let (chunk, rows) =
            (bytes::Bytes::from(std::mem::take(&mut self.chunk)), std::mem::take(&mut self.chunk_rows));
        if rows == 0 {
            return Ok(());
        }
        let ((conn, server), table) = (self.connection.parts()?, &self.table);
        let statement = if self.loads_files {
            // Whichever file the server asks for, it gets these bytes.
            let starts = (0..chunk.len()).step_by(PACKET_BYTES);
            let packets = starts.map(move |at| Ok(chunk.slice(at..chunk.len().min(at + PACKET_BYTES))));
            conn.set_infile_handler(future::lazy(|_| Ok(stream::iter(packets).boxed())));
            format!("LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET binary").into_bytes()
        } else {
            [format!("INSERT INTO {table} VALUES ").as_bytes(), &chunk].concat()
        };
        conn.query_drop(statement).await.map_err(|error| server.failed(error))?;
        // A load skips or changes what does not fit, even in strict mode.
        if conn.affected_rows() == rows && conn.get_warnings() == 0 {
            return Ok(());
        }
        let is_whole = conn.affected_rows() == rows;
        let warnings: Vec<(String, u16, String)> =
            conn.query("SHOW WARNINGS").await.map_err(|error| server.failed(error))?;
        // That a statement is unsafe for a binary log says nothing of its rows.
        match warnings.into_iter().find(|(_, code, _)| *code != 1592) {
            None if is_whole => Ok(()),
            found => {
                let why = found.map_or("the server skipped a row".to_owned(), |(.., why)| why);
                Err(server.error(
                    ErrorKind::InvalidData,
                    why,
                    "c0 is the job's first column, c1 the next, and so on",
                ))
            }
        }
    }
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let columns = Cells::of_batch(&batch)?;
        for row in 0..batch.num_rows() {
            self.push(&columns, row)?;
            if self.chunk.len() >= self.chunk_bytes {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<CommitMessage> {
        self.flush().await?;
        CommitMessage::new(&self.staged)
    }
}
