//! What the line editor asks of the shell: whether an entry is whole, and how a word may go on.

use std::collections::BTreeSet;

use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::quote_identifier;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

use crate::locations::table_names;

/// The shell's own command and its argument, if `entry` is one and no SQL.
pub(super) fn command_in(entry: &str) -> Option<(&str, &str)> {
    let entry = entry.trim().trim_end_matches(';');
    let (word, rest) = entry.split_once(char::is_whitespace).unwrap_or((entry, ""));
    (word.starts_with('\\') || ["exit", "quit", "help"].contains(&entry)).then_some((word, rest.trim()))
}

/// The names that Tab offers.
#[derive(Clone, Default)]
pub(super) struct Names {
    tables: Vec<String>,
    columns: BTreeSet<String>,
}

impl Names {
    pub(super) async fn learn_tables(&mut self, context: &SessionContext) {
        self.tables = table_names(context);
        for name in &self.tables {
            if let Ok(table) = context.table_provider(TableReference::bare(name.as_str())).await {
                self.columns.extend(table.schema().fields().iter().map(|field| field.name().clone()));
            }
        }
    }

    /// Those of the files that `plan` names, which are no tables of the session.
    pub(super) fn learn_columns(&mut self, plan: &LogicalPlan) {
        let _ = plan.apply_with_subqueries(|node| {
            let schema = match node {
                LogicalPlan::TableScan(scan) => Some(scan.source.schema()),
                LogicalPlan::DescribeTable(describe) => Some(describe.schema.clone()),
                _ => None,
            };
            self.columns
                .extend(schema.iter().flat_map(|own| own.fields().iter()).map(|field| field.name().clone()));
            Ok(TreeNodeRecursion::Continue)
        });
    }
}

impl Completer for Names {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        context: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (typed, is_open) = (&line[..at], |quote| line[..at].matches(quote).count() % 2 == 1);
        if is_open('\'') {
            return FilenameCompleter::new().complete(line, at, context);
        }
        let before = match typed.rsplit_once('"').filter(|_| is_open('"')) {
            Some((before, _)) => before,
            None => typed.trim_end_matches(|own: char| own.is_alphanumeric() || own == '_'),
        };
        let start = typed[before.len()..].trim_start_matches('"').to_lowercase();
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        let wants_a_table = ["from", "join", "into", "table", "describe", "\\d"].contains(&previous.as_str());
        let names: BTreeSet<_> =
            self.tables.iter().chain(self.columns.iter().filter(|_| !wants_a_table)).collect();
        // A name with a control character could steer the terminal.
        let fitting = names
            .into_iter()
            .filter(|name| name.to_lowercase().starts_with(&start) && !name.contains(char::is_control));
        let pair =
            |name: &String| Pair { display: name.clone(), replacement: quote_identifier(name).into_owned() };
        Ok((before.len(), fitting.map(pair).collect()))
    }
}

impl Validator for Names {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_closed = |tokens: Vec<Token>| {
            tokens
                .iter()
                .rfind(|token| !matches!(token, Token::Whitespace(_)))
                .is_none_or(|last| *last == Token::SemiColon)
        };
        let entry = context.input();
        let is_whole = command_in(entry).is_some()
            || Tokenizer::new(&GenericDialect, entry).tokenize().is_ok_and(is_closed);
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Names {
    type Hint = String;
}

impl Highlighter for Names {}

impl Helper for Names {}
