//! `read URL` reads a table into memory. `write URL FILE` reads an Arrow stream into memory, and appends it.
//!
//! Each prints `start` and then the count of rows, between which `compare.py` measures, and waits for its input to end.

use std::io::Read;
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::ipc::reader::StreamReader;
use overhand_sdk::futures::future::try_join_all;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, Output, Result, SaveMode, TaskAttempt, WriteJob};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn spawned<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(Error::external)?
}

async fn read(url: &str, tasks: usize) -> Result<Vec<RecordBatch>> {
    let scan = overhand_connectors::registry().open(url).await?.scan().build()?.end_when_dropped();
    let read = |split| spawned(scan.read_all(vec![split]).try_collect::<Vec<_>>());
    stream::iter(scan.plan().await?.splits).map(read).buffer_unordered(tasks).try_concat().await
}

async fn write(url: &str, batches: &[RecordBatch], tasks: usize) -> Result<()> {
    let output = Output::new(url).mode(SaveMode::Append);
    let (sink, job) =
        (overhand_connectors::registry().sink(&output).await?, WriteJob::to(&output, batches[0].schema()));
    let stage = |(partition, batches): (usize, &[RecordBatch])| {
        let (sink, job, batches) = (Arc::clone(&sink), job.clone(), batches.to_vec());
        spawned(async move {
            let mut writer = sink.writer(&job, TaskAttempt::new(partition, 0)).await?;
            for batch in batches {
                writer.write(batch).await?;
            }
            Ok((partition, writer.finish().await?))
        })
    };
    let parts = batches.chunks(batches.len().div_ceil(tasks)).enumerate();
    job.run(&*sink, try_join_all(parts.map(stage))).await.map(drop)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (arguments, tasks) =
        (Vec::from_iter(std::env::args().skip(1)), std::thread::available_parallelism()?.get());
    let batches = match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["read", url] => {
            println!("start");
            read(url, tasks).await?
        }
        ["write", url, file] => {
            let batches: Vec<_> = StreamReader::try_new_buffered(std::fs::File::open(file)?, None)?
                .collect::<Result<_, _>>()?;
            println!("start");
            write(url, &batches, tasks).await.map(|()| batches)?
        }
        _ => return Err(Error::invalid_argument("give `read URL` or `write URL FILE`")),
    };
    println!("{}", batches.iter().map(RecordBatch::num_rows).sum::<usize>());
    Ok(std::io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}
