//! From the words of a command line to what they do.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches};
use overhand_sdk::{Error, Registry};

use crate::arguments::Command;
use crate::terminal::{self, unless_interrupted};
use crate::{checkpoints, connectors, history, job};

/// The subcommands that other crates add, and what they do.
const PARTS: [(&str, &str); 2] = [("sql", "Run SQL, or open a shell"), ("cluster", "Run a cluster")];
const CURE: &str = "install the whole command: cargo install --locked --path examples --features full, or pip install ./python";

/// How the command was started.
#[derive(Debug, Clone)]
pub struct Invocation {
    /// The words that start it again: a binary, or Python and a script.
    pub program: Vec<OsString>,
    /// The words after those.
    pub arguments: Vec<OsString>,
}

impl Invocation {
    /// That of this process.
    pub fn of_process() -> Self {
        let mut words = std::env::args_os();
        let typed = words.next();
        let program = std::env::current_exe().ok().map(OsString::from).or(typed);
        Self { program: program.into_iter().collect(), arguments: words.collect() }
    }
}

/// A subcommand that another crate adds.
pub struct Part {
    /// Its name and its flags.
    pub command: clap::Command,
    /// Runs it. The subcommand's name is the last word of the invocation's program.
    pub run: fn(&ArgMatches, Invocation, Registry) -> Result<ExitCode, clap::Error>,
}

/// It takes any arguments, so that the user hears what is missing and not that a flag is unknown.
fn placeholder((name, about): (&'static str, &str)) -> clap::Command {
    let anything = Arg::new("words")
        .action(ArgAction::Append)
        .allow_hyphen_values(true)
        .trailing_var_arg(true)
        .hide(true);
    let about = format!("{about} (not in this build)");
    clap::Command::new(name).long_about(format!("{about}\n\nTo get it, {CURE}")).about(about).arg(anything)
}

/// Runs the command to its end, with `parts` among its subcommands.
pub fn run(mut invocation: Invocation, registry: Registry, parts: Vec<Part>) -> ExitCode {
    let part = |name: &str| parts.iter().find(|part| part.command.get_name() == name);
    let added = PARTS
        .map(|own| part(own.0).map_or_else(|| placeholder(own), |part| part.command.clone().about(own.1)));
    let whole = Command::command().subcommands(added);
    let typed = invocation.program.last().filter(|_| invocation.program.len() == 1).cloned();
    let words = std::iter::once(typed.unwrap_or("overhand".into())).chain(invocation.arguments.clone());
    let matches = whole.clone().get_matches_from(words);
    let outcome = match matches.subcommand() {
        Some((name, own)) if let Some(part) = part(name) => {
            invocation.program.extend(invocation.arguments.drain(..1));
            (part.run)(own, invocation, registry)
        }
        Some((name, _)) if PARTS.iter().any(|own| own.0 == name) => {
            let missing = Error::unsupported(format!("this build has no `overhand {name}`")).with_hint(CURE);
            terminal::note(&format!("error: {missing}"));
            Ok(ExitCode::FAILURE)
        }
        _ => Command::from_arg_matches(&matches).map(|command| run_own(command, whole, registry)),
    };
    outcome.unwrap_or_else(|error| error.exit())
}

fn run_own(command: Command, mut whole: clap::Command, registry: Registry) -> ExitCode {
    if let Command::Run(arguments) = &command {
        terminal::suit_allocator_to(arguments.memory);
        terminal::set_quiet(arguments.input.quiet);
    }
    // These threads only drive I/O. A job computes on threads of its own.
    terminal::run(2, async move {
        match command {
            Command::Run(arguments) => job::run(*arguments, registry).await,
            Command::Explain(arguments) => job::explain(*arguments, registry).await,
            Command::Schema(arguments) => job::schema(arguments, registry).await,
            Command::Head(arguments) => unless_interrupted(job::head(arguments, registry)).await,
            Command::Describe(arguments) => unless_interrupted(job::describe(arguments, registry)).await,
            Command::Connectors { name } => connectors::list(&registry, name.as_deref()),
            Command::Checkpoint(command) => unless_interrupted(checkpoints::run(command, registry)).await,
            Command::History(arguments) => history::run(&arguments),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut whole, "overhand", &mut script);
                terminal::bytes(&script)
            }
        }
    })
}
