//! One snapshot of a table, to be read.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{
    self, ManifestContentType, ManifestFile, PartitionSpec, SchemaRef, SnapshotRef, TableMetadata, Transform,
};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{ColumnStatistics, Error, Estimate, Options, Result, Statistics, async_trait};

use super::catalog::Found;
use super::columns::columns_of;
use super::deletes::{DeleteFile, DeleteIndex, DeleteReader};
use super::partitions::PartitionFilter;
use super::values::bound_of;
use super::{iceberg_error, manifests};
use crate::lake::{self, Column, Columns, DataFile, Deletions, Places, Planner, Reader, instant_of};

pub(super) struct Version {
    table: Found,
    /// `None` for a table that nothing has been written to.
    snapshot: Option<SnapshotRef>,
    schema: SchemaRef,
    columns: Arc<Columns>,
    deletes: DeleteReader,
}

/// The position of each field of `spec` that takes a column's values as they are, and that column's name.
pub(super) fn identity_fields<'a>(
    spec: &'a PartitionSpec,
    columns: &'a Columns,
) -> impl Iterator<Item = (usize, String)> {
    let fields = spec.fields().iter().enumerate().filter(|(_, field)| field.transform == Transform::Identity);
    fields.filter_map(|(at, field)| {
        Some((at, columns.all[columns.with_id(field.source_id)?].name().to_owned()))
    })
}

/// The snapshot that the options ask for, if they ask for one.
fn past_snapshot<'a>(table: &'a TableMetadata, options: &Options) -> Result<Option<&'a SnapshotRef>> {
    let found = match (options.get("snapshot"), instant_of(options, "as_of")?) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(Error::invalid_argument("give `snapshot` or `as_of`, not both")),
        (Some(name), None) => {
            let found =
                name.parse().ok().and_then(|id| table.snapshot_by_id(id)).or(table.snapshot_for_ref(name));
            found.ok_or(format!("it has no snapshot, branch or tag {name}"))
        }
        (None, Some(time)) => {
            let entry = table.history().iter().rfind(|entry| entry.timestamp_ms <= time);
            entry
                .and_then(|entry| table.snapshot_by_id(entry.snapshot_id))
                .ok_or("it keeps no snapshot of that time".to_owned())
        }
    };
    found
        .map(Some)
        .map_err(|why| Error::invalid_argument(why).with_hint("it may have expired: read a later one"))
}

impl Version {
    pub(super) fn new(table: Found, options: &Options) -> Result<Self> {
        let metadata = table.metadata.clone();
        let (snapshot, schema) = match past_snapshot(&metadata, options)? {
            Some(past) => (Some(past), past.schema(&metadata).map_err(iceberg_error)?),
            None => (metadata.current_snapshot(), metadata.current_schema().clone()),
        };
        let columns = columns_of(&schema, &metadata)?;
        Ok(Self { table, snapshot: snapshot.cloned(), schema, columns, deletes: DeleteReader::default() })
    }

    fn spec_of(&self, manifest: &ManifestFile) -> Result<&PartitionSpec> {
        let spec = self.table.metadata.partition_spec_by_id(manifest.partition_spec_id).map(AsRef::as_ref);
        spec.ok_or_else(|| {
            Error::invalid_data("its partition spec is not the table's").at(&manifest.manifest_path)
        })
    }
}

fn statistics_of(file: &spec::DataFile, columns: &[Column], has_deletes: bool) -> Statistics {
    let count = |count: u64| {
        if has_deletes && count > 0 { Estimate::Estimated(count) } else { Estimate::Exact(count) }
    };
    let mut statistics = Statistics::default();
    statistics.rows = count(file.record_count());
    for column in columns {
        let (Some(id), data_type) = (column.id(), column.field.data_type()) else { continue };
        let bound =
            |own: Option<&spec::Datum>| own.and_then(bound_of).map_or(Estimate::Unknown, Estimate::Estimated);
        // Bounds leave NaN out, yet it is the largest value.
        let may_have_nan = data_type.is_floating() && file.nan_value_counts().get(&id) != Some(&0);
        let mut figures = ColumnStatistics::default();
        figures.min = bound(file.lower_bounds().get(&id));
        figures.max = bound(file.upper_bounds().get(&id).filter(|_| !may_have_nan));
        figures.nulls = file
            .null_value_counts()
            .get(&id)
            .filter(|_| !data_type.is_nested())
            .map_or(Estimate::Unknown, |nulls| count(*nulls));
        statistics.columns.insert(column.name().to_owned(), figures);
    }
    statistics
}

