//! The entry points: SQL alone, and SQL beside the `overhand` command's jobs.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};
use overhand_cli::command::{Invocation, Part};
use overhand_cli::terminal;
use overhand_sdk::{Error, Registry};

use super::arguments::EXAMPLES;
use super::{Arguments, run_here};

const CLUSTER_COMMAND: &str = "overhand-cluster";

/// The `overhand` command with the sources of `registry`, and `overhand-sql` as its subcommand `sql`.
/// Call it before any thread starts.
///
/// ```no_run
/// # use overhand_connectors::Tpch as MySource;
/// #[global_allocator]
/// static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;
///
/// fn main() -> std::process::ExitCode {
///     overhand_datafusion::main(overhand_cli::registry().with(MySource::default()))
/// }
/// ```
pub fn main(registry: Registry) -> ExitCode {
    overhand_cli::command::run(Invocation::of_process(), registry, vec![sql_part()])
}

/// `overhand sql`.
pub fn sql_part() -> Part {
    Part {
        command: Arguments::command()
            .name("sql")
            .after_help(EXAMPLES.replace("overhand-sql", "overhand sql")),
        run: |matches, invocation, registry| {
            Ok(run_sql(Arguments::from_arg_matches(matches)?, invocation.arguments, registry))
        },
    }
}

/// The `overhand-sql` command.
pub fn sql_main(registry: Registry) -> ExitCode {
    run_sql(Arguments::parse(), std::env::args_os().skip(1).collect(), registry)
}

/// `words` are the `arguments` as they were typed.
fn run_sql(arguments: Arguments, words: Vec<OsString>, registry: Registry) -> ExitCode {
    terminal::suit_allocator_to(arguments.memory);
    terminal::run(arguments.threads(), async move {
        match arguments.cluster {
            Some(_) => Err(become_cluster_client(words)),
            None => run_here(&arguments, registry).await,
        }
    })
}

/// The client lives with the cluster's command, so that this one builds without Ballista. It returns only on failure.
fn become_cluster_client(words: Vec<OsString>) -> Error {
    let beside = std::env::current_exe()
        .ok()
        .map(|own| own.with_file_name(CLUSTER_COMMAND))
        .filter(|path| path.is_file());
    let failure = Command::new(beside.unwrap_or(CLUSTER_COMMAND.into())).arg("sql").args(words).exec();
    Error::from(failure)
        .at(format_args!("--cluster needs {CLUSTER_COMMAND}, beside this command or on the PATH"))
        .with_hint(
            "cargo install --locked --path engines/ballista, or use the whole command: pip install ./python",
        )
}
