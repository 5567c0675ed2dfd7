//! Schemas written as SQL column definitions.

use std::collections::HashSet;
use std::sync::Arc;

use sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::arrow::datatypes::{
    DataType, Decimal128Type, Field, IntervalUnit, Schema, SchemaRef, TimeUnit,
    validate_decimal_precision_and_scale,
};
use crate::types::{JSON, MAX_NESTING, UUID, levels_of, too_deep, with_extension};
use crate::{Error, Result};

const TYPES: &str = "the types are BOOLEAN, TINYINT, SMALLINT, INT, BIGINT (each also UNSIGNED), REAL, DOUBLE, \
    DECIMAL(p,s), TEXT, BINARY, UUID, JSON, DATE, TIME, TIMESTAMP, TIMESTAMPTZ, INTERVAL, ARRAY<t>, MAP<k, v> \
    and STRUCT<name t, …>";
const MAX_DECIMAL_DIGITS: u8 = 76;

/// Reads a schema such as `id BIGINT NOT NULL, "first name" TEXT, tags ARRAY<TEXT>, at STRUCT<x REAL, y REAL>`.
///
/// ```
/// let schema = overhand_sdk::parse_schema("id BIGINT NOT NULL, name TEXT").unwrap();
/// assert!(!schema.field(0).is_nullable());
/// ```
pub fn parse_schema(text: &str) -> Result<SchemaRef> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().map_err(|why| unreadable(why.into()))?;
    // Two closing brackets look like an operator.
    let split = |token| if token == Token::ShiftRight { vec![Token::Gt, Token::Gt] } else { vec![token] };
    let mut parser = Parser::new(&GenericDialect).with_tokens(tokens.into_iter().flat_map(split).collect());
    let fields = columns(&mut parser, MAX_NESTING)?;
    parser.expect_token(&Token::EOF).map_err(unreadable)?;
    Ok(Arc::new(Schema::new(fields)))
}

fn unreadable(why: ParserError) -> Error {
    Error::invalid_argument(format!("cannot read the schema: {why}"))
        .with_hint("write it as `id BIGINT, name TEXT, tags ARRAY<TEXT>`")
}

/// `levels` is how many more each may have.
fn columns(parser: &mut Parser, levels: usize) -> Result<Vec<Field>> {
    let (mut fields, mut seen) = (Vec::new(), HashSet::new());
    loop {
        let name = parser.parse_identifier().map_err(unreadable)?.value;
        if !seen.insert(name.clone()) {
            return Err(Error::invalid_argument(format!("the schema names `{name}` twice")));
        }
        // Spark writes a struct's fields as `name: TYPE`.
        let _ = parser.consume_token(&Token::Colon);
        let located = |error: Error| match levels {
            MAX_NESTING => error.at(format_args!("column `{name}`")),
            _ => error,
        };
        let field = field(parser, &name, levels).map_err(located)?;
        fields.push(field.with_nullable(!parser.parse_keywords(&[Keyword::NOT, Keyword::NULL])));
        if !parser.consume_token(&Token::Comma) {
            return Ok(fields);
        }
    }
}

fn field(parser: &mut Parser, name: &str, levels: usize) -> Result<Field> {
    let inner = levels.checked_sub(1).ok_or_else(too_deep)?;
    let mut field = match parser.parse_one_of_keywords(&[Keyword::ARRAY, Keyword::MAP, Keyword::STRUCT]) {
        Some(keyword) => Field::new(name, nested_type(parser, keyword, inner)?, true),
        None => flat_field(parser, name)?,
    };
    while parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
        field = Field::new_list(name, field.with_name(Field::LIST_FIELD_DEFAULT_NAME), true);
        if levels_of(field.data_type()) > levels {
            return Err(too_deep());
        }
    }
    Ok(field)
}

/// Spark and BigQuery put `<>` around what is inside, and DuckDB `()`.
fn nested_type(parser: &mut Parser, keyword: Keyword, levels: usize) -> Result<DataType> {
    let closing = match parser.consume_token(&Token::LParen) {
        true => Token::RParen,
        false => parser.expect_token(&Token::Lt).map(|_| Token::Gt).map_err(unreadable)?,
    };
    let data_type = match keyword {
        Keyword::ARRAY => DataType::List(field(parser, Field::LIST_FIELD_DEFAULT_NAME, levels)?.into()),
        Keyword::STRUCT => DataType::Struct(columns(parser, levels)?.into()),
        _ => {
            let key = field(parser, "key", levels.saturating_sub(1))?.with_nullable(false);
            parser.expect_token(&Token::Comma).map_err(unreadable)?;
            let value = field(parser, "value", levels.saturating_sub(1))?;
            DataType::Map(Field::new_struct("entries", vec![key, value], false).into(), false)
        }
    };
    parser.expect_token(&closing).map(|_| data_type).map_err(unreadable)
}

