//! `overhand history`.

mod page;

use bytesize::ByteSize;
use indicatif::HumanCount;
use overhand_sdk::{Error, ErrorKind, Result};
use overhand_shuffle::{Event, History, JobLog, JobState, JobSummary, TaskRecord};

use crate::arguments::HistoryArguments;
use crate::{listing, terminal};

pub(crate) const STAGE_HEAD: [&str; 7] =
    ["STAGE", "DOES", "TASKS DONE", "FAILED ATTEMPTS", "ROWS", "SPILLS", "TIME"];

pub(crate) fn run(arguments: &HistoryArguments) -> Result<()> {
    let history = History::new(&arguments.folder);
    let id = match (arguments.job.as_deref(), &arguments.html) {
        (None, None) => {
            return listing::columns(
                ["JOB", "STARTED", "STATE", "TIME", "ROWS", "NAME"],
                history.jobs()?.into_iter().map(cells),
            );
        }
        (None | Some("last"), _) => {
            history.jobs()?.into_iter().next().map(|job| job.id).ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("{} holds no jobs", arguments.folder.display()))
                    .with_hint("run one with --history")
            })?
        }
        (Some(id), _) => id.to_owned(),
    };
    let log = history.job(&id)?;
    match &arguments.html {
        Some(path) => page::write(&log, path),
        None => show(&log),
    }
}

fn cells(job: JobSummary) -> [String; 6] {
    let (time, rows) = job
        .elapsed
        .map(|time| (seconds(time.as_millis() as u64), HumanCount(job.rows).to_string()))
        .unwrap_or_default();
    [job.id, listing::moment(job.started), state_word(&job.state).to_owned(), time, rows, job.name]
}

pub(crate) fn seconds(ms: u64) -> String {
    format!("{:.2} s", ms as f64 / 1000.0)
}

pub(crate) fn state_word(state: &JobState) -> &'static str {
    match state {
        JobState::Running => "running",
        JobState::Succeeded => "succeeded",
        JobState::Failed(_) => "failed",
        JobState::Cancelled => "cancelled",
        JobState::Died => "died",
        _ => "unreadable",
    }
}

/// One sentence on how it went.
pub(crate) fn outcome(job: &JobSummary) -> String {
    let (started, time) =
        (listing::moment(job.started), seconds(job.elapsed.unwrap_or_default().as_millis() as u64));
    match &job.state {
        JobState::Succeeded => format!("Started {started}, and gave {} rows in {time}", HumanCount(job.rows)),
        JobState::Failed(error) => format!("Started {started}, and failed after {time}: {error}"),
        JobState::Cancelled => format!("Started {started}, and was cancelled after {time}"),
        JobState::Died => format!("Started {started}, and died before its end"),
        _ => format!("Started {started}, and is still running"),
    }
}

pub(crate) fn plan(log: &JobLog) -> &str {
    let plan = log
        .events
        .iter()
        .find_map(|event| if let Event::Plan { text, .. } = event { Some(text) } else { None });
    plan.map_or("", String::as_str)
}

pub(crate) fn tasks(log: &JobLog) -> impl Iterator<Item = &TaskRecord> {
    log.events.iter().filter_map(|event| if let Event::Task(task) = event { Some(task) } else { None })
}

/// A task that only stopped because another task failed did not fail itself.
pub(crate) fn failure(task: &TaskRecord) -> Option<&str> {
    task.error.as_deref().filter(|error| *error != "cancelled")
}

/// A row under [`STAGE_HEAD`] for each stage, by its number.
pub(crate) fn stages(log: &JobLog) -> std::collections::BTreeMap<u32, [String; 7]> {
    let mut by_stage = std::collections::HashMap::<u32, Vec<&TaskRecord>>::new();
    tasks(log).for_each(|task| by_stage.entry(task.stage).or_default().push(task));
    let row = |event: &Event| {
        let Event::Stage { stage, name, tasks, at_ms, .. } = event else { return None };
        let own = by_stage.get(stage).map_or(&[][..], Vec::as_slice);
        let done = || own.iter().filter(|task| task.error.is_none());
        let (spills, bytes) =
            own.iter().fold((0, 0), |(count, bytes), task| (count + task.spills, bytes + task.spilled_bytes));
        let row = [
            stage.to_string(),
            name.clone(),
            // A task whose output was lost is done twice.
            format!(
                "{} of {tasks}",
                std::collections::HashSet::<usize>::from_iter(done().map(|task| task.task)).len()
            ),
            own.iter().filter_map(|task| failure(task)).count().to_string(),
            HumanCount(done().map(|task| task.rows).sum()).to_string(),
            if spills == 0 { "0".to_owned() } else { format!("{spills} ({})", ByteSize(bytes)) },
            seconds(own.iter().map(|task| task.end_ms.saturating_sub(*at_ms)).max().unwrap_or(0)),
        ];
        Some((*stage, row))
    };
    log.events.iter().filter_map(row).collect()
}

/// Failed attempts, and what was reused or recovered, each with its time.
pub(crate) fn notes(log: &JobLog) -> impl Iterator<Item = (u64, String)> {
    log.events.iter().filter_map(|event| match event {
        Event::Note { text, at_ms, .. } => Some((*at_ms, text.clone())),
        Event::Task(task) => failure(task).map(|error| {
            (
                task.end_ms,
                format!(
                    "Attempt {} at task {} of stage {} failed: {error}",
                    task.attempt + 1,
                    task.task,
                    task.stage
                ),
            )
        }),
        _ => None,
    })
}

pub(crate) fn shuffle_line(event: &Event) -> Option<String> {
    let Event::Shuffle { shuffle, writer, partitions, rows, bytes, partition_bytes, .. } = event else {
        return None;
    };
    let (rows, largest) = (HumanCount(*rows), ByteSize(partition_bytes.iter().copied().max().unwrap_or(0)));
    Some(format!(
        "Shuffle {shuffle}: {writer} writer, {rows} rows in {}, {partitions} partitions, the largest {largest}",
        ByteSize(*bytes)
    ))
}

fn show(log: &JobLog) -> Result<()> {
    terminal::text(&format!(
        "Job {}: {}\n{}\n\n{}\n\n",
        log.summary.id,
        log.summary.name,
        outcome(&log.summary),
        plan(log)
    ))?;
    listing::columns(STAGE_HEAD, stages(log).into_values())?;
    let notes = notes(log).map(|(at_ms, text)| format!("At {}: {text}", seconds(at_ms)));
    let lines: String =
        log.events.iter().filter_map(shuffle_line).chain(notes).map(|line| line + "\n").collect();
    terminal::text(&format!("\n{lines}"))
}
