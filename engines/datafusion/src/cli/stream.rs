//! The flags of a streaming query, and running it until Ctrl-C.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Args;
use datafusion::common::TableReference;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionContext};
use overhand_cli::terminal::{self, key_value};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Error, Input, Location, Options, Output, Result};
use overhand_shuffle::Place;
use overhand_shuffle::internal::lock;
use overhand_streaming::{OutputMode, StreamEvent, StreamOptions, StreamOutput, Trigger};

use super::{Progress, print};
use crate::error::{from_engine, to_engine};
use crate::installed::Installed;
use crate::{DataFrameExt, SessionContextExt};

#[derive(Debug, Args)]
pub(super) struct StreamArguments {
    /// A stream: a folder that files arrive in, or kafka://, socket:// or rate://. The last statement then runs on it
    #[arg(long, value_name = "NAME=INPUT", num_args = 1.., help_heading = "Streams")]
    pub(super) stream: Vec<String>,
    /// The folder or URL for its offsets and state. A query that is started again goes on from there
    #[arg(long, value_name = "DIR", requires = "stream", help_heading = "Streams")]
    checkpoint: Option<String>,
    /// An option of that store, such as its endpoint
    #[arg(long, value_name = "K=V", value_parser = key_value, requires = "checkpoint", help_heading = "Streams")]
    checkpoint_option: Vec<(String, String)>,
    /// A stream's event time, and how late a row may be, such as clicks.at=10s
    #[arg(long, value_name = "NAME.COLUMN=DELAY", value_parser = key_value, requires = "stream", help_heading = "Streams")]
    watermark: Vec<(String, String)>,
    /// How often a batch starts, such as 1s; or available-now, to work off what is there and end [default: at once]
    #[arg(long, value_name = "WHEN", value_parser = trigger, requires = "stream", help_heading = "Streams")]
    trigger: Option<Trigger>,
    /// Which rows are written: append, update or complete [default: append]
    #[arg(long, value_name = "MODE", requires = "stream", help_heading = "Streams")]
    output_mode: Option<OutputMode>,
    /// Write the batch that a crash cut short, even if the output cannot tell whether it has it
    #[arg(long, requires = "stream", help_heading = "Streams")]
    allow_repeat: bool,
}

fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).map_err(|_| {
        Error::invalid_argument(format!("`{text}` is no length of time"))
            .with_hint("write it as 500ms, 10s, 5min or 2h")
    })
}

fn trigger(text: &str) -> Result<Trigger, String> {
    match text {
        "available-now" => Ok(Trigger::AvailableNow),
        _ => duration(text)
            .map(Trigger::Every)
            .map_err(|_| "write a time such as 500ms or 10s, or available-now".to_owned()),
    }
}

fn report(event: &StreamEvent, progress: Progress) {
    match (event, progress) {
        (StreamEvent::Batch(batch), Progress::Json) => {
            serde_json::to_string(batch).iter().for_each(|line| terminal::note(line))
        }
        (StreamEvent::Warning(warning), Progress::Json) => {
            terminal::note(&serde_json::json!({ "warning": warning }).to_string())
        }
        (_, Progress::Text) | (StreamEvent::Warning(_), _) => terminal::note(&event.to_string()),
        _ => {}
    }
}

impl StreamArguments {
    /// With whether the user is told more than warnings and figures.
    pub(super) fn options(
        &self,
        has_output: bool,
        progress: Option<Progress>,
        history: Option<&Path>,
    ) -> Result<(StreamOptions, bool)> {
        let options = match &self.checkpoint {
            Some(folder) => StreamOptions::new(
                self.checkpoint_option
                    .iter()
                    .fold(Place::new(folder), |place, (key, value)| place.option(key, value)),
            ),
            None if has_output => {
                return Err(Error::invalid_argument(
                    "a stream that writes needs a checkpoint, or each run would write its rows again",
                )
                .with_hint("name a folder with --checkpoint"));
            }
            None => StreamOptions::temporary(),
        };
        let progress = progress.unwrap_or(Progress::Text);
        let options = options
            .output_mode(self.output_mode.unwrap_or_default())
            .on_event(move |event| report(event, progress));
        let options = history
            .into_iter()
            .fold(self.trigger.into_iter().fold(options, StreamOptions::trigger), StreamOptions::history);
        Ok((if self.allow_repeat { options.allow_repeat() } else { options }, progress == Progress::Text))
    }

