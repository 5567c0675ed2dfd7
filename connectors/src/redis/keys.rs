//! The keys that a scan reads: those that its filters name, or those that `SCAN` finds.

use std::collections::{BTreeSet, VecDeque};

use overhand_sdk::{CompareOp, Error, Expr, Filter, Result, Value};
use redis::cmd;

use super::connection::Connection;
use super::distinct::{Distinct, MAX_REMEMBERED};
use super::pattern::Pattern;

pub(super) const KEY: &str = "_key";
/// How many keys one `SCAN` looks at. The server does nothing else meanwhile.
pub(super) const SCAN_COUNT: usize = 1000;

/// What a filter says of the key.
pub(super) enum KeyFilter {
    Among(BTreeSet<Vec<u8>>),
    Like(Pattern),
}

impl KeyFilter {
    pub(super) fn of(filter: &Expr) -> Option<Self> {
        match filter {
            Expr::Like(tested, like) if **tested == overhand_sdk::col(KEY) => {
                Some(Self::Like(Pattern::of_like(like)))
            }
            _ => named(&Filter::from_expr(filter)?).map(Self::Among),
        }
    }
}

fn named(filter: &Filter) -> Option<BTreeSet<Vec<u8>>> {
    let bytes = |value: &Value| match value {
        Value::Text(text) => Some(text.as_bytes().to_vec()),
        Value::Binary(bytes) => Some(bytes.clone()),
        _ => None,
    };
    match filter {
        Filter::Compare(name, CompareOp::Eq, value) if name == KEY => Some([bytes(value)?].into()),
        Filter::In(name, values) if name == KEY => values.iter().map(bytes).collect(),
        Filter::Or(terms) => {
            Some(terms.iter().map(named).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
        }
        _ => None,
    }
}

/// Keys, each once.
pub(super) struct Keys {
    ready: VecDeque<Vec<u8>>,
    scan: Option<Scan>,
}

struct Scan {
    connection: Connection,
    /// A key must match all. The server is given the first.
    patterns: Vec<Pattern>,
    only_type: Option<&'static str>,
    /// `None` at the end.
    cursor: Option<u64>,
    distinct: Distinct,
}

impl Keys {
    pub(super) fn listed(keys: Vec<Vec<u8>>) -> Self {
        Self { ready: keys.into(), scan: None }
    }

    pub(super) fn scanned(
        connection: Connection,
        mut patterns: Vec<Pattern>,
        only_type: Option<&'static str>,
    ) -> Self {
        patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.prefix().len()));
        let scan = Scan {
            connection,
            patterns,
            only_type,
            cursor: Some(0),
            distinct: Distinct::new(MAX_REMEMBERED),
        };
        Self { ready: VecDeque::new(), scan: Some(scan) }
    }

    /// Up to `count` more. None only at the end, though the server may answer with no key long before.
    pub(super) async fn next(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        while self.ready.len() < count
            && let Some(scan) = &mut self.scan
        {
            match scan.cursor {
                Some(cursor) => scan.step(cursor, &mut self.ready).await?,
                None => match scan.distinct.next_deferred()? {
                    Some(key) => self.ready.push_back(key),
                    None => self.scan = None,
                },
            }
        }
        Ok(self.ready.drain(..count.min(self.ready.len())).collect())
    }
}

impl Scan {
    async fn step(&mut self, cursor: u64, ready: &mut VecDeque<Vec<u8>>) -> Result<()> {
        let mut command = cmd("SCAN");
        command.arg(cursor).arg("COUNT").arg(SCAN_COUNT);
        command
            .arg(self.patterns.first().map(|pattern| ("MATCH", &pattern.text)))
            .arg(self.only_type.map(|own| ("TYPE", own)));
        let mut parts = self.connection.reply(&command).await?.items();
        let (Some(next), Some(keys)) = (parts.next(), parts.next()) else {
            return Err(
                Error::invalid_data("the server's SCAN gave no cursor").at(&self.connection.server.name)
            );
        };
        self.cursor = Some(self.connection.server.parsed(&next)?).filter(|next| *next != 0);
        for key in keys.texts().flatten() {
            if self.patterns.iter().skip(1).all(|pattern| pattern.matches(key)) && self.distinct.admit(key)? {
                ready.push_back(key.to_vec());
            }
        }
        Ok(())
    }
}
