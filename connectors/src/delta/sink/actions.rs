//! Having the kernel write the actions of a commit. It only drafts them: [`publish`](crate::lake::publish) stores
//! them, since it must see through a lost answer.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use delta_kernel::actions::{Metadata, Protocol};
use delta_kernel::committer::{CommitMetadata, CommitResponse, Committer, PublishMetadata};
use delta_kernel::engine::arrow_conversion::scalar::extract_primitive_scalar;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::to_json_bytes;
use delta_kernel::partition::serialization::serialize_partition_value;
use delta_kernel::snapshot::{PublicationWatermark, SnapshotHint, SnapshotHintFreshness};
use delta_kernel::table_features::TableFeature;
use delta_kernel::transaction::create_table::create_table;
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::transaction::{CommitResult, Transaction, UpdateTableOperation};
use delta_kernel::{
    Engine, FilteredEngineData, KernelResult, KernelResultIterator, LogPath, Snapshot, SnapshotRef,
};
use object_store::memory::InMemory;
use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, MapBuilder, MapFieldNames, RecordBatch, StringArray,
    StringBuilder, StructArray,
};
use overhand_sdk::arrow::compute::{concat, filter_record_batch};
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{Error, Result, SaveMode, Value, WriteJob};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::rules::{CONSTRAINT_PREFIX, Target};
use super::transaction_of;
use crate::delta::files::scan_batches;
use crate::delta::log::{Log, ROOT, engine_over, kernel_error};
use crate::lake::{Bounds, WrittenFile, array_of};
use crate::sync::lock;

const ENGINE: &str = concat!("overhand/", env!("CARGO_PKG_VERSION"));
/// Only what a URI's path cannot hold, as in Spark: deltalake cannot compact a file whose `+` is written `%2B`.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b':')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
const FILES_PER_BATCH: usize = 1000;

#[derive(Clone, Default)]
struct Drafter(Arc<Mutex<Vec<u8>>>);

impl Committer for Drafter {
    fn commit(
        &self,
        _: &dyn Engine,
        actions: KernelResultIterator<'_, FilteredEngineData>,
        commit: CommitMetadata,
    ) -> KernelResult<CommitResponse> {
        *lock(&self.0) = to_json_bytes(actions)?;
        // The one answer after which the kernel does nothing more.
        Ok(CommitResponse::Conflict { version: commit.version() })
    }

    fn is_catalog_committer(&self) -> bool {
        false
    }

    fn publish(&self, _: &dyn Engine, _: PublishMetadata) -> KernelResult<()> {
        Ok(())
    }
}

/// The commit that adds `files` and removes those at the paths `removed`, as the log spells them.
pub(super) async fn draft(
    log: &Log,
    target: Target,
    job: &WriteJob,
    files: Vec<WrittenFile>,
    removed: HashSet<String>,
) -> Result<Bytes> {
    let (job, drafter) = (job.clone(), Drafter::default());
    log.run(move |engine| {
        let Some(version) = &target.version else {
            let creation = creation(&target, drafter.clone())?;
            finish(engine, creation, &target, &job, &files)?;
            return Ok(with_oldest_protocol(&lock(&drafter.0)));
        };
        let snapshot = without_met_features(engine, &version.snapshot).map_err(kernel_error)?;
        let (operation, mode) = match job.mode {
            SaveMode::Upsert => (UpdateTableOperation::Merge, "Upsert"),
            SaveMode::Overwrite | SaveMode::OverwritePartitions => (UpdateTableOperation::Write, "Overwrite"),
            _ if job.epoch.is_some() => (UpdateTableOperation::StreamingUpdate, "Append"),
            _ => (UpdateTableOperation::Write, "Append"),
        };
        let update =
            snapshot.update_table(operation, ENGINE, true).with_operation_parameters([("mode", Some(mode))]);
        // Others' commits are then free to pass this one.
        let update = if mode == "Append" && !files.is_empty() { update.with_blind_append() } else { update };
        let mut update = update.build(engine, Box::new(drafter.clone())).map_err(kernel_error)?;
        // Only an overwrite gets here, and all its rows are new.
        update.ack_row_tracking_preservation();
        if !removed.is_empty() {
            scan_batches(engine, version.snapshot.clone(), |batch| {
                update.remove_files(chosen(batch, &removed)?);
                Ok(())
            })?;
        }
        finish(engine, update, &target, &job, &files)?;
        Ok(std::mem::take(&mut *lock(&drafter.0)).into())
    })
    .await
}

