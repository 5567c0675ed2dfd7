//! The `overhand-sql` command.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;
use overhand_datafusion::cli::{self, Arguments};
use overhand_etl::terminal;
use overhand_sdk::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CLUSTER_COMMAND: &str = "overhand-cluster";

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    terminal::suit_allocator_to(arguments.memory);
    terminal::run(arguments.threads(), async move {
        match arguments.cluster {
            Some(_) => Err(become_cluster_client()),
            None => cli::run_here(&arguments, overhand_etl::registry()).await,
        }
    })
}

/// The client lives with the cluster's command, so that this one builds without Ballista. It returns only on failure.
fn become_cluster_client() -> Error {
    let beside = std::env::current_exe()
        .ok()
        .map(|own| own.with_file_name(CLUSTER_COMMAND))
        .filter(|path| path.is_file());
    let failure = Command::new(beside.unwrap_or(CLUSTER_COMMAND.into()))
        .arg("sql")
        .args(std::env::args_os().skip(1))
        .exec();
    Error::from(failure)
        .at(format_args!("--cluster needs {CLUSTER_COMMAND}, beside this command or on the PATH"))
        .with_hint("cargo install --locked --path engines/ballista")
}
