//! Checking that contenders agree, timing them in turns, and reporting.

use std::hash::{DefaultHasher, Hasher};
use std::sync::{Mutex, PoisonError};

use overhand_shuffle::arrow::array::RecordBatch;
use overhand_shuffle::arrow::row::{RowConverter, SortField};
use overhand_shuffle::{Error, Result};
use serde_json::{Value, json};

use crate::contender::{Contender, Round};
use crate::shapes::Data;

/// The same for the same rows in any order.
#[derive(Default, PartialEq, Clone, Copy)]
pub(crate) struct Fingerprint {
    rows: usize,
    sum: u64,
}

impl Fingerprint {
    pub(crate) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        for row in &RowConverter::new(fields.collect())?.convert_columns(batch.columns())? {
            let mut hasher = DefaultHasher::new();
            hasher.write(row.data());
            *self = Self { rows: self.rows + 1, sum: self.sum.wrapping_add(hasher.finish()) };
        }
        Ok(())
    }
}

pub(crate) struct Results(Vec<(String, Vec<Round>)>);

pub(crate) fn measure(
    data: &Data,
    contenders: &[Box<dyn Contender>],
    threads: u32,
    rounds: u32,
) -> Result<Results> {
    let mut expected = None;
    if !contenders.iter().any(|contender| contender.changes_rows()) {
        let input = expected.insert(Fingerprint::default());
        data.maps.iter().flatten().try_for_each(|batch| input.add(batch))?;
    }
    for contender in contenders {
        let found = Mutex::new(Fingerprint::default());
        let found = || found.lock().unwrap_or_else(PoisonError::into_inner);
        Round::of(contender.as_ref(), data, threads, &|batch| found().add(&batch))?;
        let found = *found();
        if found != *expected.get_or_insert(found) {
            return Err(Error::invalid_data(format!("{} returned other rows", contender.name())));
        }
    }
    let mut results: Vec<_> = contenders.iter().map(|contender| (contender.name(), Vec::new())).collect();
    for round in 0..rounds as usize {
        // Each round starts with another contender, so that none always follows the same one's garbage.
        for turn in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            let consume = |batch| {
                std::hint::black_box(batch);
                Ok(())
            };
            results[turn].1.push(Round::of(contenders[turn].as_ref(), data, threads, &consume)?);
        }
    }
    Ok(Results(results))
}

/// A contender's best round, and how it compares with the first contender.
struct Line<'a> {
    name: &'a str,
    best: Round,
    time_ratio: f64,
    /// The least and greatest ratio within one round.
    spread: (f64, f64),
    bytes_ratio: f64,
}

impl Results {
    fn lines(&self) -> Vec<Line<'_>> {
        let best = |rounds: &[Round]| rounds.iter().copied().min_by_key(|round| round.write + round.read);
        let lines = self.0.iter().filter_map(|(name, rounds)| {
            let ours = &self.0.first()?.1;
            let (best, our_best) = (best(rounds)?, best(ours)?);
            let ratios = rounds.iter().zip(ours).map(|(theirs, ours)| theirs.seconds() / ours.seconds());
            Some(Line {
                name,
                best,
                time_ratio: best.seconds() / our_best.seconds(),
                spread: (ratios.clone().reduce(f64::min)?, ratios.reduce(f64::max)?),
                bytes_ratio: best.written.bytes as f64 / our_best.written.bytes as f64,
            })
        });
        lines.collect()
    }

    pub(crate) fn table(&self) -> String {
        let row = |Line { name, best, time_ratio, spread: (least, most), bytes_ratio }: &Line| {
            let (write, read, mib) = (
                best.write.as_secs_f64(),
                best.read.as_secs_f64(),
                best.written.bytes as f64 / f64::from(1 << 20),
            );
            let spills = best.written.spills.map(|spills| spills.to_string()).unwrap_or_default();
            format!(
                "| {name} | {write:.2} + {read:.2} | {time_ratio:.2}x ({least:.2} to {most:.2}) | {mib:.1} | {bytes_ratio:.2}x | {spills} |\n"
            )
        };
        let head = "| | write + read, s | time against the first | MiB | bytes against the first | spills |\n|---|---|---|---|---|---|\n";
        std::iter::once(head.to_owned()).chain(self.lines().iter().map(row)).collect()
    }

    pub(crate) fn json(&self) -> Value {
        let object = |line: &Line| json!({ "name": line.name, "seconds": line.best.seconds(), "bytes": line.best.written.bytes, "ratio": line.time_ratio, "spread": line.spread });
        self.lines().iter().map(object).collect()
    }
}
