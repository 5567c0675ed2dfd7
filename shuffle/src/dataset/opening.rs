//! How a source was opened: what tells one read from another, and the files that reading it writes.

use std::path::{Component, Path, PathBuf};

use overhand_sdk::{DataSource, Error, Input, Location, Result};

use super::Dataset;
use crate::digest::Digest;

#[derive(Clone)]
pub(super) struct Opening {
    /// Of all of the input. It has secrets in it, so it stays in this process.
    pub(super) whole: Digest,
    /// The same without secrets, which also change while the rows do not.
    pub(super) public: Digest,
    side_outputs: Vec<Location>,
}

impl Opening {
    pub(super) fn new(source: &dyn DataSource, input: &Input) -> Self {
        let digest = |location: &dyn Fn(&Location) -> Digest, counts: &dyn Fn(&str) -> bool| {
            let options = Vec::from_iter(input.options.iter().filter(|(key, _)| counts(key)));
            let locations = Vec::from_iter(input.locations().map(location));
            Digest::of((source.name(), locations, options, input.schema.as_deref()))
        };
        let is_public = |name: &str| !source.is_secret(name);
        let without_secrets = |location: &Location| {
            let query =
                location.scheme().and(location.as_str().rsplit_once('?')).map_or("", |(_, query)| query);
            // What has an `@` after it may be the end of a password.
            let pairs =
                query.split('&').filter(|_| !query.contains('@')).filter_map(|pair| pair.split_once('='));
            Digest::of((location.to_string(), Vec::from_iter(pairs.filter(|(name, _)| is_public(name)))))
        };
        Self {
            whole: digest(&|location| Digest::of(location.as_str()), &|_| true),
            public: digest(&without_secrets, &is_public),
            side_outputs: source.side_outputs(input),
        }
    }
}

/// With links followed, as far as it exists. `None` for what is not local.
fn real_path(location: &Location) -> Option<PathBuf> {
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
