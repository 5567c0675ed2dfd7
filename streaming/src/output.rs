//! Where a query's rows go.

use std::fmt;
use std::sync::Arc;

use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::futures::{FutureExt, TryStreamExt};
use overhand_sdk::{BatchStream, Epoch, Error, Output, Result, SaveMode, Sink};

pub(crate) type Callback = Arc<dyn Fn(Epoch, BatchStream) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// A folder or URL, an open sink, or a function. Any [`Output`], path or text turns into one.
#[derive(Clone)]
pub struct StreamOutput(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Named(Box<Output>),
    Open(Arc<dyn Sink>, SaveMode, Vec<String>),
    Callback(Callback),
}

impl StreamOutput {
    /// Appends to a sink that is already open. With a `key`, it upserts.
    pub fn sink(sink: Arc<dyn Sink>, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let key = Vec::from_iter(key.into_iter().map(Into::into));
        Self(Kind::Open(sink, if key.is_empty() { SaveMode::Append } else { SaveMode::Upsert }, key))
    }

    /// Calls `take` with the rows of each batch that has any: Spark's `foreachBatch`. After a crash the last
    /// batch may come again, under the same epoch.
    pub fn for_each_batch<F>(take: impl Fn(Epoch, BatchStream) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self(Kind::Callback(Arc::new(move |epoch, rows| take(epoch, rows).boxed())))
    }

    /// Prints each batch on standard output, as a table.
    pub fn console() -> Self {
        Self::for_each_batch(async |_, rows: BatchStream| {
            let print = async |batch| {
                let table = overhand_sdk::arrow::util::pretty::pretty_format_batches(&[batch])?.to_string();
                // Data must not be able to steer the terminal.
                let table = table.replace(|own: char| own.is_control() && own != '\n', "\u{FFFD}") + "\n";
                std::io::Write::write_all(&mut std::io::stdout(), table.as_bytes()).map_err(Error::from)
            };
            rows.try_for_each(print).await
        })
    }
}

impl<T: Into<Output>> From<T> for StreamOutput {
    fn from(output: T) -> Self {
        Self(Kind::Named(Box::new(output.into())))
    }
}

impl fmt::Display for StreamOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Named(output) => output.location.fmt(f),
            Kind::Open(..) => f.write_str("a sink"),
            Kind::Callback(_) => f.write_str("a function"),
        }
    }
}

impl fmt::Debug for StreamOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamOutput({self})")
    }
}
