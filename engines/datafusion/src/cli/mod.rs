//! The `overhand-sql` command, which `overhand-cluster` shares. It is no public interface.

mod arguments;
mod command;
mod print;
mod rejects;
mod report;
mod stream;

use std::io::{IsTerminal, stdin};
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::config::CatalogOptions;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use overhand_cli::terminal::{self, unless_interrupted};
use overhand_sdk::futures::FutureExt;
use overhand_sdk::{Error, ErrorKind, Location, Output, Registry, Result};
use overhand_shuffle::{MemoryBudget, ShuffleConfig, ShuffleManager, SortShuffleManager, bytes_for_tasks};

pub use arguments::{Arguments, Progress};
pub use command::{main, sql_main};
use report::Report;

use crate::background::cleaned_up;
use crate::error::from_engine;
use crate::installed::Installed;
use crate::memory::drawing_on;
use crate::{DataFrameExt, Overhand, OverhandTable, WithOverhand};

/// Runs the statements in this process.
pub async fn run_here(arguments: &Arguments, registry: Registry) -> Result<()> {
    arguments.check_for_one_process()?;
    let memory = MemoryBudget::new(usize::try_from(arguments.memory.as_u64()).unwrap_or(usize::MAX))?.limit();
    let memory = memory - bytes_for_tasks(arguments.threads());
    let mut config = ShuffleConfig::default();
    if !arguments.scratch.is_empty() {
        config = config.with_scratch(&arguments.scratch);
    }
    let manager = Arc::new(SortShuffleManager::new(config)?);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(memory)))
        .with_temp_file_path(manager.index_resolver().private_folder());
    let partitions = arguments.partitions.map_or(arguments.threads(), |partitions| partitions as usize);
    let mut config = SessionConfig::new().with_information_schema(true).with_target_partitions(partitions);
    // Each partition of a sort sets this aside at its start, which must not use up a small pool.
    let for_merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *for_merging = (memory / 8 / partitions).min(*for_merging);
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc().map_err(from_engine)?);
    let context = context.with_overhand(Overhand::new(registry).with_shuffle_manager(manager.clone()));
    let outcome = run(arguments, context.map_err(from_engine)?).await;
    let outcome = outcome.map_err(|error| match error.kind() {
        ErrorKind::ResourceExhausted if error.hint().is_none() => {
            error.with_hint("give more --memory, or fewer --partitions")
        }
        _ => error,
    });
    // A dropped query's tasks may still hold files, and the process will not wait for them.
    if let Err(error) = manager.stop().await {
        terminal::note(&format!("warning: {error}"));
    }
    outcome
}

/// Runs the statements in `context`, and waits for the clean-up after them.
pub async fn run(arguments: &Arguments, context: SessionContext) -> Result<()> {
    let (statements, output) = (statements(arguments)?, arguments.output()?);
    if !arguments.streaming.stream.is_empty() {
        return run_stream(arguments, &context, statements, output).await;
    }
    let mut report = Report::new(statements.len());
    context.state_ref().write().config_mut().set_extension(report.progress.clone());
    let outcome = unless_interrupted(async {
        let rejects = register_tables(arguments, &context).await?;
        let copied_to = statements.iter().filter_map(|statement| match statement {
            Statement::CopyTo(copy) => Some(Location::from(&copy.target)),
            _ => None,
        });
        for target in copied_to.chain(output.iter().map(|output| output.location.clone())) {
            overhand_shuffle::check_side_outputs(&rejects, &target)?;
        }
        let (count, _note_on_drop) = (statements.len(), rejects::Watched::from_now(rejects));
        for (statement, number) in statements.into_iter().zip(1..) {
            report.start_statement();
            let is_last = number == count;
            execute(arguments, output.as_ref(), &context, statement, is_last).await?;
            report.settle(!is_last || output.is_none()).map_or(Ok(()), Err)?;
        }
        Ok(())
    });
    let outcome = outcome.await;
    // A commit that has begun goes on until it ends, or until another signal.
    let _ = unless_interrupted(cleaned_up().map(Ok)).await;
    outcome.or_else(|error| report.stopped_by(error))
}

/// The statements before the last prepare it, such as with views.
async fn run_stream(
    arguments: &Arguments,
    context: &SessionContext,
    mut statements: Vec<Statement>,
    output: Option<Output>,
) -> Result<()> {
    let options =
        arguments.streaming.options(output.is_some(), arguments.progress, arguments.history.as_deref())?;
    let (mut rejects, [_, streams]) = (register_tables(arguments, context).await?, arguments.inputs()?);
    rejects.extend(arguments.streaming.register(context, streams).await?);
    output.iter().try_for_each(|output| overhand_shuffle::check_side_outputs(&rejects, &output.location))?;
    let Some(last) = statements.pop() else { return Ok(()) };
    for statement in statements {
        execute(arguments, output.as_ref(), context, statement, false).await?;
    }
    let plan = context.state().statement_to_plan(last.clone()).await;
    let frame = match plan.map_err(|error| with_known_tables(from_engine(error), context))? {
        LogicalPlan::DescribeTable(_) => {
            return execute(arguments, output.as_ref(), context, last, false).await;
        }
        plan => DataFrame::new(context.state(), plan),
    };
    let format = arguments.to_format.clone().or(arguments.to.as_ref().map(|_| "csv".to_owned()));
    let printed = format.map(|format| (format, arguments.to_option.iter().cloned().collect()));
    stream::run(frame, output, printed, options).await
}

