//! Committing one file. It appears in a single step, so it needs no log.

use object_store::ObjectMeta;
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, stream};
use overhand_sdk::{Begin, CommitOutcome, Error, ErrorKind, JobId, Result, SaveMode, TaskAttempt, WriteJob};
use tempfile::TempPath;

use super::lease::Writer;
use super::publish::{pour, staged_file};
use super::writer::Staged;
use super::{Begun, FileSink};
use crate::files::listing::Listing;
use crate::files::log::parse_id;
use crate::files::store_path::{Creation, StorePath, is_denied};
use crate::files::stored::Version;
use crate::files::{FILES_AT_ONCE, StoredFile, Upload};

const CLAIM: &str = "claim";
/// Each takes a writer that died while it created the file.
const MAX_CLAIMS: usize = 64;

impl FileSink {
    pub(super) async fn commit_file(
        &self,
        job: &WriteJob,
        tasks: Vec<Staged>,
        begun: Option<Begun>,
    ) -> Result<()> {
        let mut claim = None;
        let ended = self.put_file(job, tasks, &mut claim).await;
        let ended = match ended {
            Err(error) if error.commit_outcome().is_some() => return Err(error),
            // No record says who wrote the file, and it may have been an earlier call for this job.
            Err(error) if begun.is_none() && matches!(self.lease_file(job.id).await, Ok(None) | Err(_)) => {
                return Err(error.with_commit_outcome(CommitOutcome::Unknown));
            }
            ended => ended.map_err(|error| error.with_commit_outcome(CommitOutcome::NotCommitted)),
        };
        drop(begun);
        let released = self.release(claim, ended.is_ok()).await;
        if ended? == Begin::Skip {
            self.leave_as_it_is(job.id).await;
            return Ok(());
        }
        self.warn_if_failed("a claim stays", released);
        if job.mode == SaveMode::Overwrite {
            self.warn_if_failed(
                "an older release's leftovers stay",
                self.sweep_legacy(job.id, &Listing::default()).await,
            );
        }
        self.finish_committed(job.id).await;
        Ok(())
    }

    async fn put_file(
        &self,
        job: &WriteJob,
        mut tasks: Vec<Staged>,
        claim: &mut Option<StorePath>,
    ) -> Result<Begin> {
        if tasks.iter().all(|task| task.files.is_empty()) {
            tasks = vec![self.part_writer(job, TaskAttempt::default())?.stage_empty_file().await?];
        }
        let (staging, mut places) = (self.staging(job.id)?, Vec::new());
        for task in &tasks {
            for (number, (_, size)) in task.files.iter().enumerate() {
                places.push((staging.child(&task.name_of(number))?, *size));
            }
        }
        let parts = stream::iter(0..places.len()).map(|at| staged_file(&places[at].0, places[at].1));
        let parts: Vec<_> = parts.buffered(FILES_AT_ONCE).try_collect().await?;
        if self.target.local().is_some() {
            return self.put_on_disk(job, &parts).await;
        }
        // A large upload cannot be made conditional, so whoever creates the file claims it first.
        let claimed = match job.mode {
            SaveMode::Overwrite => Ok(()),
            _ => self.claim(job.id, claim).await,
        };
        // A claim outlasts the creation a little, so the file has the first word.
        if self.apply_mode(job.mode, &self.first_look(job.mode).await?)? == Begin::Skip {
            return Ok(Begin::Skip);
        }
        claimed?;
        self.put_on_store(job, &parts).await.map(|()| Begin::Write)
    }

    /// Whether the one part is the file as it should be.
    fn needs_no_join(&self, parts: &[StoredFile]) -> bool {
        parts.len() == 1 && self.settings.compression.is_none()
    }

    async fn fill(&self, place: &StorePath, job: &WriteJob, parts: &[StoredFile]) -> Result<Upload> {
        let (settings, size) = (&self.settings, parts.iter().map(StoredFile::size).sum());
        let mut upload = Upload::new(place.clone(), settings.compression)?.expecting(size);
        let joined = match self.needs_no_join(parts) {
            true => pour(&parts[0], &mut upload).await,
            false => settings.format.join(parts, &settings.options, &job.schema, &mut upload).await,
        };
        match joined {
            Ok(()) => Ok(upload),
            // The first error is the one to act on.
            Err(error) => upload.abort().map(|_| Err(error)).await,
        }
    }

