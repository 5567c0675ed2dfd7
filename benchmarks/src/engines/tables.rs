//! The tables and queries.

use std::path::PathBuf;

use datafusion::prelude::{ParquetReadOptions, SessionContext};
use overhand_connectors::tpch_queries::{self, TABLES};
use overhand_datafusion::SessionContextExt;
use overhand_shuffle::Session;
use overhand_shuffle::sdk::{Output, SaveMode};

use crate::{Result, Settings};

pub(crate) struct Tables(PathBuf);

impl Tables {
    /// A Parquet file for each table, unless an earlier run has left it.
    pub(crate) async fn generate(settings: &Settings) -> Result<Self> {
        let tables = Self(std::path::absolute(settings.folder.join(format!("tpch-{}", settings.scale)))?);
        let session = Session::new(overhand_cli::registry())?;
        for table in TABLES {
            let rows = session.read(format!("tpch://{table}?scale={}", settings.scale)).await?;
            rows.write(Output::new(tables.path(table)).mode(SaveMode::Ignore)).await?;
        }
        Ok(tables)
    }

    fn path(&self, table: &str) -> String {
        self.0.join(format!("{table}.parquet")).to_string_lossy().into_owned()
    }

    pub(crate) async fn by_datafusion(&self, context: SessionContext) -> Result<SessionContext> {
        for table in TABLES {
            context.register_parquet(table, self.path(table), ParquetReadOptions::default()).await?;
        }
        Ok(context)
    }

    pub(crate) async fn by_overhand(&self, context: SessionContext) -> Result<SessionContext> {
        for table in TABLES {
            context.register_input(table, self.path(table)).await?;
        }
        Ok(context)
    }
}

/// Each query's name and text.
pub(crate) fn tpch(settings: &Settings) -> Vec<(String, String)> {
    (1..).map(|number: u32| number.to_string()).zip(tpch_queries::all(settings.scale)).collect()
}

/// A select list that needs every column of `table`.
pub(crate) async fn maxima(context: &SessionContext, table: &str) -> Result<String> {
    let schema = context.table_provider(table).await?.schema();
    Ok(Vec::from_iter(schema.fields().iter().map(|field| format!("max({})", field.name()))).join(", "))
}
