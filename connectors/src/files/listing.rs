//! Finding the files that a location names, one level of folders at a time.

use std::collections::HashSet;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use object_store::{ObjectMeta, ObjectStoreExt};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, ErrorKind, Input, JobId, Location, MemoryQuota, Options, Result};

use super::hive::{folders_of_file, is_partition_folder, pairs};
use super::log::{LOG_FOLDER, LogState, STAGING_FOLDER, legacy};
use super::store_path::{StoreKind, StorePath, folders_of};
use super::stored::Version;
use super::{FILES_AT_ONCE, StoredFile, Stores, foreign, local};

/// Links can make folders nest without end.
const MAX_DEPTH: usize = 32;
/// What a file takes while its table is opened and planned, beside the copies of its path, as measured.
const BYTES_PER_FILE: u64 = 400;

/// A file, a folder, or the folder in which a glob starts.
#[derive(Clone)]
pub(super) struct Root {
    pub(super) place: StorePath,
    /// With the depth down to which it can match.
    glob: Option<(GlobMatcher, usize)>,
    /// Whether the user wants another system's table as plain files.
    pub(super) ignores_foreign_logs: bool,
}

/// Paths are relative to the root. That of a root which is one file is empty.
#[derive(Clone, Default)]
pub(super) struct Listing {
    /// The files that hold rows, by path.
    pub(super) files: Vec<(String, Version)>,
    /// The folders that were seen and not entered.
    pub(super) unlisted: Vec<String>,
    /// The root's commit log, at the version that `files` are of.
    pub(super) log: Arc<LogState>,
    /// The files of aborted commits.
    pub(super) aborted: Vec<String>,
    pub(super) legacy_journals: Vec<(String, ObjectMeta)>,
    /// The folders below the root in which a write has staged files, or has a journal.
    pub(super) written_within: Vec<String>,
    pub(super) undecided_elsewhere: Vec<Undecided>,
    /// What lies among the files and cannot be opened, each with the reason.
    pub(super) unreadable: Vec<(String, &'static str)>,
}

/// A commit that is under way in the log of a partition folder of the root, or of the table around it.
#[derive(Clone)]
pub(super) struct Undecided {
    pub(super) folder: StorePath,
    pub(super) job: JobId,
    /// Those that it adds or removes, within the root. `None` if it has ended since.
    pub(super) paths: Option<Vec<String>>,
}

/// All that a walk found, whatever the logs say of it.
#[derive(Default)]
pub(super) struct Walk {
    pub(super) listing: Listing,
    /// The folders that have a commit log, or could get one while their partition folders are listed.
    pub(super) tables: Vec<String>,
}

impl Listing {
    pub(super) fn of_file(file: &StoredFile) -> Self {
        Self { files: vec![(String::new(), file.version().clone())], ..Self::default() }
    }

    /// Leaving such a file out would lose its rows in silence.
    pub(super) fn refuse_unreadable(&self, root: &Root) -> Result<()> {
        let Some((path, why)) = self.unreadable.first() else { return Ok(()) };
        let error =
            Error::invalid_data(*why).at(format_args!("{}/{path}", root.place.name.trim_end_matches('/')));
        Err(error.with_hint("rename or remove it, or choose the other files with a glob"))
    }

    /// A folder that names other columns may hold only what a write has not committed, or has removed.
    fn is_like_its_files(&self, folder: &str) -> bool {
        self.files.first().is_some_and(|(path, _)| {
            let mut columns = pairs(folders_of_file(path));
            pairs(folder).all(|(name, _)| columns.next().is_some_and(|(own, _)| own == name))
        })
    }
}

/// Given the paths of one level's folders, says which to enter.
pub(super) type Choice<'a> = &'a (dyn Fn(&[String]) -> Result<Vec<bool>> + Sync);

pub(super) fn everything(folders: &[String]) -> Result<Vec<bool>> {
    Ok(vec![true; folders.len()])
}

/// As in Spark and Hive: `_SUCCESS`, `.crc` files and the like.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !is_partition_folder(name))
}

pub(super) async fn file_at(place: &StorePath) -> Result<Option<StoredFile>> {
    let is_web = matches!(place.kind, StoreKind::Web);
    if place.local().is_some_and(|path| path.is_dir()) || (place.path.is_root() && !is_web) {
        return Ok(None);
    }
    // A signed URL allows no HEAD.
    let first_byte = object_store::GetOptions::new().with_range(Some(0..1));
    let found = match is_web {
        true => place.store.get_opts(&place.path, first_byte).await.map(|found| found.meta),
        false => place.store.head(&place.path).await,
    };
    match found {
        Ok(meta) => Ok(Some(StoredFile::new(place.clone(), meta.into()))),
        Err(object_store::Error::NotFound { .. }) if !is_web => Ok(None),
        Err(error) => Err(place.failed(error)),
    }
}

