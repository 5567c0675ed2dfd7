//! Creating a table, and appending to one.

mod append;
mod layout;
mod storage;

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{Snapshot, TableMetadata, TableMetadataBuilder};
use overhand_sdk::{
    Begin, CommitMessage, CommitOutcome, Error, JobId, Output, Result, SaveMode, Sink, SinkWriter,
    TaskAttempt, WriteJob, async_trait,
};

use self::layout::Partitioning;
use super::catalog::{Catalog, Found};
use super::columns::columns_of;
use super::folder::METADATA_FOLDER;
use super::iceberg_error;
use super::table::identity_fields;
use crate::lake::{Claim, LakeWriter, Retries, Staged, Staging, WriteSettings, WrittenFile, refuse_existing};

/// In a snapshot's summary: the id of the job, and that of one call to commit it.
const WRITE_ID: &str = "overhand.write-id";
const COMMIT_ID: &str = "overhand.commit-id";

/// The property that holds a query's last batch. Unlike a summary, it outlasts its snapshot's expiry.
fn property_of(query: JobId) -> String {
    format!("overhand.query.{query}")
}

fn last_batch_in(table: &TableMetadata, query: JobId) -> u64 {
    table.properties().get(&property_of(query)).and_then(|batch| batch.parse().ok()).unwrap_or(0)
}

fn has_snapshot_with(table: &TableMetadata, key: &str, id: JobId) -> bool {
    let id = id.to_string();
    table
        .snapshots()
        .any(|snapshot: &Arc<Snapshot>| snapshot.summary().additional_properties.get(key) == Some(&id))
}

pub(super) struct IcebergSink {
    catalog: Catalog,
    partitioning: Partitioning,
    clustering: Vec<String>,
    settings: WriteSettings,
    staging: Arc<Staging>,
}

impl IcebergSink {
    pub(super) async fn open(catalog: Catalog, output: &Output) -> Result<Self> {
        let (partitioning, settings) =
            (Partitioning::of(output)?, WriteSettings::new(&output.options, output.mode)?);
        let clustering = match catalog.load().await? {
            Some(Found { metadata, .. }) if output.partition_by.is_empty() => {
                let columns = columns_of(metadata.current_schema(), &metadata)?;
                identity_fields(metadata.default_partition_spec(), &columns).map(|(_, name)| name).collect()
            }
            _ => output.partition_by.clone(),
        };
        Ok(Self { catalog, partitioning, clustering, settings, staging: Arc::default() })
    }

    /// Whether `job` is to be written to the table as it stands.
    fn decide(&self, job: &WriteJob, found: Option<&Found>) -> Result<Begin> {
        // One with no snapshot may be what a failed job has left in a catalog.
        let Some(table) =
            found.map(|found| &found.metadata).filter(|table| table.current_snapshot().is_some())
        else {
            return Ok(Begin::Write);
        };
        let is_written = match job.epoch {
            Some(epoch) => last_batch_in(table, epoch.query) >= epoch.batch,
            None => job.may_repeat && has_snapshot_with(table, WRITE_ID, job.id),
        };
        if is_written { Ok(Begin::AlreadyCommitted) } else { refuse_existing(job.mode, self.catalog.name()) }
    }

    /// The table that was `found`, or the one that the commit to a folder will create.
    fn target(&self, job: &WriteJob, found: Option<Found>) -> Result<Found> {
        let folder = match &self.catalog {
            Catalog::Folder(folder) => folder,
            Catalog::Rest(rest) => {
                return found.ok_or_else(|| {
                    Error::invalid_data("the table was dropped while the job ran").at(&rest.name)
                });
            }
        };
        folder.check_writable(found.as_ref())?;
        let planned = || {
            let (url, mut creation) =
                (folder.places.url(), self.partitioning.creation(String::new(), &job.schema)?);
            creation.location = Some(url.clone());
            let built =
                TableMetadataBuilder::from_table_creation(creation).and_then(TableMetadataBuilder::build);
            Ok(Found {
                metadata: built.map_err(iceberg_error)?.metadata.into(),
                places: folder.places.known_as(&url).into(),
                file: None,
            })
        };
        found.map_or_else(planned, Ok).map_err(|error: Error| error.at(self.catalog.name()))
    }

    fn claim(&self, job: &WriteJob) -> Result<Option<Claim>> {
        let Catalog::Folder(folder) = &self.catalog else { return Ok(None) };
        Claim::new(&folder.places.root, METADATA_FOLDER, job.id).map(Some)
    }

