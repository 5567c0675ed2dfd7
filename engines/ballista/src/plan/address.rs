//! A table's or sink's place, as it may travel: with no credential, and the same from any folder.

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion_proto::protobuf;
use overhand_sdk::{DataSource, Error, Location, Options, Registry, Result};
use prost::Message;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Serialize, Deserialize)]
pub(super) struct TableAddress {
    pub(super) locations: Vec<String>,
    pub(super) format: String,
    options: Vec<(String, String)>,
}

fn refused(what: String) -> Error {
    Error::invalid_argument(format!("{what}, and none may travel to a cluster")).with_hint(
        "leave it out, and set it in the environment of this process, the scheduler and each executor",
    )
}

impl TableAddress {
    pub(super) fn new<'a>(
        source: &dyn DataSource,
        locations: impl Iterator<Item = &'a Location>,
        options: &Options,
    ) -> Result<Self> {
        if let Some((name, _)) = options.iter().find(|(name, _)| source.is_secret(name)) {
            return Err(refused(format!("the option `{name}` is a credential")));
        }
        Ok(Self {
            locations: locations.map(|location| portable(source, location)).collect::<Result<_>>()?,
            format: source.name().to_owned(),
            options: options.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        })
    }

    pub(super) fn options(&self) -> Options {
        self.options.iter().cloned().collect()
    }

    pub(super) fn first(&self) -> Location {
        self.locations.first().map_or("", String::as_str).into()
    }
}

/// The folder or URL of a store, as it may travel.
pub(crate) fn portable_place(location: &Location, registry: &Registry) -> Result<String> {
    portable(&overhand_shuffle::Checkpoints::new(registry), location)
}

fn portable(source: &dyn DataSource, location: &Location) -> Result<String> {
    let Some((scheme, rest)) = location.scheme().and_then(|_| location.as_str().split_once("://")) else {
        let path = std::path::absolute(location.as_str()).map_err(|error| Error::from(error).at(location))?;
        return Ok(path.to_string_lossy().into_owned());
    };
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_web = ["http", "https"].contains(&&*scheme.to_lowercase());
    // What `Location` shows lacks only the user and password, and the query. A web address's query may sign it.
    let authority = address.split('/').next().unwrap_or(address);
    let has_user = location.to_string() != format!("{scheme}://{address}");
    let has_secret = (has_user
        && (is_web || authority.split('@').next().is_some_and(|user| user.contains(':'))))
        || (is_web && !query.is_empty())
        || url::form_urlencoded::parse(query.as_bytes()).any(|(name, _)| source.is_secret(&name));
    match has_secret {
        true => Err(refused(format!("the URL of {location} may hold a credential"))),
        false if scheme.eq_ignore_ascii_case("memory") => {
            Err(Error::invalid_argument(format!("{location} exists only in this process")))
        }
        false => Ok(location.as_str().to_owned()),
    }
}

/// A schema within a message.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Serialize, Deserialize)]
pub(super) struct Columns(Vec<u8>);

impl Columns {
    pub(super) fn new(schema: &Schema) -> Result<Self> {
        Ok(Self(protobuf::Schema::try_from(schema).map_err(Error::external)?.encode_to_vec()))
    }

    pub(super) fn schema(&self) -> Result<SchemaRef> {
        let stored = protobuf::Schema::decode(self.0.as_slice()).map_err(Error::external)?;
        Ok(Schema::try_from(&stored).map_err(Error::external)?.into())
    }
}
