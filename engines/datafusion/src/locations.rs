//! Tables that a statement names by their place, as in `FROM 'sales.csv'`.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::config::CatalogOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, Ident, ObjectName, ObjectNamePart, TableAlias, TableFactor, VisitMut, VisitorMut,
};
use overhand_sdk::{Error, Input, Location, Result};

use crate::OverhandTable;
use crate::error::from_engine;
use crate::installed::Installed;
use crate::memory::drawing_on;

/// A statement whose places have been given tables' names. A URL may hold a secret, so no plan shows it.
pub(crate) struct Located {
    statement: Statement,
    /// Each name, with its place as it was written.
    pub(crate) places: Vec<(String, Location)>,
}

impl Located {
    pub(crate) fn new(context: &SessionContext, mut statement: Statement) -> Result<Self> {
        let named = context.state().resolve_table_references(&statement).map_err(from_engine)?;
        let mut finder = Finder { context, named, places: Vec::new() };
        finder.statement(&mut statement);
        Ok(Self { statement, places: finder.places })
    }

    /// Opens the places for this statement alone, so that the next one sees their files as they are then.
    pub(crate) async fn plan(
        self,
        context: &SessionContext,
        mut warn: impl FnMut(String),
    ) -> Result<LogicalPlan> {
        let (installed, mut tables) =
            (Installed::of(&context.copied_config()).map_err(from_engine)?, Vec::new());
        for (name, location) in self.places {
            let input = drawing_on(&context.runtime_env().memory_pool, Input::new(location));
            let table = OverhandTable::open(&installed.registry, input).await.map_err(from_engine)?;
            table.warnings().into_iter().for_each(&mut warn);
            tables.push((name, Arc::new(table)));
        }
        let mut registered = Registered { context, names: Vec::new() };
        for (name, table) in tables {
            context.register_table(&name, table).map_err(from_engine)?;
            registered.names.push(name);
        }
        let plan = context.state().statement_to_plan(self.statement).await;
        drop(registered);
        plan.map_err(|error| with_known_tables(from_engine(error), context))
    }
}

struct Registered<'a> {
    context: &'a SessionContext,
    names: Vec<String>,
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        self.names.iter().for_each(|name| drop(self.context.deregister_table(name)));
    }
}

struct Finder<'a> {
    context: &'a SessionContext,
    /// The tables that the statement reads, without those that its `WITH` defines.
    named: Vec<TableReference>,
    places: Vec<(String, Location)>,
}

impl Finder<'_> {
    fn statement(&mut self, statement: &mut Statement) {
        match statement {
            Statement::Statement(inner) => drop(inner.visit(self)),
            Statement::Explain(explain) => self.statement(&mut explain.statement),
            Statement::CopyTo(copy) => match &mut copy.source {
                CopyToSource::Query(query) => drop(query.visit(self)),
                CopyToSource::Relation(name) => drop(self.rename(name)),
            },
            _ => {}
        }
    }

    /// If `name` is a place, replaces it and gives what the query may call it.
    fn rename(&mut self, name: &mut ObjectName) -> Option<String> {
        let [ObjectNamePart::Identifier(Ident { value, quote_style: Some('\''), .. })] = &name.0[..] else {
            return None;
        };
        let exists = |name: &str| self.context.table_exist(TableReference::bare(name)).unwrap_or(false);
        if exists(value) || !self.named.contains(&TableReference::bare(value.as_str())) {
            return None;
        }
        let location = Location::from(value);
        let stem = stem_of(&location);
        let is_free = |own: &String| {
            !exists(own)
                && self.named.iter().all(|named| named.table() != own)
                && self.places.iter().all(|(taken, _)| taken != own)
        };
        let table = match self.places.iter().find(|(_, known)| *known == location) {
            Some((table, _)) => table.clone(),
            None => {
                let table = (1..).map(|number| format!("{stem}_input{number}")).find(is_free)?;
                self.places.push((table.clone(), location));
                table
            }
        };
        *name = ObjectName::from(vec![Ident::new(table)]);
        Some(stem)
    }
}

impl VisitorMut for Finder<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias, args: None, .. } = factor
            && let Some(stem) = self.rename(name)
        {
            alias.get_or_insert(TableAlias {
                explicit: true,
                name: Ident::new(stem),
                columns: Vec::new(),
                at: None,
            });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<()> {
        if let ast::Statement::ExplainTable { table_name, .. } = statement {
            self.rename(table_name);
        }
        ControlFlow::Continue(())
    }
}

/// `sales`, of `2024/Sales.csv.gz`. It needs no quotes, since a cluster parses names again.
fn stem_of(location: &Location) -> String {
    let shown = location.to_string().to_lowercase();
    let last = shown.trim_end_matches('/').rsplit('/').next().and_then(|name| name.split('.').next());
    let stem = last.unwrap_or_default().replace(|own: char| !own.is_ascii_alphanumeric(), "_");
    if stem.starts_with(|own: char| own.is_ascii_alphabetic()) { stem } else { format!("_{stem}") }
}

/// The tables that a query can name without a schema, in order.
pub(crate) fn table_names(context: &SessionContext) -> Vec<String> {
    let config = context.copied_config();
    let CatalogOptions { default_catalog, default_schema, .. } = &config.options().catalog;
    let schema = context.catalog(default_catalog).and_then(|catalog| catalog.schema(default_schema));
    let mut names = schema.map(|schema| schema.table_names()).unwrap_or_default();
    names.sort();
    names
}

/// DataFusion says only that a table is not there.
fn with_known_tables(error: Error, context: &SessionContext) -> Error {
    let name = error.message().strip_prefix("table '").and_then(|rest| rest.strip_suffix("' not found"));
    let config = context.copied_config();
    let CatalogOptions { default_catalog, default_schema, .. } = &config.options().catalog;
    let Some(name) = name.map(|name| name.strip_prefix(&format!("{default_catalog}.")).unwrap_or(name))
    else {
        return error;
    };
    let name = name.strip_prefix(&format!("{default_schema}.")).unwrap_or(name);
    let error = Error::invalid_argument(format!("there is no table `{name}`"));
    match table_names(context) {
        known if known.is_empty() || name.contains('.') => {
            error.with_hint("put a file in single quotes, as in FROM 'sales.csv'")
        }
        known => error.with_hint(format!("the tables are: {}", known.join(", "))),
    }
}
