//! A table as a stream: the rows that it has, and then those that each commit appends.

use std::sync::{Arc, Mutex};

use delta_kernel::SnapshotRef;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{
    Error, Folder, Input, LatestOffset, Offset, ReadLimit, Result, StreamSource, Table, async_trait,
};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::files::{Add, damaged_log, for_each_file};
use super::log::Log;
use super::table::Version;
use crate::lake::LakeTable;
use crate::sync::lock;

pub(super) const OPTIONS: &[&str] = &["starting_version", "skip_change_commits"];

const OFFSET_FORMAT: u32 = 1;

/// The next file to read. Checkpoints store it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Position {
    format: u32,
    table: String,
    version: u64,
    /// Whether the files are all that the version has, in the order of their paths, or those that its commit adds.
    is_whole: bool,
    file: usize,
}

impl Position {
    fn next_commit(&self) -> Self {
        Self { version: self.version + 1, is_whole: false, file: 0, ..self.clone() }
    }

    fn list(&self) -> (u64, bool) {
        (self.version, self.is_whole)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<Add>,
    remove: Option<Remove>,
    meta_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Remove {
    data_change: bool,
}

type Files = Arc<[Add]>;

pub(super) struct Appends {
    opened: Version,
    input: Input,
    schema: SchemaRef,
    first_commit: Option<u64>,
    skips_changes: bool,
    state: Mutex<State>,
}

struct State {
    latest: SnapshotRef,
    is_frozen: bool,
    /// A long list is read by many batches.
    last_list: Option<((u64, bool), Files)>,
}

impl Appends {
    pub(super) async fn open(log: Log, input: &Input) -> Result<Self> {
        if let Some(key) = ["version", "as_of"].into_iter().find(|key| input.options.get(key).is_some()) {
            return Err(Error::invalid_argument(format!("a stream takes no option `{key}`"))
                .with_hint("set starting_version"));
        }
        let latest = log.existing().await?;
        let first_commit = match input.options.get("starting_version") {
            Some("latest") => Some(latest.version() + 1),
            _ => input.options.parse("starting_version")?,
        };
        let opened = Version::new(log, latest.clone())?;
        Ok(Self {
            schema: LakeTable::open(opened.clone(), input)?.schema(),
            opened,
            input: input.clone(),
            first_commit,
            skips_changes: input.options.parse("skip_change_commits")?.unwrap_or(false),
            state: Mutex::new(State { latest, is_frozen: false, last_list: None }),
        })
    }

    fn refusal(&self, why: String, hint: &str) -> Error {
        Error::invalid_data(why).at(self.opened.log.name()).with_hint(hint)
    }

    fn position(&self, offset: &Offset) -> Result<Position> {
        let position: Position = offset.content()?;
        match () {
            () if position.format != OFFSET_FORMAT => {
                Err(self.refusal("a later release has written the checkpoint".into(), "use that release"))
            }
            () if position.table != self.opened.table_id() => Err(self
                .refusal("it is another table than the checkpoint's".into(), "start with a new checkpoint")),
            () => Ok(position),
        }
    }

    /// The latest version that may be read.
    async fn refresh(&self) -> Result<u64> {
        let (known, is_frozen) = {
            let state = lock(&self.state);
            (state.latest.clone(), state.is_frozen)
        };
        if is_frozen {
            return Ok(known.version());
        }
        let log = &self.opened.log;
        let latest = log.latest(Some(known)).await?;
        let latest = Version::new(
            log.clone(),
            latest.ok_or_else(|| self.refusal("it is gone".into(), "restore it"))?,
        )?;
        lock(&self.state).latest = latest.snapshot.clone();
        Ok(latest.snapshot.version())
    }

    /// Refuses a version whose files would lose a column if they were read with the stream's.
    async fn check_columns(&self, version: u64) -> Result<()> {
        let (log, own) = (&self.opened.log, &self.opened);
        let other = Version::new(log.clone(), log.at_version(version).await?)?;
        let is_kept = |column: &crate::lake::Column| {
            own.columns.all.iter().any(|kept| kept.stored.name() == column.stored.name())
        };
        let stored =
            |version: &Version| Vec::from_iter(version.partition.iter().map(|own| own.stored.name().clone()));
        match version > own.snapshot.version() {
            true if other.columns.digest != own.columns.digest || stored(&other) != stored(own) => Err(self
                .refusal(
                    format!("version {version} changes its columns"),
                    "start the query again, with a new checkpoint if it needs the change",
                )),
            false if !other.columns.all.iter().all(is_kept) || stored(&other) != stored(own) => Err(self
                .refusal(
                    format!("version {version} has columns or partitions that it no longer has"),
                    "start with a new checkpoint, or at a later starting_version",
                )),
            _ => Ok(()),
        }
    }

    async fn files_at(&self, position: &Position) -> Result<Files> {
        if let Some((_, files)) =
            lock(&self.state).last_list.clone().filter(|(own, _)| *own == position.list())
        {
            return Ok(files);
        }
        let files: Files = match position.is_whole {
            true => self.all_files(position.version).await?.into(),
            false => self.appended_files(position.version).await?.into(),
        };
        lock(&self.state).last_list = Some((position.list(), files.clone()));
        Ok(files)
    }

    async fn all_files(&self, version: u64) -> Result<Vec<Add>> {
        let snapshot = self.opened.log.at_version(version).await?;
        let list = move |engine: &dyn delta_kernel::Engine| {
            let mut files = Vec::new();
            for_each_file(engine, snapshot, |add| {
                files.push(add.slimmed());
                Ok(())
            })?;
            // A checkpoint of the log changes the order in which they come.
            files.sort_by(|a, b| a.path.cmp(&b.path));
            Ok(files)
        };
        self.opened.log.run(list).await
    }

    async fn appended_files(&self, version: u64) -> Result<Vec<Add>> {
        let commit = self.opened.log.commit_file(version)?;
        let bytes = commit.get().await?.ok_or_else(|| {
            self.refusal(format!("its log no longer has version {version}"), "start with a new checkpoint")
        })?;
        let (mut files, mut removes_rows) = (Vec::new(), false);
        for action in serde_json::Deserializer::from_slice(&bytes).into_iter() {
            let Action { add, remove, meta_data } =
                action.map_err(|cause| damaged_log(cause).at(&commit.name))?;
            // A compaction moves rows, and says that it changes none.
            files.extend(add.filter(|add| add.data_change != Some(false)).map(Add::slimmed));
            removes_rows |= remove.is_some_and(|remove| remove.data_change);
            if meta_data.is_some() {
                self.check_columns(version).await?;
            }
        }
        match (removes_rows, self.skips_changes) {
            (true, true) => Ok(Vec::new()),
            (true, false) => Err(self.refusal(
                format!("version {version} deletes or updates rows, and a stream has only appended ones"),
                "set the option skip_change_commits=true to pass over such commits, or start with a new checkpoint",
            )),
            (false, _) => Ok(files),
        }
    }
}

#[async_trait]
impl StreamSource for Appends {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn has_portable_splits(&self) -> bool {
        true
    }

    async fn initial_offset(&self) -> Result<Offset> {
        let latest = self.refresh().await?;
        let (version, table) = (self.first_commit.unwrap_or(latest), self.opened.table_id().to_owned());
        if version > latest + 1 {
            return Err(
                self.refusal(format!("its latest version is {latest}"), "give an earlier starting_version")
            );
        }
        self.check_columns(version.min(latest)).await?;
        Offset::new(&Position {
            format: OFFSET_FORMAT,
            table,
            version,
            is_whole: self.first_commit.is_none(),
            file: 0,
        })
    }

    async fn recover(&self, _: Arc<dyn Folder>, committed: Option<&Offset>) -> Result<()> {
        lock(&self.state).is_frozen = false;
        match committed.map(|offset| self.position(offset)).transpose()? {
            Some(position) if position.version < self.opened.snapshot.version() => {
                self.check_columns(position.version).await
            }
            _ => Ok(()),
        }
    }

    async fn freeze(&self) -> Result<()> {
        self.refresh().await?;
        lock(&self.state).is_frozen = true;
        Ok(())
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        /// For a file with no statistics.
        const USUAL_ROWS: u64 = 100_000;
        let (start, latest) = (self.position(start)?, self.refresh().await?);
        if start.version > latest + 1 {
            let why = format!(
                "the checkpoint has read up to version {}, but its latest is {latest}",
                start.version - 1
            );
            return Err(self.refusal(why, "start with a new checkpoint"));
        }
        let (mut end, mut rows) = (start.clone(), 0_u64);
        while end.version <= latest && rows < limit.rows {
            let files = match self.files_at(&end).await {
                // What lies before a commit that cannot be read comes first.
                Err(_) if end != start => break,
                files => files?,
            };
            while let Some(file) = files.get(end.file).filter(|_| rows < limit.rows) {
                rows = rows.saturating_add(*file.statistics(&[]).rows.value().unwrap_or(&USUAL_ROWS));
                end.file += 1;
            }
            if end.file >= files.len() {
                end = end.next_commit();
            }
        }
        Ok(LatestOffset::new(Offset::new(&end)?, latest + 1 - end.version))
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        let (mut at, end, mut files) = (self.position(start)?, self.position(end)?, Vec::new());
        let name = format!("{at:?} to {end:?}");
        while (at.version, at.file) < (end.version, end.file) {
            let all = self.files_at(&at).await?;
            let last = if at.version == end.version { end.file } else { all.len() };
            files.extend(all.iter().take(last).skip(at.file).cloned());
            at = at.next_commit();
        }
        LakeTable::open(Version { batch: Some((name, files.into())), ..self.opened.clone() }, &self.input)
    }
}
