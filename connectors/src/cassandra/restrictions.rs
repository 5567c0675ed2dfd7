//! Which of a scan's filters CQL allows together.
//!
//! It takes `=` or `IN` on the whole partition key, and then on the first columns of the clustering key, with a range
//! on the next. Anything else needs `ALLOW FILTERING`.

use std::collections::BTreeSet;

use overhand_sdk::{CompareOp, Expr, Filter, Value};
use scylla::cluster::metadata::{ColumnType, NativeType};

use super::catalog::Layout;
use super::connection::{Bound, quoted};
use super::encode;
use crate::database::cells::Cell;
use crate::database::joined;

/// With more keys than this, the table is scanned.
const MAX_LOOKUPS: usize = 10_000;
/// For `IN` on a clustering column.
const MAX_CHOICES: usize = 100;
const MAX_KEY_BYTES: usize = u16::MAX as usize;

/// One filter, which the server can apply with the SDK's meaning.
pub(super) struct Term {
    column: usize,
    op: CompareOp,
    /// Several only for `=`, where any may match.
    values: Vec<Bound>,
}

/// Whether the server orders the type's values as the SDK does, in filters and in `min` and `max`.
pub(super) fn is_ordered(cql_type: &ColumnType) -> bool {
    use NativeType::*;
    matches!(
        cql_type,
        ColumnType::Native(
            Boolean
                | TinyInt
                | SmallInt
                | Int
                | BigInt
                | Varint
                | Ascii
                | Text
                | Blob
                | Date
                | Time
                | Timestamp
        )
    )
}

fn constant(value: &Value, cql_type: &ColumnType) -> Option<Bound> {
    let is_spelled_so = match (cql_type, value) {
        (ColumnType::Native(own @ (NativeType::Uuid | NativeType::Timeuuid)), Value::Text(text)) => {
            uuid::Uuid::parse_str(text).is_ok_and(|id| {
                id.to_string() == *text && (*own == NativeType::Uuid || id.get_version_num() == 1)
            })
        }
        _ => is_ordered(cql_type),
    };
    let mut bytes = Vec::new();
    encode::value(Cell::of_value(value)?, cql_type, &mut bytes).ok()?;
    (is_spelled_so && bytes.len() <= MAX_KEY_BYTES).then_some(Bound::Value(bytes))
}

impl Term {
    pub(super) fn of(filter: &Filter, layout: &Layout) -> Option<Self> {
        let (name, op, values) = match filter {
            Filter::Compare(name, op, value) if *op != CompareOp::NotEq => {
                (name, *op, std::slice::from_ref(value))
            }
            Filter::In(name, values) if !values.is_empty() => (name, CompareOp::Eq, &values[..]),
            // DataFusion writes a short `IN` so.
            Filter::Or(terms) => {
                let mut terms =
                    terms.iter().map(|term| Self::of(term, layout).filter(|own| own.op == CompareOp::Eq));
                let mut all = terms.next()??;
                for term in terms {
                    all.values.extend(term.filter(|own| own.column == all.column)?.values);
                }
                all.values = BTreeSet::from_iter(all.values).into_iter().collect();
                return Some(all);
            }
            _ => return None,
        };
        let (column, cql_type) = layout.position(name).map(|at| (at, &layout.columns[at].cql_type))?;
        let values: BTreeSet<_> =
            values.iter().map(|value| constant(value, cql_type)).collect::<Option<_>>()?;
        (op == CompareOp::Eq || is_ordered(cql_type)).then(|| Self {
            column,
            op,
            values: values.into_iter().collect(),
        })
    }

    pub(super) fn is_on_key(&self, layout: &Layout) -> bool {
        self.column < layout.key_columns
    }

    /// Whether it bounds its column from below, and from above.
    fn sides(&self) -> [bool; 2] {
        [
            !matches!(self.op, CompareOp::Lt | CompareOp::LtEq),
            !matches!(self.op, CompareOp::Gt | CompareOp::GtEq),
        ]
    }
}

/// What the server is asked.
pub(super) struct Restrictions {
    /// The partitions to look up. `None` for a scan of token ranges.
    pub(super) partitions: Option<Vec<Vec<Bound>>>,
    /// The other tests, and their values.
    pub(super) tests: Vec<String>,
    pub(super) values: Vec<Bound>,
    pub(super) needs_filtering: bool,
    /// Whether every filter is among them.
    pub(super) is_complete: bool,
}

impl Restrictions {
    pub(super) fn new(filters: &[Expr], layout: &Layout, allows_filtering: bool) -> Self {
        let mut left =
            Vec::from_iter(filters.iter().filter_map(|filter| Term::of(&Filter::from_expr(filter)?, layout)));
        let (unusable, partitions) = (filters.len() - left.len(), take_partitions(&mut left, layout));
        let mut taken = Vec::<Term>::new();
        let mut take = |is_wanted: &dyn Fn(&Term) -> bool| {
            // CQL takes one bound for each side of a column.
            let is_free = |term: &Term, other: &Term| {
                other.column != term.column || (0..2).all(|at| !(term.sides()[at] && other.sides()[at]))
            };
            let found = left
                .iter()
                .position(|term| is_wanted(term) && taken.iter().all(|other| is_free(term, other)));
            found.map(|at| taken.push(left.remove(at))).is_some()
        };
        for column in (layout.partition_columns..layout.key_columns).filter(|_| partitions.is_some()) {
            if !take(&|term| {
                term.column == column && term.op == CompareOp::Eq && term.values.len() <= MAX_CHOICES
            }) {
                while take(&|term| term.column == column && term.op != CompareOp::Eq) {}
                break;
            }
        }
        let mut needs_filtering = false;
        // A test of the partition key does not go with one of its token.
        while allows_filtering
            && take(&|term| term.column >= layout.partition_columns && term.values.len() == 1)
        {
            needs_filtering = true;
        }
        let test = |term: &Term| match (quoted(&layout.columns[term.column].name), term.values.len()) {
            (name, 1) => format!("{name} {} ?", term.op),
            (name, _) => format!("{name} IN ({})", joined(&term.values, ", ", |_| "?".into())),
        };
        Self {
            tests: taken.iter().map(test).collect(),
            values: taken.into_iter().flat_map(|term| term.values).collect(),
            is_complete: unusable == 0 && left.is_empty(),
            partitions,
            needs_filtering,
        }
    }
}

/// Each partition key that the terms allow, if they name all of its columns and not too many.
fn take_partitions(terms: &mut Vec<Term>, layout: &Layout) -> Option<Vec<Vec<Bound>>> {
    let (mut keys, mut used) = (vec![Vec::new()], Vec::new());
    for column in 0..layout.partition_columns {
        let at = terms.iter().position(|term| term.column == column && term.op == CompareOp::Eq)?;
        let values = Some(&terms[at].values).filter(|values| values.len() * keys.len() <= MAX_LOOKUPS)?;
        keys = keys
            .iter()
            .flat_map(|key| values.iter().map(|value| [key, std::slice::from_ref(value)].concat()))
            .collect();
        used.push(at);
    }
    used.sort_unstable();
    used.into_iter().rev().for_each(|at| drop(terms.remove(at)));
    // No row has the empty key, and asking for it is an error.
    keys.retain(|key: &Vec<Bound>| key[..] != [Bound::Value(Vec::new())]);
    Some(keys)
}