/// The parser gets no more than the type's own words and size, since it would follow anything nested by recursion.
fn flat_field(parser: &mut Parser, name: &str) -> Result<Field> {
    const MAX_TOKENS: usize = 12;
    let (mut tokens, mut is_in_size) = (Vec::new(), false);
    while tokens.len() < MAX_TOKENS {
        match parser.peek_token().token {
            Token::Word(word) if word.keyword != Keyword::NOT => {}
            Token::LParen => is_in_size = true,
            Token::RParen if is_in_size => is_in_size = false,
            Token::Comma | Token::Number(..) if is_in_size => {}
            _ => break,
        }
        tokens.push(parser.next_token().token);
    }
    let mut own = Parser::new(&GenericDialect).with_tokens(tokens);
    let sql_type = own.parse_data_type().map_err(unreadable)?;
    own.expect_token(&Token::EOF).map_err(unreadable)?;
    let of = |data_type| Field::new(name, data_type, true);
    Ok(match sql_type {
        ast::DataType::Uuid => with_extension(of(DataType::FixedSizeBinary(16)), UUID),
        ast::DataType::JSON | ast::DataType::JSONB => with_extension(of(DataType::Utf8), JSON),
        other => of(arrow_type(&other)?),
    })
}

pub(super) fn arrow_type(sql_type: &ast::DataType) -> Result<DataType> {
    use ast::DataType as Sql;
    Ok(match sql_type {
        Sql::Bool | Sql::Boolean => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int64 => DataType::Int64,
        Sql::TinyIntUnsigned(_) => DataType::UInt8,
        Sql::SmallIntUnsigned(_) => DataType::UInt16,
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) => DataType::UInt32,
        Sql::BigIntUnsigned(_) => DataType::UInt64,
        Sql::Real | Sql::Float(ExactNumberInfo::None) | Sql::Float32 => DataType::Float32,
        Sql::Double(_) | Sql::DoublePrecision | Sql::Float64 => DataType::Float64,
        Sql::Decimal(size) | Sql::Numeric(size) => decimal_type(size)?,
        Sql::Text | Sql::String(_) | Sql::Varchar(_) | Sql::Char(_) => DataType::Utf8,
        Sql::Binary(_) | Sql::Varbinary(_) | Sql::Blob(_) | Sql::Bytea => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(Some(7..), TimezoneInfo::None) => DataType::Time64(TimeUnit::Nanosecond),
        Sql::Time(_, TimezoneInfo::None) => DataType::Time64(TimeUnit::Microsecond),
        Sql::Interval { fields: None, precision: None } => DataType::Interval(IntervalUnit::MonthDayNano),
        Sql::Timestamp(digits, zone) => {
            let unit = match digits {
                Some(7..) => TimeUnit::Nanosecond,
                _ => TimeUnit::Microsecond,
            };
            let is_zoned = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
            DataType::Timestamp(unit, is_zoned.then(|| "UTC".into()))
        }
        other => {
            return Err(Error::invalid_argument(format!("there is no type {other}")).with_hint(TYPES));
        }
    })
}

fn decimal_type(size: &ExactNumberInfo) -> Result<DataType> {
    let (precision, scale) = match *size {
        ExactNumberInfo::None => (10, 0),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    match (u8::try_from(precision), i8::try_from(scale)) {
        (Ok(p), Ok(s @ 0..)) if validate_decimal_precision_and_scale::<Decimal128Type>(p, s).is_ok() => {
            Ok(DataType::Decimal128(p, s))
        }
        (Ok(p @ 39..=MAX_DECIMAL_DIGITS), Ok(s @ 0..)) if s.unsigned_abs() <= p => {
            Ok(DataType::Decimal256(p, s))
        }
        _ => Err(Error::invalid_argument(format!("there is no type DECIMAL{size}"))
            .with_hint("precision runs from 1 to 76, and scale from 0 to the precision")),
    }
}
