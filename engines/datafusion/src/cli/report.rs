//! Telling the user what became of each write, however the run ends.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use overhand_cli::terminal;
use overhand_sdk::{Begin, CommitOutcome, Error, ErrorKind, Result};

use crate::write::progress::{Phase, WriteProgress};

pub(super) struct Report {
    progress: Arc<WriteProgress>,
    statements: usize,
    /// The one that runs, from 1.
    current: usize,
    /// The statements whose rows are committed, and where to.
    committed: Vec<(usize, String)>,
    /// Whether the current statement's write has ended well.
    has_written: bool,
}

impl Report {
    /// It follows the writes of `context` from now on.
    pub(super) fn new(statements: usize, context: &SessionContext) -> Self {
        let progress = Arc::<WriteProgress>::default();
        context.state_ref().write().config_mut().set_extension(progress.clone());
        Self { progress, statements, current: 0, committed: Vec::new(), has_written: false }
    }

    pub(super) fn start_statement(&mut self) {
        (self.current, self.has_written) = (self.current + 1, false);
    }

    /// Says how the current statement's write has ended, and gives its error if it has not ended well. Only
    /// `--to` shows no count of its own.
    pub(super) fn settle(&mut self, shows_count: bool) -> Option<Error> {
        let (location, written, rows) = match self.progress.take()? {
            (location, Phase::Ended { written, rows }) => (location, written, rows),
            (_, Phase::Failed(error)) => return Some(error),
            (location, Phase::Committing(hint)) => {
                let error = Error::external(format!("interrupted while committing to {location}"));
                return Some(error.with_commit_outcome(CommitOutcome::Unknown).with_hint(hint));
            }
        };
        written.warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
        match written.begin {
            Begin::Write if shows_count => {}
            Begin::Write => terminal::remark(&format!("Wrote {rows} rows to {location}")),
            Begin::AlreadyCommitted => {
                terminal::remark(&format!(
                    "Left {location} as it is: a write of this id was committed before"
                ));
            }
            _ => terminal::remark(&format!("Left {location} as it is: it exists, and the mode is ignore")),
        }
        self.committed.extend((written.begin == Begin::Write).then(|| (self.current, location.to_string())));
        self.has_written = true;
        None
    }

    /// What the run gives, if `error` has stopped it.
    pub(super) fn stopped_by(mut self, error: Error) -> Result<()> {
        // The write's own error knows the outcome. It may have come after the query was dropped.
        let error = self.settle(false).unwrap_or(error);
        let is_cancelled = error.kind() == ErrorKind::Cancelled;
        if terminal::is_closed_pipe(&error) {
            return Err(error);
        }
        if self.has_written && self.current == self.statements {
            let what =
                if is_cancelled { "the interrupt came too late to stop the write" } else { error.message() };
            terminal::note(&format!("warning: {what}"));
            return Ok(());
        }
        let error = match self.statements > 1 && self.current > 0 {
            true if self.has_written => error.at(format_args!("after statement {}", self.current)),
            true => error.at(format_args!("statement {}", self.current)),
            false => error,
        };
        if self.committed.is_empty() {
            return Err(error);
        }
        // Neither "cancelled" nor "not committed" is true of the run as a whole.
        let mut message = error.message().to_owned();
        for (number, location) in &self.committed {
            message += &format!("\nthe write of statement {number} to {location} was committed, and stands");
        }
        let whole = Error::new(if is_cancelled { ErrorKind::External } else { error.kind() }, message);
        let whole = error.hint().into_iter().fold(whole, Error::with_hint);
        let in_doubt = error
            .commit_outcome()
            .filter(|own| matches!(own, CommitOutcome::Unknown | CommitOutcome::Partial));
        Err(in_doubt.into_iter().fold(whole, Error::with_commit_outcome))
    }
}
