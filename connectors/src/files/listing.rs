//! Finding the files that a location names, one level of folders at a time.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobMatcher};
use object_store::{ListResult, ObjectStoreExt};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, ErrorKind, Location, Options, Result};

use super::hive::is_partition_folder;
use super::place::{Place, PlaceKind, folders_of};
use super::stored::Version;
use super::{FILES_AT_ONCE, StoredFile, Stores, journal};

const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];
/// Links can make folders nest without end.
const MOST_DEPTH: usize = 32;

/// A file, a folder, or the folder in which a glob starts.
#[derive(Clone)]
pub(super) struct Root {
    pub(super) place: Place,
    /// With the depth down to which it can match.
    glob: Option<(GlobMatcher, usize)>,
}

/// Paths are relative to the root. That of a root which is one file is empty.
#[derive(Clone, Default)]
pub(super) struct Listing {
    /// The files that hold rows, by path.
    pub(super) files: Vec<(String, Version)>,
    /// The folders that were seen and not entered.
    pub(super) unlisted: Vec<String>,
    /// The files that a journal hides, and the journals.
    pub(super) leftovers: Vec<String>,
}

impl Listing {
    pub(super) fn of_file(file: &StoredFile) -> Self {
        Self { files: vec![(String::new(), file.version().clone())], ..Self::default() }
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

pub(super) async fn file_at(place: &Place) -> Result<Option<StoredFile>> {
    let is_web = matches!(place.kind, PlaceKind::Web);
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

/// The root of `location`, with at least one of its files. A name that exists is taken as it is,
/// even if it looks like a glob. At each level only `sample` partition folders are entered.
pub(super) async fn find(
    stores: &Stores,
    location: &Location,
    options: &Options,
    sample: usize,
) -> Result<(Root, Listing)> {
    let text = location.as_str();
    let glob_start = text.find(GLOB_CHARACTERS);
    match stores.resolve(location, options) {
        Ok(place) => {
            let (file, root) = (file_at(&place).await?, Root::from(place));
            let listing = match file {
                Some(file) => Listing::of_file(&file),
                None => root.sample(sample).await?,
            };
            if !listing.files.is_empty() {
                return Ok((root, listing));
            }
        }
        Err(error) if glob_start.is_none() || error.kind() == ErrorKind::Unsupported => return Err(error),
        Err(_) => {}
    }
    let missing = |what: &str| Error::new(ErrorKind::NotFound, what).at(location);
    let Some(glob_start) = glob_start else {
        return Err(missing("there is no such file, nor a folder with files in it"));
    };
    let (folder, pattern) = text.split_at(text[..glob_start].rfind('/').map_or(0, |slash| slash + 1));
    let place = stores.resolve(&if folder.is_empty() { "." } else { folder }.into(), options)?;
    let glob = GlobBuilder::new(pattern.trim_end_matches('/')).literal_separator(true).build();
    let glob = glob.map_err(|why| {
        Error::invalid_argument(format!("this is no valid glob: {}", why.kind())).at(location)
    })?;
    let depth = if pattern.contains("**") { MOST_DEPTH } else { pattern.matches('/').count() };
    let root = Root { place, glob: Some((glob.compile_matcher(), depth)) };
    let listing = root.sample(sample).await?;
    if listing.files.is_empty() { Err(missing("no file matches this glob")) } else { Ok((root, listing)) }
}

impl From<Place> for Root {
    fn from(place: Place) -> Self {
        Self { place, glob: None }
    }
}

impl Root {
    pub(super) fn file(&self, path: &str, version: &Version) -> Result<StoredFile> {
        Ok(StoredFile::new(self.place.child(path)?, version.clone()))
    }

    /// Enters at most `most` partition folders of each level, evenly spread, unless they hold nothing.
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
        let listing = self.walk(if self.glob.is_some() { &everything } else { &spread }).await?;
        if listing.files.is_empty() && !listing.unlisted.is_empty() {
            return self.walk(&everything).await;
        }
        Ok(listing)
    }

    /// A glob takes the files that it matches, and all in the folders that it matches.
    fn takes(&self, path: &str) -> bool {
        let Some((glob, _)) = &self.glob else { return true };
        glob.is_match(path) || folders_of(path).any(|folder| glob.is_match(folder))
    }

    pub(super) async fn walk(&self, choose: Choice<'_>) -> Result<Listing> {
        let (mut listing, mut level) = (Listing::default(), vec![String::new()]);
        let mut ignored = self.ignored_from_above().await?;
        for depth in 0..=MOST_DEPTH {
            let lists = level.into_iter().map(|path| async move {
                let folder = self.place.child(&path)?;
                let found = list(&folder).await?;
                let hidden = journal::ignored(&folder, &found.objects).await?;
                Ok::<_, Error>((if path.is_empty() { path } else { path + "/" }, found, hidden))
            });
            let (mut lists, mut folders) = (stream::iter(lists).buffered(FILES_AT_ONCE), Vec::new());
            while let Some((prefix, found, hidden)) = lists.try_next().await? {
                ignored.extend(hidden.iter().map(|path| format!("{prefix}{path}")));
                for meta in found.objects {
                    let name = meta.location.filename().unwrap_or_default();
                    let path = format!("{prefix}{name}");
                    // Consoles and Hadoop mark a folder with an empty object.
                    let is_marker = meta.size == 0
                        && (meta.location == self.place.child(prefix.trim_end_matches('/'))?.path
                            || name.ends_with("_$folder$"));
                    if ignored.contains(&path) || journal::is_journal(name) {
                        listing.leftovers.push(path);
                    } else if !is_hidden(name) && !is_marker && self.takes(&path) {
                        listing.files.push((path, meta.into()));
                    }
                }
                let names = found.common_prefixes.iter().filter_map(|path| path.filename());
                folders.extend(names.filter(|name| !is_hidden(name)).map(|name| format!("{prefix}{name}")));
            }
            folders
                .retain(|path| self.glob.as_ref().is_some_and(|(_, most)| depth < *most) || self.takes(path));
            if folders.is_empty() {
                listing.files.sort_by(|(a, _), (b, _)| a.cmp(b));
                return Ok(listing);
            }
            folders.sort();
            level = Vec::new();
            for (is_chosen, path) in choose(&folders)?.into_iter().zip(folders) {
                if is_chosen { &mut level } else { &mut listing.unlisted }.push(path);
            }
        }
        let error = Error::unsupported(format!("folders nest more than {MOST_DEPTH} deep"));
        Err(error.at(&self.place.name).with_hint("look for a link that leads back up"))
    }

    /// What the journals of a table hide, where the root is one of that table's partition folders.
    async fn ignored_from_above(&self) -> Result<HashSet<String>> {
        let (mut ignored, mut folder, mut prefix) = (HashSet::new(), self.place.clone(), String::new());
        while is_partition_folder(folder.file_name()) {
            prefix = format!("{}/{prefix}", folder.file_name());
            folder = folder.parent();
            // A user may be allowed one partition only.
            let Ok(found) = list(&folder).await else { break };
            let hidden = journal::ignored(&folder, &found.objects).await?;
            ignored.extend(hidden.iter().filter_map(|path| path.strip_prefix(&prefix)).map(str::to_owned));
        }
        Ok(ignored)
    }
}

async fn list(folder: &Place) -> Result<ListResult> {
    folder.store.list_with_delimiter(Some(&folder.path)).await.map_err(|error| folder.failed(error))
}