#[async_trait]
impl lake::Snapshot for Version {
    type Deletes = Vec<DeleteFile>;

    fn places(&self) -> &Places {
        &self.table.places
    }

    fn columns(&self) -> &Arc<Columns> {
        &self.columns
    }

    fn partition_by(&self) -> Vec<String> {
        identity_fields(self.table.metadata.default_partition_spec(), &self.columns)
            .map(|(_, name)| name)
            .collect()
    }

    fn version(&self) -> String {
        let snapshot = self.snapshot.as_ref().map(|own| own.snapshot_id());
        format!("iceberg {} {snapshot:?} {}", self.table.metadata.uuid(), self.columns.digest)
    }

    fn warnings(&self) -> Vec<String> {
        let warn = |file: &super::folder::MetadataFile| {
            format!(
                "{}: only its catalog knows which metadata file is current, so the latest, {}, is read; to be sure, name the table in its catalog, or that file",
                self.table.places.root.name, file.name
            )
        };
        self.table.file.iter().filter(|file| file.is_guess).map(warn).collect()
    }

    async fn plan(&self, mut planner: Planner) -> Result<Planner> {
        let Some(snapshot) = &self.snapshot else { return Ok(planner) };
        let specs = self.table.metadata.partition_specs_iter();
        let filter =
            |spec: &PartitionSpec| PartitionFilter::new(&planner.filter, spec, &self.schema, &self.columns);
        let filters: HashMap<_, _> = specs.map(|spec| (spec.spec_id(), filter(spec))).collect();
        let mut all = manifests::list_of(&self.table, snapshot).await?;
        all.retain(|manifest| {
            let has_files = manifest.has_added_files() || manifest.has_existing_files();
            has_files
                && filters
                    .get(&manifest.partition_spec_id)
                    .is_none_or(|filter| filter.allows_manifest(manifest))
        });
        // All deletes are known before the first data file. Older files come first.
        all.sort_by_key(|manifest| {
            (manifest.content == ManifestContentType::Data, manifest.min_sequence_number)
        });
        let (mut fetched, mut deletes) =
            (std::pin::pin!(manifests::fetch_all(&self.table.places, all)), DeleteIndex::default());
        while let Some((manifest, bytes)) = fetched.try_next().await? {
            let spec = self.spec_of(&manifest)?;
            let identities = Vec::from_iter(identity_fields(spec, &self.columns));
            manifests::for_each_entry(&manifest, &bytes, |entry| {
                if !filters[&entry.spec_id].allows(&entry.partition) {
                    return Ok(());
                }
                if manifest.content == ManifestContentType::Deletes {
                    return deletes.add(&entry, !spec.is_unpartitioned());
                }
                entry.check_readable()?;
                let constants = identities
                    .iter()
                    .filter_map(|(at, name)| Some((name.clone(), entry.partition.get(*at)?.clone())));
                let (url, size) = (entry.file.file_path().to_owned(), entry.file.file_size_in_bytes());
                let file = DataFile {
                    url,
                    size,
                    constants: constants.collect(),
                    deletes: deletes.applying_to(&entry),
                };
                let statistics = statistics_of(entry.file, &planner.columns, !file.deletes.is_empty());
                planner.offer(file, statistics)
            })?;
        }
        Ok(planner)
    }

    async fn deletions(&self, file: &DataFile<Self::Deletes>, reader: &Reader) -> Result<Deletions> {
        self.deletes.read(&self.table, &self.columns, file, reader).await
    }
}
