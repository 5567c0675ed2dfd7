//! Options as users type them, checked once when a table or sink is opened.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::names::unknown_name;
use crate::{Error, Result};

/// Text keys and values. A source parses them into its own typed settings.
///
/// Values may be secrets, so `Debug` and errors show only the keys.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    /// Sets `key`, in any letter case, to `value`.
    pub fn set(&mut self, key: impl AsRef<str>, value: impl ToString) {
        self.0.insert(key.as_ref().to_lowercase(), value.to_string());
    }

    /// The value of `key`, as it was given.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Every key and its value, which may be a secret.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The value of `key`, parsed. The error names the option.
    pub fn parse<T: FromStr<Err: fmt::Display>>(&self, key: &str) -> Result<Option<T>> {
        let invalid = |why: T::Err| {
            let expected = match std::any::type_name::<T>() {
                "bool" => "true or false".to_owned(),
                "u32" | "u64" | "usize" => "a whole number, not below 0".to_owned(),
                name if name.contains("NonZero") => "at least 1, and whole".to_owned(),
                _ => return Error::invalid_argument(format!("option `{key}`: {why}")),
            };
            Error::invalid_argument(format!("option `{key}` must be {expected}"))
        };
        self.get(key).map(str::parse).transpose().map_err(invalid)
    }

    /// Refuses any key outside `known`, and names the nearest known one.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        match self.0.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(unknown_name("option", key, known.iter().copied())),
            None => Ok(()),
        }
    }
}

impl<K: AsRef<str>, V: ToString> FromIterator<(K, V)> for Options {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut options = Self::default();
        for (key, value) in pairs {
            options.set(key, value);
        }
        options
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
