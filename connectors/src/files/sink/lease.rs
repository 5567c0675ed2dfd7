//! Telling a writer that is at work from a dead one, whose leftovers may be cleared.
//!
//! A wrong guess loses no row: the writer's commit is aborted through the log, and it is told so.

use std::time::Duration;

use bytes::Bytes;
use object_store::ObjectMeta;
use overhand_sdk::{Error, JobId, Result, SaveMode, WriteJob};
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::FileSink;
use crate::files::background::{self, Started};

const LEASE: &str = "lease";
const VERSION: u32 = 1;
const MAX_HEARTBEAT_PAUSE: Duration = Duration::from_secs(60);

/// Lies in a job's staging folder.
#[derive(Serialize, Deserialize)]
struct Lease {
    version: u32,
    /// After so long with no sign of life, the job is taken for dead.
    seconds: u64,
    /// For an overwrite, the version of the table that it began at.
    base: Option<u64>,
    /// Where `pid` means that process.
    machine: Option<String>,
    pid: u32,
}

impl Lease {
    fn parse(json: Option<Bytes>) -> Option<Self> {
        serde_json::from_slice(&json?).ok().filter(|lease: &Self| lease.version == VERSION)
    }

    fn has_ended_here(&self) -> bool {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        self.machine.is_some()
            && self.machine == this_machine()
            && pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
    }
}

/// This run of this kernel, and the container's own numbering of processes.
fn this_machine() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(
        JobId::named(&format!("{boot}{}", std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
            .to_string(),
    )
}

/// Renews a lease until it is dropped.
pub(super) struct Heartbeat {
    _renewing: std::sync::Mutex<Started<()>>,
}

pub(super) enum Writer {
    /// With the version that it began at, if it overwrites.
    Alive(Option<u64>),
    Dead,
    /// It has no files: it has ended, or is only just making its folder.
    Absent,
    /// One of release 0.1.0, which took no lease, and has been at work lately.
    Legacy,
}

/// `3-0-1`, or `whole`.
fn is_legacy_name(name: &str) -> bool {
    name == "whole" || name.split('-').map(|word| word.parse::<u64>().is_ok()).eq([true; 3])
}

/// By the store's clock, which every machine shares.
pub(super) fn is_older(file: &ObjectMeta, seconds: u64, now: &ObjectMeta) -> bool {
    u64::try_from((now.last_modified - file.last_modified).num_seconds()).is_ok_and(|age| age > seconds)
}

impl FileSink {
    pub(super) async fn take_lease(&self, job: &WriteJob, version: u64) -> Result<Heartbeat> {
        let (file, seconds) = (self.staging(job.id)?.child(LEASE)?, self.settings.lease_seconds);
        let base = matches!(job.mode, SaveMode::Overwrite | SaveMode::OverwritePartitions).then_some(version);
        let lease =
            Lease { version: VERSION, seconds, base, machine: this_machine(), pid: std::process::id() };
        let json = Bytes::from(serde_json::to_vec(&lease).map_err(Error::external)?);
        self.staging_root()?.make_shared_folder()?;
        self.staging(job.id)?.make_shared_folder()?;
        file.write(json.clone()).await?;
        file.must_have_size(json.len() as u64).await?;
        let renewing = background::start(async move {
            loop {
                tokio::time::sleep(MAX_HEARTBEAT_PAUSE.min(Duration::from_secs(seconds) / 4)).await;
                // One that has been cleared stays so. One renewal that fails is made up for by the next.
                if let Ok(Some(_)) = file.head().await {
                    let _ = if file.local().is_some() {
                        file.touch().await
                    } else {
                        file.write(json.clone()).await
                    };
                }
            }
        });
        Ok(Heartbeat { _renewing: renewing.into() })
    }

    /// The lease of `job` as a file, whose time serves as the present.
    pub(super) async fn lease_file(&self, job: JobId) -> Result<Option<ObjectMeta>> {
        self.staging(job)?.child(LEASE)?.head().await
    }

    /// The version that an overwrite began at, in another sink.
    pub(super) async fn leased_base(&self, job: JobId) -> Result<Option<u64>> {
        Ok(Lease::parse(self.staging(job)?.child(LEASE)?.get().await?).and_then(|lease| lease.base))
    }

    pub(super) async fn writer_of(&self, job: JobId, now: &ObjectMeta) -> Result<Writer> {
        let staging = self.staging(job)?;
        let lease = Lease::parse(staging.child(LEASE)?.get().await?);
        if lease.as_ref().is_some_and(Lease::has_ended_here) {
            return Ok(Writer::Dead);
        }
        let seconds = lease.as_ref().map_or(self.settings.lease_seconds, |lease| lease.seconds);
        let is_recent = |file: &ObjectMeta| !is_older(file, seconds, now);
        if self.lease_file(job).await?.as_ref().is_some_and(is_recent) {
            return Ok(Writer::Alive(lease.and_then(|lease| lease.base)));
        }
        // Tasks that still write are a sign of life too.
        let files = staging.list().await?.objects;
        Ok(match files.iter().find(|file| is_recent(file)).and_then(|file| file.location.filename()) {
            Some(name) if lease.is_none() && is_legacy_name(name) => Writer::Legacy,
            Some(_) => Writer::Alive(lease.and_then(|lease| lease.base)),
            None if files.is_empty() => Writer::Absent,
            None => Writer::Dead,
        })
    }
}
