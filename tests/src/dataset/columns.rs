//! Adding, casting and dropping columns.

use std::sync::Arc;

use overhand_sdk::Table;
use overhand_sdk::arrow::array::{ArrayRef, Decimal128Array, Int64Array, StringArray, StructArray};
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_shuffle::*;

use super::{rows, session, table};
use crate::support::batch;

fn sales(session: &Session) -> Dataset {
    let cities: ArrayRef = Arc::new(StringArray::from(vec!["Oslo", "hidden", "Rome"]));
    let fields = vec![Field::new("city", DataType::Utf8, false)].into();
    let rows = batch!(
        "amount" => Int64Array::from(vec![Some(2), None, Some(i64::MAX)]),
        "price" => Decimal128Array::from(vec![150, 25, 1]).with_precision_and_scale(10, 2).unwrap(),
        "code" => StringArray::from(vec!["10", "9", "x"]),
        "user" => StructArray::new(fields, vec![cities], Some(vec![true, false, true].into())),
    );
    session.table(Table::from_batches(rows.schema(), vec![vec![rows]]))
}

#[tokio::test]
async fn a_column_is_added_at_the_end_or_replaced_in_its_place() {
    let (session, _scratch) = session();
    let rows_of = sales(&session).limit(2).with_column("total", "price * amount".parse().unwrap()).unwrap();
    let rows_of = rows_of
        .with_column("amount", col("amount") + 1)
        .unwrap()
        .with_column("user", "user.city".parse().unwrap())
        .unwrap();
    assert_eq!(*rows_of.schema().field(4).data_type(), DataType::Decimal128(38, 2));
    assert_eq!(rows(rows_of.drop(["price", "code"])).await, ["3|Oslo|3.00", "NULL|NULL|NULL"]);
    assert_eq!(rows(sales(&session).filter_sql("user.city > 'P'").unwrap().select(["code"])).await, ["x"]);
}

#[tokio::test]
async fn what_does_not_fit_is_an_error_that_names_its_place() {
    let (session, _scratch) = session();
    let failure =
        async |rows: Result<Dataset>| async { rows?.collect().await }.await.unwrap_err().to_string();
    for (rows, phrase) in [
        (sales(&session).with_column("a", col("amount") + 1), "`amount + 1`"),
        (sales(&session).with_column("a", col("user").field("cty")), "did you mean `city`"),
        (sales(&session).with_column("a", col("code").field("city")), "`code` is TEXT, which has no fields"),
        (sales(&session).cast("code", DataType::Int32), "cannot cast `code` to INT"),
        (sales(&session).cast("amount", DataType::Int8), "cannot cast `amount` to TINYINT"),
        (sales(&session).cast("user", DataType::Int8), "from STRUCT<"),
        (sales(&session).drop(["prise"]), "did you mean `price`"),
    ] {
        let text = failure(rows).await;
        assert!(text.contains(phrase), "{text}");
    }
}

#[tokio::test]
async fn a_changed_column_loses_its_order_and_its_partitioning() {
    let (session, _scratch) = session();
    let by_text = sales(&session).limit(2).sort(["code"]).unwrap();
    let by_number = by_text.cast("code", DataType::Int32).unwrap().sort(["code"]).unwrap();
    assert_eq!(rows(by_number.select(["code"])).await, ["9", "10"]);

    let hashed = session.table(table()).repartition_by(["key"]).unwrap().partitions(8).unwrap();
    let halves =
        hashed.with_column("key", col("key") % 2).unwrap().group_by(["key"], [count_rows()]).unwrap();
    assert_eq!(rows(halves.sort(["key"])).await, ["0|30000", "1|30000"]);
}

#[tokio::test]
async fn the_source_reads_only_what_the_kept_columns_need() {
    let (session, _scratch) = session();
    let doubled =
        session.table(table()).with_column("twice", col("key") * 2).unwrap().select(["twice"]).unwrap();
    let plan = doubled.explain().await.unwrap();
    assert!(plan.contains("Compute key * 2 as twice") && plan.contains("columns: key (1 of 3)"), "{plan}");
    assert_eq!(rows(Ok(doubled.limit(2))).await, ["0", "1838"]);
}
