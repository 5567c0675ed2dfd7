//! Joining rows: by merging two sorted partitions, or by looking one side up in a table of the other.

mod group;
mod hashed;
mod lookup;
mod merge;
mod pairs;

use std::fmt;
use std::sync::Arc;

use overhand_sdk::arrow::array::{Array, RecordBatch};
use overhand_sdk::arrow::buffer::NullBuffer;
use overhand_sdk::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use overhand_sdk::{BatchStream, Error, Result, SortKey, column_index};
use overhand_shuffle_core::internal::{
    KeyEncoder, Spiller, generate, normalize_all, normalized_schema, restore_all,
};

pub(crate) use hashed::Hashed;

/// Which rows a join gives. A null key matches nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinKind {
    /// Each pair of rows whose keys are equal.
    Inner,
    /// Those, and each left row that matches none, with nulls.
    Left,
    /// Those, and each right row that matches none, with nulls.
    Right,
    /// Those, and each row of either side that matches none.
    Full,
    /// Each left row that matches any, with only the left columns.
    Semi,
    /// Each left row that matches none, with only the left columns.
    Anti,
}

impl JoinKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Inner => "inner",
            Self::Left => "left",
            Self::Right => "right",
            Self::Full => "full",
            Self::Semi => "semi",
            Self::Anti => "anti",
        }
    }

    pub(crate) fn keeps_unmatched(self, side: Side) -> bool {
        match side {
            Side::Left => matches!(self, Self::Left | Self::Full | Self::Anti),
            Side::Right => matches!(self, Self::Right | Self::Full),
        }
    }

    fn gives_pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }

    /// Whether the rows of one key of `side` may be divided, each share meeting all of the other side's.
    pub(crate) fn may_divide(self, side: Side) -> bool {
        !self.keeps_unmatched(side.other()) && (side == Side::Left || self.gives_pairs())
    }
}

impl fmt::Display for JoinKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A pair of columns that must be equal. A name turns into one, and so does a pair of names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinKey(pub(crate) [String; 2]);

impl From<&str> for JoinKey {
    fn from(name: &str) -> Self {
        (name, name).into()
    }
}

impl From<(&str, &str)> for JoinKey {
    fn from((left, right): (&str, &str)) -> Self {
        Self([left.to_owned(), right.to_owned()])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Left, Self::Right];

    pub(crate) fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// A checked join. Its arrays have an item for each [`Side`].
#[derive(Debug)]
pub(crate) struct Joiner {
    pub(crate) kind: JoinKind,
    pub(crate) keys: Vec<JoinKey>,
    pub(crate) schema: SchemaRef,
    normalized: SchemaRef,
    inputs: [JoinInput; 2],
    /// For each output column, its place on either side. A key of one name has both.
    sources: Vec<[Option<usize>; 2]>,
}

#[derive(Debug)]
struct JoinInput {
    normalized: SchemaRef,
    key_columns: Vec<usize>,
    encoder: KeyEncoder,
}

impl JoinInput {
    /// Null where any column of the key is.
    fn null_keys(&self, batch: &RecordBatch) -> Option<NullBuffer> {
        let nulls = self.key_columns.iter().map(|column| batch.column(*column).logical_nulls());
        nulls.fold(None, |all, own| NullBuffer::union(all.as_ref(), own.as_ref()))
    }
}

impl Joiner {
    pub(crate) fn new(kind: JoinKind, keys: Vec<JoinKey>, schemas: [&SchemaRef; 2]) -> Result<Self> {
        let input = |side: Side| {
            let normalized = normalized_schema(schemas[side as usize])?;
            let columns = keys.iter().map(|key| column_index(&normalized, &key.0[side as usize]));
            let key_columns: Vec<_> = columns.collect::<Result<_>>()?;
            Ok::<_, Error>(JoinInput {
                encoder: KeyEncoder::ascending(&normalized, key_columns.clone())?,
                key_columns,
                normalized,
            })
        };
        let (inputs, [left, right]) = ([input(Side::Left)?, input(Side::Right)?], schemas);
        let types = |input: &JoinInput| {
            Vec::from_iter(input.key_columns.iter().map(|at| input.normalized.field(*at).data_type().clone()))
        };
        if types(&inputs[0]) != types(&inputs[1]) {
            return Err(Error::invalid_argument("the keys of the join have different types")
                .with_hint("cast them to one"));
        }
        let is_shared = |name: &String| keys.iter().any(|JoinKey([a, b])| a == name && b == name);
        let padded = |field: &FieldRef, side: Side| {
            field.as_ref().clone().with_nullable(field.is_nullable() || kind.keeps_unmatched(side.other()))
        };
        let (mut fields, mut sources) = (Vec::new(), Vec::new());
        for (at, field) in left.fields().iter().enumerate() {
            let twin = right.index_of(field.name()).ok().filter(|_| is_shared(field.name()));
            fields.push(padded(field, Side::Left));
            sources.push([Some(at), twin.filter(|_| kind.keeps_unmatched(Side::Right))]);
        }
        for (at, field) in right
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| kind.gives_pairs() && !is_shared(field.name()))
        {
            if left.index_of(field.name()).is_ok() {
                return Err(Error::invalid_argument(format!(
                    "both sides of the join have a column `{}`",
                    field.name()
                ))
                .with_hint("rename one of them, or leave it out"));
            }
            fields.push(padded(field, Side::Right));
            sources.push([None, Some(at)]);
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self { kind, keys, normalized: normalized_schema(&schema)?, schema, inputs, sources })
    }

    pub(crate) fn key_names(&self, side: Side) -> Vec<String> {
        self.keys.iter().map(|key| key.0[side as usize].clone()).collect()
    }

    pub(crate) fn key_columns(&self, side: Side) -> &[usize] {
        &self.inputs[side as usize].key_columns
    }

    /// The order in which `side` must arrive.
    pub(crate) fn ordering(&self, side: Side) -> Vec<SortKey> {
        self.key_names(side).into_iter().map(SortKey::asc).collect()
    }

    pub(crate) fn normalize(&self, side: Side, batches: BatchStream) -> BatchStream {
        normalize_all(batches, self.inputs[side as usize].normalized.clone())
    }

    pub(crate) fn join(self: Arc<Self>, [left, right]: [BatchStream; 2], spiller: Spiller) -> BatchStream {
        let schema = self.schema.clone();
        let sides = [self.normalize(Side::Left, left), self.normalize(Side::Right, right)];
        restore_all(generate(async move |out| merge::merge(&self, sides, spiller, out).await), schema)
    }
}
