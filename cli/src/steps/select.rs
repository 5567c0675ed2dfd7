//! A list of columns and expressions, as after SQL's `SELECT`.

use std::collections::HashSet;

use overhand_sdk::arrow::datatypes::Schema;
use overhand_sdk::{Error, ErrorKind, Expr, Result, col, column_index};
use overhand_shuffle::Dataset;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

/// Each column of a result, with what it is computed from.
#[derive(Debug, Default)]
pub struct SelectList(Vec<(String, Expr)>);

impl SelectList {
    /// Reads `texts`, each with commas between its items. A column of `schema` needs no quotes, however odd its name.
    pub fn parse(texts: &[String], schema: &Schema) -> Result<Self> {
        let columns: HashSet<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let mut list = Self::default();
        for text in texts.iter().flat_map(|text| items(text, &columns)) {
            match text {
                "" => return Err(Error::invalid_argument("a column's name is empty")),
                name if columns.contains(name) => list.0.push((name.to_owned(), col(name))),
                "*" => list
                    .0
                    .extend(schema.fields().iter().map(|field| (field.name().clone(), col(field.name())))),
                text => list.0.push(item(text, schema)?),
            }
        }
        let mut seen = HashSet::new();
        if let Some(twice) = list.names().find(|name| !seen.insert(*name)) {
            return Err(Error::invalid_argument(format!("it names `{twice}` twice"))
                .with_hint("give one another name with `as`"));
        }
        Ok(list)
    }

    /// The result's columns.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(name, _)| name)
    }

    /// Its columns of `rows`, and after them those of `carried` that it does not give itself.
    pub fn apply<'a>(
        &'a self,
        mut rows: Dataset,
        carried: impl IntoIterator<Item = &'a String>,
    ) -> Result<Dataset> {
        let mut given: HashSet<_> = self.names().collect();
        let carried = Vec::from_iter(carried.into_iter().filter(|name| given.insert(name)));
        let (input, mut kept, mut renamed) = (rows.schema(), Vec::new(), Vec::new());
        for (name, values) in &self.0 {
            let mut own = name.clone();
            if *values != col(name) {
                // The later items read the input's column of that name, and not this one.
                while input.fields().find(&own).is_some() || (own != *name && given.contains(&own)) {
                    own.push('\'');
                }
                rows = rows.with_column(&own, values.clone())?;
                renamed.extend((own != *name).then(|| (own.clone(), name)));
            }
            kept.push(own);
        }
        rows = rows.select(kept.iter().chain(carried))?;
        renamed.into_iter().try_fold(rows, |rows, (from, to)| rows.rename(&from, to))
    }
}

/// Splits at each comma that is outside of quotes and parentheses, or that follows a column's whole name.
fn items<'a>(text: &'a str, columns: &HashSet<&str>) -> Vec<&'a str> {
    if columns.contains(text) && !text.split(',').all(|name| columns.contains(name.trim())) {
        return vec![text];
    }
    let (mut items, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    for (at, character) in text.char_indices() {
        match (character, quote) {
            (',', _) if (depth <= 0 && quote.is_none()) || columns.contains(text[start..at].trim()) => {
                items.push(text[start..at].trim());
                (start, depth, quote) = (at + 1, 0, None);
            }
            (_, Some(open)) if character == open => quote = None,
            ('\'' | '"' | '`', None) => quote = Some(character),
            ('(', None) => depth += 1,
            (')', None) => depth -= 1,
            _ => {}
        }
    }
    items.push(text[start..].trim());
    items
}

fn item(text: &str, schema: &Schema) -> Result<(String, Expr)> {
    // The alias after it would be lost.
    let is_comment = |token: &Token| matches!(token, Token::Whitespace(Whitespace::SingleLineComment { .. }));
    if Tokenizer::new(&GenericDialect, text).tokenize().is_ok_and(|tokens| tokens.iter().any(is_comment)) {
        return Err(Error::invalid_argument(format!("in `{text}`, `--` starts a comment")).with_hint(
            "write `- -` to subtract a negative number, and put an odd name in \"double quotes\"",
        ));
    }
    let (body, alias) = split_alias(text).map_or((text, None), |(body, alias)| (body, Some(alias)));
    let values = match body.parse::<Expr>() {
        _ if schema.fields().find(body).is_some() => col(body),
        Ok(values) => values,
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
        // Text that is no expression is most often a name with a slip in it.
        Err(error) => return Err(column_index(schema, body).err().unwrap_or(error)),
    };
    let name = match (alias, &values) {
        (Some(alias), _) => alias,
        (None, Expr::Column(name) | Expr::Field(_, name)) => name.clone(),
        // A number alone is more often a column that is not there, such as a year.
        (None, Expr::Literal(_)) => {
            return Err(Error::invalid_argument(format!("there is no column `{text}`"))
                .with_hint(format!("for a constant, write {text} as NAME")));
        }
        (None, _) => text.to_owned(),
    };
    Ok((name, values))
}

/// What stands before a closing `as NAME`, and that name.
fn split_alias(text: &str) -> Option<(&str, String)> {
    let tokens = Tokenizer::new(&GenericDialect, text).with_unescape(false).tokenize().ok()?;
    let mut words = tokens.iter().rev().filter(|token| !matches!(token, Token::Whitespace(_)));
    let (Token::Word(alias), Token::Word(keyword)) = (words.next()?, words.next()?) else { return None };
    let body = text.strip_suffix(&alias.to_string())?.trim_end().strip_suffix(&keyword.value)?;
    let name = match alias.quote_style {
        Some(quote) => alias.value.replace(&format!("{quote}{quote}"), &quote.to_string()),
        None => alias.value.clone(),
    };
    (keyword.keyword == Keyword::AS).then(|| (body.trim_end(), name))
}
