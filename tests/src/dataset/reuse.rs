//! No shuffle runs twice.

use overhand_shuffle::*;

use super::{Meter, ROWS, assert_all_rows, rows, session, table};
use crate::support::{batch, files_in};

#[tokio::test]
async fn a_second_action_reuses_the_shuffle_until_the_dataset_is_dropped() {
    let ((session, scratch), meter) = (session(), Meter::default());
    let shuffled = meter.after(session.table(table())).repartition(4).unwrap();
    let later = shuffled.clone().filter_sql("id >= 0").unwrap();
    assert!(!later.explain().await.unwrap().contains("stored"));
    let (first, second) = tokio::join!(shuffled.collect(), later.collect());
    [first, second].iter().for_each(|batches| assert_all_rows(batches.as_ref().unwrap()));
    assert_eq!((later.for_each(|_| Ok(())).await.unwrap().shuffles.len(), meter.take()), (0, ROWS));
    assert!(later.explain().await.unwrap().contains("stored: by an earlier action"));
    drop((shuffled, later));
    assert_eq!(files_in(scratch.path()), [""; 0]);
}

#[tokio::test]
async fn equal_shuffles_in_one_job_run_once_and_unequal_ones_do_not() {
    let (session, _scratch) = session();
    let tpch = async |filter| {
        session.read("tpch://nation").await?.filter_sql(filter)?.group_by(["n_regionkey"], [count_rows()])
    };
    let all = session.table(table()).limit(100);
    let mapped = || Meter::default().after(all.clone()).versioned("1")?.distinct();
    for (left, right, shuffles) in [
        (tpch("n_nationkey > 3").await, tpch("n_nationkey > 3").await, 1),
        (tpch("n_nationkey > 3").await, tpch("n_nationkey > 4").await, 2),
        (all.clone().distinct(), all.clone().distinct(), 1),
        (all.clone().aggregate([min("id").alias("x")]), all.clone().aggregate([max("id").alias("x")]), 2),
        (mapped(), mapped(), 2),
    ] {
        let both = left.unwrap().union(right.unwrap()).unwrap();
        assert_eq!(both.explain().await.unwrap().contains("reuses: shuffle 1"), shuffles == 1);
        assert_eq!(both.for_each(|_| Ok(())).await.unwrap().shuffles.len(), shuffles);
    }
    let with_itself = all.clone().join(all, ["id"], JoinKind::Semi).unwrap();
    assert_eq!(with_itself.for_each(|_| Ok(())).await.unwrap().shuffles.len(), 1);
    assert_eq!(rows(Ok(with_itself)).await.len(), 100);
}

/// Every such table has the same version, as a careless connector's would.
pub(super) struct OneNumber(pub(super) i64);

#[async_trait]
impl sdk::TableScan for OneNumber {
    fn schema(&self) -> arrow::datatypes::SchemaRef {
        sdk::parse_schema("n BIGINT").unwrap()
    }

    fn version(&self) -> Option<String> {
        Some("1".into())
    }

    async fn scan(&self, _: usize) -> Result<BatchStream> {
        Ok(sdk::batch_stream([Ok::<_, Error>(batch!("n" => arrow::array::Int64Array::from(vec![self.0])))]))
    }
}

#[tokio::test]
async fn two_tables_of_one_version_are_not_equal() {
    let (session, _scratch) = session();
    let [one, two] = [1, 2].map(|n| session.table(sdk::Table::from_scan(OneNumber(n))));
    assert_eq!(rows(one.join(two, ["n"], JoinKind::Anti)).await, ["1"]);
}

#[tokio::test]
async fn a_checkpoint_leaves_a_shuffle_that_could_not_be_made_again() {
    let ((session, _scratch), meter) = (session(), Meter::default());
    let shuffled = meter.after(session.table(table())).non_deterministic().unwrap().repartition(2).unwrap();
    drop(shuffled.local_checkpoint().await.unwrap());
    assert_eq!((shuffled.count().await.unwrap(), meter.take()), (ROWS as u64, ROWS));
}
