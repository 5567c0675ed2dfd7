//! A dataset for callers that are not async, or not Rust.

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use overhand_sdk::arrow::error::ArrowError;
use overhand_sdk::arrow::ffi_stream::FFI_ArrowArrayStream;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::futures::executor::block_on;
use overhand_sdk::{Error, PerProcess, Result};
use tokio::runtime::{Builder, Handle, Runtime};

use super::Dataset;

/// A foreign caller has no runtime, and one of its own may be gone or blocked by the time that it reads.
fn own_runtime() -> Result<&'static Handle> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::empty();
    let start =
        || Builder::new_multi_thread().worker_threads(1).thread_name("overhand-export").enable_all().build();
    RUNTIME
        .get_or_make(|| start().map_err(|why| Error::from(why).at("cannot start a thread")))
        .map(Runtime::handle)
}

impl Dataset {
    /// The rows as a blocking reader, in partition order, for any thread and with no runtime needed.
    /// The job starts at the first read, and is cancelled when the reader is dropped.
    pub fn to_reader(&self) -> Result<Box<dyn RecordBatchReader + Send>> {
        let (runtime, mut batches) = (own_runtime()?, self.stream());
        let next = move || {
            let _within = runtime.enter();
            // Tokio's channels would otherwise stop answering a caller that blocks one of its tasks.
            let batch = block_on(tokio::task::coop::unconstrained(batches.next()))?;
            Some(batch.map_err(|error| ArrowError::ExternalError(error.into())))
        };
        Ok(Box::new(RecordBatchIterator::new(std::iter::from_fn(next), self.schema())))
    }

    /// As [`to_reader`](Self::to_reader), as an [Arrow C stream] for pyarrow, DuckDB, Polars and others.
    ///
    /// [Arrow C stream]: https://arrow.apache.org/docs/format/CStreamInterface.html
    pub fn to_c_stream(&self) -> Result<FFI_ArrowArrayStream> {
        // Arrow aborts the process on an error whose text holds a NUL, which data can put there.
        let for_c = |batch: Result<RecordBatch, ArrowError>| {
            batch.map_err(|error| {
                ArrowError::ExternalError(Error::from(error).to_string().replace('\0', "\\0").into())
            })
        };
        Ok(FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(
            self.to_reader()?.map(for_c),
            self.schema(),
        ))))
    }
}
