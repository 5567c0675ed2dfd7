//! The `overhand-sql` command, which `overhand-cluster` shares. It is no public interface.

mod arguments;
mod command;
mod print;
mod rejects;
mod report;
mod shell;
mod stream;
mod tables;

use std::io::{IsTerminal, stdin};
use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use overhand_cli::terminal::{self, unless_interrupted};
use overhand_sdk::futures::FutureExt;
use overhand_sdk::{Error, ErrorKind, Location, Output, Registry, Result};
use overhand_shuffle::{MemoryBudget, ShuffleConfig, ShuffleManager, SortShuffleManager, bytes_for_tasks};

pub use arguments::{Arguments, Progress};
pub use command::{main, sql_main, sql_part};
use report::Report;
use tables::Tables;

use crate::DataFrameExt;
use crate::background::cleaned_up;
use crate::dataset::context_on;
use crate::error::from_engine;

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
    let partitions = arguments.partitions.map_or(arguments.threads(), |partitions| partitions as usize);
    let context = context_on(registry, Arc::new(FairSpillPool::new(memory)), manager.clone(), partitions)?;
    let outcome = run(arguments, context).await.map_err(|error| match error.kind() {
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

/// Runs the statements in `context`, and waits for the clean-up after them. With none, a terminal gets a shell.
pub async fn run(arguments: &Arguments, context: SessionContext) -> Result<()> {
    terminal::set_quiet(arguments.quiet);
    let tables = Tables::new(arguments, &context);
    let outcome = match arguments.wants_a_shell() && stdin().is_terminal() {
        true => shell::run(&tables).await,
        false if arguments.streaming.stream.is_empty() => run_script(&tables).await,
        false => run_stream(&tables).await,
    };
    outcome.map_err(|error| tables.explain(error))
}

async fn run_script(tables: &Tables<'_>) -> Result<()> {
    let Tables { arguments, context, .. } = tables;
    let (statements, output) = (statements(arguments)?, arguments.output()?);
    let mut report = Report::new(statements.len(), context);
    let outcome = unless_interrupted(async {
        let rejects = tables.register().await?;
        check_rejects(&rejects, &statements, output.as_ref())?;
        let (count, _note_on_drop) = (statements.len(), rejects::Watched::from_now(rejects));
        for (statement, number) in statements.into_iter().zip(1..) {
            report.start_statement();
            let is_last = number == count;
            execute(tables, output.as_ref(), tables.plan(statement).await?, is_last).await?;
            report.settle(!is_last || output.is_none()).map_or(Ok(()), Err)?;
        }
        Ok(())
    });
    let outcome = outcome.await;
    // A commit that has begun goes on until it ends, or until another signal.
    let _ = unless_interrupted(cleaned_up().map(Ok)).await;
    outcome.or_else(|error| report.stopped_by(error))
}

/// No write may replace the files that bad rows go to.
fn check_rejects(rejects: &[Location], statements: &[Statement], output: Option<&Output>) -> Result<()> {
    let copied_to = statements.iter().filter_map(|statement| match statement {
        Statement::CopyTo(copy) => Some(Location::from(&copy.target)),
        _ => None,
    });
    let mut targets = copied_to.chain(output.map(|output| output.location.clone()));
    targets.try_for_each(|target| overhand_shuffle::check_side_outputs(rejects, &target))
}

/// The statements before the last prepare it, such as with views.
async fn run_stream(tables: &Tables<'_>) -> Result<()> {
    let Tables { arguments, context, .. } = tables;
    let (mut statements, output) = (statements(arguments)?, arguments.output()?);
    let options =
        arguments.streaming.options(output.is_some(), arguments.progress(), arguments.history.as_deref())?;
    let (mut rejects, [_, streams]) = (tables.register().await?, arguments.inputs()?);
    rejects.extend(arguments.streaming.register(context, streams).await?);
    check_rejects(&rejects, &[], output.as_ref())?;
    let Some(last) = statements.pop() else { return Ok(()) };
    for statement in statements {
        execute(tables, output.as_ref(), tables.plan(statement).await?, false).await?;
    }
    let frame = match tables.plan(last).await? {
        plan @ LogicalPlan::DescribeTable(_) => {
            return execute(tables, output.as_ref(), plan, false).await.map(drop);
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

/// Gives how many rows it has shown as a table, if those are all of a query's.
async fn execute(
    tables: &Tables<'_>,
    output: Option<&Output>,
    plan: LogicalPlan,
    is_last: bool,
) -> Result<Option<usize>> {
    let Tables { arguments, context, .. } = tables;
    let is_query = !matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_))
        && !plan.schema().fields().is_empty();
    let is_exported = is_last && (arguments.to.is_some() || arguments.to_format.is_some());
    if is_exported && !is_query {
        return Err(Error::invalid_argument("the last statement gives no rows to write")
            .with_hint("end with a query"));
    }
    let is_plan = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
    let frame = context.execute_logical_plan(plan).await.map_err(from_engine)?;
    if let Some(output) = output.filter(|_| is_exported) {
        return frame.write_to(output.clone()).await.map(|_| None).map_err(from_engine);
    }
    if frame.schema().fields().is_empty() {
        return Ok(None);
    }
    let batches = frame.execute_stream().await.map_err(from_engine)?;
    // Standard output that carries data must carry nothing else.
    let carries_data = output.is_none() && (arguments.to.is_some() || arguments.to_format.is_some());
    match (is_exported, carries_data) {
        (true, _) => {
            let options = arguments.to_option.iter().cloned().collect();
            print::encoded(batches, arguments.to_format.as_deref().unwrap_or("csv"), &options).await?;
        }
        (false, true) => print::nothing(batches).await?,
        (false, false) if is_plan => print::plan(batches).await?,
        (false, false) => return Ok(print::table(batches).await?.filter(|_| is_query)),
    }
    Ok(None)
}
