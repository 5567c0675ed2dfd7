//! A table's log, through the kernel. The kernel's calls block, so they run on threads of their own.

use std::num::NonZero;
use std::sync::Arc;

use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use overhand_sdk::{Error, ErrorKind, Result};

use crate::files::{FILES_AT_ONCE, StorePath, background};
use crate::lake::{Places, Retries};

pub(super) const LOG_FOLDER: &str = "_delta_log";
/// The kernel sees each table as the root of a store of its own, so no folder's name passes through a URL. Under
/// this scheme it sorts each listing, which a user's store may not.
pub(super) const ROOT: &str = "file:///";

pub(super) fn engine_over(store: impl ObjectStore) -> Result<Arc<dyn Engine>> {
    const FILES: NonZero<usize> = NonZero::<usize>::MIN.saturating_add(FILES_AT_ONCE - 1);
    let executor = Arc::new(TokioMultiThreadExecutor::new(background::runtime()?.clone()));
    Ok(Arc::new(
        DefaultEngineBuilder::new(Arc::new(store))
            .with_task_executor(executor)
            .with_buffer_size(FILES)
            .build(),
    ))
}

pub(super) fn engine_in(folder: &StorePath) -> Result<Arc<dyn Engine>> {
    engine_over(PrefixStore::new(folder.store.clone(), folder.path.clone()))
}

pub(super) fn kernel_error(error: KernelError) -> Error {
    let said = |kind, error: &KernelError| Error::new(kind, error.to_string().replace(ROOT, ""));
    match error {
        KernelError::Backtraced { source, .. } => kernel_error(*source),
        KernelError::ObjectStore(cause) => Error::from_store(&cause, None),
        KernelError::IOError(cause) => cause.into(),
        KernelError::Unsupported(why) => {
            Error::unsupported(why).with_hint("use an engine that has that feature")
        }
        KernelError::MaxCatalogVersion(_) => Error::unsupported(
            "the table has the feature `catalogManaged`, so only its catalog knows its commits",
        )
        .with_hint("use an engine that reaches that catalog"),
        KernelError::EmptyLog => Error::new(ErrorKind::NotFound, "there is no Delta table"),
        other => said(ErrorKind::InvalidData, &other),
    }
}

#[derive(Clone)]
pub(super) struct Log {
    pub(super) places: Arc<Places>,
    engine: Arc<dyn Engine>,
}

impl Log {
    pub(super) fn new(places: Places) -> Result<Self> {
        Ok(Self { engine: engine_in(&places.root)?, places: Arc::new(places) })
    }

    pub(super) fn name(&self) -> &str {
        &self.places.root.name
    }

    pub(super) fn commit_file(&self, version: u64) -> Result<StorePath> {
        self.places.root.child(&format!("{LOG_FOLDER}/{version:020}.json"))
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        let ended = background::runtime()?.spawn_blocking(move || work(&*engine)).await;
        ended.map_err(Error::external).flatten().map_err(|error| error.at(self.name()))
    }

    /// The latest version, or `None` if there is no table. With a `known` one, only later commits are read.
    pub(super) async fn latest(&self, known: Option<SnapshotRef>) -> Result<Option<SnapshotRef>> {
        let mut retries = Retries::of_failures();
        loop {
            let known = known.clone();
            let load = move |engine: &dyn Engine| -> Result<KernelResult<SnapshotRef>> {
                Ok(match known {
                    Some(known) => Snapshot::builder_from(known).build(engine),
                    None => Snapshot::builder_for(ROOT).build(engine),
                })
            };
            let error = match self.run(load).await? {
                Ok(snapshot) => return Ok(Some(snapshot)),
                Err(error) => kernel_error(error).at(self.name()),
            };
            match error.kind() {
                ErrorKind::NotFound => return Ok(None),
                // A listing that runs beside two commits may show only the second.
                ErrorKind::InvalidData => retries.after(error).await?,
                _ => return Err(error),
            }
        }
    }

    pub(super) async fn existing(&self) -> Result<SnapshotRef> {
        self.latest(None).await?.ok_or_else(|| kernel_error(KernelError::EmptyLog).at(self.name()))
    }

    pub(super) async fn at_version(&self, version: u64) -> Result<SnapshotRef> {
        let load = move |engine: &dyn Engine| {
            Snapshot::builder_for(ROOT).at_version(version).build(engine).map_err(kernel_error)
        };
        let error = match self.run(load).await {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotFound) => error,
            loaded => return loaded,
        };
        let latest = self.existing().await?.version();
        Err(match version > latest {
            true => Error::invalid_argument(format!("it has no version {version}: its latest is {latest}"))
                .at(self.name()),
            false => Error::invalid_data(format!("version {version} cannot be read: {}", error.message()))
                .with_hint("old commits are cleaned from a log: read a later version"),
        })
    }

    /// The version that was the latest at `time`, in milliseconds since 1970.
    pub(super) async fn at_time(&self, time: i64) -> Result<SnapshotRef> {
        let latest = self.existing().await?;
        let find = move |engine: &dyn Engine| {
            latest_version_as_of(&latest, engine, time, HistoryCommitType::Recreatable).map_err(|error| {
                match kernel_error(error) {
                    error if error.message().contains("out of range") => {
                        Error::invalid_argument("its log has no version of that time")
                            .with_hint("give `as_of` a later one")
                    }
                    error => error,
                }
            })
        };
        self.at_version(self.run(find).await?.version).await
    }
}
