//! From SQL text to an [`Expr`].

use std::str::FromStr;

use sqlparser::ast::{self, BinaryOperator as Op, UnaryOperator};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::schema::arrow_type;
use crate::arrow::datatypes::{DataType, TimeUnit};
use crate::expr::{Expr, coerce_literal, col, deeper, lit};
use crate::{Error, Result, Value};

/// Each operator can add a level to sqlparser's tree, which it drops by recursion.
const MAX_OPERATORS: usize = 4096;

fn parser_for(text: &str) -> Result<Parser<'static>, ParserError> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location()?;
    let mut operators = 0;
    let mut starts_list_item = true;
    for token in tokens.iter().map(|spanned| &spanned.token) {
        match token {
            Token::Whitespace(_) => continue,
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => {}
            _ => operators += usize::from(!starts_list_item),
        }
        starts_list_item = *token == Token::Comma;
    }
    if operators > MAX_OPERATORS {
        let message = format!("it has more than {MAX_OPERATORS} words and operators");
        return Err(ParserError::ParserError(message));
    }
    Ok(Parser::new(&GenericDialect).with_tokens_with_locations(tokens))
}

impl FromStr for Expr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut parser = parser_for(text)?;
            let tree = parser.parse_expr()?;
            parser.expect_token(&Token::EOF)?;
            Ok(tree)
        };
        let tree = parse().map_err(|why: ParserError| {
            Error::invalid_argument(format!("cannot read the predicate: {why}"))
                .with_hint("write it as in a WHERE clause: text in 'single quotes', odd names in \"double\"")
        })?;
        convert(&tree, 0)
    }
}

fn convert(tree: &ast::Expr, depth: usize) -> Result<Expr> {
    use ast::Expr as Sql;
    let depth = deeper(depth)?;
    let sub = |tree: &Sql| convert(tree, depth);
    let negate_if = |negated: bool, expr: Expr| if negated { !expr } else { expr };
    let is = |tree: &Sql, truth: bool| -> Result<Expr> {
        let tested = sub(tree)?;
        Ok(tested.clone().is_not_null().and(tested.eq(truth)))
    };
    let pattern_of = |pattern: &Sql| match sub(pattern)? {
        Expr::Literal(Value::Text(text)) => Ok(text),
        _ => Err(unsupported(tree)),
    };
    Ok(match tree {
        Sql::Identifier(name) => col(&name.value),
        Sql::CompoundIdentifier(path) if let [column, fields @ ..] = &path[..] => {
            (0..fields.len()).try_fold(depth, |depth, _| deeper(depth))?;
            fields.iter().fold(col(&column.value), |inner, field| inner.field(&field.value))
        }
        // `user.city`, for the reason below.
        Sql::CompoundFieldAccess { root, access_chain } => {
            (0..access_chain.len()).try_fold(depth, |depth, _| deeper(depth))?;
            access_chain.iter().try_fold(sub(root)?, |inner, access| match access {
                ast::AccessExpr::Dot(Sql::Identifier(field)) => Ok(inner.field(&field.value)),
                _ => Err(unsupported(tree)),
            })?
        }
        // The parser takes a bare `user` for PostgreSQL's function.
        Sql::Function(ast::Function { name, args: ast::FunctionArguments::None, .. }) => {
            col(name.to_string())
        }
        Sql::Value(value) => lit(literal(&value.value).ok_or_else(|| unsupported(tree))?),
        Sql::TypedString(typed) => {
            let text = literal(&typed.value.value).ok_or_else(|| unsupported(tree))?;
            lit(typed_literal(text, &typed.data_type)?)
        }
        Sql::Nested(inner) => sub(inner)?,
        Sql::UnaryOp { op, expr } => match (op, sub(expr)?) {
            (UnaryOperator::Not, inner) => !inner,
            (UnaryOperator::Plus, inner) => inner,
            (UnaryOperator::Minus, inner) => negative(inner),
            _ => return Err(unsupported(tree)),
        },
        Sql::BinaryOp { op: Op::And, .. } => Expr::And(chain(tree, &Op::And, depth)?),
        Sql::BinaryOp { op: Op::Or, .. } => Expr::Or(chain(tree, &Op::Or, depth)?),
        Sql::BinaryOp { left, op, right } => {
            binary(sub(left)?, op, sub(right)?).ok_or_else(|| unsupported(tree))?
        }
        Sql::IsNull(inner) => sub(inner)?.is_null(),
        Sql::IsNotNull(inner) => sub(inner)?.is_not_null(),
        Sql::IsTrue(inner) => is(simple(inner, tree)?, true)?,
        Sql::IsFalse(inner) => is(simple(inner, tree)?, false)?,
        Sql::IsNotTrue(inner) => !is(simple(inner, tree)?, true)?,
        Sql::IsNotFalse(inner) => !is(simple(inner, tree)?, false)?,
        Sql::Between { expr, negated, low, high } => {
            let tested = sub(simple(expr, tree)?)?;
            let within = tested.clone().gt_eq(sub(low)?).and(tested.lt_eq(sub(high)?));
            negate_if(*negated, within)
        }
        Sql::InList { expr, list, negated } => {
            let values = list.iter().map(|item| match sub(item)? {
                Expr::Literal(value) => Ok(value),
                _ => Err(unsupported(item).at("IN takes constants")),
            });
            negate_if(*negated, sub(expr)?.is_in(values.collect::<Result<Vec<_>>>()?))
        }
        Sql::Like { negated, any: false, expr, pattern, escape_char: None } => {
            negate_if(*negated, sub(expr)?.like(pattern_of(pattern)?))
        }
        Sql::ILike { negated, any: false, expr, pattern, escape_char: None } => {
            negate_if(*negated, Expr::ILike(Box::new(sub(expr)?), pattern_of(pattern)?))
        }
        _ => return Err(unsupported(tree)),
    })
}

