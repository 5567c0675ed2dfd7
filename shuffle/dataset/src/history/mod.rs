//! Event logs of past and running jobs.

mod engine_log;
mod event;
mod log;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use overhand_sdk::{Error, ErrorKind, Location, Result};
use overhand_shuffle_core::internal::{cancelled, io_error};
use overhand_shuffle_storage::internal::unix_ms;

pub use engine_log::EngineLog;
pub use event::{Event, TaskRecord};
pub(crate) use log::{EventLog, first_line};

use event::{ENDING, Head, VERSION};

/// No first or last line is longer.
const LONGEST_EDGE: u64 = 4096;

pub(crate) fn check_is_local(folder: &Path) -> Result<()> {
    match Location::from(folder).scheme() {
        Some(_) => Err(Error::unsupported("event logs are not kept at a URL")
            .with_hint("give the path of a local folder")),
        None => Ok(()),
    }
}

/// The folder that [`SessionBuilder::history`](crate::SessionBuilder::history) fills.
#[derive(Debug, Clone)]
pub struct History {
    folder: PathBuf,
}

/// How a job stands.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// Its process still holds the log.
    Running,
    /// It ended well.
    Succeeded,
    /// It ended with this error.
    Failed(String),
    /// It was cancelled, or its caller stopped reading.
    Cancelled,
    /// Its log just stops: the process died.
    Died,
    /// Its log cannot be read, for this reason.
    Unreadable(String),
}

/// What the first and last lines of a log say.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobSummary {
    /// What [`History::job`] takes.
    pub id: String,
    /// Its action and its sources.
    pub name: String,
    /// When it started.
    pub started: SystemTime,
    /// How it stands.
    pub state: JobState,
    /// How long it took, if it ended.
    pub elapsed: Option<Duration>,
    /// The rows that reached its output.
    pub rows: u64,
}

/// All of one log.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct JobLog {
    /// How the job stands.
    pub summary: JobSummary,
    /// Its events, in order.
    pub events: Vec<Event>,
}

impl History {
    /// The logs in `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    fn ids(&self) -> Result<Vec<String>> {
        check_is_local(&self.folder)?;
        let id_of =
            |entry: std::fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(ENDING)?.to_owned());
        let list = || {
            std::fs::read_dir(&self.folder)?
                .filter_map(|entry| entry.map(id_of).transpose())
                .collect::<std::io::Result<_>>()
        };
        list().map_err(|error| io_error(error, &self.folder))
    }

    fn path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}{ENDING}"))
    }

    /// Every job, newest first. It reads only the two ends of each log.
    pub fn jobs(&self) -> Result<Vec<JobSummary>> {
        let summary = |id: String| {
            summarize(&self.path(&id), &id).unwrap_or_else(|error| {
                let state = JobState::Unreadable(error.message().to_owned());
                JobSummary {
                    id,
                    name: String::new(),
                    started: SystemTime::UNIX_EPOCH,
                    state,
                    elapsed: None,
                    rows: 0,
                }
            })
        };
        let mut jobs: Vec<_> = self.ids()?.into_iter().map(summary).collect();
        jobs.sort_by(|a, b| (b.started, &b.id).cmp(&(a.started, &a.id)));
        Ok(jobs)
    }

    /// The job whose id starts with `id`. A last line that a crash cut short is left out.
    pub fn job(&self, id: &str) -> Result<JobLog> {
        let matches: Vec<_> = self.ids()?.into_iter().filter(|known| known.starts_with(id)).collect();
        let [id] = &matches[..] else {
            let message = format!(
                "{} jobs in {} have an id that starts with `{id}`",
                matches.len(),
                self.folder.display()
            );
            let kind = if matches.is_empty() { ErrorKind::NotFound } else { ErrorKind::InvalidArgument };
            return Err(Error::new(kind, message).with_hint("list the jobs, and give one's id"));
        };
        let path = self.path(id);
        let (summary, bytes) =
            (summarize(&path, id)?, std::fs::read(&path).map_err(|error| io_error(error, &path))?);
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let parse = |(line, number): (&[u8], usize)| {
            serde_json::from_slice(line)
                .map_err(|_| Error::invalid_data(format!("{}, line {number} is damaged", path.display())))
        };
        Ok(JobLog { summary, events: lines.zip(1..).skip(1).map(parse).collect::<Result<_>>()? })
    }
}

fn summarize(path: &Path, id: &str) -> Result<JobSummary> {
    let edges = |mut file: File| {
        // Asked first: a job that ends after this has written its last line by then.
        let is_running = file.try_lock_shared().is_err();
        let (mut first, mut tail) = (Vec::new(), Vec::new());
        BufReader::with_capacity(512, (&file).take(LONGEST_EDGE)).read_until(b'\n', &mut first)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LONGEST_EDGE)))?;
        file.take(LONGEST_EDGE).read_to_end(&mut tail)?;
        Ok((is_running, first, tail))
    };
    let (is_running, first, tail) =
        File::open(path).and_then(edges).map_err(|error| io_error(error, path))?;
    let head: Head = serde_json::from_slice(&first).map_err(|_| {
        Error::invalid_data(format!("{} does not start as an event log does", path.display()))
    })?;
    if head.overhand_event_log > VERSION {
        let message = format!(
            "{} has format version {}, and this release reads up to {VERSION}",
            path.display(),
            head.overhand_event_log
        );
        return Err(Error::unsupported(message).with_hint("use the release that wrote it, or a later one"));
    }
    let last = tail.strip_suffix(b"\n").and_then(|lines| lines.rsplit(|byte| *byte == b'\n').next());
    let (state, elapsed, rows) = match last.and_then(|line| serde_json::from_slice(line).ok()) {
        Some(Event::End { at_ms, rows, error }) => {
            let state = match error {
                Some(error) if error == cancelled().message() => JobState::Cancelled,
                error => error.map_or(JobState::Succeeded, JobState::Failed),
            };
            (state, Some(Duration::from_millis(at_ms)), rows)
        }
        _ if is_running => (JobState::Running, None, 0),
        _ => (JobState::Died, None, 0),
    };
    let started = SystemTime::UNIX_EPOCH + Duration::from_millis(head.started_unix_ms);
    Ok(JobSummary { id: id.to_owned(), name: head.name, started, state, elapsed, rows })
}
