//! Expressions over the columns of a row.

mod arithmetic;
mod coerce;
mod compare;
mod predicate;
mod projection;

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::{fmt, ops};

use serde::{Deserialize, Serialize};

#[cfg(feature = "sql")]
pub(crate) use coerce::coerce_literal;
pub use predicate::Predicate;
pub use projection::Projection;

use crate::names::quoted;
use crate::{Error, Result, Value};

/// How deep an expression may nest. Deeper ones are refused before they can exhaust the stack.
const MAX_DEPTH: usize = 128;

/// An expression, built in code or parsed from SQL.
///
/// Logic is three-valued, as in SQL. As in Spark, NaN equals NaN and is above every number.
///
/// ```
/// use overhand_sdk::{Expr, col};
///
/// let parsed: Expr = "a + b > 3 AND name IS NOT NULL".parse().unwrap();
/// assert_eq!(parsed, (col("a") + col("b")).gt(3).and(col("name").is_not_null()));
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Expr {
    /// A column, by name.
    Column(String),
    /// A constant.
    Literal(Value),
    /// A comparison.
    Compare(Box<Expr>, CompareOp, Box<Expr>),
    /// A calculation. Overflow is an error; division by zero gives null.
    Arithmetic(Box<Expr>, ArithmeticOp, Box<Expr>),
    /// All of these.
    And(Vec<Expr>),
    /// Any of these.
    Or(Vec<Expr>),
    /// The opposite.
    Not(Box<Expr>),
    /// `IS NULL`.
    IsNull(Box<Expr>),
    /// `IN (…)`.
    In(Box<Expr>, Vec<Value>),
    /// `LIKE`: `%` is any text, `_` any character, and `\` escapes them.
    Like(Box<Expr>, String),
    /// `ILIKE`: `LIKE` in any letter case.
    ILike(Box<Expr>, String),
    /// A field of a struct, as in `user.city`.
    Field(Box<Expr>, String),
}

/// The six comparisons.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CompareOp {
    /// `=`
    Eq,
    /// `!=`
    NotEq,
    /// `<`
    Lt,
    /// `<=`
    LtEq,
    /// `>`
    Gt,
    /// `>=`
    GtEq,
}

/// A calculation on two numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ArithmeticOp {
    /// `+`
    Add,
    /// `-`
    Subtract,
    /// `*`
    Multiply,
    /// `/`, in floating point.
    Divide,
    /// `%`, with the sign of the left side.
    Remainder,
}

/// The column called `name`.
pub fn col(name: impl Into<String>) -> Expr {
    Expr::Column(name.into())
}

/// A constant. Plain Rust values turn into constants wherever an expression is expected.
pub fn lit(value: impl Into<Value>) -> Expr {
    Expr::Literal(value.into())
}

impl<T: Into<Value>> From<T> for Expr {
    fn from(value: T) -> Self {
        lit(value)
    }
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident => $op:ident),*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(self, other: impl Into<Expr>) -> Self {
            Self::Compare(Box::new(self), CompareOp::$op, Box::new(other.into()))
        }
    )*};
}

impl Expr {
    comparisons! {
        /// `self = other`
        eq => Eq,
        /// `self != other`
        not_eq => NotEq,
        /// `self < other`
        lt => Lt,
        /// `self <= other`
        lt_eq => LtEq,
        /// `self > other`
        gt => Gt,
        /// `self >= other`
        gt_eq => GtEq
    }

