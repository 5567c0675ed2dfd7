//! Committing among other writers. An append and an upsert try again on top of what has come. An overwrite does
//! so only while nobody has changed the rows that it replaces.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZero;
use std::sync::atomic::Ordering;

use delta_kernel::SnapshotRef;
use overhand_sdk::{Begin, Result, SaveMode, Value, WriteJob};

use super::rules::Target;
use super::upsert::Upsert;
use super::{DeltaSink, actions, conflict};
use crate::delta::files::{DeletionVector, for_each_file};
use crate::delta::log::{Log, kernel_error};
use crate::lake::{Retries, WrittenFile, array_of, publish};
use crate::sync::lock;

/// Spark's.
const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

/// An upsert adds the files that it rewrites to `files`.
pub(super) async fn commit(
    sink: &DeltaSink,
    job: &WriteJob,
    files: &mut Vec<WrittenFile>,
    layouts: &[overhand_sdk::JobId],
) -> Result<Begin> {
    let (log, own, mut retries, mut latest) = (&sink.log, files.clone(), Retries::of_races(), None);
    let base =
        lock(&sink.base).take().filter(|(id, _)| *id == job.id).map(|(_, base)| base.load(Ordering::Relaxed));
    let mut upsert = Upsert::new(sink, job, &own);
    loop {
        latest = log.latest(latest).await?;
        let begin = sink.decide(job, latest.as_ref()).await?;
        if begin != Begin::Write {
            files.clone_from(&own);
            // A claim that stays does no harm.
            let _ = sink.claim(job)?.release().await;
            return Ok(begin);
        }
        let target = sink.target(job, latest.clone())?;
        let digest = target.clone().into_layout()?.digest;
        if layouts.iter().any(|layout| *layout != digest) {
            return Err(conflict(log, "the table's columns, partitions or constraints"));
        }
        let (removed, rewritten) = match job.mode {
            SaveMode::Upsert => upsert.changes_to(&target).await?,
            SaveMode::Overwrite | SaveMode::OverwritePartitions => {
                (replaced(log, &target, job, &own, base).await?, Vec::new())
            }
            _ => Default::default(),
        };
        *files = [own.clone(), rewritten].concat();
        let version = latest.as_ref().map_or(0, |snapshot| snapshot.version() + 1);
        let turns_mapping_on = latest.is_none() && target.is_mapped;
        let actions = actions::draft(log, target, job, files.clone(), removed).await?;
        if publish(&log.commit_file(version)?, actions).await? {
            if turns_mapping_on {
                sink.staging.warn(format!(
                    "{}: a column's name has a space or one of ,;{{}}()=, so the table has column mapping, which Polars cannot read; to do without, rename the column",
                    log.name()
                ));
            }
            if let Err(error) = tidy(sink, job, latest).await {
                sink.staging.warn(format!(
                    "version {version} is committed, but its log was not tidied: {}",
                    error.message()
                ));
            }
            return Ok(Begin::Write);
        }
        retries.after_lost_race().await?;
    }
}

/// What follows the commit that came after `before`.
async fn tidy(sink: &DeltaSink, job: &WriteJob, before: Option<SnapshotRef>) -> Result<()> {
    sink.claim(job)?.release().await?;
    let Some(before) = before else { return Ok(()) };
    let interval =
        before.table_properties().checkpoint_interval.map_or(DEFAULT_CHECKPOINT_INTERVAL, NonZero::get);
    if !(before.version() + 1).is_multiple_of(interval) {
        return Ok(());
    }
    let committed = sink.log.at_version(before.version() + 1).await?;
    sink.log.run(move |engine| committed.checkpoint(engine, None).map(drop).map_err(kernel_error)).await
}

/// The paths of the files that an overwrite removes. They must be those that it saw at the version `base`.
async fn replaced(
    log: &Log,
    target: &Target,
    job: &WriteJob,
    files: &[WrittenFile],
    base: Option<u64>,
) -> Result<HashSet<String>> {
    let Some(version) = &target.version else { return Ok(HashSet::new()) };
    let partitions = (job.mode == SaveMode::OverwritePartitions)
        .then(|| files.iter().map(|file| key_of(&file.partition)).collect());
    let now = files_in(log, target, version.snapshot.clone(), partitions.clone()).await?;
    let before = match base.filter(|base| *base != version.snapshot.version()) {
        None => return Ok(now.into_keys().collect()),
        Some(u64::MAX) => BTreeMap::new(),
        Some(base) => files_in(log, target, log.at_version(base).await?, partitions).await?,
    };
    if now == before { Ok(now.into_keys().collect()) } else { Err(conflict(log, "the rows to be replaced")) }
}

fn key_of(partition: &[Value]) -> String {
    format!("{partition:?}")
}

/// The files of `snapshot`, in those `partitions` if any are given.
async fn files_in(
    log: &Log,
    target: &Target,
    snapshot: SnapshotRef,
    partitions: Option<HashSet<String>>,
) -> Result<BTreeMap<String, Option<DeletionVector>>> {
    let columns = target.partition_columns();
    log.run(move |engine| {
        let mut found = BTreeMap::new();
        for_each_file(engine, snapshot, |add| {
            if let Some(partitions) = &partitions {
                // Writers spell one value in several ways, so it is parsed.
                let values =
                    add.to_file(&columns)?.constants.into_iter().zip(&columns).map(|((_, text), column)| {
                        Ok(Value::from_array(&array_of(&text, column.field.data_type())?, 0).unwrap_or(text))
                    });
                if !partitions.contains(&key_of(&values.collect::<Result<Vec<_>>>()?)) {
                    return Ok(());
                }
            }
            found.insert(add.path, add.deletion_vector);
            Ok(())
        })?;
        Ok(found)
    })
    .await
}
