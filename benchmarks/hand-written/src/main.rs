//! Times each hand-written part against the crate that it replaces, on one thread. A part stays only while
//! it is 1.3 times as fast.

mod decoder;
mod delimited;
mod encoder;
mod symbols;

use std::time::Instant;

use overhand_sdk::arrow::array::RecordBatch;

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 5;

fn main() -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let lineitem: Vec<RecordBatch> = runtime.block_on(async {
        overhand_cli::registry().open("tpch://lineitem?scale=0.5").await?.scan().build()?.collect().await
    })?;
    println!(
        "| part | ours, seconds | the crate's | times as fast | we gave | it gave |\n|---|---|---|---|---|---|"
    );
    encoder::compare(&lineitem)?;
    decoder::compare(&runtime, &lineitem)?;
    delimited::compare(&runtime, &lineitem)?;
    symbols::compare(&lineitem)
}

/// Runs the two in turn, and prints the best time of each, with the rows or bytes that it returns.
fn race(
    name: &str,
    mut ours: impl FnMut() -> Result<usize>,
    mut theirs: impl FnMut() -> Result<usize>,
) -> Result {
    let seconds = |run: &mut dyn FnMut() -> Result<usize>| -> Result<f64> {
        let started = Instant::now();
        std::hint::black_box(run()?);
        Ok(started.elapsed().as_secs_f64())
    };
    let (we_gave, it_gave) = (ours()?, theirs()?);
    let (mut our_best, mut their_best, mut least, mut most) = (f64::MAX, f64::MAX, f64::MAX, 0_f64);
    for _ in 0..ROUNDS {
        let (our_time, their_time) = (seconds(&mut ours)?, seconds(&mut theirs)?);
        (our_best, their_best) = (our_best.min(our_time), their_best.min(their_time));
        (least, most) = (least.min(their_time / our_time), most.max(their_time / our_time));
    }
    let ratio = their_best / our_best;
    println!(
        "| {name} | {our_best:.3} | {their_best:.3} | {ratio:.2}x ({least:.2} to {most:.2}) | {we_gave} | {it_gave} |"
    );
    Ok(())
}
