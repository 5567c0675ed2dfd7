//! `overhand-cluster` with the source that lets a test hold a query up.

mod gate;

fn main() -> std::process::ExitCode {
    overhand_ballista::main(gate::registry())
}
