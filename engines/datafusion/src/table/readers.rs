//! Finding the tables of a session that a write changes.

use std::path::PathBuf;

use datafusion::catalog::{MemorySchemaProvider, Session};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use overhand_sdk::Location;
use overhand_shuffle::real_path;

use super::OverhandTable;
use crate::scan::Invalidator;

/// Up to its first wildcard. A URL is taken for a path too, which serves to compare it with another.
fn fixed_part(location: &Location) -> PathBuf {
    let fixed = location.split_glob().map_or(location.as_str(), |(folder, _)| folder);
    real_path(&if fixed.is_empty() { "." } else { fixed }.into()).unwrap_or_else(|| fixed.into())
}

/// One for each table that reads `location`, a part of it, or a folder around it.
pub(super) async fn readers_of(location: &Location, state: &dyn Session) -> Result<Vec<Invalidator>> {
    let Some(state) = state.as_any().downcast_ref::<SessionState>() else { return Ok(Vec::new()) };
    let (catalogs, written, mut readers) = (state.catalog_list(), fixed_part(location), Vec::new());
    let overlaps = |read: PathBuf| read.starts_with(&written) || written.starts_with(&read);
    for catalog in catalogs.catalog_names().iter().filter_map(|name| catalogs.catalog(name)) {
        let schemas = Vec::from_iter(catalog.schema_names().iter().filter_map(|name| catalog.schema(name)));
        // Any other kind may ask a server for each table.
        for schema in schemas.iter().filter(|schema| schema.is::<MemorySchemaProvider>()) {
            for name in schema.table_names() {
                let table = schema.table(&name).await?;
                let ours = table.as_ref().and_then(|table| table.downcast_ref::<OverhandTable>());
                let reads_it = |table: &&OverhandTable| {
                    table.origin().is_some_and(|(input, _)| input.locations().map(fixed_part).any(overlaps))
                };
                readers.extend(ours.filter(reads_it).map(OverhandTable::invalidator));
            }
        }
    }
    Ok(readers)
}
