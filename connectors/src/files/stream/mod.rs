//! Files that arrive in a folder, as a stream. An offset is the number of an entry in a log of their names.

mod arrivals;
mod log;
mod watch;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    Error, ErrorKind, Folder, Input, LatestOffset, Offset, ReadLimit, Result, ScanPlanner, Split,
    StreamSource, Table, async_trait,
};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, OnceCell};

use super::listing::{Listing, Root, file_at, root_to_watch};
use super::store_path::StoreKind;
use super::table::FileTable;
use super::{FILES_AT_ONCE, FileSource, background};
use crate::streams::{DataLoss, Warnings};
use arrivals::Arrivals;
use log::{FileLog, Files};
use watch::{Renamed, Watch};

pub(super) const OPTIONS: &[&str] = &["max_files_per_batch", "settle_seconds", "on_data_loss"];

const DEFAULT_SETTLE_SECONDS: f64 = 1.0;
/// A limit counts rows, and a listing gives bytes.
const BYTES_PER_ROW: u64 = 100;

pub(super) struct FileStream {
    source: FileSource,
    input: Input,
    root: Root,
    schema: SchemaRef,
    /// The table of the first files, whose decoder reads all later ones.
    first: OnceCell<FileTable>,
    max_files: usize,
    settle: Duration,
    on_data_loss: DataLoss,
    state: Mutex<Option<State>>,
    warnings: Warnings,
    #[cfg(any(feature = "csv", feature = "json"))]
    _rejects: Option<std::fs::File>,
}

struct State {
    log: FileLog,
    watch: Watch,
    is_frozen: bool,
    /// Whether the waiting files were there at the start. They are in no order of time, so that cutting them into
    /// batches unasked would make rows late.
    is_first_listing: bool,
    /// The entries up to this one are of an earlier run.
    recovered: u64,
    reported: BTreeSet<String>,
}

impl FileStream {
    pub(super) async fn open(source: FileSource, input: &Input) -> Result<Self> {
        let (root, options) = (root_to_watch(&source.stores, input)?, &input.options);
        let is_file = file_at(&root.place).await?.is_some_and(|file| file.size() > 0);
        if is_file || matches!(root.place.kind, StoreKind::Web) || !input.more_locations.is_empty() {
            return Err(Error::invalid_argument("a stream of files is one folder or glob")
                .at(&input.location)
                .with_hint("name the folder that the files arrive in"));
        }
        let settle =
            Duration::try_from_secs_f64(options.parse("settle_seconds")?.unwrap_or(DEFAULT_SETTLE_SECONDS));
        let settle =
            settle.map_err(|_| Error::invalid_argument("option `settle_seconds` must not be below 0"))?;
        let (warnings, first) = (Warnings::default(), OnceCell::new());
        let schema = match input.schema.clone().or(source.default_schema.clone()) {
            Some(schema) => schema,
            None => {
                let sample = first.get_or_try_init(|| infer(&source, &root, input, settle)).await?;
                sample.warnings().into_iter().for_each(|warning| warnings.push(warning));
                sample.schema()
            }
        };
        if root.place.local().is_some_and(|folder| !folder.exists()) {
            warnings.push(format!("{}: there is no such folder yet", root.place.name));
        }
        Ok(Self {
            max_files: options.parse("max_files_per_batch")?.map_or(usize::MAX, NonZeroUsize::get),
            on_data_loss: DataLoss::of(options)?,
            #[cfg(any(feature = "csv", feature = "json"))]
            _rejects: options.get("rejects").map(super::rejects::Rejects::keep).transpose()?,
            input: input.clone(),
            state: Mutex::new(None),
            source,
            root,
            schema,
            first,
            settle,
            warnings,
        })
    }

    async fn state(&self) -> Result<MappedMutexGuard<'_, State>> {
        MutexGuard::try_map(self.state.lock().await, Option::as_mut)
            .map_err(|_| Error::invalid_argument("call `recover` on a stream of files first"))
    }

    async fn look(&self, state: &mut State) -> Result<()> {
        let State { watch, log, reported, .. } = state;
        watch.look(&self.source, &self.root, log).await?;
        if self.on_data_loss == DataLoss::Fail {
            watch.refuse_changes(&self.root)?;
        }
        for Renamed { from, to: (path, version) } in watch.renamed.drain(..) {
            self.warn(
                &path,
                &format!("the stream seems to have read this file, as {from}, and passes over it"),
            );
            log.seen.insert(path, version);
        }
        let changed = BTreeSet::from_iter(watch.changed.iter().chain(&watch.retagged).cloned());
        for path in changed.difference(reported) {
            self.warn(path, "this file was written anew after the stream had read it, and is not read again");
        }
        *reported = changed;
        Ok(())
    }

    async fn table_of(&self, files: Files) -> Result<Table> {
        if files.is_empty() {
            return Ok(Table::from_batches(self.schema(), Vec::new()));
        }
        let listing = Listing { files, ..Listing::default() };
        let first = self.first.get_or_try_init(async || {
            let roots = vec![(self.root.clone(), listing.clone())];
            let first =
                FileTable::open(&*self.source.format, roots, &self.input.options, Some(self.schema()))
                    .await?;
            first.warnings().into_iter().for_each(|warning| self.warnings.push(warning));
            Ok::<_, Error>(first)
        });
        Ok(Table::new(first.await?.with_files(self.root.clone(), listing)))
    }

    fn warn(&self, path: &str, what: &str) {
        self.warnings.push(self.root.at(path, Error::external(what)).to_string());
    }

    /// The files of a batch that has failed before, as they are now. One may have been mended since.
    async fn as_they_are(&self, files: &Files) -> Result<Files> {
        let find = |at: usize| async move { file_at(&self.root.place.child(&files[at].0)?).await };
        let found: Vec<_> =
            stream::iter(0..files.len()).map(find).buffered(FILES_AT_ONCE).try_collect().await?;
        let mut now = Vec::new();
        for ((path, logged), found) in files.iter().zip(found) {
            match found {
                Some(file) if !file.version().is_same(logged) => {
                    self.warn(path, "this file has changed since its batch began, and is read as it is now");
                    now.push((path.clone(), file.version().clone()));
                }
                Some(_) => now.push((path.clone(), logged.clone())),
                None if self.on_data_loss == DataLoss::Skip => {
                    self.warn(path, "this file is gone, and is passed over")
                }
                None => {
                    let error =
                        Error::new(ErrorKind::NotFound, "this file went before its batch was committed");
                    return Err(self
                        .root
                        .at(path, error)
                        .with_hint("put it back, or set the option on_data_loss=skip"));
                }
            }
        }
        Ok(now)
    }
}

