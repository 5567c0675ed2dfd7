//! The `overhand` command.

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

#[cfg(not(feature = "full"))]
fn main() -> std::process::ExitCode {
    overhand_cli::main(overhand_cli::registry())
}

#[cfg(feature = "full")]
fn main() -> std::process::ExitCode {
    overhand_ballista::whole_command(
        overhand_cli::command::Invocation::of_process(),
        overhand_cli::registry(),
    )
}
