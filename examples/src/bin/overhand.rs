//! The `overhand` command.

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

fn main() -> std::process::ExitCode {
    overhand_cli::main(overhand_cli::registry())
}
