//! The one routine that takes a write from its beginning to its commit, for every engine.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use crate::commit_gate::Pass;
use crate::{
    Begin, CommitMessage, CommitOutcome, Error, ErrorKind, Guarantee, Result, SaveMode, Sink, TaskAttempt,
    WriteJob, column_index,
};

/// How a write ended well.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// [`Begin::Write`] if rows were committed now, and else why none were.
    pub begin: Begin,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl WriteJob {
    /// Begins the write, awaits `stage`, and then commits or aborts. Every error has a
    /// [`commit_outcome`](Error::commit_outcome), and none is given once the rows are known to be committed.
    ///
    /// `stage` runs the tasks, and gives the number and message of each partition that has rows. No task may
    /// still be running when it ends. Do not drop this future: to cancel, have `stage` fail.
    pub async fn run(
        &self,
        sink: &dyn Sink,
        stage: impl Future<Output = Result<Vec<(usize, CommitMessage)>>>,
    ) -> Result<Written> {
        let here = Self { commits_here: true, ..self.clone() };
        let begun = async { self.check(sink).map(|()| sink.begin(&here))?.await };
        match begun.await.map_err(not_committed)? {
            Begin::Write => {}
            begin => return Ok(Written { begin, warnings: Vec::new() }),
        }
        // Rows show from here on, so the process must not end as if none did.
        let _shown = (!sink.is_atomic()).then(|| Pass::new(true)).transpose().map_err(not_committed)?;
        let staged = catching(async { self.in_order(sink, stage.await?).await }).await;
        let _pass = Pass::new(staged.is_ok()).map_err(not_committed)?;
        let ended = match staged {
            Ok(messages) => catching(sink.commit(self, messages)).await,
            Err(error) => Err(not_committed(error)),
        };
        let after = match ended {
            Ok(()) => None,
            Err(error) if error.commit_outcome() == Some(CommitOutcome::Committed) => {
                Some(format!("{}, but then: {}", CommitOutcome::Committed, error.message()))
            }
            Err(error) => return Err(self.stopped(sink, self.give_up(sink, error).await)),
        };
        let begin = sink.skipped_at_commit(self).unwrap_or(Begin::Write);
        Ok(Written { begin, warnings: sink.warnings().into_iter().chain(after).collect() })
    }

    /// `error`, with what it leaves in a sink that has begun.
    fn stopped(&self, sink: &dyn Sink, error: Error) -> Error {
        if sink.is_atomic() {
            return error;
        }
        let again = match (sink.guarantee(self), self.mode) {
            (Guarantee::AtLeastOnce, _) => "running the job again would write those rows a second time",
            (_, SaveMode::Error | SaveMode::Ignore) => {
                "running the job again in the mode append or upsert replaces those rows"
            }
            _ => "running the job again replaces those rows",
        };
        let when = if error.kind() == ErrorKind::InvalidData { "once the input is mended, " } else { "" };
        let hint = error.hint().map_or(format!("{when}{again}"), |own| format!("{own}; {when}{again}"));
        let may_retry = error.is_retryable() && sink.guarantee(self) != Guarantee::AtLeastOnce;
        error.with_commit_outcome(CommitOutcome::Partial).with_hint(hint).with_retryable(may_retry)
    }

    /// What to do if it is unknown whether this write was committed.
    #[doc(hidden)]
    pub fn cure_for_unknown(&self, sink: &dyn Sink) -> String {
        match (self.may_repeat, sink.is_idempotent(self)) {
            (true, _) => "run it again under the same id: that adds no row twice".to_owned(),
            (false, true) => format!(
                "write the rows again under the same id, which adds no row twice: \
                 with --to and --write-id {id}, or with COPY … TO and OPTIONS (write_id '{id}')",
                id = self.id
            ),
            (false, false) => "look at the output before you run the job again".to_owned(),
        }
    }

    /// Refuses a mode, an id or a key that `sink` does not serve.
    #[doc(hidden)]
    pub fn check(&self, sink: &dyn Sink) -> Result<()> {
        if !sink.supports(self.mode) {
            let served = format!("choose one of {}", SaveMode::served_by(sink));
            let (when, hint) = match self.mode {
                SaveMode::Upsert => ("", "upsert into a database or a Delta table, or choose another mode"),
                SaveMode::OverwritePartitions if sink.supports(SaveMode::Overwrite) => {
                    (" without partition columns", "name them, as in --partition-by day")
                }
                _ => ("", &*served),
            };
            return Err(
                Error::unsupported(format!("this output has no mode {}{when}", self.mode)).with_hint(hint)
            );
        }
        if self.may_repeat && !sink.is_idempotent(self) {
            return Err(Error::unsupported("this output does not remember the ids of its writes")
                .with_hint("leave the id out, or write to a folder, a lake table, PostgreSQL or MySQL"));
        }
        match (self.mode == SaveMode::Upsert, self.key.is_empty()) {
            (true, true) => Err(Error::invalid_argument("an upsert needs a key")
                .with_hint("name the columns that tell rows apart, as in --key id")),
            (false, false) => Err(Error::invalid_argument(format!("the mode {} takes no key", self.mode))
                .with_hint("choose the mode upsert, or leave the key out")),
            _ => self.key.iter().enumerate().try_for_each(|(at, name)| match self.key[..at].contains(name) {
                true => Err(Error::invalid_argument(format!("the key names `{name}` twice"))),
                false => column_index(&self.schema, name).map(drop).map_err(|error| error.at("the key")),
            }),
        }
    }

    async fn in_order(
        &self,
        sink: &dyn Sink,
        mut staged: Vec<(usize, CommitMessage)>,
    ) -> Result<Vec<CommitMessage>> {
        staged.sort_by_key(|(partition, _)| *partition);
        if !staged.is_sorted_by(|(a, _), (b, _)| a < b) {
            return Err(Error::external("two attempts at one partition were reported"));
        }
        // An empty table still has its columns.
        if staged.is_empty() {
            return Ok(vec![sink.writer(self, TaskAttempt::default()).await?.finish().await?]);
        }
        Ok(staged.into_iter().map(|(_, message)| message).collect())
    }

    async fn give_up(&self, sink: &dyn Sink, error: Error) -> Error {
        use ErrorKind::{AlreadyExists, InvalidArgument, InvalidData, NotFound, Overflow, Unsupported};
        // A commit that may have happened, or may still, needs what was staged.
        if error.commit_outcome() != Some(CommitOutcome::Unknown) {
            // The first error is the one to act on. What a failed abort leaves stays invisible.
            let _ = catching(sink.abort(self)).await;
        }
        // Where the sink does not say, only a refusal shows that nothing happened.
        let outcome = error.commit_outcome().unwrap_or(match error.kind() {
            AlreadyExists | InvalidArgument | InvalidData | NotFound | Overflow | Unsupported => {
                CommitOutcome::NotCommitted
            }
            _ => CommitOutcome::Unknown,
        });
        let error = error.with_commit_outcome(outcome);
        match outcome {
            CommitOutcome::Unknown if sink.is_atomic() => {
                error.with_retryable(false).with_hint(self.cure_for_unknown(sink))
            }
            _ => error,
        }
    }
}

fn not_committed(error: Error) -> Error {
    error.with_commit_outcome(CommitOutcome::NotCommitted)
}

/// A sink is the user's code, and its panic must not skip the abort.
async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
