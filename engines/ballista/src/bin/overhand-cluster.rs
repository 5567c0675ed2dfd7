//! The `overhand-cluster` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    overhand_ballista::main(overhand_etl::registry())
}