fn creation(
    target: &Target,
    drafter: Drafter,
) -> Result<Transaction<delta_kernel::transaction::CreateTable>> {
    let mapping = target.is_mapped.then_some(("delta.columnMapping.mode", "name"));
    let creation = create_table(ROOT, target.schema.clone(), ENGINE, true).with_table_properties(mapping);
    let names = Vec::from_iter(target.partition_columns().iter().map(|column| column.name().to_owned()));
    let creation =
        if names.is_empty() { creation } else { creation.with_data_layout(DataLayout::partitioned(names)) };
    // It would take any file in the log's folder for a table, a rival's claim too.
    creation.build(&*engine_over(InMemory::new())?, Box::new(drafter)).map_err(kernel_error)
}

/// The kernel asks for the newest readers and writers, even for a table with no feature.
fn with_oldest_protocol(actions: &[u8]) -> Bytes {
    let newest =
        r#"{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":[],"writerFeatures":[]}}"#;
    let oldest = r#"{"protocol":{"minReaderVersion":1,"minWriterVersion":2}}"#;
    String::from_utf8_lossy(actions).replacen(newest, oldest, 1).into()
}

/// The same version, but for the features that [`Target`] has met or found unused. The kernel refuses to write to a
/// table that merely allows them, as every table of writer version 3 to 6 does. This protocol is never stored.
fn without_met_features(engine: &dyn Engine, snapshot: &SnapshotRef) -> KernelResult<SnapshotRef> {
    use TableFeature as F;
    // With no change files, readers take an overwrite's changes from its actions.
    const MET: [F; 4] = [F::CheckConstraints, F::GeneratedColumns, F::IdentityColumns, F::ChangeDataFeed];
    let (table, log) = (snapshot.table_configuration(), &snapshot.log_segment().listed);
    let (protocol, metadata) = (table.protocol(), table.metadata());
    if protocol.min_writer_version() > 7 || !MET.iter().any(|feature| table.is_feature_supported(feature)) {
        return Ok(snapshot.clone());
    }
    let implied = [F::AppendOnly, F::Invariants, F::ColumnMapping];
    let features = protocol.writer_features().unwrap_or(&implied).iter();
    let features = features.filter(|feature| {
        !MET.contains(feature)
            && (protocol.writer_features().is_some() || table.is_feature_supported(feature))
    });
    let readers = protocol.reader_features().map(<[F]>::to_vec);
    let protocol = Protocol::try_new(protocol.min_reader_version(), 7, readers, Some(features.cloned()))?;
    let mut properties = metadata.configuration().clone();
    properties.retain(|key, _| !key.to_lowercase().starts_with(CONSTRAINT_PREFIX));
    let metadata = Metadata::try_new(
        None,
        None,
        snapshot.schema(),
        metadata.partition_columns().to_vec(),
        0,
        properties,
    )?;
    let files = log.checkpoint_parts.iter().chain(&log.ascending_commit_files);
    // The latest commit has the time that the next one must follow, even if a checkpoint covers it.
    let latest = log.latest_commit_file.iter().filter(|_| log.ascending_commit_files.is_empty());
    let files = files
        .chain(latest)
        .map(|file| LogPath::try_new(file.location.clone()))
        .collect::<KernelResult<_>>()?;
    let (published, freshness) = (PublicationWatermark::InferFromLogPaths, SnapshotHintFreshness::Latest);
    let hint = SnapshotHint::try_new(
        ROOT,
        snapshot.version(),
        published,
        files,
        protocol,
        metadata,
        None,
        None,
        freshness,
    )?;
    Snapshot::builder_for(ROOT).with_snapshot_hint(hint).build(engine)
}

/// The rows of a scan's `batch` whose paths are among `paths`.
fn chosen(batch: FilteredEngineData, paths: &HashSet<String>) -> Result<FilteredEngineData> {
    let live = batch
        .apply_selection_vector()
        .and_then(ArrowEngineData::try_from_engine_data)
        .map_err(kernel_error)?;
    let own = live.record_batch().column_by_name("path").and_then(|column| column.as_string_opt::<i32>());
    let own = own.ok_or_else(|| Error::external("the kernel's scan has no paths"))?;
    let kept = BooleanArray::from_unary(own, |path| paths.contains(path));
    let rows = ArrowEngineData::new(filter_record_batch(live.record_batch(), &kept)?);
    Ok(FilteredEngineData::with_all_rows_selected(Box::new(rows)))
}

