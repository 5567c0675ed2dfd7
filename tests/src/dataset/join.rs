//! Joins and unions, against a plain reference.

use std::sync::Arc;

use fastrand::Rng;
use overhand_sdk::Table;
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_shuffle::*;

use super::{rows, session, session_with, table};
use crate::support::cells::{Cell, Row, rows_of};
use crate::support::{batch, fails, random, sorted};

const KINDS: [JoinKind; 6] =
    [JoinKind::Inner, JoinKind::Left, JoinKind::Right, JoinKind::Full, JoinKind::Semi, JoinKind::Anti];

fn dataset(session: &Session, batches: &[RecordBatch]) -> Dataset {
    session.table(Table::from_batches(batches[0].schema(), batches.chunks(2).map(<[_]>::to_vec).collect()))
}

/// Both sides have a key and one more column, and the key comes once.
fn reference(kind: JoinKind, left: &[Row], right: &[Row]) -> Vec<Row> {
    let index = |rows: &[Row]| {
        let mut by_key = std::collections::BTreeMap::<Cell, Vec<Cell>>::new();
        rows.iter()
            .filter(|row| row[0] != Cell::Null)
            .for_each(|row| by_key.entry(row[0].clone()).or_default().push(row[1].clone()));
        by_key
    };
    let (of_left, of_right, mut joined) = (index(left), index(right), Vec::new());
    for row in left {
        match (kind, of_right.get(&row[0])) {
            (JoinKind::Semi, Some(_)) | (JoinKind::Anti, None) => joined.push(row.clone()),
            (JoinKind::Semi | JoinKind::Anti, _) | (JoinKind::Inner | JoinKind::Right, None) => {}
            (_, None) => joined.push([&row[..], &[Cell::Null]].concat()),
            (_, Some(others)) => {
                joined.extend(others.iter().map(|other| [&row[..], std::slice::from_ref(other)].concat()))
            }
        }
    }
    let unmatched = right
        .iter()
        .filter(|row| matches!(kind, JoinKind::Right | JoinKind::Full) && !of_left.contains_key(&row[0]));
    joined.extend(unmatched.map(|row| vec![row[0].clone(), Cell::Null, row[1].clone()]));
    sorted(joined)
}

async fn check(
    session: &Session,
    kind: JoinKind,
    sides: [&[RecordBatch]; 2],
    partitions: Option<u32>,
) -> JobReport {
    let canonical = |batches: &[RecordBatch]| -> Vec<Row> {
        rows_of(batches).iter().map(|row| row.iter().map(Cell::canonical).collect()).collect()
    };
    let joined = dataset(session, sides[0]).join(dataset(session, sides[1]), ["key"], kind).unwrap();
    let (joined, mut found) =
        (partitions.into_iter().try_fold(joined, Dataset::partitions).unwrap(), Vec::new());
    let report = joined
        .for_each(|batch| {
            found.push(batch);
            Ok(())
        })
        .await
        .unwrap();
    let expected = reference(kind, &canonical(sides[0]), &canonical(sides[1]));
    assert!(
        sorted(canonical(&found)) == expected,
        "{kind} of {:?} and {:?}",
        sides[0][0].schema(),
        sides[1][0].schema()
    );
    report
}

#[tokio::test]
async fn every_kind_matches_the_reference_on_keys_and_values_of_any_type() {
    let (session, _scratch) = session();
    let (shuffling, _other) = session_with(|builder| builder.broadcast_limit(0));
    for seed in 0..120 {
        let random = &mut Rng::with_seed(seed);
        let key = random::field(random, "key", 1);
        let sides = ["a", "b"].map(|name| {
            let value = std::iter::repeat_with(|| random::field(random, name, 1))
                .find(|field| !matches!(field.data_type(), DataType::Union(..)));
            let key = if matches!(key.data_type(), DataType::Union(..)) {
                Field::new("key", DataType::Int8, true)
            } else {
                key.clone()
            };
            let schema = Arc::new(Schema::new(vec![key, value.unwrap()]));
            [0, 30, 1, 20].map(|rows| random::batch(random, &schema, rows))
        });
        let (kind, sides) = (KINDS[seed as usize % 6], [&sides[0][..], &sides[1]]);
        check(&shuffling, kind, sides, (seed % 7 > 0).then_some(3)).await;
        let report = check(&session, kind, sides, None).await;
        assert_eq!(report.shuffles.len(), 1 + usize::from(kind == JoinKind::Full));
    }
}

