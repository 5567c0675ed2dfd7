//! The values of many keys, in one round trip.

use overhand_sdk::{Error, Result};
use redis::{Pipeline, Value, cmd};

use super::connection::Connection;
use super::reply::Reply;

/// The server's types of value that a key is read as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyType {
    Hash,
    String,
    List,
    Set,
    SortedSet,
}

/// By the names that `TYPE` gives.
pub(super) const KEY_TYPES: [(&str, KeyType); 5] = [
    ("hash", KeyType::Hash),
    ("string", KeyType::String),
    ("list", KeyType::List),
    ("set", KeyType::Set),
    ("zset", KeyType::SortedSet),
];

impl KeyType {
    pub(super) fn name(self) -> &'static str {
        KEY_TYPES.iter().find(|(_, own)| *own == self).map_or("", |(name, _)| name)
    }
}

/// A key or the id of a stream's entry, and what the server gave for it.
pub(super) struct Entry {
    pub(super) key: Vec<u8>,
    pub(super) value: Reply,
}

impl Entry {
    /// A hash's fields and their values, or a sorted set's members and their scores.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut texts = self.value.texts();
        std::iter::from_fn(move || Some((texts.next()?.unwrap_or_default(), texts.next()?)))
    }

    pub(super) fn bytes(&self) -> usize {
        self.key.len() + self.value.len()
    }
}

/// How much of each value is fetched.
#[derive(Clone, PartialEq)]
pub(super) enum Extent {
    Whole,
    /// Of a hash, in this order.
    Fields(Vec<String>),
    Nothing,
}

pub(super) struct Fetcher {
    pub(super) connection: Connection,
    pub(super) key_type: KeyType,
    pub(super) extent: Extent,
    pub(super) skips_other_types: bool,
}

impl Fetcher {
    /// A key that has gone since it was found is left out.
    pub(super) async fn fetch(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Entry>> {
        let mut commands = Pipeline::with_capacity(keys.len());
        for key in &keys {
            match (&self.extent, self.key_type) {
                (Extent::Nothing, _) => commands.cmd("TYPE").arg(key),
                (Extent::Fields(names), _) => commands.cmd("HMGET").arg(key).arg(names),
                (_, KeyType::Hash) => commands.cmd("HGETALL").arg(key),
                (_, KeyType::String) => commands.cmd("GET").arg(key),
                (_, KeyType::List) => commands.cmd("LRANGE").arg(key).arg(0).arg(-1),
                (_, KeyType::Set) => commands.cmd("SMEMBERS").arg(key),
                (_, KeyType::SortedSet) => commands.cmd("ZRANGE").arg(key).arg(0).arg(-1).arg("WITHSCORES"),
            };
        }
        let (mut entries, mut doubtful) = (Vec::with_capacity(keys.len()), Vec::new());
        for (key, value) in keys.into_iter().zip(self.connection.replies(&commands).await?) {
            match value.status() {
                _ if value.is_error() => match value.value().and_then(Value::extract_error) {
                    Err(error) if error.code() != Some("WRONGTYPE") => {
                        return Err(self.connection.server.failed(error));
                    }
                    _ => self.pass_over(&key).await?,
                },
                Some(b"none") => {}
                Some(found) if found != self.key_type.name().as_bytes() => self.pass_over(&key).await?,
                _ if value.is_nothing() => {}
                // The hash lacks these fields, or there is no hash.
                _ if value.is_array() && value.texts().all(|text| text.is_none()) => {
                    doubtful.push(Entry { key, value })
                }
                _ => entries.push(Entry { key, value }),
            }
        }
        let mut commands = Pipeline::new();
        doubtful.iter().for_each(|entry| _ = commands.cmd("EXISTS").arg(&entry.key));
        for (entry, exists) in doubtful.into_iter().zip(self.connection.ask_all(&commands).await?) {
            let exists = exists.extract_error().map_err(|error| self.connection.server.failed(error))?;
            entries.extend((exists != Value::Int(0)).then_some(entry));
        }
        Ok(entries)
    }

    /// An error for a key of another type, unless those are skipped.
    async fn pass_over(&self, key: &[u8]) -> Result<()> {
        if self.skips_other_types {
            return Ok(());
        }
        let (found, wanted): (String, _) =
            (self.connection.ask(cmd("TYPE").arg(key)).await?, self.key_type.name());
        Err(Error::invalid_data(format!("the key `{}` is a {found}, and not a {wanted}", key.escape_ascii()))
            .at(&self.connection.server.name)
            .with_hint(format!("narrow the pattern, or set the options type={wanted} and other_types=skip")))
    }
}