fn finish<S>(
    engine: &dyn Engine,
    mut transaction: Transaction<S>,
    target: &Target,
    job: &WriteJob,
    files: &[WrittenFile],
) -> Result<()> {
    if let Some((application, version)) = transaction_of(job) {
        transaction = transaction.with_transaction_id(application, version);
    }
    let wanted = transaction.stats_columns();
    let has_statistics =
        |at: &usize| wanted.iter().any(|name| name.path() == [target.columns.all[*at].stored.name().clone()]);
    let described = Vec::from_iter((0..target.columns.all.len()).filter(has_statistics));
    for files in files.chunks(FILES_PER_BATCH) {
        transaction.add_files(Box::new(ArrowEngineData::new(add_rows(target, &described, files)?)));
    }
    match transaction.commit(engine).map_err(kernel_error)? {
        CommitResult::Retryable(failed) => Err(kernel_error(failed.error)),
        _ => Ok(()),
    }
}

fn structure(members: Vec<(&str, ArrayRef)>) -> Result<ArrayRef> {
    Ok(Arc::new(StructArray::try_from(members)?))
}

fn add_rows(target: &Target, described: &[usize], files: &[WrittenFile]) -> Result<RecordBatch> {
    let numbers = |of: &dyn Fn(&WrittenFile) -> Option<u64>| -> ArrayRef {
        Arc::new(Int64Array::from_iter(files.iter().map(|file| of(file).map(|number| number as i64))))
    };
    let names = MapFieldNames { entry: "key_value".into(), key: "key".into(), value: "value".into() };
    let mut partitions = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
    let partition = target.partition_columns();
    for file in files {
        for (column, value) in partition.iter().zip(&file.partition) {
            let scalar = extract_primitive_scalar(&array_of(value, column.field.data_type())?, 0);
            partitions.keys().append_value(column.stored.name());
            partitions
                .values()
                .append_option(scalar.and_then(|own| serialize_partition_value(&own)).map_err(kernel_error)?);
        }
        partitions.append(true)?;
    }
    let (mut nulls, mut bounds) = (Vec::new(), [Vec::new(), Vec::new()]);
    for at in described {
        let (name, data_type) =
            (target.columns.all[*at].stored.name().as_str(), target.columns.all[*at].field.data_type());
        nulls.push((name, numbers(&|file| file.bounds[*at].nulls)));
        for (all, is_max) in
            bounds.iter_mut().zip([false, true]).filter(|_| data_type.is_primitive() || data_type.is_string())
        {
            let each =
                files.iter().map(|file| array_of(&stated(&file.bounds[*at], data_type, is_max), data_type));
            let each = each.collect::<Result<Vec<_>>>()?;
            all.push((name, concat(&Vec::from_iter(each.iter().map(|own| own as &dyn Array)))?));
        }
    }
    let mut statistics = vec![("numRecords", numbers(&|file| Some(file.rows)))];
    let [min, max] = bounds;
    for (name, members) in [("nullCount", nulls), ("minValues", min), ("maxValues", max)] {
        let none = || Ok(Arc::new(StructArray::new_empty_fields(files.len(), None)) as ArrayRef);
        statistics.push((name, if members.is_empty() { none() } else { structure(members) }?));
    }
    statistics.push(("tightBounds", Arc::new(BooleanArray::from(vec![true; files.len()]))));
    let paths = files.iter().map(|file| utf8_percent_encode(&file.path, ESCAPED).to_string());
    let now =
        chrono::DateTime::<chrono::Utc>::from(std::time::SystemTime::now()).timestamp_millis().unsigned_abs();
    Ok(RecordBatch::try_from_iter([
        ("path", Arc::new(StringArray::from_iter_values(paths)) as ArrayRef),
        ("partitionValues", Arc::new(partitions.finish())),
        ("size", numbers(&|file| Some(file.size))),
        ("modificationTime", numbers(&|_| Some(now))),
        ("stats", structure(statistics)?),
    ])?)
}

/// A bound as the log can state it for every reader, or null.
fn stated(bounds: &Bounds, data_type: &DataType, is_max: bool) -> Value {
    const MILLI: i128 = 1_000_000;
    /// The years 1 to 9999.
    const DAYS: std::ops::Range<i128> = -719_162..2_932_897;
    const MILLIS_PER_DAY: i128 = 86_400_000;
    match if is_max { &bounds.max } else { &bounds.min } {
        Some(Value::Float(bound)) if !bound.is_finite() || bounds.nans > 0 => Value::Null,
        Some(Value::Date(days)) if !DAYS.contains(&(*days).into()) => Value::Null,
        // Readers expect milliseconds, and not all of them allow for the rest.
        Some(Value::Timestamp(nanos)) => match (nanos + if is_max { MILLI - 1 } else { 0 }).div_euclid(MILLI)
        {
            millis if DAYS.contains(&millis.div_euclid(MILLIS_PER_DAY)) => Value::Timestamp(millis * MILLI),
            _ => Value::Null,
        },
        Some(bound) if !data_type.is_null() => bound.clone(),
        _ => Value::Null,
    }
}