    /// Gives the files that reading the streams writes.
    pub(super) async fn register(
        &self,
        context: &SessionContext,
        streams: Vec<(String, Input)>,
    ) -> Result<Vec<Location>> {
        let mut watermarks = Vec::<(String, &str, Duration)>::new();
        for (target, delay) in &self.watermark {
            let of_stream = |(name, _): &(String, Input)| {
                Some((name.clone(), target.strip_prefix(name.as_str())?.strip_prefix('.')?))
            };
            let (name, column) = streams.iter().find_map(of_stream).ok_or_else(|| {
                Error::invalid_argument(format!("--watermark {target} names no stream")).with_hint(format!(
                    "write it as STREAM.COLUMN=10s; the streams are {}",
                    Vec::from_iter(streams.iter().map(|(name, _)| name.as_str())).join(", ")
                ))
            })?;
            if watermarks.iter().any(|(known, ..)| *known == name) {
                return Err(Error::invalid_argument(format!("the stream `{name}` has two watermarks"))
                    .with_hint("keep one"));
            }
            watermarks.push((name, column, duration(delay).map_err(|error| error.at("--watermark"))?));
        }
        let (installed, mut side_outputs) =
            (Installed::of(&context.copied_config()).map_err(from_engine)?, Vec::new());
        for (name, input) in streams {
            let located = |error: Error| error.at(format_args!("stream {name}"));
            let mut stream =
                context.open_stream(input.clone()).await.map_err(from_engine).map_err(located)?;
            side_outputs.extend(installed.registry.source_for_input(&input).await?.side_outputs(&input));
            for (_, column, delay) in watermarks.iter().filter(|(own, ..)| *own == name) {
                stream = stream.with_watermark(column, *delay).map_err(located)?;
            }
            context.register_stream(TableReference::from(&name), stream).map_err(from_engine)?;
        }
        Ok(side_outputs)
    }
}

/// Without an `output` the rows are printed: in the format and with the options of `printed`, or else as tables.
pub(super) async fn run(
    frame: DataFrame,
    output: Option<Output>,
    printed: Option<(String, Options)>,
    (options, talks): (StreamOptions, bool),
) -> Result<()> {
    let schema = frame.schema().inner().clone();
    let encoder = printed
        .filter(|_| output.is_none())
        .map(|(format, options)| terminal::encoder(&format, &options, &schema));
    let encoder = Arc::new(Mutex::new(encoder.transpose()?));
    let shared = encoder.clone();
    let console = move |_, mut rows: BatchStream| {
        let (schema, encoder) = (schema.clone(), shared.clone());
        async move {
            if lock(&encoder).is_none() {
                return print::table(Box::pin(RecordBatchStreamAdapter::new(
                    schema,
                    rows.map_err(to_engine),
                )))
                .await
                .map(drop);
            }
            while let Some(batch) = rows.try_next().await? {
                tokio::task::block_in_place(|| {
                    lock(&encoder).iter_mut().try_for_each(|own| terminal::encode(&mut **own, &batch))
                })?;
            }
            Ok(())
        }
    };
    let (output, stop) =
        (output.map_or_else(|| StreamOutput::for_each_batch(console), Into::into), options.stop_handle());
    let say = |text: &str| talks.then(|| terminal::note(text));
    let interrupted = async {
        terminal::interrupt().await?;
        stop.stop();
        say("Stopping after this batch. Ctrl-C again stops at once, which is safe too.");
        terminal::interrupt().await
    };
    let report = tokio::select! {
        biased;
        again = interrupted => return again,
        report = frame.write_stream(output, options) => report.map_err(from_engine)?,
    };
    say(&format!(
        "Ended after {} batches: {} rows in, {} out, {} late",
        report.batches, report.input_rows, report.output_rows, report.late_rows
    ));
    lock(&encoder).take().map_or(Ok(()), terminal::finish)
}
