//! The `overhand-sql` command.

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

fn main() -> std::process::ExitCode {
    overhand_datafusion::cli::sql_main(overhand_cli::registry())
}
