//! Checking a source against its own full scan.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, TryStreamExt};

use super::cases::Case;
use super::rows::Rows;
use super::{Conformance, claims, fault, sent};
use crate::arrow::array::RecordBatch;
use crate::arrow::compute::concat_batches;
use crate::{Error, Predicate, Result, Scan, ScanPlan, Table, column_index};

struct Source {
    planning: Table,
    reading: Table,
}

pub(super) async fn check(settings: &Conformance, planning: Table, reading: Table) -> Result<()> {
    let source = Source { planning, reading };
    let failed =
        |case: &Case, error: Error| fault(format!("`{case}` fails, with seed {}: {error}", settings.seed));
    let all = async {
        let (_, splits) = source.read(&Case::default()).await?;
        check_cover(&splits, settings.expected.as_deref())?;
        Ok((
            concat_batches(&source.planning.schema(), &splits)?,
            Vec::from_iter(splits.iter().map(RecordBatch::num_rows)),
        ))
    };
    let (all, split_rows) = all.await.map_err(|error| failed(&Case::default(), error))?;
    if all.num_rows() == 0 {
        return Err(Error::invalid_argument("the table has no rows to check it with"));
    }
    let mut random = fastrand::Rng::with_seed(settings.seed);
    let drawn = (0..settings.cases).map(|_| Case::draw(&mut random, &all));
    for mut case in Case::boundaries(&all, &split_rows).into_iter().chain(drawn) {
        let Err(mut error) = source.check(&case, &all).await else { continue };
        let mut untried = case.smaller().into_iter();
        while let Some(smaller) = untried.next() {
            if let Err(own) = source.check(&smaller, &all).await {
                (untried, case, error) = (smaller.smaller().into_iter(), smaller, own);
            }
        }
        return Err(failed(&case, error));
    }
    Ok(())
}

fn check_cover(splits: &[RecordBatch], expected: Option<&[RecordBatch]>) -> Result<()> {
    let mut seen = Rows::default();
    for split in splits {
        if let Some(row) = seen.absorb(Rows::of([split])?).filter(|_| expected.is_none()) {
            return Err(fault(format!("the row {row} is in two splits"))
                .with_hint("if the table really has it twice, give its rows to `expect_rows`"));
        }
    }
    expected.map_or(Ok(()), |expected| seen.must_be(&Rows::of(expected)?))
}

fn scan_of(table: &Table, case: &Case) -> Result<Scan> {
    let scan = case.columns.iter().fold(table.scan(), |scan, columns| scan.select(columns));
    let scan = case.filter.iter().fold(scan, |scan, filter| scan.filter(filter.clone()));
    case.limit.iter().fold(scan, |scan, limit| scan.limit(*limit)).build()
}

/// The case's rows without its limit, by no help from the source.
fn reference(case: &Case, all: &RecordBatch) -> Result<RecordBatch> {
    let keep = |rows: RecordBatch, filter| Predicate::new(filter, all.schema_ref())?.filter(&rows);
    let rows = case.filter.clone().into_iter().try_fold(all.clone(), keep)?;
    let Some(columns) = &case.columns else { return Ok(rows) };
    let columns: Vec<_> =
        columns.iter().map(|name| column_index(all.schema_ref(), name)).collect::<Result<_>>()?;
    Ok(rows.project(&columns)?)
}

impl Source {
    /// The plan, and the rows of each split. They are read last first, since any order must do.
    async fn read(&self, case: &Case) -> Result<(ScanPlan, Vec<RecordBatch>)> {
        let read = async {
            let planning = scan_of(&self.planning, case)?.end_when_dropped();
            let (plan, scan) = (planning.plan().await?, scan_of(&self.reading, case)?);
            let mut splits = Vec::new();
            for split in plan.splits.iter().rev() {
                let batches: Result<Vec<_>> =
                    async { scan.read(&sent(split)?).await?.try_collect().await }.await;
                let batches = batches.map_err(|error| {
                    error.at("reading a split that another instance of the table planned")
                })?;
                splits.push(concat_batches(&scan.schema(), &batches)?);
            }
            splits.reverse();
            Ok((plan, splits))
        };
        AssertUnwindSafe(read).catch_unwind().await.unwrap_or_else(|_| Err(fault("the source panicked")))
    }

    async fn check(&self, case: &Case, all: &RecordBatch) -> Result<()> {
        // Not every drawn test suits its column's type.
        let Ok(expected) = reference(case, all) else { return Ok(()) };
        let (plan, splits) = self.read(case).await?;
        let (found, wanted) = (Rows::of(&splits)?, Rows::of([&expected])?);
        match case.limit {
            Some(limit) if found.len() >= limit => found.must_be_among(&wanted)?,
            _ => found.must_be(&wanted)?,
        }
        for ((split, rows), number) in plan.splits.iter().zip(&splits).zip(0..) {
            let claims = claims::check_statistics(split.statistics(), rows)
                .and(claims::check_ordering(&plan.ordering, rows));
            claims.map_err(|error| error.at(format_args!("split {number}")))?;
        }
        claims::check_aggregates(&scan_of(&self.planning, case)?, &expected).await?;
        let kept = case.limit.unwrap_or(usize::MAX).min(expected.num_rows());
        claims::check_statistics(&plan.statistics, &expected.slice(0, kept))?;
        if plan.is_sorted {
            let all = crate::arrow::compute::concat_batches(&expected.schema(), &splits)?;
            claims::check_ordering(&plan.ordering, &all).map_err(|error| error.at("from split to split"))?;
        }
        claims::check_partitioning(&plan.partitioning, &splits)
    }
}
