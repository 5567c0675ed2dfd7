//! Every tier gives the rows of a plain, row-by-row evaluation.

use std::cmp::Ordering;

use fastrand::Rng;
use overhand_sdk::arrow::array::{Float64Array, Int64Array, RecordBatch, StringArray};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::*;

use crate::support::random::pick;
use crate::support::{batch, fails, lines};

const COLUMNS: [&str; 4] = ["a", "b", "x", "s"];
const FLOATS: [f64; 6] = [-1.5, -0.0, 0.0, 2.0, f64::INFINITY, f64::NAN];
const TEXTS: [&str; 4] = ["", "a", "az", "aé"];

fn rows(random: &mut Rng) -> RecordBatch {
    fn column<T: Clone>(random: &mut Rng, rows: usize, values: &[T]) -> Vec<Option<T>> {
        (0..rows).map(|_| (random.u8(..5) > 0).then(|| pick(random, values))).collect()
    }
    let count = random.usize(..12);
    batch!(
        "a" => Int64Array::from(column(random, count, &[-2, 0, 1, 3])),
        "b" => Int64Array::from(column(random, count, &[0, 1, 2])),
        "x" => Float64Array::from(column(random, count, &FLOATS)),
        "s" => StringArray::from(column(random, count, &TEXTS)),
    )
}

fn predicate(random: &mut Rng, depth: usize) -> Expr {
    use CompareOp::*;
    let name = pick(random, &COLUMNS);
    let constant = |random: &mut Rng| match (random.u8(..10), name) {
        (0, _) => Value::Null,
        (_, "x") => pick(random, &FLOATS).into(),
        (_, "s") => pick(random, &TEXTS).into(),
        _ => random.i64(-2..4).into(),
    };
    let op = pick(random, &[Eq, NotEq, Lt, LtEq, Gt, GtEq]);
    match random.u8(..if depth == 0 { 5 } else { 9 }) {
        0 | 1 => Expr::Compare(col(name).into(), op, lit(constant(random)).into()),
        2 => col(name).is_null(),
        3 => col(name).is_in([constant(random), constant(random)]),
        4 => Expr::Compare((col("a") + col("b")).into(), op, lit(random.i64(0..4)).into()),
        5 | 6 => predicate(random, depth - 1).and(predicate(random, depth - 1)),
        7 => predicate(random, depth - 1).or(predicate(random, depth - 1)),
        _ => !predicate(random, depth - 1),
    }
}

fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b).or(Some(a.is_nan().cmp(&b.is_nan()))),
        _ => None,
    }
}

fn value(expr: &Expr, row: &RecordBatch) -> Value {
    match expr {
        Expr::Column(name) => Value::from_array(&row[name], 0).unwrap(),
        Expr::Literal(constant) => constant.clone(),
        Expr::Arithmetic(a, _, b) => match (value(a, row), value(b, row)) {
            (Value::Int(a), Value::Int(b)) => Value::Int(a + b),
            _ => Value::Null,
        },
        other => panic!("{other} is no value"),
    }
}

fn truth(expr: &Expr, row: &RecordBatch) -> Option<bool> {
    let decided_by = |decisive: bool, truths: Vec<Option<bool>>| match truths.contains(&Some(decisive)) {
        true => Some(decisive),
        false => (!truths.contains(&None)).then_some(!decisive),
    };
    match expr {
        Expr::Compare(a, op, b) => order(&value(a, row), &value(b, row)).map(|order| op.accepts(order)),
        Expr::IsNull(inner) => Some(value(inner, row) == Value::Null),
        Expr::In(inner, list) => decided_by(
            true,
            list.iter().map(|item| order(&value(inner, row), item).map(Ordering::is_eq)).collect(),
        ),
        Expr::And(terms) => decided_by(false, terms.iter().map(|term| truth(term, row)).collect()),
        Expr::Or(terms) => decided_by(true, terms.iter().map(|term| truth(term, row)).collect()),
        Expr::Not(inner) => truth(inner, row).map(|truth| !truth),
        other => panic!("{other} is no test"),
    }
}

/// The rows that pass all `filters`, one to a batch.
fn passing(batch: &RecordBatch, filters: &[Expr]) -> Vec<RecordBatch> {
    let rows = (0..batch.num_rows()).map(|row| batch.slice(row, 1));
    rows.filter(|row| filters.iter().all(|filter| truth(filter, row) == Some(true))).collect()
}

/// One source at every tier. It applies filters only where it claims to be exact.
#[derive(Clone)]
struct Source {
    partitions: Vec<RecordBatch>,
    support: Support,
}

impl Source {
    fn read(&self, partition: usize, columns: &[usize], filters: &[Expr]) -> Result<BatchStream> {
        let applied = if self.support == Support::Exact { filters } else { &[] };
        let rows = passing(&self.partitions[partition], applied);
        Ok(batch_stream(rows.iter().map(|row| row.project(columns)).collect::<Vec<_>>()))
    }
}

macro_rules! implement {
    ($tier:ident { $($rest:tt)* }) => {
        #[async_trait]
        impl $tier for Source {
            fn schema(&self) -> SchemaRef {
                self.partitions[0].schema()
            }

            fn partitions(&self) -> usize {
                self.partitions.len()
            }

            $($rest)*
        }
    };
}

