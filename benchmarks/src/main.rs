//! The shuffle alone: Overhand and Ballista take turns on the same rows. `docs/performance.md` has
//! the method and the current figures.

mod ballista;
mod contender;
mod copy;
mod measure;
mod ours;
mod shapes;
mod storage;

use std::path::PathBuf;

use clap::Parser;
use overhand_shuffle::{Error, HandleKind, Result};

use ballista::Ballista;
use contender::{Contender, block_on};
use measure::measure;
use ours::Overhand;
use shapes::{Data, Shape};

// Both sides' own binaries use it.
#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

/// The case for persist and checkpoint.
const STORAGE: &str = "storage";

/// Runs shuffle benchmarks, and prints a table for each case.
#[derive(Parser)]
struct Arguments {
    /// Run only the cases whose names start with one of these
    cases: Vec<String>,
    /// Timed rounds of each contender
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Tasks that run at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    threads: u32,
    /// Leave the peers out, for profiling
    #[arg(long)]
    only_overhand: bool,
    /// Also write the figures here, as JSON
    #[arg(long)]
    json: Option<PathBuf>,
}

struct Case {
    name: String,
    shape: Shape,
    /// The first is the one that the others are compared with.
    contenders: Vec<Box<dyn Contender>>,
}

fn against_ballista(name: String, shape: Shape, partitions: u32) -> Case {
    let contenders: Vec<Box<dyn Contender>> = vec![
        Box::new(Overhand::new(partitions)),
        Box::new(Ballista { partitions, codec: "lz4" }),
        Box::new(Ballista { partitions, codec: "none" }),
        Box::new(copy::PlainCopy),
    ];
    Case { name, shape, contenders }
}

fn among_ours(name: String, contenders: impl IntoIterator<Item = Overhand>) -> Case {
    Case {
        name,
        shape: Shape::Lineitem,
        contenders: contenders.into_iter().map(|own| Box::new(own) as _).collect(),
    }
}

fn cases() -> Vec<Case> {
    let lineitem =
        |partitions| against_ballista(format!("lineitem/{partitions}/"), Shape::Lineitem, partitions);
    let mut cases = Vec::from([16, 200, 2_000, 20_000].map(lineitem));
    cases.push(among_ours("partitions".into(), [200, 100_000].map(Overhand::new)));
    for partitions in [200, 2_000] {
        let budgets = [None, Some(10), Some(100)]
            .map(|share| Overhand { data_per_budget: share, ..Overhand::new(partitions) });
        cases.push(among_ours(format!("budget/{partitions}/"), budgets));
    }
    let writers = [HandleKind::BypassMergeSort, HandleKind::Serialized, HandleKind::Base];
    for partitions in [16, 200, 2_000, 20_000] {
        let forced = writers.map(|writer| Overhand { writer: Some(writer), ..Overhand::new(partitions) });
        cases.push(among_ours(format!("writers/{partitions}/"), forced));
    }
    let tight = |writer| Overhand { writer: Some(writer), data_per_budget: Some(20), ..Overhand::new(200) };
    cases.push(among_ours("writers/tight".into(), writers.map(tight)));
    let grouping =
        writers.map(|writer| Overhand { writer: Some(writer), groups: true, ..Overhand::new(200) });
    cases.push(among_ours("writers/group".into(), grouping));
    cases.extend(Shape::OTHERS.map(|(name, shape)| against_ballista(format!("shapes/{name}"), shape, 200)));
    cases
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut cases = cases();
    let names: Vec<String> = cases.iter().map(|case| case.name.clone()).collect();
    cases.retain(|case| {
        arguments.cases.is_empty() || arguments.cases.iter().any(|start| case.name.starts_with(start))
    });
    let measures_storage = arguments.cases.is_empty() || arguments.cases.iter().any(|name| name == STORAGE);
    if measures_storage {
        let data = block_on(Data::generate(Shape::Lineitem))?;
        println!("{}", block_on(storage::measure(&data, arguments.rounds))?);
    } else if cases.is_empty() {
        return Err(Error::invalid_argument("no case matches")
            .with_hint(format!("the cases are {STORAGE}, {}", names.join(", "))));
    }
    let (mut loaded, mut figures) = (None::<Data>, serde_json::Map::new());
    for mut case in cases {
        let data = match loaded.take().filter(|data| data.shape == case.shape) {
            Some(data) => data,
            None => block_on(Data::generate(case.shape))?,
        };
        case.contenders
            .retain(|contender| !arguments.only_overhand || contender.name().starts_with("Overhand"));
        let results = measure(&data, &case.contenders, arguments.threads, arguments.rounds)?;
        println!(
            "\n{}: {} rows, {} MiB as Arrow\n\n{}",
            case.name,
            data.rows(),
            data.bytes() >> 20,
            results.table()
        );
        figures.insert(case.name, results.json());
        loaded = Some(data);
    }
    let json = serde_json::Value::Object(figures);
    Ok(arguments.json.map_or(Ok(()), |path| std::fs::write(path, format!("{json:#}\n")))?)
}