    async fn put_on_disk(&self, job: &WriteJob, parts: &[StoredFile]) -> Result<Begin> {
        let whole = match self.needs_no_join(parts) {
            true => parts[0].place().clone(),
            false => {
                let whole = self.staging(job.id)?.child(&format!("joined-{}", JobId::random()))?;
                self.fill(&whole, job, parts).await?.finish_unless_failed(Ok(())).await?;
                whole
            }
        };
        let (failed, old) = (
            |error| self.target.failed_locally(error),
            self.target.local().and_then(|path| path.metadata().ok()),
        );
        let path =
            whole.local().ok_or_else(|| Error::invalid_argument("this is no local file").at(&whole.name))?;
        if old.is_some() || self.settings.always_syncs {
            whole.sync()?;
        }
        old.map_or(Ok(()), |old| std::fs::set_permissions(path, old.permissions())).map_err(failed)?;
        if job.mode == SaveMode::Overwrite {
            whole.rename_to(&self.target).await?;
        } else {
            // One look spares a disk without a guarded rename from replacing the file.
            let creation = match self.target.local().is_some_and(|path| path.exists()) {
                true => Creation::Exists,
                false => self.target.create_from(TempPath::try_from_path(path).map_err(failed)?)?,
            };
            match creation {
                Creation::Exists if job.mode == SaveMode::Ignore => return Ok(Begin::Skip),
                Creation::Exists => {
                    return self
                        .taken("another write created it first", "choose the mode overwrite or ignore");
                }
                Creation::Unguarded => self.warn_of_no_guard(),
                Creation::Created => {}
            }
        }
        if self.settings.always_syncs {
            self.warn_if_failed("they may not survive a loss of power", self.target.parent().sync());
        }
        Ok(Begin::Write)
    }

    /// It is uploaded, never copied: Azure empties the old file as soon as a copy begins.
    async fn put_on_store(&self, job: &WriteJob, parts: &[StoredFile]) -> Result<()> {
        let unknown = |error: Error| error.with_commit_outcome(CommitOutcome::Unknown);
        let before = self.target.head().await?.map(Version::from);
        let sent = self.fill(&self.target, job, parts).await?.finish(Ok(())).await;
        let now = self.target.head().await;
        let is_new =
            |now: &ObjectMeta| before.as_ref().is_none_or(|before| !before.is_same(&now.clone().into()));
        let unquoted = |tag: &Option<String>| tag.as_deref().map(|tag| tag.trim_matches('"').to_owned());
        match (sent, now) {
            // If it is not this write's file, it is that of one which came after.
            (Ok(_), Ok(Some(now))) if is_new(&now) => Ok(()),
            (Ok((size, tag)), Ok(Some(now)))
                if now.size == size && unquoted(&now.e_tag) == unquoted(&tag) =>
            {
                Ok(())
            }
            (Ok(_), Ok(_)) => {
                Err(Error::new(ErrorKind::Io, "it was written, but is not there").at(&self.target.name))
            }
            (Err(error), Ok(now)) if is_denied(&error) && !now.as_ref().is_some_and(is_new) => Err(error),
            (Err(error), _) | (_, Err(error)) => Err(unknown(error)),
        }
    }

    /// A dead writer's claim is passed by one that is named after it, which again only one can create.
    async fn claim(&self, job: JobId, held: &mut Option<StorePath>) -> Result<()> {
        let (root, mut name) = (self.staging_root()?, CLAIM.to_owned());
        for _ in 0..MAX_CLAIMS {
            let claim = root.child(&name)?;
            if claim.create(job.to_string().into(), &root).await? == Creation::Unguarded {
                self.warn_of_no_guard();
            }
            let Some(holder) = claim.get().await? else { continue };
            let holder = parse_id(&String::from_utf8_lossy(&holder)).unwrap_or(JobId::named(&name));
            if holder == job {
                *held = Some(claim);
                return Ok(());
            }
            match self.lease_file(job).await? {
                Some(now) if matches!(self.writer_of(holder, &now).await?, Writer::Dead | Writer::Absent) => {
                    name = format!("{CLAIM}-after-{holder}")
                }
                _ => {
                    return self.taken(
                        &format!("another write ({holder}) is creating it"),
                        "wait for that, or choose another name",
                    );
                }
            }
        }
        Err(Error::new(ErrorKind::Io, "it could not be claimed")
            .at(&root.name)
            .with_hint("delete that folder"))
    }

    /// Once the file exists no claim matters. Until then, those of dead writers lead to the one that does.
    async fn release(&self, held: Option<StorePath>, exists: bool) -> Result<()> {
        let root = self.staging_root()?;
        let names = match held {
            _ if root.local().is_some() => return Ok(()),
            _ if exists => {
                root.file_names().await?.into_iter().filter(|name| name.starts_with(CLAIM)).collect()
            }
            held => Vec::from_iter(held.map(|claim| claim.file_name().to_owned())),
        };
        root.delete_within(&names).await
    }
}
