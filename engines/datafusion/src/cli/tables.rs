//! The tables of a run: those of `--table`, those that a statement names by their place, and standard input.

use std::io::{IsTerminal, stdin};
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use overhand_cli::terminal::{self, StandardInput};
use overhand_sdk::{Error, Location, Result};
use tokio::sync::OnceCell;

use super::Arguments;
use crate::OverhandTable;
use crate::error::from_engine;
use crate::installed::Installed;
use crate::locations::Located;
use crate::memory::drawing_on;

pub(super) struct Tables<'a> {
    pub(super) arguments: &'a Arguments,
    pub(super) context: &'a SessionContext,
    piped: OnceCell<StandardInput>,
}

impl<'a> Tables<'a> {
    pub(super) fn new(arguments: &'a Arguments, context: &'a SessionContext) -> Self {
        Self { arguments, context, piped: OnceCell::new() }
    }

    /// Registers those of `--table`, and gives the files that reading them writes.
    pub(super) async fn register(&self) -> Result<Vec<Location>> {
        let (context, mut side_outputs) = (self.context, Vec::new());
        let installed = Installed::of(&context.copied_config()).map_err(from_engine)?;
        let [tables, _] = self.arguments.inputs()?;
        for (name, mut input) in tables {
            let located = |error| from_engine(error).at(format_args!("table {name}"));
            self.resolve(&mut input.location).await?;
            for location in &mut input.more_locations {
                self.resolve(location).await?;
            }
            let input = drawing_on(&context.runtime_env().memory_pool, input);
            let table = OverhandTable::open(&installed.registry, input.clone()).await.map_err(located)?;
            side_outputs.extend(installed.registry.source_for_input(&input).await?.side_outputs(&input));
            table.warnings().into_iter().for_each(|warning| self.warn(warning));
            context.register_table(TableReference::from(&name), Arc::new(table)).map_err(located)?;
        }
        Ok(side_outputs)
    }

    pub(super) async fn plan(&self, statement: Statement) -> Result<LogicalPlan> {
        let mut located = Located::new(self.context, statement)?;
        for (_, location) in &mut located.places {
            self.resolve(location).await?;
        }
        located.plan(self.context, |warning| self.warn(warning)).await
    }

    /// Has `error` speak of standard input, not of its copy.
    pub(super) fn explain(&self, error: Error) -> Error {
        self.piped.get().into_iter().fold(error, |error, piped| piped.explain(error))
    }

    fn warn(&self, warning: String) {
        let warning = self.piped.get().into_iter().fold(warning, |own, piped| piped.reworded(&own));
        terminal::note(&format!("warning: {warning}"));
    }

    /// Puts the copy of standard input in the place of its name.
    async fn resolve(&self, location: &mut Location) -> Result<()> {
        if !StandardInput::is_named_by(location.as_str()) {
            return Ok(());
        }
        if self.arguments.reads_sql_from_standard_input() || stdin().is_terminal() {
            return Err(Error::invalid_argument("standard input has no rows for a table")
                .with_hint("pipe the rows in, and give the SQL with -c or --file"));
        }
        let folder = self.arguments.scratch.first().cloned().unwrap_or_else(std::env::temp_dir);
        *location = self.piped.get_or_try_init(|| StandardInput::keep(&folder)).await?.location();
        Ok(())
    }
}
