//! The first rows of each key, against counting them off in the whole sort.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use overhand_sdk::Table;
use overhand_sdk::arrow::array::{Float64Array, Int64Array};
use overhand_shuffle::*;

use super::{ROWS, row, rows, session, table};
use crate::support::{batch, sorted};

#[tokio::test]
async fn the_rows_are_the_first_of_each_key() {
    let (session, _scratch) = session();
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let floats = [Some(0.0), Some(-0.0), Some(f64::NAN), Some(-f64::NAN), Some(1.5), None];
        let all = Vec::from_iter(
            (0..random.i64(0..300)).map(|id| (id, random.usize(..floats.len()), random.i64(0..5))),
        );
        let part = |rows: &[(i64, usize, i64)]| {
            vec![batch!(
                "id" => Int64Array::from_iter_values(rows.iter().map(|row| row.0)),
                "key" => Float64Array::from_iter(rows.iter().map(|row| floats[row.1])),
                "rank" => Int64Array::from_iter_values(rows.iter().map(|row| row.2)),
            )]
        };
        let schema = Arc::clone(part(&[])[0].schema_ref());
        let (input, count) = (
            session.table(Table::from_batches(schema, all.chunks(70).map(part).collect())),
            random.usize(..4),
        );

        let (mut ranked, mut seen) = (all.clone(), HashMap::<usize, usize>::new());
        ranked.sort_by_key(|row| -row.2);
        // Both zeros are one key, and so are both NaNs.
        ranked.retain(|row| {
            *seen.entry([0, 0, 1, 1, 2, 3][row.1]).and_modify(|own| *own += 1).or_insert(1) <= count
        });

        let kept = input.limit_by(count, ["key"], [SortKey::desc("rank")]).unwrap().select(["id"]);
        assert_eq!(
            sorted(rows(kept).await),
            sorted(ranked.iter().map(|row| row.0.to_string()).collect()),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn a_key_may_span_batches_and_spills_and_the_result_sorts_again() {
    let (session, _scratch) = session();
    let kept = session.table(table()).limit_by(8_500, ["name"], [SortKey::desc("id")]).unwrap();
    let again = kept.repartition_by(["name"]).unwrap().sort_within_partitions(["name"]).unwrap();
    let least = again.group_by(["name"], [min("id"), count_rows()]).unwrap().sort(["name"]);
    let expected = (0..7).map(|number| {
        let name = format!("name {number}");
        format!("{name}|{}|8500", (0..ROWS).rev().filter(|id| row(*id).2 == name).nth(8_499).unwrap())
    });
    assert_eq!(rows(least).await, Vec::from_iter(expected));
}