fn keyed(name: &str, keys: impl Iterator<Item = i64>) -> Vec<RecordBatch> {
    let keys: Vec<_> = keys.collect();
    let text =
        |at: usize| format!("{:x} and some more text", (at as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let all = batch!("key" => Int64Array::from(keys.clone()), name => StringArray::from_iter_values((0..keys.len()).map(text)));
    (0..keys.len()).step_by(3000).map(|start| all.slice(start, 3000.min(keys.len() - start))).collect()
}

#[tokio::test]
async fn a_hot_key_larger_than_memory_spills() {
    let budget = MemoryBudget::new(MemoryBudget::MIN).unwrap();
    let (session, _scratch) = session_with(|builder| builder.memory_pool(budget.clone()));
    let (hot, few) = (
        keyed("a", (0..45_000).map(|n| if n % 9 == 0 { n } else { 5 })),
        keyed("b", [5, 9, 1, 5].into_iter()),
    );
    for (kind, sides) in
        [(JoinKind::Full, [&few, &hot]), (JoinKind::Inner, [&hot, &few]), (JoinKind::Semi, [&few, &hot])]
    {
        let report = check(&session, kind, sides.map(Vec::as_slice), Some(2)).await;
        assert!(report.shuffles.iter().any(|shuffle| shuffle.spills.count > 0));
    }
    assert_eq!(budget.held(), 0);
}

#[tokio::test]
async fn a_hot_key_is_divided_among_tasks_where_the_kind_allows() {
    let ((session, _scratch), out) = (
        session_with(|builder| builder.memory(64 << 20).broadcast_limit(0)),
        tempfile::TempDir::new().unwrap(),
    );
    let (hot, few) = (keyed("a", (0..72_000).map(|_| 5)), keyed("b", [5, 9].into_iter()));
    for (kind, is_divided) in [(JoinKind::Left, true), (JoinKind::Full, false)] {
        let (joined, folder) = (
            dataset(&session, &hot).join(dataset(&session, &few), ["key"], kind).unwrap(),
            out.path().join(kind.to_string()),
        );
        let report = joined.write(&folder).await.unwrap();
        assert_eq!(
            (report.rows_written, super::files_named(&folder, "part-").len() > 1),
            (72_000 + u64::from(!is_divided), is_divided)
        );
    }
}

#[tokio::test]
async fn columns_meet_by_name_and_in_a_type_that_holds_both() {
    let (session, _scratch) = session();
    let narrow = dataset(
        &session,
        &[batch!("name" => StringViewArray::from(vec!["name 3", "x"]), "n" => Int32Array::from(vec![1, 1]))],
    );
    let all = session.table(table());
    let joined = all.clone().join(narrow.clone(), [("id", "n"), ("name", "name")], JoinKind::Inner);
    assert_eq!(rows(joined).await, ["1|919|name 3|1"]);
    let pair =
        dataset(&session, &[batch!("x" => Int32Array::from(vec![1]), "y" => Int64Array::from(vec![1]))]);
    assert_eq!(rows(narrow.clone().join(pair, [("n", "x"), ("n", "y")], JoinKind::Anti)).await, [""; 0]);
    let both =
        all.clone().select(["id", "name"]).unwrap().limit(1).union(narrow.clone().rename("n", "id").unwrap());
    assert_eq!(rows(both).await, ["0|name 0", "1|name 3", "1|x"]);

    fails(
        all.clone().join(narrow.clone(), [("id", "n")], JoinKind::Inner),
        &["both sides", "`name`", "rename"],
    );
    fails(all.clone().join(narrow.clone(), [("id", "name")], JoinKind::Inner), &["BIGINT", "TEXT", "cast"]);
    fails(all.clone().union(narrow), &["only one side", "`n`"]);
    fails(all.clone().rename("id", "key"), &["more than one", "`key`"]);
    fails(all.union(super::session().0.table(table())), &["different sessions"]);
}
