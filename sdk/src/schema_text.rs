//! Schemas written as SQL column definitions.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{
    DataType, Decimal128Type, Field, Schema, SchemaRef, TimeUnit, validate_decimal_precision_and_scale,
};
use sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::expr::parser_for;
use crate::{Error, Result};

const TYPES: &str = "the types are BOOLEAN, TINYINT, SMALLINT, INT, BIGINT (each also UNSIGNED), \
    REAL, DOUBLE, DECIMAL(p,s), TEXT, BINARY, DATE, TIME, TIMESTAMP and TIMESTAMPTZ";

/// Reads a schema such as `id BIGINT NOT NULL, price DECIMAL(15,2), "first name" TEXT`.
///
/// ```
/// let schema = overhand_sdk::parse_schema("id BIGINT NOT NULL, name TEXT").unwrap();
/// assert!(!schema.field(0).is_nullable());
/// ```
pub fn parse_schema(text: &str) -> Result<SchemaRef> {
    let column = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value;
        let sql_type = parser.parse_data_type()?;
        Ok((name, sql_type, !parser.parse_keywords(&[Keyword::NOT, Keyword::NULL])))
    };
    let parse = || {
        let mut parser = parser_for(text)?;
        let columns = parser.parse_comma_separated(column)?;
        parser.expect_token(&Token::EOF)?;
        Ok(columns)
    };
    let columns = parse().map_err(|why: ParserError| {
        Error::invalid_argument(format!("cannot read the schema: {why}"))
            .with_hint("write it as `id BIGINT, name TEXT`")
    })?;
    let mut seen = HashSet::new();
    let fields = columns.into_iter().map(|(name, sql_type, nullable)| {
        if !seen.insert(name.clone()) {
            return Err(Error::invalid_argument(format!("the schema names `{name}` twice")));
        }
        let data_type = arrow_type(&sql_type).map_err(|e| e.at(format_args!("column `{name}`")))?;
        Ok(Field::new(name, data_type, nullable))
    });
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

pub(crate) fn arrow_type(sql_type: &ast::DataType) -> Result<DataType> {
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
        Sql::Time(None, TimezoneInfo::None) => DataType::Time64(TimeUnit::Microsecond),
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
        _ => Err(Error::invalid_argument(format!("there is no type DECIMAL{size}"))
            .with_hint("precision runs from 1 to 38, and scale from 0 to the precision")),
    }
}
