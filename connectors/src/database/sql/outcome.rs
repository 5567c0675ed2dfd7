//! Finding out what became of a commit whose answer is lost.

use std::time::Duration;

use overhand_sdk::{CommitOutcome, Error, Result, async_trait};

use crate::files::background;

const INTERVAL: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a transaction is found still open before its session is ended.
const GRACE_CHECKS: u32 = 8;

/// What tells one commit from all others.
#[async_trait]
pub(crate) trait Witness: Send + Sync + 'static {
    /// Asks on a new connection. `None` while the commit's session is open: its server has not noticed the break,
    /// and would wait with all its locks held.
    async fn ask(&self, ends_session: bool) -> Result<Option<CommitOutcome>>;
}

/// Succeeds if the commit did, in spite of `error`.
pub(crate) async fn settle(error: Error, witness: impl Witness) -> Result<()> {
    let ask = async move {
        let mut checks = 0;
        loop {
            if let Ok(Some(outcome)) = witness.ask(checks >= GRACE_CHECKS).await {
                return outcome;
            }
            checks += 1;
            tokio::time::sleep(INTERVAL).await;
        }
    };
    let asked = background::start(async move { Ok(tokio::time::timeout(PATIENCE, ask).await.ok()) });
    match asked.await.ok().flatten().unwrap_or(CommitOutcome::Unknown) {
        CommitOutcome::Committed => Ok(()),
        outcome => Err(error.with_commit_outcome(outcome)),
    }
}
