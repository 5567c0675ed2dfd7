//! An aggregation bound to a schema, and the hash table that computes it.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use overhand_sdk::{Error, ErrorKind, Result};

use super::key_index::{KeyIndex, key_index};
use super::{Accumulator, Aggregate, Aggregation};
use crate::keys::canonical;
use crate::normalize::{batch_of, normalize, normalized_schema};

/// Rows go from `input` to `states`, which can be merged, and from there to `output`.
#[derive(Debug, Clone)]
pub(crate) struct Combiner {
    normalized_input: SchemaRef,
    pub(crate) key_columns: Vec<usize>,
    parts: Vec<Part>,
    /// The keys, then each aggregate's state. Normalized.
    pub(crate) states: SchemaRef,
    /// The keys as the user gave them, then each aggregate's result.
    pub(crate) output: SchemaRef,
    pub(crate) normalized_output: SchemaRef,
    gives_states: bool,
}

#[derive(Debug, Clone)]
struct Part {
    aggregate: Aggregate,
    input_columns: Vec<usize>,
    input_types: Vec<DataType>,
    state_columns: Range<usize>,
}

impl Part {
    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.aggregate.aggregator.accumulator(&self.input_types).map_err(|error| self.locate(error))
    }

    fn locate(&self, error: Error) -> Error {
        error.at(format_args!("`{}`", self.aggregate.name))
    }
}

impl Combiner {
    pub(crate) fn new(aggregation: &Aggregation, input: &SchemaRef) -> Result<Self> {
        let normalized_input = normalized_schema(input)?;
        let key_columns = aggregation.keys.find_in(input)?;
        let key_fields = |schema: &Schema| -> Vec<FieldRef> {
            key_columns.iter().map(|column| schema.fields()[*column].clone()).collect()
        };
        let (mut states, mut output, mut parts) =
            (key_fields(&normalized_input), key_fields(input), Vec::new());
        for aggregate in &aggregation.aggregates {
            let input_columns = aggregate.input_columns(input)?;
            let input_types =
                input_columns.iter().map(|c| normalized_input.field(*c).data_type().clone()).collect();
            let mut part =
                Part { aggregate: aggregate.clone(), input_columns, input_types, state_columns: 0..0 };
            let mut accumulator = part.accumulator()?;
            let empty = accumulator.take_states()?;
            part.state_columns = states.len()..states.len() + empty.len();
            for (index, state) in empty.iter().enumerate() {
                if normalize(state)?.data_type() != state.data_type() {
                    let message = format!("a state cannot be of type {}", state.data_type());
                    return Err(part
                        .locate(Error::unsupported(message))
                        .with_hint("use primitives, strings, binaries, and lists and structs of them"));
                }
                states.push(nullable(format!("{}[{index}]", aggregate.name), state));
            }
            let mut given_types =
                part.input_columns.iter().map(|column| value_type(input.field(*column).data_type()));
            if given_types.clone().any(|given| matches!(given, DataType::Union(..))) {
                return Err(part
                    .locate(Error::unsupported("a union cannot be aggregated"))
                    .with_hint("take one of its variants"));
            }
            output.push(match given_types.next().filter(|_| aggregate.aggregator.picks_a_value()) {
                Some(given) => Arc::new(Field::new(&aggregate.name, given.clone(), true)),
                None => nullable(aggregate.name.clone(), &accumulator.evaluate(&empty)?),
            });
            parts.push(part);
        }
        let mut names = HashSet::new();
        let twice = output.iter().find(|field| !names.insert(field.name()));
        if let Some(twice) = twice.filter(|_| aggregation.keys.positions.is_empty()) {
            let message = format!("the result would have two columns called `{}`", twice.name());
            return Err(Error::invalid_argument(message).with_hint("give one of them another name"));
        }
        let output = Arc::new(Schema::new(output));
        Ok(Self {
            normalized_input,
            key_columns,
            parts,
            states: Arc::new(Schema::new(states)),
            normalized_output: normalized_schema(&output)?,
            output,
            gives_states: false,
        })
    }

    /// One whose results are its complete states.
    pub(crate) fn giving_states(&self) -> Self {
        Self {
            output: self.states.clone(),
            normalized_output: self.states.clone(),
            gives_states: true,
            ..self.clone()
        }
    }

    pub(crate) fn key_count(&self) -> usize {
        self.key_columns.len()
    }

