//! Drawing scans, and making a failing one smaller.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;

use fastrand::Rng;

use crate::arrow::array::{Array, RecordBatch};
use crate::{CompareOp, Expr, Value, col, lit};

const MAX_BOUNDARY_SPLITS: usize = 4;
const MAX_BOUNDARY_COLUMNS: usize = 32;
const OPERATORS: [CompareOp; 6] =
    [CompareOp::Eq, CompareOp::NotEq, CompareOp::Lt, CompareOp::LtEq, CompareOp::Gt, CompareOp::GtEq];

#[derive(Clone, Default)]
pub(super) struct Case {
    pub(super) columns: Option<Vec<String>>,
    pub(super) filter: Option<Expr>,
    pub(super) limit: Option<usize>,
}

impl Case {
    /// The scans at the edges, where sources go wrong most, and which a draw can miss.
    pub(super) fn boundaries(rows: &RecordBatch, split_rows: &[usize]) -> Vec<Self> {
        let sizes = split_rows.iter().take(MAX_BOUNDARY_SPLITS).copied().chain([1, rows.num_rows()]);
        let limits: BTreeSet<usize> =
            sizes.flat_map(|size| [size.saturating_sub(1), size, size + 1]).collect();
        let mut cases = vec![Self::default()];
        cases.extend(limits.into_iter().map(|limit| Self { limit: Some(limit), ..Self::default() }));
        cases.extend([None, Some(1)].map(|limit| Self { columns: Some(Vec::new()), limit, filter: None }));
        for (field, values) in
            rows.schema_ref().fields().iter().zip(rows.columns()).take(MAX_BOUNDARY_COLUMNS)
        {
            let column = || col(field.name());
            cases.push(Self { columns: Some(vec![field.name().clone()]), ..Self::default() });
            let stored = (0..values.len()).filter_map(|row| Value::from_array(values, row));
            let stored = Vec::from_iter(stored.filter(|value| *value != Value::Null));
            let order = |a: &&Value, b: &&Value| a.compare(b).unwrap_or(Ordering::Equal);
            let ends = [stored.iter().min_by(order), stored.iter().max_by(order)].into_iter().flatten();
            let at_ends = ends.flat_map(|end| {
                OPERATORS.map(|op| Expr::Compare(column().into(), op, lit(end.clone()).into()))
            });
            let filters = [column().is_null(), column().is_not_null()].into_iter().chain(at_ends);
            cases.extend(filters.map(|filter| Self { filter: Some(filter), ..Self::default() }));
            cases.push(Self {
                filter: Some(column().is_not_null()),
                limit: Some(1),
                columns: Some(Vec::new()),
            });
        }
        cases
    }

    pub(super) fn draw(random: &mut Rng, rows: &RecordBatch) -> Self {
        let mut names: Vec<String> = rows.schema_ref().fields().iter().map(|f| f.name().clone()).collect();
        random.shuffle(&mut names);
        names.truncate(random.usize(..=names.len()));
        let depth = random.u8(..3);
        Self {
            columns: (random.u8(..3) > 0).then_some(names),
            filter: (random.u8(..8) > 0).then(|| Draw { random, rows }.predicate(depth)).flatten(),
            limit: (random.u8(..4) == 0).then(|| random.usize(..=rows.num_rows())),
        }
    }

    /// Each case that is this one with one thing taken away.
    pub(super) fn smaller(&self) -> Vec<Self> {
        let filters = self
            .filter
            .iter()
            .flat_map(|filter| [None].into_iter().chain(smaller(filter).into_iter().map(Some)));
        let mut cases: Vec<_> = filters.map(|filter| Self { filter, ..self.clone() }).collect();
        cases.extend(self.limit.map(|_| Self { limit: None, ..self.clone() }));
        cases.extend(self.columns.as_ref().map(|_| Self { columns: None, ..self.clone() }));
        cases
    }
}