/// The files at `paths` within `folder`, each as it is now.
pub(super) async fn of_paths(folder: &StorePath, paths: Vec<String>) -> Result<Listing> {
    let mut seen = HashSet::new();
    let is_outside = |path: &str| path.split('/').any(|name| matches!(name, "" | "." | ".."));
    let fault = match paths.iter().find(|path| is_outside(path) || !seen.insert(*path)) {
        Some(path) if is_outside(path) => Some(format!(
            "`{path}` is no path within it: give it relative to the folder, such as `day=1/a.csv`"
        )),
        Some(path) => Some(format!("`{path}` is listed twice, which would double its rows")),
        None => paths.is_empty().then(|| "the list of its files is empty".to_owned()),
    };
    if let Some(fault) = fault {
        return Err(Error::invalid_argument(fault).at(&folder.name));
    }
    let find = |path: String| async move {
        let place = folder.child(&path)?;
        let missing = || Error::new(ErrorKind::NotFound, "there is no such file").at(&place.name);
        Ok::<_, Error>((path, file_at(&place).await?.ok_or_else(missing)?.version().clone()))
    };
    let files = stream::iter(paths).map(find).buffered(FILES_AT_ONCE).try_collect().await?;
    Ok(Listing { files, ..Listing::default() })
}

/// The root of `location`, with at least one of its files. A name that exists is taken as it is,
/// even if it looks like a glob. At each level only `sample` partition folders are entered.
pub(super) async fn find(
    stores: &Stores,
    location: &Location,
    options: &Options,
    sample: usize,
    memory: &MemoryQuota,
) -> Result<(Root, Listing)> {
    let resolve = |location: &Location| {
        Ok::<_, Error>(StorePath { memory: memory.clone(), ..stores.resolve(location, options)? })
    };
    let ignores_foreign_logs = options.parse("ignore_log")?.unwrap_or(false);
    match resolve(location) {
        Ok(place) => {
            let (file, root) = (file_at(&place).await?, Root { place, glob: None, ignores_foreign_logs });
            let listing = match file {
                // Azure and Hadoop mark a folder with an empty object of its own name.
                Some(file) if file.size() == 0 && matches!(root.place.kind, StoreKind::Store) => {
                    let within = root.sample(sample).await.ok().filter(|listing| !listing.files.is_empty());
                    within.unwrap_or_else(|| Listing::of_file(&file))
                }
                Some(file) => Listing::of_file(&file),
                None => root.sample(sample).await?,
            };
            listing.refuse_unreadable(&root)?;
            if !listing.files.is_empty() {
                return Ok((root, listing));
            }
        }
        Err(error) if location.split_glob().is_none() || error.kind() == ErrorKind::Unsupported => {
            return Err(error);
        }
        Err(_) => {}
    }
    let missing = |what: &str| Error::new(ErrorKind::NotFound, what).at(location);
    let Some((folder, pattern)) = location.split_glob() else {
        return Err(missing("there is no such file, nor a folder with files in it"));
    };
    let place = resolve(&if folder.is_empty() { "." } else { folder }.into())?;
    let root = Root { place, glob: Some(compile(pattern, location)?), ignores_foreign_logs };
    let listing = root.sample(sample).await?;
    listing.refuse_unreadable(&root)?;
    if listing.files.is_empty() { Err(missing("no file matches this glob")) } else { Ok((root, listing)) }
}

fn compile(pattern: &str, location: &Location) -> Result<(GlobMatcher, usize)> {
    let glob = GlobBuilder::new(pattern.trim_end_matches('/')).literal_separator(true).build();
    let glob = glob.map_err(|why| {
        Error::invalid_argument(format!("this is no valid glob: {}", why.kind())).at(location)
    })?;
    Ok((
        glob.compile_matcher(),
        if pattern.contains("**") { MAX_DEPTH } else { pattern.matches('/').count() },
    ))
}

/// The folder or glob of `input`, which need have no file yet.
pub(super) fn root_to_watch(stores: &Stores, input: &Input) -> Result<Root> {
    let Input { location, options, memory, .. } = input;
    let (folder, glob) =
        match location.split_glob().filter(|_| !std::path::Path::new(location.as_str()).is_dir()) {
            Some((folder, pattern)) => {
                (if folder.is_empty() { "." } else { folder }.into(), Some(compile(pattern, location)?))
            }
            None => (location.clone(), None),
        };
    let place = StorePath { memory: memory.clone(), ..stores.resolve(&folder, options)? };
    Ok(Root { place, glob, ignores_foreign_logs: options.parse("ignore_log")?.unwrap_or(false) })
}

impl From<StorePath> for Root {
    fn from(place: StorePath) -> Self {
        Self { place, glob: None, ignores_foreign_logs: false }
    }
}

impl Root {
    pub(super) fn file(&self, path: &str, version: &Version) -> Result<StoredFile> {
        Ok(StoredFile::new(self.place.child(path)?, version.clone()))
    }

    /// `error`, with the name of what lies at `path`.
    pub(super) fn at(&self, path: &str, error: Error) -> Error {
        error.at(self.place.child(path).map_or(path.into(), |own| own.name))
    }

