//! What the stream sources share.

use std::sync::Mutex;

use overhand_sdk::{Error, Options, Result};

use crate::sync::lock;

/// What to do about rows that went before they were read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DataLoss {
    Fail,
    Skip,
}

impl DataLoss {
    pub(crate) fn of(options: &Options) -> Result<Self> {
        match options.get("on_data_loss") {
            None | Some("fail") => Ok(Self::Fail),
            Some("skip") => Ok(Self::Skip),
            Some(_) => Err(Error::invalid_argument("option `on_data_loss` must be fail or skip")),
        }
    }
}

/// The warnings that have not been told yet.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub(crate) fn push(&self, warning: String) {
        const MAX_UNTOLD: usize = 1000;
        let untold = &mut *lock(&self.0);
        if untold.len() < MAX_UNTOLD && !untold.contains(&warning) {
            untold.push(warning);
        }
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// `options`, with those of the URL's parameters that they do not override. Each must be `known`.
#[cfg(any(
    feature = "cassandra",
    feature = "kafka",
    feature = "mongodb",
    feature = "mysql",
    feature = "rate",
    feature = "redis",
    feature = "socket"
))]
pub(crate) fn with_parameters(
    location: &overhand_sdk::Location,
    options: &Options,
    known: &[&str],
) -> Result<Options> {
    let query = location.as_str().split_once('?').map_or("", |(_, query)| query);
    // Unlike in a form, a + is itself: patterns and zone offsets have them.
    let query = query.replace('+', "%2B");
    let mut all: Options = url::form_urlencoded::parse(query.as_bytes()).collect();
    all.allow_only(known).map_err(|error| error.at(location))?;
    options.iter().for_each(|(key, value)| all.set(key, value));
    Ok(all)
}

#[cfg(any(feature = "rate", feature = "socket"))]
pub(crate) fn not_a_table(name: &str) -> Error {
    Error::unsupported(format!("`{name}` is a stream, and has no end"))
        .with_hint("read it as one, as with --stream")
}
