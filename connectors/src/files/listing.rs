//! Finding the files that a location names.

use globset::{GlobBuilder, GlobMatcher};
use object_store::{ObjectMeta, ObjectStoreExt};
use overhand_sdk::{Error, ErrorKind, Location, Result};

use super::stores::Place;
use super::{StoredFile, Stores, journal};

const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];
/// Links can make folders nest without end.
const MOST_DEPTH: usize = 32;

/// What is straight inside a folder.
pub(super) struct Contents {
    /// The files that hold rows, by name.
    pub(super) files: Vec<(String, ObjectMeta)>,
    pub(super) folders: Vec<String>,
    /// The files that a journal hides, and the journals.
    pub(super) leftovers: Vec<String>,
}

/// As in Spark and Hive: `_SUCCESS`, `.crc` files and the like.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

pub(super) async fn contents(folder: &Place) -> Result<Contents> {
    let listed =
        folder.store.list_with_delimiter(Some(&folder.path)).await.map_err(|error| folder.failed(error))?;
    let ignored = journal::ignored(folder, &listed.objects).await?;
    let named =
        listed.objects.into_iter().filter_map(|meta| Some((meta.location.filename()?.to_owned(), meta)));
    let (leftovers, mut files): (Vec<_>, Vec<_>) =
        named.partition(|(name, _)| ignored.contains(name) || journal::is_journal(name));
    files.retain(|(name, _)| !is_hidden(name));
    let folders = listed.common_prefixes.iter().filter_map(|path| path.filename());
    Ok(Contents {
        files,
        folders: folders.filter(|name| !is_hidden(name)).map(str::to_owned).collect(),
        leftovers: leftovers.into_iter().map(|(name, _)| name).collect(),
    })
}

pub(super) async fn file_at(place: &Place) -> Result<Option<StoredFile>> {
    match &place.local {
        Some(path) if path.is_dir() => return Ok(None),
        Some(path) if path.exists() && !path.is_file() => {
            let error = Error::unsupported("this is a pipe or a device, which cannot be read twice");
            return Err(error
                .at(&place.name)
                .with_hint("save it as a file, or send it to standard input and read `-`"));
        }
        _ if place.path.is_root() => return Ok(None),
        _ => {}
    }
    match place.store.head(&place.path).await {
        Ok(meta) => Ok(Some(StoredFile::new(place.clone(), meta))),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(place.failed(error)),
    }
}

/// The files of `location`, by name. A name that exists is taken as it is, even if it looks like a glob.
pub(super) async fn list(stores: &Stores, location: &Location) -> Result<Vec<StoredFile>> {
    let text = location.as_str();
    let glob_start = text.find(GLOB_CHARACTERS);
    match stores.resolve(location) {
        Ok(place) => {
            if let Some(file) = file_at(&place).await? {
                return Ok(vec![file]);
            }
            let files = walk(&place, None, MOST_DEPTH).await?;
            if !files.is_empty() {
                return Ok(files);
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
    let folder = stores.resolve(&if folder.is_empty() { "." } else { folder }.into())?;
    let glob = GlobBuilder::new(pattern.trim_end_matches('/')).literal_separator(true).build();
    let glob = glob.map_err(|why| {
        Error::invalid_argument(format!("this is no valid glob: {}", why.kind())).at(location)
    })?;
    let depth = if pattern.contains("**") { MOST_DEPTH } else { pattern.matches('/').count() };
    let files = walk(&folder, Some(&glob.compile_matcher()), depth).await?;
    if files.is_empty() { Err(missing("no file matches this glob")) } else { Ok(files) }
}

/// The files under `root`. With a glob: those that match, and all in folders that match, looking
/// for matches no deeper than `search_depth`.
async fn walk(root: &Place, glob: Option<&GlobMatcher>, search_depth: usize) -> Result<Vec<StoredFile>> {
    let mut files = Vec::new();
    let mut pending = vec![(root.clone(), String::new(), 0, glob.is_none())];
    while let Some((folder, within_root, depth, takes_all)) = pending.pop() {
        if depth > MOST_DEPTH {
            let error = Error::unsupported(format!("folders nest more than {MOST_DEPTH} deep"));
            return Err(error.at(&root.name).with_hint("look for a link that leads back up"));
        }
        let matches =
            |name: &str| takes_all || glob.is_some_and(|glob| glob.is_match(format!("{within_root}{name}")));
        let found = contents(&folder).await?;
        for (name, meta) in found.files.into_iter().filter(|(name, _)| matches(name)) {
            files.push(StoredFile::new(folder.child(&name)?, meta));
        }
        for name in found.folders.into_iter().filter(|name| depth < search_depth || matches(name)) {
            if glob.is_none() && name.contains('=') {
                return Err(partition_folder(root, &name));
            }
            pending.push((folder.child(&name)?, format!("{within_root}{name}/"), depth + 1, matches(&name)));
        }
    }
    files.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(files)
}

/// Reading on would silently drop a column.
fn partition_folder(root: &Place, name: &str) -> Error {
    Error::unsupported(format!("the folder `{name}` holds a column in its name, which is not read"))
        .at(&root.name)
        .with_hint("to read the files without that column, add /** to the path")
}
