//! Where a dataset starts.

use overhand_sdk::{Input, Result, Table};

use super::Dataset;
use crate::plan::{Opening, Plan, Source};
use crate::session::Session;

impl Session {
    /// Opens a file, folder, glob or URL. Only its schema is read now.
    pub async fn read(&self, input: impl Into<Input>) -> Result<Dataset> {
        let mut input = input.into();
        self.limit(&mut input.memory);
        let names: Vec<String> = input.locations().map(ToString::to_string).collect();
        let found = self.0.registry.source_for_input(&input).await?;
        let opening = Some(Opening::new(&**found, &input));
        let table = self.0.registry.open(input.for_source(&**found)).await?;
        let source = Source { opening, ..Source::new(table, names.join(", ")) };
        Ok(Dataset { session: self.clone(), plan: Plan::of_source(source) })
    }

    /// The rows of `table`.
    pub fn table(&self, table: Table) -> Dataset {
        Dataset { session: self.clone(), plan: Plan::of_source(Source::new(table, "a table".to_owned())) }
    }
}
