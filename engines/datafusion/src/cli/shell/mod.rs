//! The shell: statements from a terminal, one after another. An error or Ctrl-C ends only the statement.

mod editing;
mod history;

use std::time::Instant;

use datafusion::sql::parser::DFParser;
use overhand_cli::terminal::{self, counted};
use overhand_sdk::{Error, ErrorKind, Location, Result};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::signal::unix::{SignalKind, signal};

use self::editing::{Names, command_in};
use super::report::Report;
use super::tables::Tables;
use super::{check_rejects, execute, rejects};
use crate::background::cleaned_up;
use crate::error::from_engine;

const PROMPT: &str = "overhand> ";
const HELP: &str = "End a statement with ; as in SELECT * FROM 'sales.csv' LIMIT 5;
  \\d        list the tables
  \\d NAME   show the columns of a table, or of a 'file'
  \\q        leave, as Ctrl-D does
Tab completes tables, columns and files. Ctrl-R searches the history. Ctrl-C stops a query.
";
const LIST_TABLES: &str =
    "SELECT table_name FROM information_schema.tables WHERE table_schema <> 'information_schema' ORDER BY 1";

pub(super) async fn run(tables: &Tables<'_>) -> Result<()> {
    let rejects = tables.register().await?;
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(history::MAX_ENTRIES);
    let config = config.map_err(Error::external)?.build();
    let mut editor = Editor::<Names, _>::with_history(config, history::load()).map_err(Error::external)?;
    let mut names = Names::default();
    terminal::remark(concat!(
        "Overhand ",
        env!("CARGO_PKG_VERSION"),
        ". End a statement with ; or type \\? for help."
    ));
    loop {
        names.learn_tables(tables.context).await;
        editor.set_helper(Some(names.clone()));
        let Some(text) = tokio::task::block_in_place(|| next_entry(&mut editor))? else { return Ok(()) };
        let sql = match command_in(&text) {
            Some(("\\q" | "exit" | "quit", _)) => return Ok(()),
            Some(("\\d", "")) => LIST_TABLES.to_owned(),
            Some(("\\d", table)) => format!("DESCRIBE {table}"),
            Some(_) => {
                terminal::text(HELP)?;
                continue;
            }
            None => text,
        };
        match run_entry(tables, &sql, &rejects, &mut names).await {
            Err(error) if terminal::is_closed_pipe(&error) => return Err(error),
            Err(error) if error.kind() == ErrorKind::Cancelled => terminal::note("cancelled"),
            Err(error) => terminal::note(&format!("error: {error}")),
            Ok(()) => {}
        }
    }
}

/// `None` at the end of the input. Ctrl-C only clears what has been typed.
fn next_entry(editor: &mut Editor<Names, FileHistory>) -> Result<Option<String>> {
    loop {
        match editor.readline(PROMPT) {
            Ok(text) if !text.trim().is_empty() => {
                editor.add_history_entry(&text).map_err(Error::external)?;
                history::store(&text);
                return Ok(Some(text));
            }
            Ok(_) | Err(ReadlineError::Interrupted) => {}
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(Error::external(error).at("the terminal")),
        }
    }
}

async fn run_entry(tables: &Tables<'_>, sql: &str, rejects: &[Location], names: &mut Names) -> Result<()> {
    let statements = Vec::from(DFParser::parse_sql(sql).map_err(from_engine)?);
    check_rejects(rejects, &statements, None)?;
    let (mut report, mut ctrl_c) =
        (Report::new(statements.len(), tables.context), signal(SignalKind::interrupt())?);
    let _note_on_drop = rejects::Watched::from_now(rejects.to_vec());
    let each = async {
        for statement in statements {
            report.start_statement();
            let (started, plan) = (Instant::now(), tables.plan(statement).await?);
            names.learn_columns(&plan);
            let rows = execute(tables, None, plan, false).await?;
            report.settle(true).map_or(Ok(()), Err)?;
            let what = rows.map_or("Done".to_owned(), |rows| counted(rows as u64, "row"));
            terminal::remark(&format!("{what} in {:.3} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    };
    let outcome = tokio::select! {
        biased;
        _ = ctrl_c.recv() => Err(Error::new(ErrorKind::Cancelled, "cancelled")),
        outcome = each => outcome,
    };
    // A commit that has begun goes on until it ends, or until another Ctrl-C.
    tokio::select! {
        _ = ctrl_c.recv() => {}
        () = cleaned_up() => {}
    }
    outcome.or_else(|error| report.stopped_by(error))
}
