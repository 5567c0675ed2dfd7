//! What is timed.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use overhand_shuffle::arrow::array::RecordBatch;
use overhand_shuffle::{Error, Result, async_trait};

use crate::shapes::Data;

pub(crate) type Consumer<'a> = &'a (dyn Fn(RecordBatch) -> Result<()> + Sync);

pub(crate) trait Contender {
    fn name(&self) -> String;

    /// Whether it returns other rows than it was given, which then must equal the first contender's.
    fn changes_rows(&self) -> bool {
        false
    }

    /// Its files go in `folder`.
    fn prepare<'a>(&self, data: &'a Data, folder: &Path) -> Result<Box<dyn Shuffle + 'a>>;
}

/// The tasks of one shuffle. Several threads may run them.
#[async_trait(?Send)]
pub(crate) trait Shuffle: Sync {
    fn partitions(&self) -> u32;

    async fn write(&self, map: u32) -> Result<Written>;

    async fn read(&self, partition: u32, consume: Consumer<'_>) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(crate) struct Written {
    /// Of the data files, without their indexes.
    pub(crate) bytes: u64,
    pub(crate) spills: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub(crate) write: Duration,
    pub(crate) read: Duration,
    pub(crate) written: Written,
}

impl Round {
    /// Writes every map to files, then reads every partition into `consume`.
    pub(crate) fn of(
        contender: &dyn Contender,
        data: &Data,
        threads: u32,
        consume: Consumer,
    ) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let shuffle = contender.prepare(data, folder.path())?;
        let started = Instant::now();
        let maps = run_tasks(data.maps.len() as u32, threads, async |map| shuffle.write(map).await)?;
        let write = started.elapsed();
        run_tasks(shuffle.partitions(), threads, async |partition| shuffle.read(partition, consume).await)?;
        let written = Written {
            bytes: maps.iter().map(|map| map.bytes).sum(),
            spills: maps.iter().map(|map| map.spills).sum(),
        };
        Ok(Self { write, read: started.elapsed() - write, written })
    }

    pub(crate) fn seconds(&self) -> f64 {
        (self.write + self.read).as_secs_f64()
    }
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Each thread takes the next task when it is free. This one is the first of them.
fn run_tasks<T: Send>(
    tasks: u32,
    threads: u32,
    task: impl AsyncFn(u32) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicU32::new(0);
    let work = || {
        block_on(async {
            let mut done = Vec::new();
            while let Some(own) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|own| *own < tasks) {
                done.push(task(own).await?);
            }
            Ok(done)
        })
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        let mut done = work()?;
        for other in others {
            done.extend(other.join().map_err(|_| Error::invalid_data("a task panicked"))??);
        }
        Ok(done)
    })
}