    /// The results for rows of complete states.
    pub(crate) fn evaluate(&self, states: &RecordBatch) -> Result<RecordBatch> {
        if self.gives_states {
            return Ok(states.clone());
        }
        let mut columns = states.columns()[..self.key_count()].to_vec();
        for part in &self.parts {
            let result = part.accumulator()?.evaluate(&states.columns()[part.state_columns.clone()]);
            columns.push(normalize(&result.map_err(|error| part.locate(error))?)?);
        }
        batch_of(&self.normalized_output, columns, states.num_rows())
    }
}

fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

fn nullable(name: String, like: &ArrayRef) -> FieldRef {
    Arc::new(Field::new(name, like.data_type().clone(), true))
}

/// Groups in the order of their first rows.
pub(crate) struct GroupTable {
    combiner: Arc<Combiner>,
    takes_states: bool,
    index: Box<dyn KeyIndex>,
    accumulators: Vec<Box<dyn Accumulator>>,
    groups: Vec<u32>,
}

impl GroupTable {
    /// A table that is given normalized input rows.
    pub(crate) fn of_rows(combiner: &Arc<Combiner>) -> Result<Self> {
        Self::new(combiner, false, key_index(&combiner.normalized_input, combiner.key_columns.clone())?)
    }

    /// A table that is given states.
    pub(crate) fn of_states(combiner: &Arc<Combiner>) -> Result<Self> {
        Self::new(combiner, true, key_index(&combiner.states, (0..combiner.key_count()).collect())?)
    }

    fn new(combiner: &Arc<Combiner>, takes_states: bool, index: Box<dyn KeyIndex>) -> Result<Self> {
        let accumulators = combiner.parts.iter().map(Part::accumulator).collect::<Result<_>>()?;
        Ok(Self { combiner: combiner.clone(), takes_states, index, accumulators, groups: Vec::new() })
    }

    pub(crate) fn len(&self) -> usize {
        self.index.groups()
    }

    /// The bytes held, with room to grow once more or to turn into a batch.
    pub(crate) fn memory(&self) -> usize {
        let held = self.index.memory() + self.accumulators.iter().map(|a| a.memory()).sum::<usize>();
        held + held / 2
    }

    /// Adds each row to its key's group, and returns those groups.
    pub(crate) fn add(&mut self, normalized: &RecordBatch) -> Result<&[u32]> {
        self.groups.clear();
        self.index.assign(normalized, &mut self.groups)?;
        self.accumulate(normalized, self.index.groups())?;
        Ok(&self.groups)
    }

    /// A row of state for each group. Leaves the table empty.
    pub(crate) fn take_states(&mut self) -> Result<RecordBatch> {
        let groups = self.len();
        let keys = self.index.take_keys()?;
        self.states_beside(keys, groups)
    }

    /// A row of state for each input row, with no grouping. The table must be empty.
    pub(crate) fn pass_through(&mut self, normalized: &RecordBatch) -> Result<RecordBatch> {
        let rows = normalized.num_rows();
        self.groups.clear();
        self.groups.extend(0..rows as u32);
        self.accumulate(normalized, rows)?;
        let keys = self.combiner.key_columns.iter().map(|column| canonical(normalized.column(*column)));
        self.states_beside(keys.collect::<Result<_>>()?, rows)
    }

    /// The state of a group with no rows, for an aggregation with no keys. The table must be empty.
    pub(crate) fn empty_group(&mut self) -> Result<RecordBatch> {
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.grow(1));
        self.states_beside(Vec::new(), 1)
    }

    fn accumulate(&mut self, normalized: &RecordBatch, group_count: usize) -> Result<()> {
        for (part, accumulator) in self.combiner.parts.iter().zip(&mut self.accumulators) {
            accumulator.grow(group_count);
            let outcome = if self.takes_states {
                accumulator.merge(&normalized.columns()[part.state_columns.clone()], &self.groups)
            } else {
                let input: Vec<_> =
                    part.input_columns.iter().map(|c| normalized.column(*c).clone()).collect();
                accumulator.update(&input, &self.groups)
            };
            outcome.map_err(|error| part.locate(error))?;
        }
        Ok(())
    }

    fn states_beside(&mut self, mut columns: Vec<ArrayRef>, groups: usize) -> Result<RecordBatch> {
        for accumulator in &mut self.accumulators {
            columns.extend(accumulator.take_states()?);
        }
        batch_of(&self.combiner.states, columns, groups).map_err(|error| {
            Error::from_cause(ErrorKind::External, error)
                .at("an accumulator returned other states than it declared")
        })
    }
}
