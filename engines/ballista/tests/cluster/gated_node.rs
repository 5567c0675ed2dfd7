//! `overhand-cluster` with the sources that let a test hold a query up, and its barrier functions.

mod functions;
mod gate;
mod load;

fn main() -> std::process::ExitCode {
    functions::added_to(overhand_ballista::ClusterNode::new(gate::registry())).main()
}
