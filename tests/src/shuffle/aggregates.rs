//! The built-in aggregators' types and limits, and one of the user's own.

use overhand_shuffle::arrow::array::*;
use overhand_shuffle::arrow::datatypes::{DataType, Int64Type};

use super::*;
use crate::support::{array, fails, lines, sorted};

/// The aggregate over `values`, with a map for each, so that states are merged too.
fn over(values: impl Array + 'static, aggregate: Aggregate) -> Result<(String, DataType)> {
    let rows = batch!("x" => values);
    let dependency = ShuffleDependency::new(rows.schema(), HashPartitioner::new([""; 0], 1));
    let dependency =
        dependency.with_aggregator(Aggregation::new([""; 0], [aggregate])).with_map_side_combine(true);
    let rig = Rig::new(dependency, rows.num_rows(), None);
    (0..rows.num_rows()).try_for_each(|row| rig.write(row as u32, [rows.slice(row, 1)]).map(drop))?;
    let result = rig.read(PartitionId(0))?;
    Ok((lines(&result).join(","), result[0].column(0).data_type().clone()))
}

fn decimals(values: &[i128], digits: u8, scale: i8) -> Decimal128Array {
    Decimal128Array::from(values.to_vec()).with_precision_and_scale(digits, scale).unwrap()
}

#[test]
fn results_have_sparks_types_and_values() {
    let is = |text: &str, data_type| (text.to_owned(), data_type);
    let bytes = || Int8Array::from(vec![Some(127), None, Some(127), Some(-4)]);
    assert_eq!(over(bytes(), sum("x")).unwrap(), is("250", DataType::Int64));
    assert_eq!(over(bytes(), count("x")).unwrap(), is("3", DataType::Int64));
    assert_eq!(over(bytes(), count_rows()).unwrap(), is("4", DataType::Int64));
    assert_eq!(over(bytes(), min("x")).unwrap(), is("-4", DataType::Int8));
    assert_eq!(over(Int32Array::from(vec![1, 2]), avg("x")).unwrap(), is("1.5", DataType::Float64));
    assert_eq!(over(Float32Array::from(vec![0.5, 2.0]), sum("x")).unwrap(), is("2.5", DataType::Float64));
    assert_eq!(
        over(Float64Array::from(vec![-f64::NAN, 9.0]), max("x")).unwrap(),
        is("NaN", DataType::Float64)
    );
    assert_eq!(over(decimals(&[150, 25], 15, 2), sum("x")).unwrap(), is("1.75", DataType::Decimal128(25, 2)));
    assert_eq!(
        over(decimals(&[-100, -100, 0], 15, 2), avg("x")).unwrap(),
        is("-0.666667", DataType::Decimal128(19, 6))
    );
    assert_eq!(over(UInt64Array::from(vec![u64::MAX - 1, 1]), sum("x")).unwrap().0, u64::MAX.to_string());
}

#[test]
fn no_rows_or_only_nulls_give_one_row_of_null_or_zero() {
    for rows in [0, 2] {
        let results = [sum("x"), avg("x"), min("x"), count("x")]
            .map(|aggregate| over(Int64Array::new_null(rows), aggregate).unwrap().0);
        assert_eq!(results, ["NULL", "NULL", "NULL", "0"]);
    }
}

#[test]
fn overflow_is_an_error_but_only_of_the_result() {
    let nines = 10_i128.pow(38) - 1;
    for outcome in [
        over(Int64Array::from(vec![i64::MAX, 1]), sum("x")),
        over(Int64Array::from(vec![i64::MIN, -1]), sum("x")),
        over(UInt64Array::from(vec![u64::MAX, 1]), sum("x")),
        over(Float64Array::from(vec![f64::MAX, f64::MAX]), sum("x")),
        over(decimals(&[nines, 1], 38, 0), sum("x")),
        over(decimals(&[nines; 4], 38, 0), sum("x")),
        over(decimals(&[nines], 38, 0), avg("x").alias("sum(x)")),
    ] {
        assert_eq!(fails(outcome, &["`sum(x)`", "overflows"]).kind(), ErrorKind::Overflow);
    }
    assert_eq!(
        over(Int64Array::from(vec![i64::MAX, 5, -9]), sum("x")).unwrap().0,
        (i64::MAX - 4).to_string()
    );
    assert_eq!(over(decimals(&[nines, nines, -nines], 38, 0), sum("x")).unwrap().0, nines.to_string());
    assert_eq!(over(Int64Array::from(vec![i64::MAX; 2]), avg("x")).unwrap().0, "9.223372036854776e18");
}

#[derive(Debug, Default)]
struct BitOr(Vec<i64>);

impl Aggregator for BitOr {
    fn accumulator(&self, _input: &[DataType]) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Self::default()))
    }
}

impl Accumulator for BitOr {
    fn grow(&mut self, groups: usize) {
        self.0.resize(groups, 0);
    }

    fn update(&mut self, input: &[ArrayRef], groups: &[u32]) -> Result<()> {
        input[0]
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .zip(groups)
            .for_each(|(bits, group)| self.0[*group as usize] |= bits);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[u32]) -> Result<()> {
        self.update(states, groups)
    }

    fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        Ok(vec![array(Int64Array::from(std::mem::take(&mut self.0)))])
    }

    fn evaluate(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
        Ok(states[0].clone())
    }

    fn memory(&self) -> usize {
        self.0.capacity() * 8
    }
}

#[test]
fn a_users_aggregator_runs_on_both_sides() {
    let bits = Aggregate::new("bits", ["x"], BitOr::default());
    assert_eq!(over(Int64Array::from(vec![1, 4, 5, 16]), bits).unwrap().0, "21");
}

#[test]
fn combining_stores_fewer_rows_and_stops_where_keys_are_distinct() {
    for (distinct, stored) in [(1_000, 1_000..1_001), (150_000, 290_000..300_001)] {
        let rows = batch!("key" => Int64Array::from_iter_values((0..300_000).map(|row| row % distinct)));
        let dependency = by_key(&rows, 4)
            .with_aggregator(Aggregation::new(["key"], [count_rows()]))
            .with_map_side_combine(true);
        let rig = Rig::new(dependency, 1, None);
        assert!(stored.contains(&rig.write(0, [rows]).unwrap().rows()));
        let expected = (0..distinct).map(|key| format!("{key}|{}", 300_000 / distinct)).collect();
        assert_eq!(sorted(lines(&rig.read_each().concat())), sorted(expected));
    }
}

#[test]
fn spilled_groups_are_combined_again_on_both_sides_over_several_passes() {
    let dependency = by_key(&numbered(0..0), 2).with_aggregator(Aggregation::new(["key"], [count_rows()]));
    let rig = Rig::new(dependency.with_map_side_combine(true), 2, None).with_task(Stingy::task(1.0, 0));
    let statuses = rig.write_all(&[vec![numbered(0..50); 150], vec![numbered(0..90_000)]]);
    assert_eq!(statuses[0].rows(), 50);
    let expected = (0..90_000).map(|key| format!("{key}|{}", if key < 50 { 151 } else { 1 })).collect();
    assert_eq!(sorted(lines(&rig.read(rig.everything()).unwrap())), sorted(expected));
    assert!(rig.task.metrics().read.spills.count > 8);
}
