//! The `overhand` command with all of its parts.

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use overhand_cli::command::{self, Invocation, Part};
use overhand_datafusion::cli::{Arguments, sql_part};
use overhand_sdk::Registry;

use super::ClusterNode;
use super::arguments::{Command, EXAMPLES};

/// The command with `sql` and `cluster`. Call it before any thread starts.
pub fn whole_command(invocation: Invocation, registry: Registry) -> ExitCode {
    let examples = EXAMPLES.replace("overhand-", "overhand ");
    let parts = vec![
        Part { run: sql, ..sql_part() },
        Part { command: Command::command().name("cluster").after_help(examples), run: cluster },
    ];
    command::run(invocation, registry, parts)
}

/// It is a cluster's client itself, and needs no other command for that.
fn sql(matches: &ArgMatches, invocation: Invocation, registry: Registry) -> Result<ExitCode, clap::Error> {
    let arguments = Box::new(Arguments::from_arg_matches(matches)?);
    match arguments.cluster {
        Some(_) => Ok(ClusterNode::new(registry).run(Command::Sql(arguments), Vec::new())),
        None => (sql_part().run)(matches, invocation, registry),
    }
}

fn cluster(
    matches: &ArgMatches,
    invocation: Invocation,
    registry: Registry,
) -> Result<ExitCode, clap::Error> {
    Ok(ClusterNode::new(registry).run(Command::from_arg_matches(matches)?, invocation.program))
}
