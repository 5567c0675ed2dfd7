//! One run of a command. Each of its three pipes has a thread, so none can wait for another.

use std::collections::VecDeque;
use std::io::{BufReader, BufWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::futures::future::try_join;
use overhand_sdk::{BatchStream, Error, ErrorKind, Result};
use overhand_shuffle_core::internal::{cancelled, generate};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::sync::mpsc;

use super::Pipe;
use super::output::CommandOutput;
use crate::threads::spawn_detached;

const KEPT_OF_STANDARD_ERROR: usize = 2048;

/// Dropping it kills the command, with all that the command has started.
struct Running {
    child: Child,
    is_reaped: bool,
}

impl Running {
    async fn status(&mut self) -> Result<ExitStatus> {
        let (pid, options) = (Pid::from_child(&self.child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let ended =
            on_thread(move || rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options)).map(drop))?;
        ended.await?.map_err(std::io::Error::from)?;
        Ok(self.kill_and_reap()?)
    }

    fn kill_and_reap(&mut self) -> std::io::Result<ExitStatus> {
        // Until the child is reaped, no other process can have its number. This fails only if all have ended.
        if !std::mem::replace(&mut self.is_reaped, true) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        self.child.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.kill_and_reap();
    }
}

fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<impl Future<Output = Result<T>>> {
    let outcome = spawn_detached(std::thread::Builder::new().name("overhand-pipe".into()), work)?;
    Ok(async { outcome.await.map_err(|_| Error::external("a thread of the pipe panicked")) })
}

/// What the command makes of `input`, whose schema is the first of `schemas`. The second is the result's.
pub(crate) fn run(
    pipe: Arc<Pipe>,
    partition: usize,
    mut input: BatchStream,
    schemas: [SchemaRef; 2],
) -> BatchStream {
    generate(async move |mut out| {
        let [given, returned] = schemas;
        let mut encode = pipe.encoder(&given)?;
        let mut child = start(&pipe, partition)?;
        let ends = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (leader, running) = (Pid::from_child(&child), Running { child, is_reaped: false });
        let (Some(stdin), Some(stdout), Some(stderr)) = ends else { return Err(cancelled()) };
        let ((to_command, unsent), (decoded, mut from_command)) =
            (mpsc::channel(1), mpsc::channel::<RecordBatch>(1));
        let (buffer_bytes, decoding) = (pipe.buffer_bytes, pipe.clone());
        drop(on_thread(move || feed(stdin, unsent, buffer_bytes))?);
        let complaints = on_thread(move || end_of(stderr))?;
        let read = on_thread(move || {
            let give = |batch| decoded.blocking_send(batch).map_err(|_| cancelled());
            let mut output = BufReader::with_capacity(buffer_bytes, CommandOutput::new(stdout, leader));
            let outcome = decoding.decode(&mut output, &returned, give);
            // Output that a death cut short is explained by the status.
            let has_ended = outcome.is_ok() || output.read(&mut [0]).is_ok_and(|bytes| bytes == 0);
            (outcome, has_ended)
        })?;
        // After an upstream error this stays open until the kill, or the command would take what it has
        // for all of its input.
        let mut to_command = Some(to_command);
        // Declared later, so that a drop of the stream kills it first too.
        let mut running = running;
        let sending = async {
            while let Some(open) = &to_command {
                let batch = input.try_next().await?;
                // A command may stop reading early, as `head` does.
                if open.send(encode(batch.as_ref())?).await.is_err() || batch.is_none() {
                    to_command = None;
                }
            }
            Ok(())
        };
        let bad_output =
            |error: Error| error.at(format_args!("the output of {pipe:?} for partition {partition}"));
        let receiving = async {
            while let Some(batch) = from_command.recv().await {
                out.give(batch).await?;
            }
            match read.await? {
                (Err(error), false) => Err(bad_output(error)),
                (outcome, _) => Ok((outcome, running.status().await?)),
            }
        };
        let finished = try_join(sending, receiving).await;
        running.kill_and_reap()?;
        let ((), (outcome, status)) = finished?;
        if !status.success() {
            let (said, place) = (complaints.await?, format!("for partition {partition}"));
            let said = if said.is_empty() { said } else { format!("\nIts standard error ends:\n{said}") };
            return Err(Error::new(
                ErrorKind::External,
                format!("{pipe:?} failed {place}, with {status}{said}"),
            ));
        }
        outcome.map_err(bad_output)
    })
}

fn start(pipe: &Pipe, partition: usize) -> Result<Child> {
    let mut command = Command::new(&pipe.program);
    command
        .args(&pipe.arguments)
        .envs(pipe.environment.iter().cloned())
        .env("OVERHAND_PARTITION", partition.to_string());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    command.spawn().map_err(|error| {
        Error::from(error)
            .at(format_args!("cannot start {pipe:?}"))
            .with_hint("name a program on PATH, or give its path. No shell is involved")
    })
}

/// A write fails only when the command has closed its input, which its status will explain or excuse.
fn feed(stdin: ChildStdin, mut unsent: mpsc::Receiver<Vec<u8>>, buffer_bytes: usize) -> std::io::Result<()> {
    let mut stdin = BufWriter::with_capacity(buffer_bytes, stdin);
    while let Some(bytes) = unsent.blocking_recv() {
        stdin.write_all(&bytes)?;
    }
    stdin.flush()
}

fn end_of(mut stderr: ChildStderr) -> String {
    let (mut kept, mut buffer) = (VecDeque::new(), [0; 8192]);
    while let Ok(read @ 1..) = stderr.read(&mut buffer) {
        kept.extend(&buffer[..read]);
        kept.drain(..kept.len().saturating_sub(KEPT_OF_STANDARD_ERROR));
    }
    String::from_utf8_lossy(kept.make_contiguous()).trim().to_owned()
}
