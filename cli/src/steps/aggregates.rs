//! Reading a list of aggregates.

use overhand_sdk::{Error, Result};
use overhand_shuffle::{Aggregate, avg, count, count_rows, max, min, sum};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// Reads a list such as `sum(x) as total, count(*)`.
pub fn parse_aggregates(text: &str) -> Result<Vec<Aggregate>> {
    let list = || {
        let mut parser = Parser::new(&GenericDialect).try_with_sql(text)?;
        let aggregates = parser.parse_comma_separated(one)?;
        parser.expect_token(&Token::EOF)?;
        Ok(aggregates)
    };
    list().map_err(|why: ParserError| {
        Error::invalid_argument(format!("cannot read the aggregates: {why}")).with_hint(
            "it takes sum, count, min, max or avg of one column, as in \"sum(x) as total, count(*) as n\"",
        )
    })
}

fn one(parser: &mut Parser) -> Result<Aggregate, ParserError> {
    let function = parser.parse_identifier()?.value.to_lowercase();
    parser.expect_token(&Token::LParen)?;
    let column = match parser.consume_token(&Token::Mul) {
        true => None,
        false => Some(parser.parse_identifier()?.value),
    };
    parser.expect_token(&Token::RParen)?;
    let aggregate = match (function.as_str(), column) {
        ("count", None) => count_rows(),
        ("count", Some(column)) => count(column),
        ("sum", Some(column)) => sum(column),
        ("min", Some(column)) => min(column),
        ("max", Some(column)) => max(column),
        ("avg", Some(column)) => avg(column),
        (_, column) => {
            return Err(ParserError::ParserError(format!(
                "there is no {function}({})",
                column.as_deref().unwrap_or("*")
            )));
        }
    };
    let is_named = parser.parse_keyword(Keyword::AS) || matches!(parser.peek_token().token, Token::Word(_));
    Ok(if is_named { aggregate.alias(parser.parse_identifier()?.value) } else { aggregate })
}
