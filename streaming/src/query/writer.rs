//! Giving each batch's rows to the output, under its epoch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Begin, CommitMessage, Epoch, Error, Guarantee, JobId, Registry, Result, SaveMode, Sink,
    TaskAttempt, WriteJob, random_id,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::engine::Layout;
use crate::output::{Callback, Kind};
use crate::{OutputMode, StreamOutput};

pub(super) struct Writer {
    target: Target,
    schema: SchemaRef,
    /// Whether a batch with no rows changes the output too.
    writes_empty: bool,
}

enum Target {
    Sink { sink: Arc<dyn Sink>, mode: SaveMode, key: Vec<String> },
    Callback(Callback),
}

/// What became of a batch.
#[derive(Default)]
pub(super) struct Delivered {
    pub(super) rows: u64,
    /// `None` if the output was not asked.
    pub(super) begin: Option<Begin>,
    pub(super) warnings: Vec<String>,
}

/// Where tasks that have rows take them, once that is known.
#[derive(Clone)]
enum Route {
    Undecided,
    Sink(Arc<dyn Sink>, Arc<WriteJob>),
    Channel(mpsc::WeakSender<RecordBatch>),
    /// The state must still be brought up to date.
    Nowhere,
}

fn save_mode(given: SaveMode, mode: OutputMode, sink: &dyn Sink) -> Result<SaveMode> {
    match (given, mode) {
        (SaveMode::Error, OutputMode::Complete) if sink.supports(SaveMode::Overwrite) => {
            Ok(SaveMode::Overwrite)
        }
        (SaveMode::Error, OutputMode::Complete) if !sink.is_atomic() => {
            Err(Error::unsupported("the output mode complete replaces all rows, which this output cannot do")
                .with_hint("choose the mode upsert, which leaves the rows whose keys have left the result"))
        }
        (SaveMode::Error | SaveMode::Append, _) => Ok(SaveMode::Append),
        (SaveMode::Upsert, _)
        | (SaveMode::Overwrite | SaveMode::OverwritePartitions, OutputMode::Complete) => Ok(given),
        _ => Err(Error::invalid_argument(format!(
            "a stream in the output mode {mode} cannot write in the mode {given}"
        ))
        .with_hint("choose append or upsert; only the output mode complete can overwrite")),
    }
}

impl Writer {
    pub(super) async fn open(
        registry: &Registry,
        output: StreamOutput,
        layout: &Layout,
        mode: OutputMode,
    ) -> Result<Self> {
        let target = match output.0 {
            Kind::Callback(callback) => Target::Callback(callback),
            Kind::Open(sink, given, key) => {
                let given = if given == SaveMode::Append { SaveMode::Error } else { given };
                Target::Sink { mode: save_mode(given, mode, &*sink)?, sink, key }
            }
            Kind::Named(output) if output.id.is_some() => {
                return Err(Error::invalid_argument("a stream names its writes itself")
                    .with_hint("leave the write's id out"));
            }
            Kind::Named(mut output) => {
                if output.memory.limit().is_none() {
                    output.memory = layout.quota.clone();
                }
                let sink = registry.sink(&output).await?;
                Target::Sink { mode: save_mode(output.mode, mode, &*sink)?, sink, key: output.key }
            }
        };
        let writes_empty = matches!(target, Target::Sink { mode: SaveMode::Overwrite, .. });
        Ok(Self { target, schema: layout.schema.clone(), writes_empty })
    }

    fn job(&self, epoch: Epoch) -> Option<(&Arc<dyn Sink>, WriteJob)> {
        let Target::Sink { sink, mode, key } = &self.target else { return None };
        let mut job = WriteJob::of_epoch(epoch, self.schema.clone(), *mode, &**sink);
        job.key = key.clone();
        Some((sink, job))
    }

    /// Begins a write and gives it up, so that what the sink cannot take is refused at the start.
    pub(super) async fn check(&self, epoch: Epoch) -> Result<Guarantee> {
        let Some((sink, mut job)) = self.job(epoch) else { return Ok(Guarantee::AtLeastOnce) };
        job.id = JobId::random();
        job.check(&**sink)?;
        if sink.begin(&job).await? == Begin::Write {
            sink.abort(&job).await?;
        }
        Ok(sink.guarantee(&job))
    }