fn statements(arguments: &Arguments) -> Result<Vec<Statement>> {
    let no_sql = || {
        Error::invalid_argument("there is no SQL to run")
            .with_hint("give it with -c \"SELECT …\" or --file FILE")
    };
    let text = match arguments.file.as_deref().filter(|file| file.as_os_str() != "-") {
        Some(file) => std::fs::read_to_string(file).map_err(|error| Error::from(error).at(file.display()))?,
        None if !arguments.command.is_empty() => arguments.command.join("\n;"),
        None if stdin().is_terminal() => return Err(no_sql()),
        None => std::io::read_to_string(stdin()).map_err(|error| Error::from(error).at("standard input"))?,
    };
    let statements = DFParser::parse_sql(text.trim_start_matches('\u{FEFF}')).map_err(from_engine)?;
    if statements.is_empty() { Err(no_sql()) } else { Ok(statements.into()) }
}

/// Gives the files that reading the tables writes.
async fn register_tables(arguments: &Arguments, context: &SessionContext) -> Result<Vec<Location>> {
    let mut side_outputs = Vec::new();
    let installed = Installed::of(&context.copied_config()).map_err(from_engine)?;
    let [tables, _] = arguments.inputs()?;
    for (name, input) in tables {
        let located = |error| from_engine(error).at(format_args!("table {name}"));
        let input = drawing_on(&context.runtime_env().memory_pool, input);
        let table = OverhandTable::open(&installed.registry, input.clone()).await.map_err(located)?;
        side_outputs.extend(installed.registry.source_for_input(&input).await?.side_outputs(&input));
        table.warnings().iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
        context.register_table(TableReference::from(&name), Arc::new(table)).map_err(located)?;
    }
    Ok(side_outputs)
}

async fn execute(
    arguments: &Arguments,
    output: Option<&Output>,
    context: &SessionContext,
    statement: Statement,
    is_last: bool,
) -> Result<()> {
    let plan = context.state().statement_to_plan(statement).await;
    let plan = plan.map_err(|error| with_known_tables(from_engine(error), context))?;
    let is_query = !matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_))
        && !plan.schema().fields().is_empty();
    let is_exported = is_last && (arguments.to.is_some() || arguments.to_format.is_some());
    if is_exported && !is_query {
        return Err(Error::invalid_argument("the last statement gives no rows to write")
            .with_hint("end with a query"));
    }
    let frame = context.execute_logical_plan(plan).await.map_err(from_engine)?;
    if let Some(output) = output.filter(|_| is_exported) {
        return frame.write_to(output.clone()).await.map(drop).map_err(from_engine);
    }
    if frame.schema().fields().is_empty() {
        return Ok(());
    }
    let batches = frame.execute_stream().await.map_err(from_engine)?;
    // Standard output that carries data must carry nothing else.
    let carries_data = output.is_none() && (arguments.to.is_some() || arguments.to_format.is_some());
    match (is_exported, carries_data) {
        (true, _) => {
            let options = arguments.to_option.iter().cloned().collect();
            print::encoded(batches, arguments.to_format.as_deref().unwrap_or("csv"), &options).await
        }
        (false, true) => print::nothing(batches).await,
        (false, false) => print::table(batches).await,
    }
}

/// DataFusion says only that a table is not there.
fn with_known_tables(error: Error, context: &SessionContext) -> Error {
    let name = error.message().strip_prefix("table '").and_then(|rest| rest.strip_suffix("' not found"));
    let config = context.copied_config();
    let CatalogOptions { default_catalog, default_schema, .. } = &config.options().catalog;
    let Some(name) = name.and_then(|name| name.strip_prefix(&format!("{default_catalog}.{default_schema}.")))
    else {
        return error;
    };
    let schema = context.catalog(default_catalog).and_then(|catalog| catalog.schema(default_schema));
    let mut known = schema.map(|schema| schema.table_names()).unwrap_or_default();
    known.sort();
    let error = Error::invalid_argument(format!("there is no table `{name}`"));
    match known.is_empty() {
        true => error.with_hint("give one, as in --table sales=sales.csv"),
        false => error.with_hint(format!("the tables are: {}", known.join(", "))),
    }
}