    /// Enters at most `most` partition folders of each level, evenly spread, unless they hold nothing
    /// or the others are of another kind.
    pub(super) async fn sample(&self, most: usize) -> Result<Listing> {
        let spread = |folders: &[String]| {
            let step = folders.len().div_ceil(most.max(1));
            Ok(folders
                .iter()
                .rev()
                .enumerate()
                .map(|(at, path)| at % step == 0 || !is_partition_folder(path))
                .rev()
                .collect())
        };
        // A glob could match none of the sampled folders' files, and all of the others'.
        let listing = self.snapshot(if self.glob.is_some() { &everything } else { &spread }).await?;
        if !listing.unlisted.iter().all(|folder| listing.is_like_its_files(folder)) {
            return self.snapshot(&everything).await;
        }
        Ok(listing)
    }

    /// About how much memory so many of its files take, with paths like `example`.
    pub(super) fn memory_for(&self, files: usize, example: &str) -> u64 {
        files as u64 * (BYTES_PER_FILE + 2 * (self.place.name.len() + 2 * example.len()) as u64)
    }

    /// Tells it from other roots, wherever the process runs.
    pub(super) fn key(&self) -> String {
        let pattern = self.glob.as_ref().map_or("", |(glob, _)| glob.glob().glob());
        format!("{}/{pattern}", self.place.key())
    }

    /// A glob takes the files that it matches, and all in the folders that it matches.
    fn takes(&self, path: &str) -> bool {
        let Some((glob, _)) = &self.glob else { return true };
        glob.is_match(path) || folders_of(path).any(|folder| glob.is_match(folder))
    }

    /// Lists the chosen folders. Only [`snapshot`](Self::snapshot) knows which of their files hold rows.
    pub(super) async fn walk(&self, choose: Choice<'_>) -> Result<Walk> {
        let (mut walk, mut level) = (Walk::default(), vec![String::new()]);
        let mut memory = self.place.memory.reservation();
        for depth in 0..=MAX_DEPTH {
            let lists = level.into_iter().map(|path| async move {
                let folder = self.place.child(&path)?;
                let found = folder.list().await?;
                if !self.ignores_foreign_logs {
                    foreign::check_listed(&folder, &found).await?;
                }
                let unreadable = folder
                    .local()
                    .map(local::unlisted_in)
                    .transpose()
                    .map_err(|error| folder.failed_locally(error))?;
                Ok::<_, Error>((path, found, unreadable.unwrap_or_default()))
            });
            let (mut lists, mut folders) = (stream::iter(lists).buffered(FILES_AT_ONCE), Vec::new());
            while let Some((folder, found, unreadable)) = lists.try_next().await? {
                let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
                let (files, example) =
                    (walk.listing.files.len() + found.objects.len(), found.objects.first());
                let example = format!(
                    "{prefix}{}",
                    example.and_then(|meta| meta.location.filename()).unwrap_or_default()
                );
                let room =
                    memory.grow_to(self.memory_for(files, &example), format_args!("a list of {files} files"));
                room.map_err(|error| error.at(&self.place.name))?;
                let unreadable = unreadable.into_iter().filter(|(name, _)| !is_hidden(name));
                let unreadable = unreadable.map(|(name, why)| (format!("{prefix}{name}"), why));
                walk.listing.unreadable.extend(unreadable.filter(|(path, _)| self.takes(path)));
                let subfolders: HashSet<_> = found.common_prefixes.iter().collect();
                for meta in found.objects {
                    let name = meta.location.filename().unwrap_or_default();
                    let path = format!("{prefix}{name}");
                    // Consoles and Hadoop mark a folder with an empty object.
                    let is_marker = meta.size == 0
                        && (meta.location == self.place.child(&folder)?.path
                            || subfolders.contains(&meta.location)
                            || name.ends_with("_$folder$"));
                    if legacy::is_journal(name) {
                        walk.listing.legacy_journals.push((path, meta));
                    } else if !is_hidden(name) && !is_marker && self.takes(&path) {
                        walk.listing.files.push((path, meta.into()));
                    }
                }
                let names = || found.common_prefixes.iter().filter_map(|path| path.filename());
                folders.extend(names().filter(|name| !is_hidden(name)).map(|name| format!("{prefix}{name}")));
                if !folder.is_empty() && names().any(|name| name == STAGING_FOLDER) {
                    walk.listing.written_within.push(folder.clone());
                }
                let is_top = |name| is_partition_folder(name) && !is_partition_folder(&folder);
                if names().any(|name| name == LOG_FOLDER || is_top(name)) {
                    walk.tables.push(folder);
                }
            }
            folders
                .retain(|path| self.glob.as_ref().is_some_and(|(_, most)| depth < *most) || self.takes(path));
            if folders.is_empty() {
                walk.listing.files.sort_by(|(a, _), (b, _)| a.cmp(b));
                return Ok(walk);
            }
            folders.sort();
            level = Vec::new();
            for (is_chosen, path) in choose(&folders)?.into_iter().zip(folders) {
                if is_chosen { &mut level } else { &mut walk.listing.unlisted }.push(path);
            }
        }
        let error = Error::unsupported(format!("folders nest more than {MAX_DEPTH} deep"));
        Err(error.at(&self.place.name).with_hint("look for a link that leads back up"))
    }
}
