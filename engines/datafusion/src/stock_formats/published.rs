//! One file whose name the file sink would misread: it has no extension, or one that names another
//! compression. The sink writes a hidden draft beside it, which one upload then publishes.

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use overhand_connectors::object_store::buffered::BufWriter;
use overhand_connectors::object_store::path::Path;
use overhand_connectors::object_store::{self, ObjectStore, ObjectStoreExt};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{CommitOutcome, Error, ErrorKind, Location, Output, Result, SaveMode, WriteJob};
use tokio::io::AsyncWriteExt;

use super::stores::{registered_store, split_root};

#[derive(Clone)]
pub(super) struct Published {
    store: Arc<dyn ObjectStore>,
    draft: Path,
    target: Path,
    location: Location,
}

impl Published {
    /// Points `output` at the draft.
    pub(super) fn new(runtime: &RuntimeEnv, output: &mut Output, job: &WriteJob) -> Result<Self> {
        let location = output.location.clone();
        let store = registered_store(runtime, &location).filter(|_| job.mode == SaveMode::Overwrite);
        let (store, (folder, _)) = store.zip(location.as_str().rsplit_once('/')).ok_or_else(|| {
            Error::unsupported(
                "a file whose name does not show its format and compression cannot be written so",
            )
            .at(&location)
            .with_hint("give it a name such as rows.csv, or rows.csv.gz with the option compression 'gzip'")
        })?;
        output.location = format!("{folder}/.{}.overhand-draft", job.id).into();
        let path = |location| Path::parse(split_root(location).1).map_err(Error::external);
        Ok(Self {
            store,
            draft: path(&output.location)?,
            target: path(&location)?,
            location: location.clone(),
        })
    }

    fn failed(&self, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::from_cause(ErrorKind::Io, error).at(&self.location)
    }

    /// It uploads, because a store's own copy can answer before it is done.
    pub(super) async fn publish(&self) -> Result<()> {
        let mut upload = BufWriter::new(self.store.clone(), self.target.clone());
        let sent = async {
            let mut chunks = self.store.get(&self.draft).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                upload.put(chunk).await?;
            }
            Ok::<_, object_store::Error>(())
        };
        if let Err(error) = sent.await {
            // The first error is the one to act on.
            let _ = upload.abort().await;
            return Err(self.failed(error).with_commit_outcome(CommitOutcome::NotCommitted));
        }
        let (shown, removed) = (upload.shutdown().await, self.remove_draft().await);
        shown.map_err(|error| self.failed(error).with_commit_outcome(CommitOutcome::Unknown))?;
        removed.map_err(|error| error.with_commit_outcome(CommitOutcome::Committed))
    }

    pub(super) async fn remove_draft(&self) -> Result<()> {
        match self.store.delete(&self.draft).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed(error)),
        }
    }
}