    /// One try, on the table as it stands. `None` if another writer was first.
    async fn try_commit(
        &self,
        job: &WriteJob,
        id: JobId,
        files: &[WrittenFile],
        layouts: &[JobId],
    ) -> Result<Option<Begin>> {
        let found = self.catalog.load().await?;
        if found.as_ref().is_some_and(|found| has_snapshot_with(&found.metadata, COMMIT_ID, id)) {
            return Ok(Some(Begin::Write));
        }
        let begin = self.decide(job, found.as_ref())?;
        if begin != Begin::Write {
            return Ok(Some(begin));
        }
        let table = self.target(job, found)?;
        let schema =
            layout::schema_followed(&table, layouts).map_err(|error| error.at(self.catalog.name()))?;
        let summary = HashMap::from([
            (WRITE_ID.to_owned(), job.id.to_string()),
            (COMMIT_ID.to_owned(), id.to_string()),
        ]);
        let property = job.epoch.map(|epoch| (property_of(epoch.query), epoch.batch.to_string()));
        let files = append::data_files(&table.metadata, &schema, files)?;
        let (mut commit, manifests) =
            append::prepare(&table, &self.catalog, files, summary, property).await?;
        let has_won = match &self.catalog {
            Catalog::Rest(rest) => rest.commit(commit).await?,
            Catalog::Folder(folder) => {
                let version = folder.commit(&table, commit.take_updates()).await?;
                let tidy = async {
                    let Some((version, claim)) = version.zip(self.claim(job)?) else { return Ok(()) };
                    folder.write_hint(version).await?;
                    claim.release().await
                };
                if let Err(error) = tidy.await {
                    let error: Error = error;
                    self.staging.warn(format!("the rows are committed, but readers that trust the version hint miss them until the next commit: {}", error.message()));
                }
                version.is_some()
            }
        };
        for manifest in manifests.iter().filter(|_| !has_won) {
            // Nothing names it, so one that stays does no harm.
            let _ = manifest.parent().delete_within(&[manifest.file_name().to_owned()]).await;
        }
        Ok(has_won.then_some(Begin::Write))
    }

    /// A commit asks that the table has not moved on, so of several tries at most one lands, even an unanswered one.
    async fn commit_files(&self, job: &WriteJob, files: &[WrittenFile], layouts: &[JobId]) -> Result<Begin> {
        let (id, mut races, mut failures, mut is_in_doubt) =
            (JobId::random(), Retries::of_races(), Retries::of_failures(), false);
        let error = loop {
            let waited = match self.try_commit(job, id, files, layouts).await {
                Ok(Some(begin)) => return Ok(begin),
                Ok(None) => races.after_lost_race().await,
                Err(error) => {
                    is_in_doubt |= error.commit_outcome() == Some(CommitOutcome::Unknown);
                    if is_in_doubt || error.is_retryable() { failures.after(error).await } else { Err(error) }
                }
            };
            if let Err(error) = waited {
                break error;
            }
        };
        Err(if is_in_doubt { error.with_commit_outcome(CommitOutcome::Unknown) } else { error })
    }
}

#[async_trait]
impl Sink for IcebergSink {
    fn clustering(&self) -> &[String] {
        &self.clustering
    }

    fn supports(&self, mode: SaveMode) -> bool {
        matches!(mode, SaveMode::Error | SaveMode::Ignore | SaveMode::Append)
    }

    fn is_idempotent(&self, job: &WriteJob) -> bool {
        job.may_repeat
    }

    async fn last_batch(&self, query: JobId) -> Result<Option<u64>> {
        Ok(Some(self.catalog.load().await?.map_or(0, |found| last_batch_in(&found.metadata, query))))
    }

    fn warnings(&self) -> Vec<String> {
        self.staging.take_warnings()
    }

    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        self.staging.skipped(job.id)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let mut found = self.catalog.load().await?;
        let begin = self.decide(job, found.as_ref())?;
        if begin != Begin::Write {
            return Ok(begin);
        }
        // Only the catalog can say where the new table's files go.
        if let (None, Catalog::Rest(rest)) = (&found, &self.catalog) {
            let creation = self.partitioning.creation(rest.table.name().to_owned(), &job.schema);
            rest.create(creation.map_err(|error| error.at(&rest.name))?).await?;
            found = rest.load().await?;
        }
        let claim = self.claim(job)?.filter(|_| found.is_none());
        let table = self.target(job, found)?;
        self.partitioning.check_against(&table.metadata).map_err(|error| error.at(self.catalog.name()))?;
        layout::layout_of(&table).map_err(|error| error.at(self.catalog.name()))?.check_job(&job.schema)?;
        if let Some(claim) = claim {
            claim.stake().await?;
        }
        Ok(Begin::Write)
    }

    async fn writer(&self, job: &WriteJob, _: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let find = async {
            let layout = layout::layout_of(&self.target(job, self.catalog.load().await?)?)?;
            layout.check_job(&job.schema).map(|()| layout)
        };
        Ok(Box::new(LakeWriter::new(
            self.staging.layout(job.id, find).await?,
            self.settings.clone(),
            self.staging.clone(),
            job.id,
        )))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let (files, layouts) = Staged::gather(&messages)?;
        let outcome = self.commit_files(job, &files, &layouts).await;
        self.staging.settle(job.id, outcome, &files).await
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.staging.abort(job.id).await?;
        match self.claim(job)? {
            Some(claim) => claim.withdraw().await,
            None => Ok(()),
        }
    }
}
