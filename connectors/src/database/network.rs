//! Calls to a server, under any executor.

use std::ops::Deref;
use std::time::{Duration, Instant};

use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt, future};
use overhand_sdk::{Error, Result};
use tokio::sync::mpsc;

use crate::files::background;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The system's two hours would be the wait for an answer from a server that has vanished.
pub(crate) const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
/// How long a call that does no harm when repeated is tried again: enough for a failover.
const PATIENCE: Duration = Duration::from_secs(30);

/// A driver's handle whose drop needs the network runtime.
pub(crate) struct OnRuntime<T>(Vec<T>);

impl<T> OnRuntime<T> {
    pub(crate) fn new(handle: T) -> Self {
        Self(vec![handle])
    }
}

impl<T> Deref for OnRuntime<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0[0]
    }
}

impl<T> Drop for OnRuntime<T> {
    fn drop(&mut self) {
        let _entered = background::runtime().map(tokio::runtime::Handle::enter);
        self.0.clear();
    }
}

/// Runs `pages` on the network runtime, one page ahead, so that the server works while a page is decoded.
pub(crate) fn prefetched<T: Send + 'static>(
    pages: impl stream::Stream<Item = Result<T>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let fetching = background::start(async move {
        let mut pages = std::pin::pin!(pages);
        while let Some(page) = pages.try_next().await? {
            if sender.send(Ok(page)).await.is_err() {
                break;
            }
        }
        Ok(())
    });
    let failure = stream::once(fetching).try_filter_map(|()| future::ok(None));
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure).boxed()
}

/// Makes `call` again while its error may pass. It is told whether it has been made before.
pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(mut call: impl FnMut(bool) -> F) -> Result<T> {
    let mut failing_since = None::<Instant>;
    loop {
        match call(failing_since.is_some()).await {
            Err(error) if error.is_retryable() => {
                let failing = failing_since.get_or_insert_with(Instant::now).elapsed();
                if failing >= PATIENCE {
                    return Err(error);
                }
                background::sleep((failing / 2).clamp(Duration::from_millis(50), Duration::from_secs(1)))
                    .await?;
            }
            outcome => return outcome,
        }
    }
}

/// A failure of the connection, which another try may not meet. A failed handshake is none: it gets its cure.
pub(crate) fn unreachable(why: String) -> Error {
    let (cure, error) = (super::tls::cure_by_words(&why), Error::new(overhand_sdk::ErrorKind::Io, why));
    match cure {
        Some(cure) => error.with_hint(cure),
        None => error.with_retryable(true).with_hint("check the server's address, and that it is up"),
    }
}
