//! A connector's own data, in a form that can travel to another process.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// JSON held as text, so that formats which do not describe themselves can carry it too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct Payload(Arc<str>);

impl From<String> for Payload {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<Payload> for String {
    fn from(payload: Payload) -> Self {
        payload.0.as_ref().into()
    }
}

impl Payload {
    pub(crate) fn encode(value: &impl Serialize) -> Result<Self> {
        serde_json::to_string(value).map(Self::from).map_err(Error::external)
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        serde_json::from_str(&self.0).map_err(|cause| {
            Error::from_cause(ErrorKind::InvalidArgument, cause)
                .at(format_args!("this {what} comes from another connector"))
        })
    }
}
