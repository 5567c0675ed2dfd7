//! Streams that are written as ordinary async code.

use overhand_sdk::Result;
use overhand_sdk::futures::channel::mpsc;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{FutureExt, SinkExt, StreamExt};

use crate::cancel::cancelled;

/// Where the code behind a [`generate`]d stream puts its items.
pub struct Yield<T>(mpsc::Sender<T>);

impl<T> Yield<T> {
    /// Returns once the item has been taken.
    pub async fn give(&mut self, item: T) -> Result<()> {
        self.0.send(item).await.map_err(|_| cancelled())
    }
}

/// The items that `produce` gives, and then its error if it has one. It runs only while the stream is polled.
pub fn generate<T, F>(produce: impl FnOnce(Yield<T>) -> F) -> BoxStream<'static, Result<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, items) = mpsc::channel(0);
    let outcome = produce(Yield(sender)).into_stream();
    stream::select(items.map(Ok), outcome.filter_map(|outcome| std::future::ready(outcome.err().map(Err))))
        .boxed()
}
