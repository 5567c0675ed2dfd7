//! The micro-batch loop, which goes back to its checkpoint after a failure that may pass.

mod pace;
mod running;
mod writer;

use std::time::Duration;

use overhand_sdk::types::describe_columns;
use overhand_sdk::{CommitOutcome, Epoch, Error, ErrorKind, Guarantee, JobId, Registry, Result};
use overhand_shuffle::{EngineLog, Event, real_path};
use tokio::time::Instant;

use crate::checkpoint::{Checkpoint, Metadata, SourceRecord};
use crate::engine::{Engine, Layout};
use crate::output::Kind;
use crate::{StreamEvent, StreamOptions, StreamOutput, StreamReport, Trigger, state};
use pace::Pace;
use running::Running;
use writer::Writer;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(5);

/// What lasts for a whole run.
struct Query<'a> {
    registry: &'a Registry,
    layout: Layout,
    engine: &'a dyn Engine,
    options: StreamOptions,
    checkpoint: Checkpoint,
    writer: Writer,
    history: Option<EngineLog>,
    /// Tells this run's entries from another process's.
    run: JobId,
}

/// What a run has done so far.
struct Tally {
    report: StreamReport,
    pace: Pace,
    guarantee: Option<Guarantee>,
    failing_since: Option<Instant>,
}

/// Runs a query until it ends, is stopped or fails.
pub async fn run(
    registry: &Registry,
    layout: Layout,
    engine: &dyn Engine,
    output: StreamOutput,
    options: StreamOptions,
) -> Result<StreamReport> {
    refuse_overlaps(&layout, &output, &options)?;
    let name = format!("stream to {output}");
    let writer = Writer::open(registry, output, &layout, options.mode).await?;
    let checkpoint = Checkpoint::open(registry, options.checkpoint.clone()).await?;
    let run = JobId::random();
    // A query that its output refuses must leave the checkpoint to the corrected one.
    if checkpoint.is_new {
        writer.check(Epoch::new(run, 1)).await?;
    }
    let history = options.history.as_ref().map(|folder| EngineLog::create(folder, name)).transpose()?;
    history.iter().for_each(|log| log.append(&Event::plan(layout.plan.clone())));
    let mut tally = Tally {
        report: StreamReport::default(),
        pace: Pace::new(options.trigger),
        guarantee: None,
        failing_since: None,
    };
    let query = Query { registry, layout, engine, options, checkpoint, writer, history, run };
    query.layout.warnings.iter().for_each(|warning| query.warn(warning.clone()));
    let outcome = query.run_with_retries(&mut tally).await.map_err(with_fixed_schema);
    query.history.inspect(|log| log.end(tally.report.output_rows, outcome.as_ref().err()));
    outcome.map(|()| tally.report)
}

/// A query that read its own output or checkpoint would feed on itself.
fn refuse_overlaps(layout: &Layout, output: &StreamOutput, options: &StreamOptions) -> Result<()> {
    let written = if let Kind::Named(output) = &output.0 { real_path(&output.location) } else { None };
    let checkpoint = options.checkpoint.as_ref().and_then(|place| real_path(&place.location));
    let read = layout.streams.iter().filter_map(|stream| stream.folder.as_ref().and_then(real_path));
    let is_in = |inner: &std::path::Path, outer: &std::path::Path| {
        // Readers pass over what is hidden.
        inner
            .strip_prefix(outer)
            .is_ok_and(|rest| !rest.iter().any(|name| name.to_string_lossy().starts_with(['_', '.'])))
    };
    for outer in read
        .map(|folder| ("a stream's folder", folder))
        .chain(written.clone().map(|folder| ("the output", folder)))
    {
        for (what, inner) in [("the checkpoint", &checkpoint), ("the output", &written)] {
            if what != outer.0 && inner.as_ref().is_some_and(|inner| is_in(inner, &outer.1)) {
                return Err(Error::invalid_argument(format!(
                    "{what} lies in {}, {}",
                    outer.0,
                    outer.1.display()
                ))
                .with_hint("put it beside that, or start its name with _"));
            }
        }
    }
    Ok(())
}

