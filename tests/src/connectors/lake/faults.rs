//! A writer meets each fault at each of its calls to the store.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use overhand_connectors::Stores;
use overhand_connectors::object_store::memory::InMemory;
use overhand_connectors::object_store::path::Path as Key;
use overhand_connectors::object_store::{self as store, ObjectStore};
use overhand_sdk::futures::StreamExt;
use overhand_sdk::futures::stream::{self, BoxStream};

use super::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    /// The call does nothing, nor does any after it.
    Kill,
    /// It is done, and its answer is lost.
    LoseAnswer,
    /// The same, and no later call is answered.
    LoseAnswerAndDie,
    /// The store has no create-if-absent.
    NoGuard,
}

#[derive(Debug)]
struct Faulty {
    inner: Arc<InMemory>,
    fault: Fault,
    at: usize,
    calls: AtomicUsize,
}

impl Faulty {
    /// Whether the next call is done, and whether it is answered.
    fn next(&self) -> (bool, store::Result<()>) {
        let call = self.calls.fetch_add(1, Ordering::Relaxed);
        let failed = Err(store::Error::Generic { store: "faulty", source: "an injected fault".into() });
        match self.fault {
            Fault::LoseAnswer | Fault::LoseAnswerAndDie if call == self.at => (true, failed),
            Fault::Kill | Fault::LoseAnswerAndDie if call >= self.at => (false, failed),
            _ => (true, Ok(())),
        }
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(
        &self,
        key: &Key,
        bytes: store::PutPayload,
        options: store::PutOptions,
    ) -> store::Result<store::PutResult> {
        if self.fault == Fault::NoGuard && options.mode == store::PutMode::Create {
            return Err(store::Error::NotSupported { source: "no conditions".into() });
        }
        match self.next() {
            (false, Err(error)) => Err(error),
            (_, answer) => answer.and(self.inner.put_opts(key, bytes, options).await),
        }
    }

    async fn put_multipart_opts(
        &self,
        key: &Key,
        options: store::PutMultipartOptions,
    ) -> store::Result<Box<dyn store::MultipartUpload>> {
        self.next().1?;
        self.inner.put_multipart_opts(key, options).await
    }

    async fn get_opts(&self, key: &Key, options: store::GetOptions) -> store::Result<store::GetResult> {
        self.next().1?;
        self.inner.get_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, store::Result<Key>>,
    ) -> BoxStream<'static, store::Result<Key>> {
        self.next()
            .1
            .map_or_else(|error| stream::iter([Err(error)]).boxed(), |()| self.inner.delete_stream(keys))
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, store::Result<store::ObjectMeta>> {
        self.next().1.map_or_else(|error| stream::iter([Err(error)]).boxed(), |()| self.inner.list(prefix))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> store::Result<store::ListResult> {
        self.next().1?;
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: store::CopyOptions) -> store::Result<()> {
        self.next().1?;
        self.inner.copy_opts(from, to, options).await
    }
}

fn registry_on(store: Arc<dyn ObjectStore>) -> Registry {
    overhand_connectors::registry_over(Stores::default().with("lake://", store))
}

async fn run(registry: &Registry, output: &Output, [rows]: [RecordBatch; 1]) -> Result<Written> {
    let (sink, job) = (registry.sink(output).await?, WriteJob::to(output, rows.schema()));
    let stage = async {
        let mut writer = sink.writer(&job, TaskAttempt::default()).await?;
        writer.write(rows).await?;
        Ok(vec![(0, writer.finish().await?)])
    };
    job.run(&*sink, stage).await
}

async fn rows_in(registry: &Registry) -> String {
    match registry.open("lake://t").await {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        table => sorted(lines(&table.unwrap().scan().build().unwrap().collect().await.unwrap())).join(" "),
    }
}

/// `commits` is how many the table has before. The tenth after the first writes a checkpoint.
async fn check_each_call(format: &str, commits: usize, mode: SaveMode, fault: Fault, after: &str) {
    let (base, table) =
        (Arc::new(InMemory::new()), Output::new("lake://t").format(format).mode(SaveMode::Append));
    for at in 0..commits {
        run(&registry_on(base.clone()), &table, rows(if at == 0 { &[(1, "old"), (2, "old")] } else { &[] }))
            .await
            .unwrap();
    }
    let output = if mode == SaveMode::Upsert { table.upsert(["id"]) } else { table.mode(mode) }.id(JobId(7));
    let before = rows_in(&registry_on(base.clone())).await;
    for at in 0.. {
        let inner = Arc::new(base.fork());
        let faulty = Arc::new(Faulty { inner: inner.clone(), fault, at, calls: AtomicUsize::new(0) });
        let outcome = run(&registry_on(faulty.clone()), &output, rows(&[(2, "new")])).await;
        let (sound, case) =
            (registry_on(inner), format!("{format}, {mode}, {fault:?} at call {at}: {outcome:?}"));
        let found = rows_in(&sound).await;
        match outcome.map_err(|error| error.commit_outcome()) {
            Ok(_) => assert_eq!(found, after, "{case}"),
            Err(Some(CommitOutcome::Unknown)) => {
                assert!(fault != Fault::LoseAnswer && (found == before || found == after), "{case}")
            }
            Err(_) => assert_eq!(found, before, "{case}"),
        }
        run(&sound, &output, rows(&[(2, "new")])).await.expect(&case);
        assert_eq!(rows_in(&sound).await, after, "run again, after {case}");
        if faulty.calls.load(Ordering::Relaxed) <= at {
            return assert!(at > 5, "{case}");
        }
    }
}

#[tokio::test]
async fn a_write_is_whole_or_absent_says_which_and_counts_once_when_run_again() {
    for fault in [Fault::Kill, Fault::LoseAnswer, Fault::LoseAnswerAndDie] {
        for format in FORMATS {
            check_each_call(format, 0, SaveMode::Error, fault, "2|new").await;
            check_each_call(format, 1, SaveMode::Append, fault, "1|old 2|new 2|old").await;
        }
        check_each_call("delta", 1, SaveMode::Upsert, fault, "1|old 2|new").await;
    }
    check_each_call("delta", 10, SaveMode::Overwrite, Fault::Kill, "2|new").await;
}

#[tokio::test]
async fn a_store_without_conditional_writes_is_refused() {
    for format in FORMATS {
        let faulty =
            Faulty { inner: Arc::default(), fault: Fault::NoGuard, at: 0, calls: AtomicUsize::new(0) };
        let (registry, output) = (registry_on(Arc::new(faulty)), Output::new("lake://t").format(format));
        let error = fails(run(&registry, &output, rows(&[(1, "a")])).await, &["conditional writes"]);
        assert_eq!(
            (error.commit_outcome(), rows_in(&registry).await),
            (Some(CommitOutcome::NotCommitted), String::new())
        );
    }
}