    /// `self AND other`
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let mut terms = self.into_conjuncts();
        terms.extend(other.into_conjuncts());
        Self::And(terms)
    }

    /// `self OR other`
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        let mut terms = match self {
            Self::Or(terms) => terms,
            single => vec![single],
        };
        terms.push(other);
        Self::Or(terms)
    }

    /// `self IS NULL`
    #[must_use]
    pub fn is_null(self) -> Self {
        Self::IsNull(Box::new(self))
    }

    /// `self IS NOT NULL`
    #[must_use]
    pub fn is_not_null(self) -> Self {
        !self.is_null()
    }

    /// `self IN (values)`
    #[must_use]
    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::In(Box::new(self), values.into_iter().map(Into::into).collect())
    }

    /// `self LIKE pattern`
    #[must_use]
    pub fn like(self, pattern: impl Into<String>) -> Self {
        Self::Like(Box::new(self), pattern.into())
    }

    /// `self.name`
    #[must_use]
    pub fn field(self, name: impl Into<String>) -> Self {
        Self::Field(Box::new(self), name.into())
    }

    /// The names of the columns that this reads.
    pub fn columns(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        let mut pending = vec![self];
        while let Some(expr) = pending.pop() {
            if let Self::Column(name) = expr {
                names.insert(name.as_str());
            }
            pending.extend(expr.operands());
        }
        names
    }

    pub(crate) fn into_conjuncts(self) -> Vec<Self> {
        match self {
            Self::And(terms) => terms,
            single => vec![single],
        }
    }

    fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Column(_) | Self::Literal(_) => Vec::new(),
            Self::Compare(left, _, right) | Self::Arithmetic(left, _, right) => vec![left, right],
            Self::And(terms) | Self::Or(terms) => terms.iter().collect(),
            Self::Not(inner)
            | Self::IsNull(inner)
            | Self::In(inner, _)
            | Self::Like(inner, _)
            | Self::Field(inner, _)
            | Self::ILike(inner, _) => vec![inner],
        }
    }
}

pub(crate) fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        let message = format!("the expression nests more than {MAX_DEPTH} levels deep");
        return Err(Error::invalid_argument(message).with_hint("split it into several filters"));
    }
    Ok(depth + 1)
}

impl CompareOp {
    /// Whether the comparison holds for a left side that is ordered so against the right.
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::NotEq => order.is_ne(),
            Self::Lt => order.is_lt(),
            Self::LtEq => order.is_le(),
            Self::Gt => order.is_gt(),
            Self::GtEq => order.is_ge(),
        }
    }

    pub(crate) fn mirrored(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }

    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Eq => Self::NotEq,
            Self::NotEq => Self::Eq,
            Self::Lt => Self::GtEq,
            Self::LtEq => Self::Gt,
            Self::Gt => Self::LtEq,
            Self::GtEq => Self::Lt,
        }
    }
}

impl ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident => $op:ident),*) => {$(
        impl<T: Into<Expr>> ops::$operator<T> for Expr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self::Arithmetic(Box::new(self), ArithmeticOp::$op, Box::new(other.into()))
            }
        }
    )*};
}

operators!(Add::add => Add, Sub::sub => Subtract, Mul::mul => Multiply, Div::div => Divide, Rem::rem => Remainder);

impl fmt::Display for CompareOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eq => "=",
            Self::NotEq => "!=",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
        })
    }
}

impl fmt::Display for ArithmeticOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        })
    }
}

/// Writes SQL for people to read. To query a database, walk the expression and bind its values.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |expr: &Self| match expr {
            Self::Column(_) | Self::Literal(_) | Self::Field(..) => expr.to_string(),
            _ => format!("({expr})"),
        };
        let joined = |terms: &[Self], word| terms.iter().map(operand).collect::<Vec<_>>().join(word);
        match self {
            Self::Column(name) => f.write_str(&quoted(name)),
            Self::Literal(value) => write!(f, "{value}"),
            Self::Compare(a, op, b) => write!(f, "{} {op} {}", operand(a), operand(b)),
            Self::Arithmetic(a, op, b) => write!(f, "{} {op} {}", operand(a), operand(b)),
            Self::And(terms) if terms.is_empty() => f.write_str("TRUE"),
            Self::Or(terms) if terms.is_empty() => f.write_str("FALSE"),
            Self::And(terms) => f.write_str(&joined(terms, " AND ")),
            Self::Or(terms) => f.write_str(&joined(terms, " OR ")),
            Self::Not(inner) => write!(f, "NOT {}", operand(inner)),
            Self::IsNull(inner) => write!(f, "{} IS NULL", operand(inner)),
            Self::In(inner, values) => {
                let values: Vec<_> = values.iter().map(Value::to_string).collect();
                write!(f, "{} IN ({})", operand(inner), values.join(", "))
            }
            Self::Like(inner, text) => write!(f, "{} LIKE {}", operand(inner), lit(text.as_str())),
            Self::Field(inner, name) => write!(f, "{}.{}", operand(inner), quoted(name)),
            Self::ILike(inner, text) => write!(f, "{} ILIKE {}", operand(inner), lit(text.as_str())),
        }
    }
}
