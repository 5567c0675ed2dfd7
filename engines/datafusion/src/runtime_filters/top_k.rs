//! What a row must beat to get among the top rows so far, as far as the first sort key tells.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, Literal};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use overhand_sdk::{CompareOp, Filter, Predicate, RuntimeFilter, Value};

use crate::scan::RuntimeSource;
use crate::types::{index_of, sorts_alike};

#[derive(Debug)]
pub(super) struct Threshold {
    /// DataFusion's own test, which the sort keeps up to date.
    test: Arc<dyn PhysicalExpr>,
    /// The first key's position in the sort's input.
    pub(super) column: usize,
    data_type: DataType,
    descending: bool,
    nulls_first: bool,
}

impl Threshold {
    pub(super) fn of(sort: &SortExec) -> Option<Self> {
        let key = sort.expr().first();
        let column = index_of(&key.expr)?;
        let data_type = Some(sort.input().schema().field(column).data_type().clone()).filter(sorts_alike)?;
        let (descending, nulls_first) = (key.options.descending, key.options.nulls_first);
        Some(Self {
            test: sort.dynamic_expressions_produced().pop()?,
            column,
            data_type,
            descending,
            nulls_first,
        })
    }

    /// The first key of the last of the top rows. The test compares the column with nothing else.
    fn value(&self) -> Option<Value> {
        let mut open = vec![self.test.downcast_ref::<DynamicFilterPhysicalExpr>()?.current().ok()?];
        while let Some(node) = open.pop() {
            if let Some(binary) = node.downcast_ref::<BinaryExpr>()
                && matches!(binary.op(), Operator::Lt | Operator::Gt | Operator::Eq)
                && index_of(binary.left()) == Some(self.column)
            {
                return Value::from_array(
                    &binary.right().downcast_ref::<Literal>()?.value().to_array().ok()?,
                    0,
                );
            }
            open.extend(node.children().into_iter().rev().cloned());
        }
        None
    }
}

impl RuntimeSource for Threshold {
    fn filter_on(&self, column: &str) -> Option<RuntimeFilter> {
        let op = if self.descending { CompareOp::GtEq } else { CompareOp::LtEq };
        let mut outline = Filter::Compare(column.into(), op, self.value().filter(|own| *own != Value::Null)?);
        if self.nulls_first {
            outline = Filter::Or(vec![Filter::IsNull(column.into()), outline]);
        }
        let schema = Arc::new(Schema::new(vec![Field::new(column, self.data_type.clone(), true)]));
        let predicate = Predicate::new(outline.to_expr(), &schema).ok()?;
        Some(RuntimeFilter::new(column, outline, move |values| {
            let (truths, nulls) = predicate
                .evaluate(&RecordBatch::try_new(schema.clone(), vec![values.clone()])?)?
                .into_parts();
            Ok(nulls.map_or_else(|| truths.clone(), |nulls| &truths & nulls.inner()))
        }))
    }
}
