//! One column of a sort order.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A column and a direction. As in Spark, nulls come first ascending and last descending.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SortKey {
    /// The column's name.
    pub column: String,
    /// Whether large values come first.
    pub descending: bool,
    /// Whether nulls come before all values.
    pub nulls_first: bool,
}

impl SortKey {
    /// Smallest first.
    pub fn asc(column: impl Into<String>) -> Self {
        Self { column: column.into(), descending: false, nulls_first: true }
    }

    /// Largest first.
    pub fn desc(column: impl Into<String>) -> Self {
        Self { column: column.into(), descending: true, nulls_first: false }
    }

    /// Puts nulls first or last, whatever the direction.
    #[must_use]
    pub fn with_nulls_first(self, nulls_first: bool) -> Self {
        Self { nulls_first, ..self }
    }
}

/// A bare name sorts ascending.
impl From<&str> for SortKey {
    fn from(column: &str) -> Self {
        Self::asc(column)
    }
}

/// Reads `name`, `name:asc` or `name:desc`.
impl FromStr for SortKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.rsplit_once(':') {
            Some((column, way)) if way.eq_ignore_ascii_case("desc") => Self::desc(column),
            Some((column, way)) if way.eq_ignore_ascii_case("asc") => Self::asc(column),
            _ => Self::asc(text),
        })
    }
}

impl fmt::Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.column)?;
        f.write_str(match (self.descending, self.nulls_first) {
            (false, true) => "",
            (false, false) => " nulls last",
            (true, false) => " desc",
            (true, true) => " desc nulls first",
        })
    }
}
