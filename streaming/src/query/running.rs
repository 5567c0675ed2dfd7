//! A query that has found its place, and the steps of each batch:
//!
//! 1. Write the batch's range and watermark to the offset log.
//! 2. Run it as a bounded job, and commit the output under its epoch.
//! 3. Write its state, and then the commit log. After a crash, the range that has no commit runs again.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use overhand_sdk::arrow::temporal_conversions::timestamp_us_to_datetime;
use overhand_sdk::{Begin, Epoch, Error, JobId, Result, Table};
use overhand_shuffle::internal::lock;

use super::Query;
use super::pace::Pace;
use crate::BatchProgress;
use crate::checkpoint::{Committed, Planned, Position, StreamTimes};
use crate::engine::{Batch, Finished, RemoteBatch, Watermarks};
use crate::scanned::Scanned;
use crate::state::Stores;
use crate::stream::Nanos;

pub(super) struct Running<'a> {
    query: &'a Query<'a>,
    id: JobId,
    position: Position,
    stores: Stores,
    /// Whether all that is outdated in the checkpoint has been deleted.
    is_clean: bool,
    /// What the last write warned of. The next is likely to do so again.
    warned: Vec<String>,
}

fn output_is_ahead(batch: u64, own: u64) -> Error {
    Error::invalid_data(format!(
        "the output has batch {batch} of this query, but the checkpoint stands at batch {own}"
    ))
    .with_hint("it is an older copy: use the latest, or start a new checkpoint with a new output")
}

fn spelled(time: Nanos) -> String {
    let known = i64::try_from(time.div_euclid(1000)).ok().and_then(timestamp_us_to_datetime);
    known.map_or_else(|| format!("{time} ns"), |time| format!("{time:?}Z"))
}

impl<'a> Running<'a> {
    pub(super) async fn recover(query: &'a Query<'a>) -> Result<Self> {
        let Query { checkpoint, layout, .. } = query;
        let (metadata, position) =
            (checkpoint.metadata(&query.new_metadata()).await?, checkpoint.position().await?);
        let mut ends = Vec::new();
        for (index, stream) in layout.streams.iter().enumerate() {
            let committed = position.as_ref().and_then(|position| position.committed.ends.get(index));
            stream.source.recover(checkpoint.source_folder(query.registry, index)?, committed).await?;
            if position.is_none() {
                ends.push(stream.source.initial_offset().await?);
            }
        }
        let position = match position {
            Some(position) => position,
            None => {
                let (event_times, (watermark, next_watermark, last_written, state)) =
                    (vec![(None, None); ends.len()], Default::default());
                let committed = Committed {
                    run: query.run,
                    ends,
                    watermark,
                    next_watermark,
                    event_times,
                    last_written,
                    state,
                };
                checkpoint.commit(0, &committed).await?;
                Position { batch: 0, committed, pending: None }
            }
        };
        let stores = Stores::load(
            &*checkpoint.folder,
            if layout.is_remote { &[] } else { &layout.stores },
            (0..metadata.partitions, metadata.partitions),
            &layout.memory,
            &position.committed.state,
        )
        .await?;
        let running = Self { query, id: metadata.id, position, stores, is_clean: false, warned: Vec::new() };
        running.check_output().await.map(|()| running)
    }

