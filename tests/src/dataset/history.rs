//! Event logs and `tracing` spans.

use std::sync::{Arc, Mutex};

use overhand_shuffle::*;
use tempfile::TempDir;

use super::{files_named, session, session_with, table};
use crate::support::fails;

#[tokio::test]
async fn a_log_is_readable_while_its_job_runs_and_wherever_a_crash_cut_it() {
    let logs = TempDir::new().unwrap();
    let ((session, _scratch), history) =
        (session_with(|builder| builder.history(logs.path())), History::new(logs.path()));
    let (rows, watcher) = (session.table(table()).repartition(2).unwrap(), history.clone());
    let watched = rows.clone().map_batches(rows.schema(), move |batch| {
        assert_eq!(watcher.jobs()?[0].state, JobState::Running);
        Ok(batch)
    });
    let id = watched.for_each(|_| Ok(())).await.unwrap().id.unwrap();
    let whole = history.job(&id).unwrap();
    assert_eq!((&whole.summary.state, whole.summary.rows), (&JobState::Succeeded, 60_000));
    assert_eq!(whole.events.iter().filter(|event| matches!(event, Event::Task(_))).count(), 6 + 2);

    let file = &files_named(logs.path(), &id)[0];
    let bytes = std::fs::read(file).unwrap();
    for len in (bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1..bytes.len()).step_by(7) {
        std::fs::write(file, &bytes[..len]).unwrap();
        let cut = history.job(&id).unwrap();
        assert!(cut.summary.state == JobState::Died && whole.events.starts_with(&cut.events));
    }
}

#[tokio::test]
async fn listing_does_not_replay_a_log() {
    let logs = TempDir::new().unwrap();
    let ((session, _scratch), history) =
        (session_with(|builder| builder.history(logs.path())), History::new(logs.path()));
    let rows = session.table(table());
    fails(rows.clone().map_batches(rows.schema(), |_| Err(Error::external("boom"))).count().await, &["boom"]);
    let file = &files_named(logs.path(), "")[0];
    std::fs::write(file, std::fs::read_to_string(file).unwrap().replace("\"plan\"", "spoiled")).unwrap();
    std::fs::write(logs.path().join("empty.events"), "").unwrap();
    let jobs = history.jobs().unwrap();
    assert!(
        jobs[0].state == JobState::Failed("boom".into()) && matches!(jobs[1].state, JobState::Unreadable(_))
    );
    fails(history.job(&jobs[0].id), &["line 2 is damaged"]);
}

struct SpanNames(Arc<Mutex<Vec<&'static str>>>);

impl tracing::Subscriber for SpanNames {
    fn enabled(&self, _: &tracing::Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &tracing::span::Attributes) -> tracing::Id {
        self.0.lock().unwrap().push(span.metadata().name());
        tracing::Id::from_u64(1)
    }

    fn record(&self, _: &tracing::Id, _: &tracing::span::Record) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn event(&self, _: &tracing::Event) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

#[tokio::test]
async fn jobs_stages_and_tasks_are_spans() {
    let ((session, _scratch), names) = (session(), Arc::default());
    // With only one subscriber, `tracing` would cache the verdict of whichever thread reached a span first.
    let _second = tracing::Dispatch::new(SpanNames(Arc::default()));
    let _subscribed = tracing::subscriber::set_default(SpanNames(Arc::clone(&names)));
    session.table(table()).count().await.unwrap();
    assert_eq!(*names.lock().unwrap(), [&["job", "stage"][..], &["task"; 6]].concat());
}