    pub(super) async fn last_batch(&self, query: JobId) -> Result<Option<u64>> {
        match &self.target {
            Target::Sink { sink, .. } => sink.last_batch(query).await,
            Target::Callback(_) => Ok(None),
        }
    }

    /// Reads `partitions` to their ends. The output is not asked before there is a row for it.
    pub(super) async fn write(&self, epoch: Epoch, partitions: Vec<BatchStream>) -> Result<Delivered> {
        let (route, routed) = watch::channel(Route::Undecided);
        let ((has_rows, mut first_rows), rows, mut tasks) =
            (mpsc::channel(1), Arc::new(AtomicU64::new(0)), JoinSet::new());
        for (partition, batches) in partitions.into_iter().enumerate() {
            let counted = rows.clone();
            let batches = batches.try_filter(move |batch| {
                counted.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                std::future::ready(batch.num_rows() > 0)
            });
            tasks.spawn(stage(partition, batches.boxed(), has_rows.clone(), routed.clone()));
        }
        drop(has_rows);
        let has_rows = first_rows.recv().await.is_some();
        if !has_rows {
            join_all(&mut tasks).await?;
        }
        let mut delivered = Delivered::default();
        match (&self.target, self.job(epoch)) {
            _ if !has_rows && !self.writes_empty => {}
            (Target::Callback(callback), _) => {
                let (sender, mut receiver) = mpsc::channel(1);
                route.send_replace(Route::Channel(sender.downgrade()));
                let taken = callback(
                    epoch,
                    stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed(),
                );
                // The rows end only once all tasks have ended well. At a failure the callback is dropped.
                let given = async { join_all(&mut tasks).await.map(|_| drop(sender)) };
                tokio::try_join!(taken, given)?;
                delivered.begin = Some(Begin::Write);
            }
            (_, Some((sink, job))) => {
                let staged = async {
                    route.send_replace(Route::Sink(sink.clone(), Arc::new(job.clone())));
                    join_all(&mut tasks).await
                };
                let written = job.run(&**sink, staged).await?;
                (delivered.begin, delivered.warnings) = (Some(written.begin), written.warnings);
            }
            (_, None) => {}
        }
        route.send_replace(Route::Nowhere);
        join_all(&mut tasks).await?;
        Ok(Delivered { rows: rows.load(Ordering::Relaxed), ..delivered })
    }
}

type Staged = Option<(usize, CommitMessage)>;

/// No task is running any more when this returns, so none can write after an abort.
async fn join_all(tasks: &mut JoinSet<Result<Staged>>) -> Result<Vec<(usize, CommitMessage)>> {
    let mut staged = Vec::new();
    while let Some(ended) = tasks.join_next().await {
        match ended.unwrap_or_else(|error| {
            Err(error.try_into_panic().map_or_else(Error::external, |panic| Error::from_panic(&*panic)))
        }) {
            Ok(own) => staged.extend(own),
            Err(error) => {
                tasks.shutdown().await;
                return Err(error);
            }
        }
    }
    Ok(staged)
}

async fn stage(
    partition: usize,
    mut batches: BatchStream,
    has_rows: mpsc::Sender<()>,
    mut routed: watch::Receiver<Route>,
) -> Result<Staged> {
    let Some(first) = batches.try_next().await? else { return Ok(None) };
    let _ = has_rows.try_send(());
    let route =
        routed.wait_for(|route| !matches!(route, Route::Undecided)).await.map_err(Error::external)?.clone();
    let mut batches = stream::iter([Ok(first)]).chain(batches);
    if let Route::Sink(sink, job) = route {
        let mut writer = sink.writer(&job, TaskAttempt::new(partition, random_id() as u32)).await?;
        let written = async {
            while let Some(batch) = batches.try_next().await? {
                writer.write(batch).await?;
            }
            Ok::<_, Error>(())
        };
        return match written.await {
            Ok(()) => Ok(Some((partition, writer.finish().await?))),
            Err(error) => {
                // The first error is the one to act on.
                let _ = writer.abort().await;
                Err(error)
            }
        };
    }
    let sender = if let Route::Channel(sender) = route { sender.upgrade() } else { None };
    while let Some(batch) = batches.try_next().await? {
        if let Some(sender) = &sender {
            // The callback may have had enough.
            let _ = sender.send(batch).await;
        }
    }
    Ok(None)
}
