//! From a subcommand to what it does.

use std::process::ExitCode;

use overhand_sdk::Registry;

use crate::arguments::Command;
use crate::terminal::{self, unless_interrupted};
use crate::{checkpoints, history, job};

impl Command {
    /// Runs it to its end.
    pub fn run(self, registry: Registry) -> ExitCode {
        if let Self::Run(arguments) = &self {
            terminal::suit_allocator_to(arguments.memory);
        }
        // These threads only drive I/O. A job computes on threads of its own.
        terminal::run(2, async move {
            match self {
                Self::Run(arguments) => job::run(*arguments, registry).await,
                Self::Explain(arguments) => job::explain(*arguments, registry).await,
                Self::Schema(arguments) => job::schema(arguments, registry).await,
                Self::Checkpoint(command) => unless_interrupted(checkpoints::run(command, registry)).await,
                Self::History(arguments) => history::run(&arguments),
            }
        })
    }
}