/// Guards an operand that gets written twice: nesting such forms would double it at each level.
fn simple<'a>(operand: &'a ast::Expr, whole: &ast::Expr) -> Result<&'a ast::Expr> {
    use ast::Expr as Sql;
    let mut pending = vec![operand];
    while let Some(tree) = pending.pop() {
        match tree {
            Sql::Identifier(_) | Sql::CompoundIdentifier(_) | Sql::Value(_) | Sql::TypedString(_) => {}
            Sql::CompoundFieldAccess { root, .. } => pending.push(root),
            Sql::Function(ast::Function { args: ast::FunctionArguments::None, .. }) => {}
            Sql::Nested(inner) | Sql::UnaryOp { expr: inner, .. } => pending.push(inner),
            Sql::BinaryOp { left, right, .. } => pending.extend([&**left, &**right]),
            _ => return Err(unsupported(whole)),
        }
    }
    Ok(operand)
}

/// The terms of `a OR b OR c`, read in a loop so that a long chain is not a deep one.
fn chain(mut tree: &ast::Expr, joiner: &Op, depth: usize) -> Result<Vec<Expr>> {
    let mut terms = Vec::new();
    while let ast::Expr::BinaryOp { left, op, right } = tree
        && op == joiner
    {
        terms.push(convert(right, depth)?);
        tree = left;
    }
    terms.push(convert(tree, depth)?);
    terms.reverse();
    Ok(terms)
}

fn binary(left: Expr, op: &Op, right: Expr) -> Option<Expr> {
    Some(match op {
        Op::Eq => left.eq(right),
        Op::NotEq => left.not_eq(right),
        Op::Lt => left.lt(right),
        Op::LtEq => left.lt_eq(right),
        Op::Gt => left.gt(right),
        Op::GtEq => left.gt_eq(right),
        Op::Plus => left + right,
        Op::Minus => left - right,
        Op::Multiply => left * right,
        Op::Divide => left / right,
        Op::Modulo => left % right,
        _ => return None,
    })
}

fn negative(expr: Expr) -> Expr {
    match expr {
        Expr::Literal(Value::Int(number)) if number != i64::MIN => lit(-number),
        Expr::Literal(Value::Float(number)) => lit(-number),
        Expr::Literal(Value::Decimal { unscaled, scale }) => {
            lit(Value::Decimal { unscaled: -unscaled, scale })
        }
        other => lit(0) - other,
    }
}

fn literal(value: &ast::Value) -> Option<Value> {
    Some(match value {
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(truth) => Value::Boolean(*truth),
        ast::Value::SingleQuotedString(text) => Value::Text(text.clone()),
        ast::Value::Number(digits, _) => {
            Value::parse_exact(digits).or_else(|| digits.parse().ok().map(Value::Float))?
        }
        ast::Value::HexStringLiteral(digits) => {
            let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
            Value::Binary((0..digits.len()).step_by(2).map(byte).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn typed_literal(text: Value, sql_type: &ast::DataType) -> Result<Value> {
    let in_zone = |zone: &str| {
        coerce_literal(text.clone(), &DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into())))
    };
    match arrow_type(sql_type)? {
        // With no offset of its own it stays text, until the column beside it gives it a zone.
        DataType::Timestamp(..) if in_zone("+00:00")? != in_zone("+01:00")? => Ok(text),
        DataType::Timestamp(..) => in_zone("+00:00"),
        other => coerce_literal(text, &other),
    }
}

fn unsupported(tree: &ast::Expr) -> Error {
    Error::unsupported(format!("an expression here cannot hold `{tree}`")).with_hint(
        "use columns, constants, + - * / %, comparisons, AND, OR, NOT, IS NULL, IN, BETWEEN and LIKE",
    )
}
