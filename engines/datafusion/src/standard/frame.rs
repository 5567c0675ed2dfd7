//! An aggregate of floats over a moving frame.
//!
//! Subtracting a value that leaves does not undo adding it: a NaN would stay for ever, and 1e20 would take the
//! small values with it. So the frame is a queue of two stacks, in which nothing is ever subtracted.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};

type Create = dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync;

pub(super) struct Frame {
    create: Box<Create>,
    /// The state of each of the older rows together with those after it, the oldest last.
    older: Vec<Vec<ScalarValue>>,
    /// The arguments of the newer rows, and their aggregate.
    newer: Vec<Vec<ArrayRef>>,
    of_newer: Box<dyn Accumulator>,
}

impl Frame {
    pub(super) fn new(function: Arc<AggregateUDF>, arguments: &AccumulatorArgs) -> Result<Self> {
        let (result, schema, name) =
            (arguments.return_field.clone(), arguments.schema.clone(), arguments.name.to_owned());
        let (exprs, fields) = (arguments.exprs.to_vec(), arguments.expr_fields.to_vec());
        let create = move || {
            function.accumulator(AccumulatorArgs {
                return_field: result.clone(),
                schema: &schema,
                ignore_nulls: false,
                order_bys: &[],
                is_reversed: false,
                name: &name,
                is_distinct: false,
                exprs: &exprs,
                expr_fields: &fields,
            })
        };
        Ok(Self { of_newer: create()?, create: Box::new(create), older: Vec::new(), newer: Vec::new() })
    }

    fn turn_over(&mut self) -> Result<()> {
        let mut suffix = (self.create)()?;
        for arguments in self.newer.drain(..).rev() {
            for row in (0..rows_in(&arguments)).rev() {
                suffix.update_batch(&Vec::from_iter(arguments.iter().map(|values| values.slice(row, 1))))?;
                self.older.push(suffix.state()?);
            }
        }
        self.of_newer = (self.create)()?;
        Ok(())
    }
}

fn rows_in(arguments: &[ArrayRef]) -> usize {
    arguments.first().map_or(0, |values| values.len())
}

impl Accumulator for Frame {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.newer.push(arguments.to_vec());
        self.of_newer.update_batch(arguments)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in 0..rows_in(arguments) {
            if self.older.is_empty() {
                self.turn_over()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(of_older) = self.older.last() else { return self.of_newer.evaluate() };
        let mut whole = (self.create)()?;
        for state in [of_older, &self.of_newer.state()?] {
            whole.merge_batch(&state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?)?;
        }
        whole.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame has no partial state")
    }

    fn size(&self) -> usize {
        self.older.len() * self.older.first().map_or(0, ScalarValue::size_of_vec) + self.of_newer.size()
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("of_newer", &self.of_newer).finish_non_exhaustive()
    }
}
