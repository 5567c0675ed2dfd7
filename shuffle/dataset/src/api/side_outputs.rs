//! Keeping the files that reading a source writes, such as its rejects, out of a job's output.

use std::path::{Component, Path, PathBuf};

use overhand_sdk::{Error, Location, Result};

use super::Dataset;

/// With links followed, as far as it exists. `None` for what is not local.
pub fn real_path(location: &Location) -> Option<PathBuf> {
    let path = match location.scheme() {
        None => location.as_str(),
        Some(_) => location.as_str().strip_prefix("file://")?,
    };
    let step = |mut real: PathBuf, name: Component| {
        match name {
            Component::ParentDir => drop(real.pop()),
            name => real.push(name),
        }
        real.canonicalize().unwrap_or(real)
    };
    Some(std::path::absolute(path).ok()?.components().fold(PathBuf::new(), step))
}

/// Fails if writing `output` would replace one of the `files` that reading a source writes, or take it for a part.
pub fn check_side_outputs(files: &[Location], output: &Location) -> Result<()> {
    let Some(target) = real_path(output) else { return Ok(()) };
    let is_hidden = |path: &Path| path.iter().any(|name| name.to_string_lossy().starts_with(['_', '.']));
    let mut written = files.iter().filter_map(real_path);
    match written.find(|file| file.strip_prefix(&target).is_ok_and(|within| !is_hidden(within))) {
        Some(file) => {
            let relation = if file == target { "is" } else { "is inside" };
            let message = format!("the rejects file {} {relation} the output {output}", file.display());
            Err(Error::invalid_argument(message).with_hint("give the rejects a path of their own"))
        }
        None => Ok(()),
    }
}

impl Dataset {
    /// Fails if writing `output` would clash with a file that reading one of its sources writes.
    #[doc(hidden)]
    pub fn check_side_outputs(&self, output: &Location) -> Result<()> {
        let files = self.plan.sources().filter_map(|source| source.opening).flat_map(|own| own.side_outputs);
        check_side_outputs(&Vec::from_iter(files), output)
    }
}