/// The table of the files that are there, and whole.
async fn infer(source: &FileSource, root: &Root, input: &Input, settle: Duration) -> Result<FileTable> {
    let list = async || {
        Ok::<_, Error>(Arrivals::new(settle).sort(&root.place, watch::list(source, root).await?.files))
    };
    let mut found = list().await?;
    if !found.growing.is_empty() {
        background::sleep(settle).await?;
        found = list().await?;
    }
    if found.whole.is_empty() {
        return Err(Error::new(
            ErrorKind::NotFound,
            "it has no whole file yet, from which to tell the columns",
        )
        .at(&input.location)
        .with_hint("give a schema"));
    }
    let listing = Listing { files: found.whole, ..Listing::default() };
    FileTable::open(&*source.format, vec![(root.clone(), listing)], &input.options, None).await
}

#[async_trait]
impl StreamSource for FileStream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn identity(&self) -> Option<String> {
        Some(format!("{} files in {}", self.source.format.name(), self.root.key()))
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&0)
    }

    async fn recover(&self, folder: Arc<dyn Folder>, committed: Option<&Offset>) -> Result<()> {
        let log = FileLog::load(folder, committed.map(Offset::content).transpose()?.unwrap_or(0)).await?;
        let (watch, recovered, reported) = (Watch::new(self.settle), log.last, BTreeSet::new());
        *self.state.lock().await =
            Some(State { log, watch, is_frozen: false, is_first_listing: true, recovered, reported });
        Ok(())
    }

    async fn freeze(&self) -> Result<()> {
        let state = &mut *self.state().await?;
        self.look(state).await?;
        if !state.watch.growing.is_empty() {
            background::sleep(self.settle).await?;
            self.look(state).await?;
        }
        state.is_frozen = true;
        for path in &state.watch.growing {
            self.warn(path, "this file is still being written, and is left for the next run");
        }
        Ok(())
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        let (state, start) = (&mut *self.state().await?, start.content::<u64>()?);
        if start >= state.log.last {
            if !state.is_frozen && state.watch.is_due() {
                self.look(state).await?;
            }
            let mut room =
                if state.is_first_listing { u64::MAX } else { limit.rows.saturating_mul(BYTES_PER_ROW) };
            let fits = |(_, version): &&(String, super::stored::Version)| {
                let has_room = room > 0;
                room = room.saturating_sub(version.size());
                has_room
            };
            let count = state.watch.waiting.iter().take(self.max_files).take_while(fits).count();
            if count > 0 {
                state.log.append(state.watch.waiting.drain(..count).collect()).await?;
            }
            state.is_first_listing &= !state.watch.waiting.is_empty();
        }
        let end = state.log.last.min(start + 1);
        let logged: usize = state.log.pending.range(end + 1..).map(|(_, files)| files.len()).sum();
        Ok(LatestOffset::new(Offset::new(&end)?, (logged + state.watch.waiting.len()) as u64))
    }

    fn has_portable_splits(&self) -> bool {
        true
    }

    async fn table_of_splits(&self, _: &Offset, _: &Offset, splits: &[Split]) -> Result<Table> {
        self.table_of(FileTable::files_in(splits)?).await
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        let (state, mut files) = (&mut *self.state().await?, Vec::new());
        for number in start.content::<u64>()? + 1..=end.content()? {
            let missing = || Error::invalid_data(format!("the list of files has no entry {number}"));
            let mut own = state.log.pending.get(&number).ok_or_else(missing)?.clone();
            if number <= state.recovered {
                let now = self.as_they_are(&own).await?;
                if now != own {
                    state.log.replace(number, now.clone()).await?;
                }
                own = now;
            }
            files.extend(own);
        }
        self.table_of(files).await
    }

    async fn commit(&self, end: &Offset) -> Result<()> {
        let (State { log, watch, .. }, end) = (&mut *self.state().await?, end.content::<u64>()?);
        log.pending.retain(|number, _| *number > end);
        if !log.needs_summary() {
            return Ok(());
        }
        // Forgetting a file that one listing has missed would have it read twice.
        for path in std::mem::take(&mut watch.gone) {
            if file_at(&self.root.place.child(&path)?).await?.is_none() {
                log.seen.remove(&path);
            }
        }
        log.summarize().await
    }
}
