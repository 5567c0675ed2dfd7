//! Where data lives.

use std::fmt;
use std::path::{Path, PathBuf};

/// A path, glob or URL, as the user gave it.
///
/// `Display` and `Debug` leave out a URL's credentials and query, which may hold secrets.
///
/// ```
/// let location = overhand_sdk::Location::from("s3://key:secret@bucket/a.csv?token=x");
/// assert_eq!(location.scheme(), Some("s3"));
/// assert_eq!(location.extension(), Some("csv"));
/// assert_eq!(location.to_string(), "s3://bucket/a.csv");
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location(String);

impl Location {
    /// The whole text, secrets included.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What stands before `://`, if this is a URL.
    pub fn scheme(&self) -> Option<&str> {
        let (scheme, _) = self.0.split_once("://")?;
        let allowed = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        (scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && scheme.chars().all(allowed))
            .then_some(scheme)
    }

    /// What follows the last dot of the last name, before any `.gz` or `.zst`. A trailing `/` marks
    /// a folder, which has none.
    pub fn extension(&self) -> Option<&str> {
        let name = self.host_and_path().rsplit('/').next()?;
        let name = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(name);
        Some(name.rsplit_once('.')?.1)
    }

    /// A glob's folder, and the pattern within it. `None` if it has no wildcard.
    #[doc(hidden)]
    pub fn split_glob(&self) -> Option<(&str, &str)> {
        let wildcard = self.0.find(['*', '?', '[', '{'])?;
        Some(self.0.split_at(self.0[..wildcard].rfind('/').map_or(0, |slash| slash + 1)))
    }

    fn host_and_path(&self) -> &str {
        let Some(scheme) = self.scheme() else {
            return &self.0;
        };
        let rest = &self.0[scheme.len() + "://".len()..];
        fn without_query(text: &str) -> &str {
            text.split('?').next().unwrap_or(text)
        }
        // A password may hold an unescaped `/` or `?`, so the authority's end is no safe place to stop.
        let (shown, authority) = (without_query(rest), rest.split(['/', '?']).next().unwrap_or(rest));
        let is_cut_at_query =
            authority.contains(':') && authority.len() == shown.len() && !shown.contains('@');
        let searched = if is_cut_at_query { rest } else { shown };
        match searched.rfind('@') {
            Some(at) if authority.contains([':', '@']) => without_query(&searched[at + 1..]),
            _ => shown,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(scheme) = self.scheme() {
            write!(f, "{scheme}://")?;
        }
        f.write_str(self.host_and_path())
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}

impl From<&str> for Location {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<String> for Location {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&String> for Location {
    fn from(text: &String) -> Self {
        Self(text.clone())
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        Self(path.to_string_lossy().into_owned())
    }
}

impl From<&PathBuf> for Location {
    fn from(path: &PathBuf) -> Self {
        path.as_path().into()
    }
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        path.as_path().into()
    }
}
