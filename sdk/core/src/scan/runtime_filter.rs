//! Filters that become known only while a query runs.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::arrow::array::ArrayRef;
use crate::arrow::buffer::BooleanBuffer;
use crate::{Error, Filter, Result};

type Test = dyn Fn(&ArrayRef) -> Result<BooleanBuffer> + Send + Sync;

/// Which values of a column an engine still has a use for, such as the keys on the other side of a join.
/// A source may leave out the rows that fail its [`outline`](Self::outline) or its [`test`](Self::test), and need not.
#[derive(Clone)]
#[doc(alias("DynamicFilter"))]
pub struct RuntimeFilter {
    column: String,
    outline: Filter,
    /// A request that holds it may cross a `catch_unwind`, and a test only reads.
    test: Arc<AssertUnwindSafe<Box<Test>>>,
}

impl RuntimeFilter {
    /// `outline` may name no other column than `column`. Both it and `test` must pass every value that is wanted.
    pub fn new(
        column: impl Into<String>,
        outline: Filter,
        test: impl Fn(&ArrayRef) -> Result<BooleanBuffer> + Send + Sync + 'static,
    ) -> Self {
        Self { column: column.into(), outline, test: Arc::new(AssertUnwindSafe(Box::new(test))) }
    }

    /// One of the request's columns.
    pub fn column(&self) -> &str {
        &self.column
    }

    /// As much of it as a few constants can say. It is for statistics and for servers.
    pub fn outline(&self) -> &Filter {
        &self.outline
    }

    /// Whether each of the column's `values` may be wanted. They must have the type that the table gives them.
    pub fn test(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let passes = (self.test.0)(values)?;
        match passes.len() == values.len() {
            true => Ok(passes),
            false => Err(Error::invalid_argument("a runtime filter must give one answer for each value")),
        }
    }
}

impl fmt::Debug for RuntimeFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RuntimeFilter").field(&self.outline).finish()
    }
}
