//! How a source was opened: what tells one read from another, and the files that reading it writes.

use overhand_sdk::{DataSource, Input, Location};
use overhand_shuffle_storage::internal::Digest;

#[derive(Clone)]
pub(crate) struct Opening {
    /// Of all of the input. It has secrets in it, so it stays in this process.
    pub(crate) whole: Digest,
    /// The same without secrets, which also change while the rows do not.
    pub(crate) public: Digest,
    pub(crate) side_outputs: Vec<Location>,
}

impl Opening {
    pub(crate) fn new(source: &dyn DataSource, input: &Input) -> Self {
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