impl Query<'_> {
    fn tell(&self, event: StreamEvent) {
        self.history.iter().for_each(|log| log.note(event.to_string()));
        match (&self.options.listener, &event) {
            (Some(listener), _) => listener(&event),
            (None, StreamEvent::Warning(warning)) => tracing::warn!("{warning}"),
            (None, _) => tracing::info!("{event}"),
        }
    }

    fn warn(&self, warning: String) {
        self.tell(StreamEvent::Warning(warning));
    }

    fn tell_source_warnings(&self) {
        self.layout
            .streams
            .iter()
            .flat_map(|stream| stream.source.warnings())
            .for_each(|warning| self.warn(warning));
    }

    fn new_metadata(&self) -> Metadata {
        let source = |stream: &crate::Stream| SourceRecord {
            identity: stream.identity.clone(),
            columns: describe_columns(stream.schema().fields()),
        };
        Metadata {
            id: self.run,
            partitions: self.layout.partitions.max(1),
            mode: self.options.mode.to_string(),
            sources: self.layout.streams.iter().map(source).collect(),
            planner: self.layout.planner.clone(),
            plan: JobId::named(&self.layout.plan),
            stores: self.layout.stores.iter().map(|(payload, _)| state::describe(payload)).collect(),
        }
    }

    /// Whether the query was stopped before `time`.
    async fn is_stopped_before(&self, time: Instant) -> bool {
        let stop = &self.options.stop.0;
        // A timer costs a millisecond even if it is due.
        if time > Instant::now() {
            stop.run_until_cancelled(tokio::time::sleep_until(time)).await;
        }
        stop.is_cancelled()
    }

    async fn run_with_retries(&self, tally: &mut Tally) -> Result<()> {
        loop {
            let Err(error) = self.run_from_checkpoint(tally).await else { return Ok(()) };
            self.tell_source_warnings();
            let is_in_doubt = error.commit_outcome() == Some(CommitOutcome::Unknown);
            // A query that has never started is more likely wrong than unlucky.
            let may_pass = tally.guarantee.is_some_and(|own| {
                if is_in_doubt { own != Guarantee::AtLeastOnce } else { error.is_retryable() }
            });
            let failing = tally.failing_since.get_or_insert_with(Instant::now).elapsed();
            if !may_pass || failing >= self.options.patience {
                return Err(without_outcome(error));
            }
            self.warn(format!("{}; trying again", error.message()));
            if self.is_stopped_before(Instant::now() + (failing / 2).clamp(FIRST_RETRY, MAX_RETRY)).await {
                return Err(without_outcome(error));
            }
        }
    }

    async fn run_from_checkpoint(&self, tally: &mut Tally) -> Result<()> {
        let mut running = Running::recover(self).await?;
        let guarantee = self.writer.check(running.next_epoch()).await?;
        if tally.guarantee.replace(guarantee).is_none() {
            self.tell(StreamEvent::Started { guarantee, batch: running.next_epoch().batch });
        }
        let (ends, mut is_drained) = (self.options.trigger == Trigger::AvailableNow, false);
        for stream in self.layout.streams.iter().filter(|_| ends) {
            stream.source.freeze().await?;
        }
        loop {
            let started = Instant::now();
            let progress = running.next_batch(&mut tally.pace, &mut is_drained, ends).await?;
            tally.failing_since = None;
            self.tell_source_warnings();
            let was_idle = progress.is_none();
            if let Some(progress) = progress {
                tally.report.add(&progress);
                self.tell(StreamEvent::Batch(progress));
            }
            if (ends && was_idle) || self.is_stopped_before(tally.pace.next(started, was_idle)).await {
                return Ok(());
            }
        }
    }
}

/// What became of one batch's write says nothing of the run. Starting it again is always safe.
fn without_outcome(error: Error) -> Error {
    match error.commit_outcome() {
        None => error,
        Some(outcome) => {
            let plain = Error::new(error.kind(), error.message()).with_retryable(error.is_retryable());
            let again = "start the query again: it goes on from its checkpoint";
            let is_in_doubt = outcome == CommitOutcome::Unknown
                || (outcome == CommitOutcome::Partial && plain.kind() == ErrorKind::Io);
            (if is_in_doubt { Some(again) } else { error.hint() }).into_iter().fold(plain, Error::with_hint)
        }
    }
}

/// A reader's cure is often another schema, which the checkpoint would refuse.
fn with_fixed_schema(error: Error) -> Error {
    match error.hint().filter(|hint| error.kind() == ErrorKind::InvalidData && hint.contains("give a schema"))
    {
        Some(hint) => {
            let hint = format!(
                "{hint}; this checkpoint takes only the columns and types that it has, so others need a new one, and a new output"
            );
            error.with_hint(hint)
        }
        None => error,
    }
}