fn smaller(expr: &Expr) -> Vec<Expr> {
    let within = |terms: &[Expr], join: fn(Vec<Expr>) -> Expr| {
        let mut smaller_ones = terms.to_vec();
        for (at, term) in terms.iter().enumerate() {
            let replaced = |new| join([&terms[..at], &[new], &terms[at + 1..]].concat());
            smaller_ones.extend(smaller(term).into_iter().map(replaced));
        }
        smaller_ones
    };
    match expr {
        Expr::And(terms) => within(terms, Expr::And),
        Expr::Or(terms) => within(terms, Expr::Or),
        Expr::Not(inner) => {
            [(**inner).clone()].into_iter().chain(smaller(inner).into_iter().map(|e| !e)).collect()
        }
        Expr::In(tested, values) if values.len() > 1 => (0..values.len())
            .map(|at| Expr::In(tested.clone(), [&values[..at], &values[at + 1..]].concat()))
            .collect(),
        _ => Vec::new(),
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.columns.as_deref() {
            None => f.write_str("SELECT *")?,
            Some([]) => f.write_str("SELECT no columns")?,
            Some(columns) => write!(f, "SELECT {}", columns.join(", "))?,
        }
        self.filter.iter().try_for_each(|filter| write!(f, " WHERE {filter}"))?;
        self.limit.iter().try_for_each(|limit| write!(f, " LIMIT {limit}"))
    }
}

struct Draw<'a> {
    random: &'a mut Rng,
    rows: &'a RecordBatch,
}

impl Draw<'_> {
    fn predicate(&mut self, depth: u8) -> Option<Expr> {
        Some(match self.random.u8(..4) {
            _ if depth == 0 => self.test()?,
            0 => !self.predicate(depth - 1)?,
            1 => Expr::Or(vec![self.predicate(depth - 1)?, self.predicate(depth - 1)?]),
            2 => Expr::And(vec![self.predicate(depth - 1)?, self.predicate(depth - 1)?]),
            _ => self.test()?,
        })
    }

    fn test(&mut self) -> Option<Expr> {
        let (fields, op) = (self.rows.schema_ref().fields(), self.random.choice(OPERATORS)?);
        let (field, values) = self.random.choice(fields.iter().zip(self.rows.columns()))?;
        let (column, compare) = (col(field.name()), |a, b| Expr::Compare(Box::new(a), op, Box::new(b)));
        Some(match (self.random.u8(..12), self.constant(values)) {
            (0, _) | (_, None) => column.is_null(),
            (1, _) => column.is_not_null(),
            (2 | 3, Some(first)) => {
                let null = (self.random.u8(..4) == 0).then_some(Value::Null);
                column.is_in([Some(first), self.constant(values), null].into_iter().flatten())
            }
            (4, Some(Value::Int(_))) => compare(column % 3, lit(1)),
            (4, Some(Value::Text(text))) => {
                column.like(text.chars().filter(|c| *c != '\\').take(2).chain(['%']).collect::<String>())
            }
            (5, _) => {
                let alike: Vec<_> =
                    fields.iter().filter(|other| other.data_type() == field.data_type()).collect();
                compare(column, col(self.random.choice(alike)?.name()))
            }
            (_, Some(constant)) => compare(column, lit(constant)),
        })
    }

    /// One of the column's values, or one just beside it: that is where pruning goes wrong.
    fn constant(&mut self, values: &dyn Array) -> Option<Value> {
        let stored = |_| Value::from_array(values, self.random.choice(0..values.len())?);
        let value = (0..8).filter_map(stored).find(|value| *value != Value::Null)?;
        let near = match &value {
            Value::Int(n) => {
                let between = Value::Decimal { unscaled: i128::from(*n) * 10 + 5, scale: 1 };
                vec![n.saturating_add(1).into(), n.saturating_sub(1).into(), between, i64::MAX.into()]
            }
            Value::Decimal { unscaled, scale }
                if unscaled.unsigned_abs() < 10_u128.pow(36) && *scale < 38 =>
            {
                vec![Value::Decimal { unscaled: unscaled * 10 + 1, scale: scale + 1 }, Value::Int(0)]
            }
            Value::Float(x) => {
                [x.next_up(), x.next_down(), f64::NAN, 0.0, -0.0, f64::INFINITY].map(Value::Float).into()
            }
            Value::Text(text) => {
                let start = text.chars().take(1).collect();
                [text.to_uppercase(), format!("{text} "), format!("{text}'\\%"), start, String::new()]
                    .map(Value::Text)
                    .into()
            }
            Value::Binary(bytes) => vec![Value::Binary([bytes, &[0][..]].concat())],
            Value::Date(days) => {
                vec![
                    Value::Date(days.saturating_add(1)),
                    Value::Timestamp(i128::from(*days) * crate::value::NANOS_PER_DAY + 1),
                ]
            }
            Value::Timestamp(nanos) => vec![Value::Timestamp(nanos + 1), Value::Timestamp(nanos - 1)],
            Value::Time(nanos) => vec![Value::Time(nanos.saturating_add(1))],
            _ => Vec::new(),
        };
        Some(self.random.choice(near).filter(|_| self.random.bool()).unwrap_or(value))
    }
}
