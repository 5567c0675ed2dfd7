//! Aggregates that DataFusion computes, but in a way in which it gets them right.
//!
//! Its sums wrap around, so they are kept in a wider type, and only the total must fit. Its grouped `min` and
//! `max` of floats let a NaN win or lose by the order of the rows, so they see integers that sort as the floats do.
//! Over a moving frame it subtracts the floats that leave, so a [`Frame`] adds up only those that are left.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator, ReversedUDAF,
    Signature, WindowFunctionDefinition,
};

use super::accumulators::{Converted, SlidingDistinctSum, WIDE, working_field};
use super::frame::Frame;

/// Whether `function` adds floats up, when it is given some.
fn adds_floats(function: &AggregateUDF) -> bool {
    let name = function.name();
    ["sum", "avg", "corr"].contains(&name)
        || ["var", "stddev", "covar", "regr_"].iter().any(|own| name.starts_with(own))
}

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_window = matches!(expr, Expr::WindowFunction(_));
    let (function, arguments) = match &mut expr {
        Expr::AggregateFunction(call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    let is_wrong = match arguments.first().and_then(|argument| argument.get_type(schema).ok()) {
        Some(own) if own.is_floating() && adds_floats(function) => {
            is_window && stock(function.name()).as_ref() == Some(function)
        }
        Some(own) if own.is_floating() => *function == min_udaf() || *function == max_udaf(),
        Some(own) => *function == sum_udaf() && !matches!(own, DataType::Interval(_)),
        None => false,
    };
    if is_wrong {
        *function = Arc::new(ExactAggregate(function.clone()).into());
    }
    Ok(Transformed::new_transformed(expr, is_wrong))
}

fn stock(name: &str) -> Option<Arc<AggregateUDF>> {
    all_default_aggregate_functions().into_iter().find(|own| own.name() == name)
}

/// One of DataFusion's aggregates. It keeps the name, by which the optimizer knows it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ExactAggregate(Arc<AggregateUDF>);

impl ExactAggregate {
    /// For another process, which gets only the name.
    pub fn named(name: &str) -> Option<Arc<AggregateUDF>> {
        Some(Arc::new(Self(stock(name)?).into()))
    }

    /// Whether it differs from DataFusion's only over a moving frame.
    fn keeps_type(&self, result: &DataType) -> bool {
        adds_floats(&self.0) && (self.name() != "sum" || result.is_floating())
    }

    fn converted<A>(
        arguments: AccumulatorArgs,
        create: impl FnOnce(AccumulatorArgs) -> Result<A>,
    ) -> Result<Converted<A>> {
        let (result, working) = (arguments.return_type().clone(), working_field(&arguments.return_field));
        let expr_fields = std::slice::from_ref(&working);
        let inner = create(AccumulatorArgs { return_field: working.clone(), expr_fields, ..arguments })?;
        Ok(Converted { inner, result })
    }
}

impl AggregateUDFImpl for ExactAggregate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if self.keeps_type(arguments.return_type()) {
            return self.0.state_fields(arguments);
        }
        let working = working_field(&arguments.return_field);
        let input_fields = std::slice::from_ref(&working);
        self.0.state_fields(StateFieldsArgs { return_field: working.clone(), input_fields, ..arguments })
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if self.keeps_type(arguments.return_type()) {
            return self.0.accumulator(arguments);
        }
        Ok(Box::new(Self::converted(arguments, |arguments| self.0.accumulator(arguments))?))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match (self.keeps_type(arguments.return_type()), arguments.is_distinct) {
            (true, true) => return self.0.create_sliding_accumulator(arguments),
            (true, false) => return Ok(Box::new(Frame::new(self.0.clone(), &arguments)?)),
            (false, _) => {}
        }
        let create =
            |arguments: AccumulatorArgs| match arguments.is_distinct && *arguments.return_type() == WIDE {
                true => Ok(Box::new(SlidingDistinctSum::default()) as _),
                false => self.0.create_sliding_accumulator(arguments),
            };
        Ok(Box::new(Self::converted(arguments, create)?))
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        let ask = |arguments: AccumulatorArgs| Ok(self.0.groups_accumulator_supported(arguments));
        !self.keeps_type(arguments.return_type())
            && Self::converted(arguments, ask).is_ok_and(|answer| answer.inner)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Self::converted(arguments, |arguments| self.0.create_groups_accumulator(arguments))?))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