implement!(TableScan {
    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        self.read(partition, &[0, 1, 2, 3], &[])
    }
});
implement!(PrunedScan {
    async fn scan(&self, partition: usize, columns: &[usize]) -> Result<BatchStream> {
        self.read(partition, columns, &[])
    }
});
implement!(PrunedFilteredScan {
    fn support(&self, _: &Filter) -> Support {
        self.support
    }

    async fn scan(&self, partition: usize, columns: &[usize], filters: &[Filter]) -> Result<BatchStream> {
        self.read(partition, columns, &filters.iter().map(Filter::to_expr).collect::<Vec<_>>())
    }
});
implement!(ExpressionScan {
    fn support(&self, _: &Expr) -> Support {
        self.support
    }

    async fn scan(&self, partition: usize, columns: &[usize], filters: &[Expr]) -> Result<BatchStream> {
        self.read(partition, columns, filters)
    }
});

#[tokio::test]
async fn all_tiers_give_the_same_rows() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let partitions: Vec<_> = (0..random.usize(1..4)).map(|_| rows(random)).collect();
        let filters: Vec<_> = (0..random.usize(..3)).map(|_| predicate(random, 2)).collect();
        let columns = random.choose_multiple(0..COLUMNS.len(), (seed % 5) as usize);
        let limit = if random.bool() { random.usize(..8) } else { usize::MAX };
        let kept = partitions.iter().flat_map(|rows| passing(rows, &filters)).take(limit);
        let expected = lines(&kept.map(|row| row.project(&columns).unwrap()).collect::<Vec<_>>());

        for support in [Support::Exact, Support::Inexact, Support::Unsupported] {
            let source = Source { partitions: partitions.clone(), support };
            let tiers = [
                Table::from_scan(source.clone()),
                Table::from_pruned_scan(source.clone()),
                Table::from_filtered_scan(source.clone()),
                Table::from_expression_scan(source),
            ];
            for (tier, table) in tiers.iter().enumerate() {
                let scan = table.scan().select(columns.iter().map(|column| COLUMNS[*column])).limit(limit);
                let scan = filters.iter().cloned().fold(scan, ScanBuilder::filter).build().unwrap();
                let found = lines(&scan.collect().await.unwrap());
                assert_eq!(found, expected, "seed {seed}, tier {tier}, {support:?}, {filters:?}");
            }
        }
    }
}

#[test]
fn a_limit_is_pushed_only_where_no_filter_is_left_over() {
    let request = |support| {
        let source = Source { partitions: vec![rows(&mut Rng::with_seed(0))], support };
        let scan = Table::from_expression_scan(source).scan().select(["s"]).filter(col("a").gt(0)).limit(3);
        let request = scan.build().unwrap().request().clone();
        (request.columns, request.filters.len(), request.limit)
    };
    assert_eq!(request(Support::Exact), (vec![3], 1, Some(3)));
    assert_eq!(request(Support::Inexact), (vec![0, 3], 1, None));
    assert_eq!(request(Support::Unsupported), (vec![0, 3], 0, None));
}

#[tokio::test]
async fn a_source_that_breaks_its_schema_is_caught() {
    struct Swapped(RecordBatch);

    #[async_trait]
    impl TableScan for Swapped {
        fn schema(&self) -> SchemaRef {
            self.0.schema()
        }

        async fn scan(&self, _: usize) -> Result<BatchStream> {
            Ok(batch_stream([self.0.project(&[1, 0, 2, 3])]))
        }
    }

    let table = Table::from_scan(Swapped(rows(&mut Rng::with_seed(0))));
    fails(table.scan().build().unwrap().collect().await, &["broke its schema", "(b BIGINT, a BIGINT"]);
}

/// Has the numbers up to 10, and applies whatever filters it is given.
struct Obedient;

#[async_trait]
impl PrunedFilteredScan for Obedient {
    fn schema(&self) -> SchemaRef {
        parse_schema("n BIGINT").unwrap()
    }

    fn support(&self, filter: &Filter) -> Support {
        if matches!(filter, Filter::Compare(..)) { Support::Exact } else { Support::Unsupported }
    }

    async fn scan(&self, _: usize, _: &[usize], filters: &[Filter]) -> Result<BatchStream> {
        let all = RecordBatch::try_new(
            self.schema(),
            vec![std::sync::Arc::new(Int64Array::from_iter_values(0..10))],
        )?;
        Ok(batch_stream([
            Predicate::new(Filter::And(filters.to_vec()).to_expr(), &self.schema())?.filter(&all)
        ]))
    }
}

#[tokio::test]
async fn a_tier_gets_those_terms_of_a_runtime_filter_that_it_supports() {
    use futures::TryStreamExt;
    let outline = Filter::from_expr(&"n >= 3 AND n <= 5 AND n IN (3, 5)".parse().unwrap()).unwrap();
    let filter =
        RuntimeFilter::new("n", outline, |values| Ok(arrow::buffer::BooleanBuffer::new_set(values.len())));
    let scan = Table::from_filtered_scan(Obedient).scan().build().unwrap();
    let batches = scan.read_all_with(scan.plan().await.unwrap().splits, move || vec![filter.clone()]);
    assert_eq!(lines(&batches.try_collect::<Vec<_>>().await.unwrap()), ["3", "4", "5"]);
}
