//! One job as a page of HTML, with no script and no other file.

use std::path::Path;

use bytesize::ByteSize;
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use overhand_sdk::{Error, ErrorKind, Result};
use overhand_shuffle::{Event, JobLog, TaskRecord};

use super::{STAGE_HEAD, failure, notes, outcome, plan, seconds, shuffle_line, stages, state_word, tasks};

const WIDTH: f64 = 1000.0;
/// Room for the labels on the left.
const MARGIN: f64 = 70.0;
const LANE: f64 = 30.0;
const STAGE_COLOURS: u32 = 4;
const GENERATOR: &str = "overhand history";

pub(crate) fn write(log: &JobLog, path: &Path) -> Result<()> {
    use std::io::Read;
    let mut start = Vec::new();
    if path.is_file() {
        std::fs::File::open(path)
            .and_then(|file| file.take(256).read_to_end(&mut start))
            .map_err(|error| Error::from(error).at(path.display()))?;
    }
    if !start.is_empty() && !String::from_utf8_lossy(&start).contains(GENERATOR) {
        let message = format!("the page would replace {}, which is not a job's page", path.display());
        return Err(
            Error::new(ErrorKind::AlreadyExists, message).with_hint("give the page a name of its own")
        );
    }
    std::fs::write(path, page(log).into_string()).map_err(|error| Error::from(error).at(path.display()))
}

fn page(log: &JobLog) -> Markup {
    let (job, notes) = (&log.summary, Vec::from_iter(notes(log)));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="generator" content=(GENERATOR);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Overhand job " (job.id) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (job.name) }
                p { span class={ "state " (state_word(&job.state)) } { (state_word(&job.state)) } "Job " (job.id) ". " (outcome(job)) }
                h2 { "Tasks" }
                (timeline(log))
                table {
                    tr { @for name in STAGE_HEAD { th { (name) } } }
                    @for (stage, row) in stages(log) {
                        tr {
                            td { span class={ "key s" (stage % STAGE_COLOURS) } { (row[0]) } }
                            @for cell in &row[1..] { td { (cell) } }
                        }
                    }
                }
                @if !notes.is_empty() {
                    h2 { "Retries, recovery and reuse" }
                    ul { @for (at_ms, text) in &notes { li { "At " (seconds(*at_ms)) ": " (text) } } }
                }
                @if log.events.iter().any(|event| matches!(event, Event::Shuffle { .. })) { h2 { "Partition sizes" } }
                @for event in &log.events {
                    @if let Event::Shuffle { partition_bytes, partitions, .. } = event {
                        p { (shuffle_line(event).unwrap_or_default()) }
                        (sizes(partition_bytes, *partitions))
                    }
                }
                h2 { "Plan" }
                pre { (plan(log)) }
            }
        }
    }
}

fn rounded(length: f64) -> String {
    format!("{length:.1}")
}

fn timeline(log: &JobLog) -> Markup {
    const TICKS: u64 = 5;
    let end_ms = tasks(log).map(|task| task.end_ms).max().unwrap_or(0).max(1);
    let threads = tasks(log).map(|task| task.thread.min(1023) + 1).max().unwrap_or(0);
    let (x, bottom) =
        (|ms: u64| MARGIN + (WIDTH - MARGIN) * ms as f64 / end_ms as f64, LANE * threads as f64);
    let colour = |task: &TaskRecord| match (failure(task), &task.error) {
        (Some(_), _) => "failed".to_owned(),
        (None, Some(_)) => "stopped".to_owned(),
        (None, None) => format!("s{}", task.stage % STAGE_COLOURS),
    };
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (bottom + 22.0) } role="img" aria-label="When each task ran, by thread" {
            @for (tick, ms) in (0..=TICKS).map(|tick| (tick, end_ms / TICKS * tick + end_ms % TICKS * tick / TICKS)) {
                line x1=(rounded(x(ms))) x2=(rounded(x(ms))) y1="0" y2=(bottom + 4.0) {}
                text x=(rounded(x(ms))) y=(bottom + 18.0) text-anchor=(if tick == TICKS { "end" } else { "middle" }) { (seconds(ms)) }
            }
            @for thread in 0..threads { text x="0" y=(LANE * thread as f64 + 18.0) { "thread " (thread) } }
            @for task in tasks(log) {
                @let (left, top) = (rounded(x(task.start_ms)), LANE * task.thread as f64 + 3.0);
                @let width = rounded((x(task.end_ms) - x(task.start_ms) - 1.0).max(1.0));
                rect class=(colour(task)) x=(left) y=(top) width=(width) height="20" {
                    title {
                        "Stage " (task.stage) ", task " (task.task) ", attempt " (task.attempt + 1) ": "
                        (HumanCount(task.rows)) " rows in " (seconds(task.end_ms.saturating_sub(task.start_ms)))
                        @if task.spills > 0 { ", " (task.spills) " spills (" (ByteSize(task.spilled_bytes)) ")" }
                        @if let Some(error) = &task.error { ". " (error) }
                    }
                }
                @if task.spills > 0 { rect class="spilled" x=(left) y=(top + 20.0) width=(width) height="4" {} }
            }
        }
        p {
            span class="key spilled" { "spilled" } span class="key failed" { "failed" } span class="key stopped" { "cancelled" }
            "Other colours are stages. Point at a task for its figures."
        }
    }
}

fn sizes(partition_bytes: &[u64], partitions: u32) -> Markup {
    const HEIGHT: f64 = 90.0;
    let largest = partition_bytes.iter().copied().max().unwrap_or(0).max(1);
    let (step, each) = (
        (WIDTH - MARGIN) / partition_bytes.len() as f64,
        (partitions as usize).div_ceil(partition_bytes.len().max(1)),
    );
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT + 18.0) } role="img" aria-label="The size of each partition" {
            text x="0" y="11" { (ByteSize(largest)) }
            text x=(MARGIN) y=(HEIGHT + 15.0) { "partition 0" }
            text x=(WIDTH) y=(HEIGHT + 15.0) text-anchor="end" { (partitions.saturating_sub(1)) }
            line x1=(MARGIN) x2=(WIDTH) y1=(HEIGHT) y2=(HEIGHT) {}
            @for (at, bytes) in partition_bytes.iter().enumerate().filter(|(_, bytes)| **bytes > 0) {
                @let height = (HEIGHT * *bytes as f64 / largest as f64).max(1.0);
                rect class="s0" x=(rounded(MARGIN + step * at as f64)) y=(rounded(HEIGHT - height)) width=(rounded(step * 0.85)) height=(rounded(height)) {
                    title { @if each > 1 { "The largest of " (each) " from partition " } @else { "Partition " } (at * each) ": " (ByteSize(*bytes)) }
                }
            }
        }
    }
}