    /// Holds the checkpoint to what the output remembers.
    async fn check_output(&self) -> Result<()> {
        let Position { batch, committed, pending } = &self.position;
        match self.query.writer.last_batch(self.id).await? {
            Some(last) if last > batch + u64::from(pending.is_some()) => Err(output_is_ahead(last, *batch)),
            Some(last) if last < committed.last_written => {
                let lost = format!(
                    "the output has no record of batch {}, which this query wrote",
                    committed.last_written
                );
                if pending.is_some() && !self.query.options.allows_repeat {
                    return Err(Error::invalid_data(format!(
                        "{lost}, so it cannot tell whether it has batch {}",
                        batch + 1
                    ))
                    .with_hint(
                        "give the output that the query had; or write that batch again, with --allow-repeat",
                    ));
                }
                self.query.warn(format!("{lost}; it gets the rows from batch {} on", batch + 1));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn next_epoch(&self) -> Epoch {
        Epoch::new(self.id, self.position.batch + 1)
    }

    /// Runs the next batch, if there is anything to do. With `ends`, the sources are asked only until they are drained.
    pub(super) async fn next_batch(
        &mut self,
        pace: &mut Pace,
        is_drained: &mut bool,
        ends: bool,
    ) -> Result<Option<BatchProgress>> {
        let (started, Query { layout, checkpoint, .. }) = (Instant::now(), self.query);
        let (before, mut lag) = (&self.position.committed, 0);
        let is_replay = self.position.pending.is_some();
        let planned = match self.position.pending.take() {
            Some(planned) => planned,
            None => {
                let mut offsets = before.ends.clone();
                for (stream, offset) in layout.streams.iter().zip(&mut offsets).filter(|_| !*is_drained) {
                    let latest = stream.source.latest_offset(offset, pace.limit()).await?;
                    (*offset, lag) = (latest.offset, lag + latest.backlog);
                }
                *is_drained = ends && lag == 0;
                // Windows close by the watermark alone, also while no row comes.
                if offsets == before.ends
                    && !(layout.follows_watermark && before.next_watermark > before.watermark)
                {
                    return Ok(None);
                }
                let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
                let planned =
                    Planned { run: self.query.run, ends: offsets, watermark: before.next_watermark, unix_ms };
                checkpoint.plan(self.next_epoch().batch, &planned).await.map(|()| planned)?
            }
        };
        let (progress, largest) = self.execute(planned, is_replay, pace).await?;
        pace.record(largest, started.elapsed(), lag > 0);
        Ok(Some(BatchProgress {
            lag,
            duration_ms: started.elapsed().as_micros() as f64 / 1000.0,
            ..progress
        }))
    }

    async fn batch_of(&self, planned: &Planned, pace: &Pace) -> Result<Batch> {
        let (before, mut inputs) = (&self.position.committed, Vec::new());
        for ((stream, start), end) in self.query.layout.streams.iter().zip(&before.ends).zip(&planned.ends) {
            let table = if start == end {
                Table::from_batches(stream.schema(), Vec::new())
            } else {
                stream.source.table(start, end).await?
            };
            inputs.push(Scanned::new(stream.clone(), (start.clone(), end.clone()), table));
        }
        Ok(Batch {
            number: self.next_epoch().batch,
            time: SystemTime::UNIX_EPOCH + Duration::from_millis(planned.unix_ms),
            inputs,
            watermarks: Watermarks { late: before.watermark, closing: planned.watermark },
            stores: self.stores.clone(),
            remote: self.query.layout.is_remote.then(|| RemoteBatch {
                checkpoint: self.query.checkpoint.place.clone(),
                folder: self.query.checkpoint.folder.clone(),
                state: before.state.clone(),
                is_paced: pace.has_interval(),
                load: pace.load(),
            }),
        })
    }

    /// Gives the batch's figures, and the rows of its largest input.
    async fn execute(
        &mut self,
        planned: Planned,
        is_replay: bool,
        pace: &Pace,
    ) -> Result<(BatchProgress, u64)> {
        let (query, epoch, batch) =
            (self.query, self.next_epoch(), Arc::new(self.batch_of(&planned, pace).await?));
        let outcome = query.engine.start(batch.clone()).await?;
        let delivered = query.writer.write(epoch, outcome.partitions).await?;
        if delivered.begin == Some(Begin::AlreadyCommitted) && !is_replay {
            return Err(output_is_ahead(epoch.batch, self.position.batch));
        }
        delivered
            .warnings
            .iter()
            .filter(|warning| !self.warned.contains(warning))
            .for_each(|warning| query.warn(warning.clone()));
        if delivered.begin.is_some() {
            self.warned = delivered.warnings;
        }
        let Finished { late_rows, state_loads, saved, left_files } = outcome.finished.await?;
        self.is_clean &= !left_files;
        let state = match saved {
            Some(saved) => saved,
            None => self.stores.save(&*query.checkpoint.folder, epoch.batch).await?,
        };
        let (event_times, next_watermark) = self.event_times_after(&batch);
        let committed = Committed {
            run: query.run,
            ends: planned.ends,
            watermark: planned.watermark,
            next_watermark,
            event_times,
            last_written: delivered.begin.map_or(self.position.committed.last_written, |_| epoch.batch),
            state,
        };
        query.checkpoint.commit(epoch.batch, &committed).await?;
        let before =
            std::mem::replace(&mut self.position, Position { batch: epoch.batch, committed, pending: None });
        self.clean_up(&before.committed).await;

        let (counts, runs) = (
            Vec::from_iter(batch.inputs.iter().map(Scanned::counts)),
            self.position.committed.state.iter().flatten(),
        );
        let progress = BatchProgress {
            batch: epoch.batch,
            input_rows: counts.iter().map(|(read, _)| read).sum(),
            output_rows: delivered.rows,
            late_rows,
            state_loads,
            rejected_rows: counts.iter().map(|(_, rejected)| rejected).sum(),
            watermark: planned.watermark.map(spelled),
            state_rows: runs.clone().map(|run| run.rows).sum(),
            state_bytes: runs.map(|run| run.bytes).sum(),
            ..BatchProgress::default()
        };
        Ok((progress, counts.iter().map(|(read, _)| *read).max().unwrap_or(0)))
    }

    /// The watermark is that of the slowest stream, and never goes back.
    fn event_times_after(&self, batch: &Batch) -> (Vec<StreamTimes>, Option<Nanos>) {
        let (mut times, mut watermarks) = (self.position.committed.event_times.clone(), Vec::new());
        for (input, (newest, reached)) in batch.inputs.iter().zip(&mut times) {
            let seen = lock(&input.times);
            *newest = seen.newest.max(*newest);
            *reached = seen.reached(*newest).max(*reached);
            watermarks.extend(
                input
                    .stream
                    .watermark()
                    .map(|(_, delay)| reached.map(|time| time - delay.as_nanos() as Nanos)),
            );
        }
        (times, watermarks.into_iter().min().flatten().max(batch.watermarks.closing))
    }

    /// All that follows a commit. None of it can take the commit back.
    async fn clean_up(&mut self, before: &Committed) {
        let (Position { batch, committed, .. }, query) = (&self.position, self.query);
        let cleaned = query.checkpoint.clean(*batch, committed, self.is_clean.then_some(before)).await;
        self.is_clean = cleaned
            .inspect_err(|error| query.warn(format!("old files stay in the checkpoint: {}", error.message())))
            .is_ok();
        for (stream, end) in query.layout.streams.iter().zip(&committed.ends) {
            if let Err(error) = stream.source.commit(end).await {
                query.warn(error.message().to_owned());
            }
        }
    }
}
