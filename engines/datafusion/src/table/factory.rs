//! `CREATE EXTERNAL TABLE … STORED AS`, for one source of the registry.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{not_impl_err, plan_datafusion_err};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;
use overhand_sdk::{Input, Registry, async_trait};

use super::OverhandTable;
use crate::error::to_engine;
use crate::memory::drawing_on;

#[derive(Debug)]
pub(crate) struct TableFactory {
    pub(crate) registry: Registry,
    pub(crate) format: String,
}

/// DataFusion puts `format.` before each name, and its users know one of ours by another.
pub(crate) fn option_name(key: &str) -> &str {
    match key.strip_prefix("format.").unwrap_or(key) {
        "has_header" => "header",
        name => name,
    }
}

const JSON: &str = "json";

fn is_for_stock_json(key: &str) -> bool {
    ["compression", "compression_level", "newline_delimited", "schema_infer_max_rec"]
        .contains(&option_name(key))
}

#[async_trait]
impl TableProviderFactory for TableFactory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let unkept = [
            ("UNBOUNDED", command.unbounded),
            ("WITH ORDER", !command.order_exprs.is_empty()),
            ("a key or other constraint", !command.constraints.is_empty()),
            ("DEFAULT", !command.column_defaults.is_empty()),
        ];
        // Programs were written for DataFusion's own JSON tables, which take these clauses and other options.
        let is_json = self.format == JSON;
        if is_json
            && (unkept.iter().any(|(_, is_given)| *is_given)
                || command.options.keys().any(|key| is_for_stock_json(key)))
        {
            return DefaultTableFactory::new().create(state, command).await;
        }
        if let Some((clause, _)) = unkept.iter().find(|(_, is_given)| *is_given) {
            return not_impl_err!("a table stored as {} cannot have {clause}: leave it out", self.format);
        }
        let (first, more) =
            command.locations.split_first().ok_or_else(|| plan_datafusion_err!("give a LOCATION"))?;
        let mut input = more.iter().fold(Input::new(first), Input::and).format(&self.format);
        input.options = command.options.iter().map(|(key, value)| (option_name(key), value)).collect();
        // They also read what an INSERT adds as lines.
        if is_json && input.options.get("array").is_none() {
            input.options.set("array", false);
        }
        input.schema = Some(command.schema.inner().clone()).filter(|schema| !schema.fields().is_empty());
        let input = drawing_on(&state.runtime_env().memory_pool, input);
        let table =
            OverhandTable::open_partitioned(&self.registry, input, command.table_partition_cols.clone());
        Ok(Arc::new(table.await.map_err(to_engine)?))
    }
}
